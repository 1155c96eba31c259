"""Whole chains on workers, each of which holds all the data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from distributed import Client

from hdphmm.data import Sequences
from hdphmm.data.remote import held_by
from hdphmm.models.emissions.family import Family
from hdphmm.samplers.cluster.residents import Residents, derived, sent
from hdphmm.samplers.run import Problem
from hdphmm.samplers.sweep import Sampler
from hdphmm.samplers.team import ALONE


class WholeChains:
    """Runs each job on a free worker thread. A worker is sent the data once, however many threads it has."""

    def __init__(self, client: Client, problem: Problem, addresses: list[str]) -> None:
        workers, home = list(dict.fromkeys(addresses)), partial(_Home, replace(problem, data=None))  # type: ignore[arg-type]
        data = held_by(client, problem.data)
        placement = derived(home, data, range(len(data))) if data else sent(home(problem.data))
        self._residents = Residents(client, [placement] * len(workers), workers)
        self._seen: dict[int, Problem] = {}  # Kept alive, so that no two share a number.
        self._free: SimpleQueue[int] = SimpleQueue()
        for address in addresses:
            self._free.put(workers.index(address))

    def close(self) -> None:
        self._residents.close()

    def call(self, job: Callable[..., Any], problem: Problem, *arguments: Any) -> Any:
        """As `Runner.call`."""
        self._seen[id(problem)] = problem
        run = partial(_run, job, _Version(id(problem), problem.family, problem.sampler), arguments)
        number = self._free.get()
        try:
            return self._residents.call([(number, run)])[0]
        finally:
            self._free.put(number)


class _Version(NamedTuple):
    """What warm-up may change in a problem."""

    number: int
    family: Family
    sampler: Sampler


class _Home:
    """A worker's problem, which keeps its rows from one job to the next."""

    def __init__(self, problem: Problem, data: Sequences) -> None:
        self._latest = (0, replace(problem, data=data))

    def __sizeof__(self) -> int:
        """Tells the scheduler what moving this would cost."""
        return self._latest[1].data.values.nbytes

    def at(self, version: _Version) -> Problem:
        """The problem in this version."""
        number, problem = self._latest
        if number != version.number:
            problem = replace(problem, family=version.family, sampler=version.sampler)
            self._latest = (version.number, problem)
        return problem


def _run(job: Callable[..., Any], version: _Version, arguments: tuple[Any, ...], home: _Home) -> Any:
    return job(home.at(version), *arguments, ALONE)
