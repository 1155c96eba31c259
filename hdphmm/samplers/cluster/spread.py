"""Each chain across all the workers, which hold a range of the rows each.

The driver keeps the path. For the path step it sends each worker that range's runs, and gets back the new
runs and each span's statistics. Blocks, spans and uniforms depend on positions alone, so the draws are a
local fit's.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import chain, groupby, pairwise
from typing import Any, cast

import numpy as np
from distributed import Client

from hdphmm.arrays import Floats, Ints, Labels
from hdphmm.data.remote import held_by
from hdphmm.models.emissions.family import Family, Statistics
from hdphmm.samplers.cluster import share
from hdphmm.samplers.cluster.lines import ResidentsOnLines
from hdphmm.samplers.cluster.residents import Placement, derived, sent
from hdphmm.samplers.cluster.share import Drawn, Part, Share
from hdphmm.samplers.paths import expand_runs, run_lengths
from hdphmm.samplers.pieces import piece_maker, piece_of
from hdphmm.samplers.run import Problem
from hdphmm.samplers.shard import SPAN, Job, Latents, Shard
from hdphmm.samplers.team import Team


def why_whole(problem: Problem) -> str | None:
    """What keeps a problem's chains from being spread, if anything does."""
    if problem.sampler.name == "direct":
        return "sampler='direct'"
    if problem.device is not None:
        return "device="
    if not problem.family.weighted(1.0).conjugate:
        return "an emission that is not conjugate"
    return None if problem.family.afresh else "an emission whose latent variables link its steps"


