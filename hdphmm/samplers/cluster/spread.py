"""Each chain across all the workers, which hold a range of the rows each.

The driver keeps the path. For the path step it sends each worker that range's runs, and gets back the new
runs and each span's statistics. Blocks, spans and uniforms depend on positions alone, so the draws are a
local fit's.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import chain, groupby, pairwise
from typing import Any, NamedTuple, cast

import numpy as np
from distributed import Client

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.data import Sequences
from hdphmm.data.remote import future_on
from hdphmm.models.emissions.family import Family, Statistics
from hdphmm.samplers.chain import Map
from hdphmm.samplers.cluster.residents import Residents, derived, sent
from hdphmm.samplers.paths import expand_runs, run_lengths
from hdphmm.samplers.run import Problem
from hdphmm.samplers.shard import SPAN, Job, Shard, rows_at
from hdphmm.variates import advance_key


def can_spread(problem: Problem) -> bool:
    """Whether the path step is all that a sweep does at every step, and gives statistics of a fixed size."""
    plain = problem.family.conjugate and not problem.family.latent
    return plain and problem.sampler.name != "direct" and problem.device is None


class Piece(NamedTuple):
    """The arrays of `Shard` from the step `origin`: whole spans, and the block before them for a cut to lie in."""

    origin: int
    rows: Floats
    first: Flags
    known: Labels | None


class SpreadChains:
    """Runs each job here, on shards whose rows are on the workers.

    spans : (pieces + 1,) the number of each piece's first span, and the end.
    """

    def __init__(self, client: Client, problem: Problem, addresses: list[str], blocks: Map) -> None:
        self._span, self._blocks = SPAN * problem.block, blocks
        count = -(-len(problem.data) // self._span)
        self.spans = np.unique(np.arange(len(addresses) + 1) * count // len(addresses))
        edges = (self.spans * self._span).tolist()
        self.ranges = [slice(max(low - problem.block, 0), high) for low, high in pairwise(edges)]
        if (future := future_on(client, problem.data)) is not None:
            whole = client.submit(partial(_encoded, problem.without_data()), future, pure=False)
            placements = [derived(partial(_part, own), whole) for own in self.ranges]
        else:
            placements = [sent(_part(own, _whole(problem))) for own in self.ranges]
        self.residents = Residents(client, placements, addresses[: len(placements)])
        self.rows = problem.rows if future is None else _RemoteRows(self, len(problem.data))

    def call(self, job: Callable[..., Any], problem: Problem, *arguments: Any) -> Any:
        """As `Runner.call`."""
        own = {part.name: getattr(problem, part.name) for part in fields(problem)}
        return job(_SpreadProblem(**own, spread=self, local=problem), *arguments, self._blocks)

    def holders(self, steps: Any) -> Ints:
        """The number of the piece whose spans have each step."""
        return np.searchsorted(self.spans, np.asarray(steps) // self._span, side="right") - 1


@dataclass(frozen=True, eq=False)
class _SpreadProblem(Problem):
    spread: SpreadChains = field(kw_only=True)
    local: Problem = field(kw_only=True)

    def apply(self, function: Callable[[Problem], Any]) -> Any:
        return self.local.apply(function)

    def weighted(self, weight: float) -> Problem:
        local = self.local.weighted(weight)
        return replace(self, family=local.family, local=local)

    def _new_shard(self, rows: Floats | None) -> Shard:
        return SpreadShard(self.local, self.spread)


class SpreadShard(Shard):
    """A shard whose path step runs on the workers. So does all other work on rows that are not also here."""

    def __init__(self, problem: Problem, spread: SpreadChains) -> None:
        super().__init__(
            problem.family, cast(Floats, spread.rows), problem.first, problem.known, problem.block
        )
        self._spread = spread

    def redraw_blocks(
        self, cuts: list[int], parameters: Floats, transitions: Floats, cap: float, key: int
    ) -> list[Statistics]:
        # The cuts can make one block more than the spans have room for, which falls to the last piece.
        firsts = [*(SPAN * self._spread.spans[:-1]).tolist(), len(cuts)]
        shares = [cuts[low : high + 1] for low, high in pairwise(firsts)]
        step = partial(_redraw, self.family, self.block, (parameters, transitions, cap), key)
        calls = [
            (number, partial(step, share, run_lengths(self.path[own])))
            for number, (share, own) in enumerate(zip(shares, self._spread.ranges, strict=True))
        ]
        results = self._spread.residents.call(calls)
        for share, (runs, _) in zip(shares, results, strict=True):
            self.path[share[0] + 1 : share[-1] + 1] = expand_runs(runs)
        return [statistics for _, sums in results for statistics in sums]

    def visit(self, job: Job, parts: list[tuple[slice | Ints, Labels]]) -> Iterator[Any]:
        if not isinstance(self.rows, _RemoteRows):
            return super().visit(job, parts)
        starts = [steps.start if isinstance(steps, slice) else steps[0] for steps, _ in parts]
        groups = groupby(zip(self._spread.holders(starts).tolist(), parts, strict=True), lambda pair: pair[0])
        calls = [(number, partial(_visit, job, [part for _, part in own])) for number, own in groups]
        return chain.from_iterable(self._spread.residents.call(calls))


class _RemoteRows:
    """Stands for rows that only the workers have. A shard takes a few at a time."""

    def __init__(self, spread: SpreadChains, steps: int) -> None:
        self._spread, self._steps = spread, steps
        self._width = spread.residents.call([(0, partial(_fetch, slice(0, 0)))])[0].shape[1]

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, steps: slice) -> Floats:
        return self.take(np.arange(*steps.indices(len(self))), axis=0)

    def take(self, steps: Ints, axis: int) -> Floats:
        result, holders = np.empty((len(steps), self._width)), self._spread.holders(steps)
        numbers = np.unique(holders).tolist()
        calls = [(number, partial(_fetch, steps[holders == number])) for number in numbers]
        for number, rows in zip(numbers, self._spread.residents.call(calls), strict=True):
            result[holders == number] = rows
        return result


def _encoded(problem: Problem, data: Sequences) -> Piece:
    return _whole(replace(problem, data=data))


def _whole(problem: Problem) -> Piece:
    return Piece(0, problem.rows, problem.first, problem.known)


def _part(steps: slice, whole: Piece) -> Piece:
    known = None if whole.known is None else whole.known[steps]
    return Piece(steps.start, whole.rows[steps], whole.first[steps.start : steps.stop + 1], known)


def _fetch(steps: slice | Ints, piece: Piece) -> Floats:
    if isinstance(steps, slice):
        return piece.rows[steps.start - piece.origin : steps.stop - piece.origin]
    return rows_at(piece.rows, steps - piece.origin)


def _visit(job: Job, parts: list[tuple[slice | Ints, Labels]], piece: Piece) -> list[Any]:
    return [job(_fetch(steps, piece), labels) for steps, labels in parts]


def _redraw(
    family: Family,
    block: int,
    model: tuple[Floats, Floats, float],
    key: int,
    cuts: list[int],
    runs: Labels,
    piece: Piece,
) -> tuple[Labels, list[Statistics]]:
    """The path step between some cuts: the runs after the first of them up to the last, and the statistics."""
    shard, cuts = (
        Shard(family, piece.rows, piece.first, piece.known, block),
        [cut - piece.origin for cut in cuts],
    )
    shard.path = expand_runs(runs)
    sums = shard.redraw_blocks(cuts, *model, advance_key(key, 2 * piece.origin))
    return run_lengths(shard.path[cuts[0] + 1 : cuts[-1] + 1]), sums
