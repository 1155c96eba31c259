"""Runs chains side by side, in rounds. Between rounds the run is whole, so it can be returned or saved."""

import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from tqdm import tqdm

from hdphmm.arrays import Labels
from hdphmm.errors import FitWarning
from hdphmm.samplers.beam import default_cap
from hdphmm.samplers.chain import advance_chain, start_chain
from hdphmm.samplers.run import Chain, Problem, Run
from hdphmm.samplers.team import Team, usable_cores
from hdphmm.samplers.weight import choose_weight

_ROUND_SECONDS = 0.3
_STEPS_AT_ONCE = 20_000_000  # A chain at work takes some tens of bytes a step, so long ones take turns.
_LEAST_THREADED = 20_000  # With fewer numbers in the rows, threads would only queue for the interpreter.


def chains_at_once(steps: int, chains: int, workers: int) -> int:
    """How many chains run side by side."""
    return min(chains, workers, max(2, _STEPS_AT_ONCE // steps))


class Runner:
    """The threads and the progress bar of one call. No draw depends on either.

    workers : threads to use, by default one per core. Those with no chain to run share another's blocks.
    """

    def __init__(
        self, problem: Problem, chains: int, sweeps: int, workers: int | None, progress: bool
    ) -> None:
        if workers is None:
            workers = usable_cores() if problem.rows.size >= _LEAST_THREADED else 1
        self._team, self._at_once = Team(workers), chains_at_once(len(problem.data), chains, workers)
        self._bar = tqdm(total=sweeps, unit="sweep", disable=not progress, leave=False, delay=0.5)
        self._preparing = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._team.__exit__()
        self._bar.close()

    def warm_up(
        self,
        problem: Problem,
        chains: int,
        warmup: int,
        init: Labels | None,
        automatic: bool,
        seed: np.random.SeedSequence,
        after_round: Callable[[Run], None] | None = None,
    ) -> Run:
        """Choose the weight if `automatic`, search for the states unless `init` is given, and discard some sweeps."""
        seeds = seed.spawn(chains)
        started: tuple[Chain, ...] = ()
        self._bar.set_description("searching", refresh=False)
        if automatic and warmup > 0:
            weight, pilot = self.call(choose_weight, problem, seeds[0])
            if weight < 1 and problem.sampler.name == "weak-limit":
                # States that the truncation leaves out would pass for correlated noise, and hide that it binds.
                weight, pilot = self.call(choose_weight, _untruncated(problem), seeds[0])[0], None
            problem = problem.weighted(weight)
            if pilot is not None and init is None:
                seeds, started = seeds[1:], (pilot,)
        search_to = np.inf if init is None and warmup > 0 else 0
        started += self._each(lambda own: self.call(start_chain, problem, init, search_to, own), seeds)
        return self.settle(Run(problem, started, unsettled=warmup), after_round)

    def settle(self, run: Run, after_round: Callable[[Run], None] | None = None) -> Run:
        """Make and discard the run's remaining warm-up sweeps."""
        self._bar.set_description("warming up", refresh=False)
        self._bar.unpause()  # The search is no guide to the time that sweeps take.
        for run in self._rounds(run, run.unsettled, keep=False):  # noqa: B020
            if after_round is not None:
                after_round(run)
        return run

    def sample(self, run: Run, draws: int, after_round: Callable[[Run], None] | None = None) -> Run:
        """Add draws. Ctrl-C gives the run as it was after the last whole round, if that has any draws."""
        self._bar.set_description("sampling", refresh=False)
        try:
            for run in self._rounds(run, draws, keep=True):  # noqa: B020
                if after_round is not None:
                    after_round(run)
        except KeyboardInterrupt:
            if run.draws == 0:
                raise
            message = (
                f"Interrupted: the result has {run.draws} draws per chain. Its resume() continues from there."
            )
            warnings.warn(message, FitWarning, stacklevel=4)
        if run.draws > 0:
            _warn_of_truncation(run)
        return run

    def call(self, job: Callable[..., Any], problem: Problem, *arguments: Any) -> Any:
        """Do one chain's job, whose last argument is the team for its blocks. A cluster does it elsewhere."""
        with self._preparing:  # Threads that raced to it would each make a copy.
            self.prepare(problem)
        return job(problem, *arguments, self._team)

    def prepare(self, problem: Problem) -> None:
        """Make what the problem's chains share, unless it is there."""
        _ = problem.rows

    def advance(self, problem: Problem, chain: Chain, draws: int, thin: int, stride: int | None) -> Chain:
        """`advance_chain`, wherever jobs are done."""
        return self.call(advance_chain, problem, chain, draws, thin, stride)

    def round_seconds(self, run: Run) -> float:
        """How long a round should take."""
        return _ROUND_SECONDS

    def _rounds(self, run: Run, draws: int, keep: bool) -> Iterator[Run]:
        size = 1
        while draws > 0:
            size, began = min(size, draws), time.perf_counter()
            run = self._round(run, size, keep)
            self._bar.update(size * run.thin)
            yield run
            draws -= size
            share = self.round_seconds(run) / (time.perf_counter() - began + 1e-6)
            size = max(2, min(8 * size, int(size * share)))

    def _round(self, run: Run, draws: int, keep: bool) -> Run:
        settings = (draws, run.thin, run.stride if keep else None)
        chains = self._each(lambda chain: self.advance(run.problem, chain, *settings), run.chains)
        return replace(run, chains=chains, unsettled=0 if keep else run.unsettled - draws).within_budget()

    def _each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(self._team.map(function, items, self._at_once))


def _untruncated(problem: Problem) -> Problem:
    """The same problem for the beam sampler."""
    prior, cap = replace(problem.sampler.prior, truncation=np.inf), default_cap(len(problem.data))
    return replace(problem, sampler=replace(problem.sampler, name="beam", prior=prior, cap=cap))


def _warn_of_truncation(run: Run) -> None:
    """Say so if a twentieth of the draws fill nine tenths of the weak limit's states."""
    truncation, states = run.problem.sampler.prior.truncation, run.traced("n_states")
    if (share := np.mean(10 * states >= 9 * truncation)) >= 0.05:
        message = (
            f"The fit presses on its truncation: {share:.0%} of the draws use all or nearly all of the "
            f"{truncation:.0f} states, so the data may need more. Raise truncation=, or use sampler='beam'."
        )
        warnings.warn(message, FitWarning, stacklevel=5)