class SpreadChains:
    """Runs each job here, on shards whose rows are on the workers.

    spans : (shares + 1,) the number of each share's first span, and the end.
    """

    def __init__(self, client: Client, problem: Problem, addresses: list[str], team: Team) -> None:
        self.span, self._team, self._client = SPAN * problem.block, team, client
        steps = len(problem.data)
        self.spans = np.unique(np.arange(len(addresses) + 1) * -(-steps // self.span) // len(addresses))
        self.edges = np.minimum(self.spans * self.span, steps).tolist()
        self.ranges = [range(max(low - problem.block, 0), high) for low, high in pairwise(self.edges)]
        self.addresses, self._by_weight = addresses[: len(self.ranges)], problem.family.weighted(1.0).latent
        self._held: dict[float, _Shares] = {}
        self._lock, self._closed = threading.Lock(), False

    def call(self, job: Callable[..., Any], problem: Problem, *arguments: Any) -> Any:
        """As `Runner.call`."""
        own = {part.name: getattr(problem, part.name) for part in fields(problem)}
        return job(_SpreadProblem(**own, spread=self, local=problem), *arguments, self._team)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for shares in self._held.values():
            shares.close()

    def held(self, problem: Problem) -> _Shares:
        """The workers' shares of a problem. Warm-up goes to and fro between at most two encodings."""
        weight = problem.family.weight if self._by_weight else 1.0
        with self._lock:
            if self._closed:
                raise CancelledError
            if (shares := self._held.pop(weight, None)) is None:
                placements = [self._placement(problem, own) for own in self.ranges]
                shares = _Shares(self._client, placements, self.addresses)
            self._held = dict([*self._held.items(), (weight, shares)][-2:])
            return shares

    def _placement(self, problem: Problem, steps: range) -> Placement:
        if data := held_by(self._client, problem.data):
            make, wider = piece_maker(problem, steps)
            return derived(partial(Share.made, make), data, wider)
        return sent(Share(piece_of(problem, steps)))

    def keeps_rows(self, problem: Problem) -> bool:
        """Whether only the workers have a chain's rows."""
        return problem.family.latent or held_by(self._client, problem.data) is not None


class _Shares(ResidentsOnLines):
    @cached_property
    def width(self) -> int:
        """That of the rows. Asking every worker has them all encode at once."""
        return self.call([(number, _width) for number in range(len(self))])[0]


@dataclass(frozen=True, eq=False)
class _SpreadProblem(Problem):
    spread: SpreadChains = field(kw_only=True)
    local: Problem = field(kw_only=True)

    def weighted(self, weight: float) -> Problem:
        local = self.local.weighted(weight)
        return replace(self, family=local.family, local=local)

    def _new_shard(self, rows: Floats | None) -> Shard:
        return SpreadShard(self.local, self.spread)


class SpreadShard(Shard):
    """A shard whose path step runs on the workers. So does all other work on rows that are not also here."""

    def __init__(self, problem: Problem, spread: SpreadChains) -> None:
        self._spread, self._remote = spread, _RemoteRows(spread, problem.family, spread.held(problem))
        rows = cast(Floats, self._remote) if spread.keeps_rows(problem) else problem.rows
        super().__init__(problem.family, rows, problem.first, problem.known, problem.block)

    def redraw_blocks(
        self, cuts: list[int], parameters: Floats, transitions: Floats, cap: float, key: int
    ) -> list[Statistics]:
        # The cuts can make one block more than the spans have room for, which falls to the last share.
        firsts = [*(SPAN * self._spread.spans[:-1]).tolist(), len(cuts)]
        shares = [cuts[low : high + 1] for low, high in pairwise(firsts)]
        step = partial(share.redraw, self.family, self.block, (parameters, transitions, cap), key)
        calls = [
            (number, partial(step, own, run_lengths(self.path[steps.start : steps.stop])))
            for number, (own, steps) in enumerate(zip(shares, self._spread.ranges, strict=True))
        ]
        results = self._remote.shares.call(calls)
        for own, (runs, _) in zip(shares, results, strict=True):
            self.path[own[0] + 1 : own[-1] + 1] = expand_runs(runs)
        return [statistics for _, sums in results for statistics in sums]

    def replay(self, latents: Latents) -> None:
        self.latents, self.rows = latents, cast(Floats, self._remote.with_latents(latents))

    def visit(self, job: Job, parts: list[Part]) -> Iterator[Any]:
        return (
            self.rows.visit(job, parts) if isinstance(self.rows, _RemoteRows) else super().visit(job, parts)
        )


class _RemoteRows:
    """Stands for rows that only the workers have. A shard takes a few at a time."""

    def __init__(self, spread: SpreadChains, family: Family, shares: _Shares) -> None:
        self._spread, self._family, self.shares = spread, family, shares
        self._drawn: list[Drawn | None] = [None] * len(shares)

    def __len__(self) -> int:
        return self._spread.edges[-1]

    def __getitem__(self, steps: slice) -> Floats:
        return self.take(np.arange(*steps.indices(len(self))), axis=0)

    def copy(self) -> _RemoteRows:
        return self

    def with_latents(self, latents: Latents) -> _RemoteRows:
        """The same rows with these latent variables, which a worker draws when it first needs them."""
        rows, span, slot = copy(self), self._spread.span, threading.get_ident()
        rows._drawn = [
            Drawn(self._family, latents._replace(runs=_runs_within(latents.runs, low, high)), low, span, slot)
            for low, high in pairwise(self._spread.edges)
        ]
        return rows

    def take(self, steps: Ints, axis: int) -> Floats:
        result, holders = np.empty((len(steps), self.shares.width)), self._holders(steps)
        masks = [holders == number for number in np.unique(holders)]
        parts: list[Part] = [(steps[own], np.empty(0, np.int32)) for own in masks]
        for own, rows in zip(masks, self.visit(_rows, parts), strict=True):
            result[own] = rows
        return result

    def visit(self, job: Job, parts: list[Part]) -> Iterator[Any]:
        """As `Shard.visit`."""
        starts = [steps.start if isinstance(steps, slice) else steps[0] for steps, _ in parts]
        groups = groupby(zip(self._holders(starts).tolist(), parts, strict=True), lambda pair: pair[0])
        calls = [
            (number, partial(share.visit, job, [part for _, part in own], self._drawn[number]))
            for number, own in groups
        ]
        return chain.from_iterable(self.shares.call(calls) if calls else ())

    def _holders(self, steps: Any) -> Ints:
        return np.searchsorted(self._spread.edges, steps, side="right") - 1


def _runs_within(runs: Labels, start: int, stop: int) -> Labels:
    """The runs of `path[start:stop]`."""
    own = runs[:, np.searchsorted(runs[0], start, side="right") : np.searchsorted(runs[0], stop) + 1].copy()
    own[0] = np.minimum(own[0], stop) - start
    return own


def _rows(rows: Floats, _: Labels) -> Floats:
    return rows


def _width(own: Share) -> int:
    return own.piece.rows.shape[1]
