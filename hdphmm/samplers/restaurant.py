"""Chinese-restaurant Gibbs sampling of a Dirichlet-process mixture.

The mixture is the HDP-HMM in which every step is a first step, so that every draw is from the oracle. Only the
move that reseats the rows is its own: split–merge, the concentration's update and warm-up are the HMM's.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.compiled import inner, kernel
from hdphmm.models.emissions.family import log_predictive, shift_row
from hdphmm.samplers.concentrations import update_concentrations
from hdphmm.samplers.run import Problem
from hdphmm.samplers.shard import Shard
from hdphmm.samplers.state import State
from hdphmm.samplers.sticks import check_state_count
from hdphmm.samplers.sweep import Sampler
from hdphmm.urns.rules import hoppe_balls

_SPARE = 8


@dataclass(frozen=True, eq=False)
class MixtureProblem(Problem):
    """A problem whose rows are exchangeable."""

    @cached_property
    def first(self) -> Flags:
        return np.ones(len(self.data) + 1, bool)


@dataclass(frozen=True)
class Restaurant(Sampler):
    """Reseats each row with the weights and the parameters integrated out."""

    def sweep(self, state: State, shard: Shard, rng: np.random.Generator) -> State:
        if shard.family.latent:
            shard.augment(state.parameters, rng)
        row = 0
        while row < len(shard):
            state, row = _reseat_from(row, state, shard, rng)
        # Split–merge conditions on the weights and the parameters, so they are drawn again first.
        parameters = shard.family.draw(state.statistics, state.prior, rng)
        values, beta = update_concentrations(self.prior, state.counts, state.beta, state.concentrations, rng)
        return self.update_rest(
            state._replace(parameters=parameters, concentrations=values, beta=beta), shard, rng
        )


def _reseat_from(row: int, state: State, shard: Shard, rng: np.random.Generator) -> tuple[State, int]:
    """Reseat rows for as long as one collapsed table serves. The weights and parameters become placeholders."""
    family, gamma, slots = shard.family, state.concentrations[1], state.n_states + _SPARE
    check_state_count(state.n_states, gamma)
    labels = shard.path.copy()
    labels[row] = slots
    table = family.collapse(family.statistics(shard.rows, labels, slots + 1)[:slots], state.prior)
    row = _reseat(table, shard.rows, shard.path, np.bincount(labels)[:slots], row, gamma, rng)
    counts, statistics = shard.tally(slots)
    state = state._replace(
        counts=counts, statistics=statistics, parameters=np.empty((slots, 0)), beta=np.ones(slots + 1)
    )
    return shard.drop_empty(state), row


@inner
def _draw_seat(
    table: Any,
    row: Floats,
    sizes: Ints,
    fresh: int,
    member: int,
    gamma: float,
    scores: Floats,
    uniform: float,
) -> int:
    """An occupied slot, or `fresh` for a new cluster; -1 if the row cannot be taken out of `member` precisely."""
    top, total = -np.inf, 0.0
    for slot in range(fresh + 1):
        open_to_it = sizes[slot] > 0 or slot == fresh
        scores[slot] = log_predictive(table, row, slot, slot == member) if open_to_it else -np.inf
        if math.isnan(scores[slot]):
            return -1
        top = max(top, scores[slot])
    for slot in range(fresh + 1):
        total += hoppe_balls(sizes[slot], gamma, slot == fresh) * math.exp(scores[slot] - top)
        scores[slot] = total
    slot = 0
    while slot < fresh and scores[slot] <= uniform * total:
        slot += 1
    return slot


@kernel
def _reseat(
    table: Any, rows: Floats, path: Labels, sizes: Ints, start: int, gamma: float, rng: np.random.Generator
) -> int:
    """Reseat the rows from `start`, which is in neither the table nor `sizes`. The last slots are empty.

    Gives the row at which the table must be built again, for want of slots or precision, or else their number.
    """
    scores, fresh = np.empty(len(sizes)), len(sizes) - _SPARE
    for row in range(start, len(path)):
        if fresh == len(sizes):
            return row
        old = path[row] if row > start else -1
        if old >= 0:
            sizes[old] -= 1
        new = _draw_seat(table, rows[row], sizes, fresh, old, gamma, scores, rng.random())
        if new < 0:
            return row
        alone = old >= 0 and sizes[old] == 0
        if new == fresh:
            new, fresh = (old, fresh) if alone else (fresh, fresh + 1)
        if new != old:
            if old >= 0 and not alone:  # An emptied slot is never read again.
                shift_row(table, rows[row], old, -1.0)
            shift_row(table, rows[row], new, 1.0)
        path[row] = new
        sizes[new] += 1
    return len(path)
