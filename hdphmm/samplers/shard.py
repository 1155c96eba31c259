"""A shard owns data and their current path, and does all the work that grows with their length."""

import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.models.emissions.family import Family, Statistics
from hdphmm.samplers import paths
from hdphmm.samplers.messages import pad_states
from hdphmm.samplers.state import State
from hdphmm.samplers.team import ALONE
from hdphmm.variates import draw_key

BLOCK = 4_096
"""Steps between cut points: few enough for messages to stay in cache, and more than most runs last."""

SPAN = 16
"""Blocks in a span. Sums run within spans and then over them, so none depends on where the spans are kept."""

Job = Callable[[Floats, Labels], Any]
"""A function of some rows and a label for each."""


class Latents(NamedTuple):
    """Stands for the latent variables of long data: they can be drawn again from this, a span at a time."""

    runs: Labels
    parameters: Floats
    key: int

    def fill(self, family: Family, rows: Floats, path: Labels, span: int) -> None:
        """Draw those of the span of this number, into its rows as they were encoded."""
        family.augment(rows, path, self.parameters, np.random.default_rng([self.key, span]))


def constrain(log_likelihood: Floats, known: Labels | None) -> None:
    """Rule out, at each step of known state, every other state."""
    if known is not None:
        log_likelihood[
            (known[:, None] >= 0) & (known[:, None] != np.arange(log_likelihood.shape[1]))
        ] = -np.inf


