"""Carries out a plan, from its start or from wherever it stopped, keeping a checkpoint if asked to."""

import time
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from hdphmm.data.reading import FilePath
from hdphmm.errors import DataError, FitWarning, HDPHMMError
from hdphmm.posterior import file_format, storage
from hdphmm.posterior.convergence import screen
from hdphmm.posterior.packing import Missing, Packer
from hdphmm.posterior.plan import Plan
from hdphmm.samplers.jax_runner import DeviceRunner
from hdphmm.samplers.run import Problem, Run
from hdphmm.samplers.runner import Runner

LEAST_SECONDS = 2.0
"""The shortest time between two checkpoints."""

_WORK_PER_WRITE = 20  # Large files are written more rarely, to cost at most a twentieth of the time.


def carry_out(
    plan: Plan,
    run: Run | None,
    checkpoint: FilePath | None,
    workers: int | None,
    progress: bool,
    any_seed: bool = False,
    client: Any = None,
) -> tuple[Run, Plan]:
    """The run with the planned draws, or with fewer after Ctrl-C. With no `run`, it starts afresh.

    A checkpoint that is further on is taken up. With `any_seed`, its seed replaces the plan's. Chains that have
    not converged get a warning.
    """
    if run is None:
        run = Run(plan.problem, ())
    else:
        _require_functions(plan)
    keeper = None
    if checkpoint is not None:
        keeper = _Keeper(checkpoint, plan, any_seed)
        run, plan = keeper.begin(run), keeper.plan
    hook = None if keeper is None else keeper.write_if_due
    sweeps = (run.unsettled if run.chains else plan.warmup) + (plan.draws - run.draws) * plan.thin
    with _runner(client, run.problem, plan.chains, sweeps, workers, progress) as runner:
        if not run.chains:
            seed = np.random.SeedSequence(plan.entropy)
            run = runner.warm_up(
                plan.problem, plan.chains, plan.warmup, plan.init, plan.automatic, seed, hook
            )
        elif run.unsettled:
            run = runner.settle(run, hook)
        run = runner.sample(replace(run, thin=plan.thin), plan.draws - run.draws, hook)
    if keeper is not None:
        keeper.write_or_warn(run)
    screen(run)
    return run, plan.without_rows()


def _runner(client: Any, problem: Problem, *arguments: Any) -> Runner:
    if client is None:
        return (Runner if problem.device is None else DeviceRunner)(problem, *arguments)
    from hdphmm.samplers.cluster import ClusterRunner

    return ClusterRunner(client, problem, *arguments)


def _require_functions(plan: Plan) -> None:
    packer = Packer(plan.problem.data)
    packer.pack(plan.problem)
    for function in packer.functions.values():
        if isinstance(function, Missing):
            function()


def _progress(run: Run) -> tuple[int, int, int]:
    return len(run.chains), -run.unsettled, run.draws


class _Keeper:
    """Keeps one fit's checkpoint."""

    def __init__(self, path: FilePath, plan: Plan, any_seed: bool) -> None:
        self.path, self.plan, self._any_seed, self._due = storage.as_path(path), plan, any_seed, 0.0

    def begin(self, run: Run) -> Run:
        """The further of this run and the file's. It is written at once, so that a bad path fails early."""
        if storage.holds_something(self.path):
            try:
                run = max(run, self._take_up(), key=_progress)
            except HDPHMMError as error:
                raise DataError(
                    f"{error} It was left as it is: choose another checkpoint, or delete it."
                ) from error
        storage.write(run, self.plan, self.path, checkpoint=True)
        self._due = time.monotonic() + LEAST_SECONDS
        return run

    def _take_up(self) -> Run:
        saved, plan, _ = storage.read(self.path, file_format.identify(self.plan)[1])
        if self._any_seed:
            self.plan = replace(self.plan, entropy=plan.entropy)
        if file_format.identify(plan)[0] != file_format.identify(self.plan)[0]:
            raise DataError(
                f"{self.path} holds another fit, with other data, settings or seed, which "
                "hdphmm.load(path).resume() would finish."
            )
        if saved.draws > self.plan.draws:
            raise DataError(
                f"{self.path} already holds {saved.draws:,} draws per chain of this fit, more than the "
                f"{self.plan.draws:,} asked for. hdphmm.load(path) gives them all."
            )
        return replace(saved, problem=replace(saved.problem, data=self.plan.problem.data))

    def write_if_due(self, run: Run) -> None:
        if time.monotonic() >= self._due:
            self.write_or_warn(run)

    def write_or_warn(self, run: Run) -> None:
        """A disk that fills up must not cost the draws that are in memory."""
        began = time.monotonic()
        try:
            storage.write(run, self.plan, self.path, checkpoint=True)
        except DataError as error:
            warnings.warn(f"The checkpoint was not updated. {error}", FitWarning, stacklevel=2)
        ended = time.monotonic()
        self._due = ended + max(LEAST_SECONDS, _WORK_PER_WRITE * (ended - began))
