"""Runs chains that meet at a device, so that one call serves them all. Nothing here imports JAX."""

from collections.abc import Callable, Iterable
from typing import Any

from hdphmm.samplers.meeting import Meeting
from hdphmm.samplers.run import Problem, Run
from hdphmm.samplers.runner import Runner, chains_at_once
from hdphmm.samplers.team import usable_cores

_MOST_CHAINS = 16
_STEPS_TOGETHER = 2**23  # Chains that are longer in all gain nothing by meeting, and would hold more memory.
_SECONDS_PER_STEP = 2e-7  # Of a round. Its start and end cost the host about a fiftieth of that.


class DeviceRunner(Runner):
    """A `Runner` whose chains meet at the device, however few of them may use the host at a time."""

    def __init__(
        self, problem: Problem, chains: int, sweeps: int, workers: int | None, progress: bool
    ) -> None:
        super().__init__(problem, chains, sweeps, workers, progress)
        steps, self._workers = len(problem.data), workers or usable_cores()
        meeting = min(chains, _MOST_CHAINS, _STEPS_TOGETHER // steps)
        self._together = max(meeting, chains_at_once(steps, chains, self._workers))

    def prepare(self, problem: Problem) -> None:
        _ = problem.device_data.series

    def round_seconds(self, run: Run) -> float:
        return super().round_seconds(run) + _SECONDS_PER_STEP * len(run.problem.data) * len(run.chains)

    def _each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> tuple[Any, ...]:
        jobs = list(items)
        if min(len(jobs), self._together) < 2:
            return tuple(map(function, jobs))
        return Meeting(len(jobs), self._together, self._workers).run(function, jobs)