class Shard:
    """One chain's view of the data, on the CPU.

    rows : (T, R) in the family's encoding. Chains share them, unless they hold latent variables.
    first : (T + 1,) marks the steps that start a sequence, and the end.
    known : (T,) labels 0 to J − 1 where a step's state is given and -1 elsewhere, or None.
        Those states are always occupied, so no move renumbers them.
    """

    def __init__(
        self, family: Family, rows: Floats, first: Flags, known: Labels | None = None, block: int = BLOCK
    ) -> None:
        self.family, self.first, self.known, self.block = family, first, known, block
        self.rows, self._encoded = rows.copy() if family.latent else rows, rows
        self.latents: Latents | None = None
        self.pinned = 0 if known is None else int(known.max()) + 1
        self.path: Labels = np.zeros(len(rows), np.int32)
        self.team = ALONE

    def __len__(self) -> int:
        return len(self.path)

    def runs(self) -> Labels:
        """The path as `run_lengths` encodes it. The array must not be changed."""
        return paths.run_lengths(self.path)

    def smallest_slices(self, state: State, cap: float, key: int) -> tuple[float, float]:
        """The smallest slice of the first steps, and of the others."""
        if cap == 0:
            return 0.0, 0.0
        return paths.smallest_slices(self.path, self.first, state.counts, state.transitions, cap, key)

    def redraw(
        self, parameters: Floats, transitions: Floats, cap: float, key: int, rng: np.random.Generator
    ) -> tuple[Ints, Statistics]:
        """Redraw the path under the slices of `key`, then any latent variables. Gives counts and statistics.

        The steps at cut points keep their states, which makes the blocks between them independent.
        """
        steps, states = len(self), len(parameters)
        cuts = range(rng.integers(self.block), steps, self.block) if steps > self.block else range(0)
        sums = self.redraw_blocks([-1, *cuts, steps], parameters, transitions, cap, key)
        if self.family.latent:
            self.augment(parameters, rng)
            return self.tally(states)
        return paths.count_transitions(self.path, self.first, states), reduce(operator.add, sums)

    def redraw_blocks(
        self, cuts: list[int], parameters: Floats, transitions: Floats, cap: float, key: int
    ) -> list[Statistics]:
        """Redraw the steps between these. Gives each span's statistics, unless they await latent variables."""
        emissions, redraw = self._blocks(pad_states(parameters), len(parameters))
        blocks, team = len(cuts) - 1, self.team
        # One call per span leaves the interpreter to other chains. So that idle threads finish together, the
        # last spans are shared out by the block, unless the blocks are too few to be worth waking them for.
        spans = range(0, blocks, SPAN)
        whole = spans[: -team.size] if team.idle > 0 and blocks > 4 else spans
        edges = [*whole, *range(len(whole) * SPAN, blocks), blocks]

        def redraw_share(ends: tuple[int, int]) -> Statistics:
            own = np.array(cuts[ends[0] : ends[1] + 1])
            return redraw(emissions, self.path, self.first, own, transitions, cap, key)

        sums = team.map(redraw_share, pairwise(edges))
        return [reduce(operator.add, islice(sums, 1 if start in whole else SPAN)) for start in spans]

    def _blocks(self, parameters: Floats, states: int) -> tuple[Any, Callable[..., Statistics]]:
        """The first argument of `paths.redraw_blocks`, and that function, compiled if the family allows."""
        if self.known is None and (blocks := self.family.blocks(self.rows, parameters, states)) is not None:
            return blocks, paths.redraw_blocks
        return _Blocks(self, parameters, states), paths.redraw_blocks.py_func  # type: ignore[attr-defined]

    @property
    def augments_by_span(self) -> bool:
        return self.family.afresh and len(self) > SPAN * self.block

    def augment(self, parameters: Floats, rng: np.random.Generator) -> None:
        """Redraw the latent variables."""
        if self.augments_by_span:
            self.replay(Latents(self.runs(), parameters, draw_key(rng)))
        else:
            self.family.augment(self.rows, self.path, parameters, rng)

    def replay(self, latents: Latents) -> None:
        """Put these latent variables in the rows."""
        self.latents, path, span = latents, paths.expand_runs(latents.runs), SPAN * self.block

        def fill(start: int) -> None:
            own = slice(start, start + span)
            self.rows[own] = self._encoded[own]
            latents.fill(self.family, self.rows[own], path[own], start // span)

        list(self.team.map(fill, range(0, len(self), span)))

    def tally(self, states: int) -> tuple[Ints, Statistics]:
        """The counts and statistics of the path as it is."""
        counts = paths.count_transitions(self.path, self.first, states)
        return counts, self.statistics_at(None, self.path, states)

    def statistics_at(self, steps: Ints | None, labels: Labels, states: int) -> Statistics:
        """The statistics of some rising steps, or of all, under these labels."""
        return reduce(operator.add, self.by_span(partial(_statistics, self.family, states), steps, labels))

    def log_likelihood_at(self, steps: Ints, parameters: Floats) -> Floats:
        """The log-likelihoods of some rising steps, (n, K), whether or not their states are known."""
        job = partial(_log_likelihood, self.family, parameters)
        return _joined(self.by_span(job, steps, self.path[: len(steps)]), len(steps))

    def by_span(self, job: Job, steps: Ints | None, labels: Labels) -> Iterator[Any]:
        """A job's results on some rising steps, or on all. If they are many, it gets one span's at a time."""
        span = SPAN * self.block
        if len(labels) <= span:
            return iter([job(rows_at(self.rows, slice(None) if steps is None else steps), labels)])
        edges = np.arange(0, len(self) + span, span)
        edges = edges if steps is None else np.unique(np.searchsorted(steps, edges))
        parts = [slice(*ends) for ends in pairwise(edges.tolist())]
        return self.visit(job, [(own if steps is None else steps[own], labels[own]) for own in parts])

    def visit(self, job: Job, parts: list[tuple[slice | Ints, Labels]]) -> Iterator[Any]:
        """A job's results on pairs of steps and labels, each within one span."""
        return self.team.map(lambda part: job(rows_at(self.rows, part[0]), part[1]), parts)

    def drop_empty(self, state: State) -> State:
        """Forget the states that the path does not visit, keeping the others in order."""
        (kept,) = np.add.reduce(state.counts).nonzero()
        if kept[-1] >= len(kept):
            labels = np.zeros(state.n_states, np.int32)
            labels[kept] = np.arange(len(kept))
            self.relabel(labels)
        return state.keep(kept)

    def assign(self, steps: slice | Ints, labels: Labels | Ints | int) -> None:
        """Change some steps' states. Moves write to `path` only by this and `relabel`, as a device keeps a copy."""
        self.path[steps] = labels

    def relabel(self, labels: Labels) -> None:
        """Replace each state k with labels[k]."""
        paths.relabel(self.path, labels)

    def steps_in(self, one: int, other: int) -> Ints:
        """The steps in either of two states."""
        return paths.steps_in(self.runs(), one, other)

    def fit_by_step(self, parameters: Floats) -> Floats:
        """Each step's log-likelihood in its own state."""
        job = partial(_own_log_likelihood, self.family, pad_states(parameters))
        return _joined(self.by_span(job, None, self.path), len(self))


class _Blocks(NamedTuple):
    """What `Family.blocks` gives, for any family, in Python."""

    shard: Shard
    parameters: Floats
    states: int

    def log_likelihood(self, start: int, stop: int) -> Floats:
        family, rows, known = self.shard.family, self.shard.rows, self.shard.known
        result = family.log_likelihood(rows[start:stop], self.parameters)
        constrain(result, None if known is None else known[start:stop])
        return result

    def statistics(self, start: int, labels: Labels) -> Any:
        family, rows = self.shard.family, self.shard.rows[start : start + len(labels)]
        return 0 if family.latent else family.statistics(rows, labels, self.states)


def rows_at(rows: Floats, steps: slice | Ints) -> Floats:
    """`rows[steps]`, by the quicker way for each kind of index."""
    return rows[steps] if isinstance(steps, slice) else rows.take(steps, axis=0)


def _joined(parts: Iterator[Floats], length: int) -> Floats:
    """Arrays end to end, without holding them all beside the result."""
    head = next(parts)
    if len(head) == length:
        return head
    result, filled = np.empty((length, *head.shape[1:])), len(head)
    result[:filled] = head
    for part in parts:
        result[filled : filled + len(part)] = part
        filled += len(part)
    return result


def _statistics(family: Family, states: int, rows: Floats, labels: Labels) -> Statistics:
    return family.statistics(rows, labels, states)


def _log_likelihood(family: Family, parameters: Floats, rows: Floats, _: Labels) -> Floats:
    return family.log_likelihood(rows, parameters)


def _own_log_likelihood(family: Family, parameters: Floats, rows: Floats, labels: Labels) -> Floats:
    result = np.empty(len(rows))
    for start in range(0, len(rows), BLOCK):
        block = family.log_likelihood(rows[start : start + BLOCK], parameters)
        result[start : start + BLOCK] = block[np.arange(len(block)), labels[start : start + BLOCK]]
    return result
