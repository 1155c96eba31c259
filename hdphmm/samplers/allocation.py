"""The proposal that shares some steps between two states, and its probability.

The steps are taken in time order, in pieces that triple in length. Each piece is drawn by a forward–backward
pass over the two states, with parameters and transitions estimated from the pieces before. So the proposal
can cut anywhere inside a run, and it learns whatever pattern an existing split has, which lets a merge be
reversed.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.compiled import inner, kernel, part
from hdphmm.models.emissions.family import Statistics
from hdphmm.samplers.shard import Shard
from hdphmm.variates import draw_key, keyed_uniform

_UNSCREENED = 200  # Steps' worth of evidence before an allocation's progress is looked at.
_CHANCE = 0.2  # With pieces that triple, any chance below a third bounds the expected work.


class Division(NamedTuple):
    """n steps, shared between the labels `pair` (2,) of a path with K states.

    steps : (n,) in order. sides : (n,) 0 or 1. fixed : (n,) the side that a step must take, or -1.
    counts : (K + 1, K) the transitions into and out of the steps allocated so far.
    """

    steps: Ints
    sides: Labels
    fixed: Labels
    pair: Ints
    counts: Ints


@inner
def _neighbours(division: Division, path: Labels, first: Flags, i: int) -> tuple[int, int]:
    """The rows of `counts` before step i and the column after it; -1 for another of the steps, or none."""
    steps, step = division.steps, division.steps[i]
    inside = -1 if i > 0 and steps[i - 1] == step - 1 else path[step - 1]
    before = len(division.counts) - 1 if first[step] else inside
    joined = first[step + 1] or (i + 1 < len(steps) and steps[i + 1] == step + 1)
    return before, -1 if joined else path[step + 1]


@part
def _leaving(division: Division, guide: Ints, stickiness: float) -> tuple[Floats, Floats]:
    """Each side's estimated transitions to every state, (2, K), and to the two sides, (2, 2)."""
    states = guide.shape[1]
    outward, within = np.empty((2, states)), np.empty((2, 2))
    for side in range(2):
        own, total = division.pair[side], 0.0
        for target in range(states):
            outward[side, target] = guide[own, target] + (stickiness if target == own else 1.0 / (states - 1))
            total += outward[side, target]
        for target in range(states):
            outward[side, target] /= total
        within[side, 0], within[side, 1] = outward[side, division.pair[0]], outward[side, division.pair[1]]
    return outward, within


@part
def _filter(
    division: Division,
    path: Labels,
    first: Flags,
    begin: int,
    log_likelihood: Floats,
    guide: Ints,
    stickiness: float,
) -> tuple[Floats, Floats]:
    """The filtered odds of side 1 against side 0 at each step of a piece, and the transitions between sides."""
    outward, within = _leaving(division, guide, stickiness)
    odds, (zero, one) = np.empty(len(log_likelihood)), (division.pair[0], division.pair[1])
    latest = 1e30 if begin > 0 and division.sides[begin - 1] == 1 else 0.0
    for i in range(len(odds)):
        before, after = _neighbours(division, path, first, begin + i)
        evidence = math.exp(min(40.0, max(-40.0, log_likelihood[i, 1] - log_likelihood[i, 0])))
        if after >= 0:
            evidence *= outward[1, after] / outward[0, after]
        if before >= 0:
            latest = evidence * (guide[before, one] + 0.5) / (guide[before, zero] + 0.5)
        else:
            latest = (
                evidence * (within[0, 1] + latest * within[1, 1]) / (within[0, 0] + latest * within[1, 0])
            )
        if division.fixed[begin + i] >= 0:
            latest = 1e100 * division.fixed[begin + i]
        odds[i] = latest
    return odds, within


@kernel
def _allocate_piece(
    division: Division,
    path: Labels,
    first: Flags,
    begin: int,
    log_likelihood: Floats,
    guide: Ints,
    stickiness: float,
    key: int,
) -> float:
    """Draw the sides of the piece from `begin`, or with a negative key keep them. Gives their log probability."""
    odds, within = _filter(division, path, first, begin, log_likelihood, guide, stickiness)
    steps, sides, pair, end = division.steps, division.sides, division.pair, begin + len(odds)
    log_probability, probability = 0.0, 1.0
    for i in range(end - 1, begin - 1, -1):
        ratio = odds[i - begin]
        if i + 1 < end and steps[i + 1] == steps[i] + 1 and not first[steps[i] + 1]:
            ratio *= within[1, sides[i + 1]] / within[0, sides[i + 1]]
        if key >= 0:
            sides[i] = keyed_uniform(key, i) * (1.0 + ratio) < ratio
        probability *= (ratio if sides[i] else 1.0) / (1.0 + ratio)
        if probability < 1e-200:
            log_probability, probability = log_probability + np.log(probability), 1.0
    for i in range(begin, end):
        before, after = _neighbours(division, path, first, i)
        division.counts[before if before >= 0 else pair[sides[i - 1]], pair[sides[i]]] += 1
        if after >= 0:
            division.counts[pair[sides[i]], after] += 1
    return log_probability + np.log(probability)


def divide(shard: Shard, one: int, other: int, states: int) -> Division:
    """The steps of two of `states` labels, each on its own side. Steps of known state are fixed on side 0."""
    steps = shard.steps_in(one, other)
    sides, fixed = (shard.path[steps] == other).astype(np.int32), np.full(len(steps), -1, np.int32)
    if shard.known is not None:
        fixed[shard.known[steps] >= 0] = 0
    return Division(steps, sides, fixed, np.array([one, other]), np.zeros((states + 1, states), np.int64))


def random_window(shard: Shard, division: Division, rng: np.random.Generator) -> int:
    """A window length, uniform on a log scale. It does not depend on the sides."""
    return int(min(len(division.steps) / 2, 128 / shard.family.weight) ** rng.random())


def allocate_in_turn(
    shard: Shard,
    division: Division,
    anchors: Ints,
    window: int,
    prior: Floats,
    draw: bool,
    rng: np.random.Generator,
    gain: Callable[[Statistics], float] | None = None,
) -> tuple[float, Statistics]:
    """Draw the sides, or only score them. Gives their log probability and the two sides' statistics.

    anchors : (2,) positions among the steps that are fixed on sides 0 and 1. The `window` steps around each
        are its side's first estimate, and the first guess at how long it lasts.
    gain : the log ratio of split over merged, from the statistics so far. Over the sides' probability, it is
        the acceptance ratio so far. If that is below 1 and falling, the allocation goes on only by a chance,
        which becomes part of its probability. One that stops gives minus infinity.
    """
    family, count, key = shard.family, len(division.steps), draw_key(rng) if draw else -1
    seeds = (anchors[:, None] + np.arange(max(window, 4)) % window - window // 2).ravel()
    rows = shard.rows.take(division.steps.take(seeds, mode="clip"), axis=0)
    seeded = family.statistics(rows, np.arange(2, dtype=np.int32).repeat(len(seeds) // 2), 2)
    division.fixed[anchors] = 0, 1
    log_probability, statistics, begin = 0.0, family.no_statistics(rows, 2), 0
    ratio = -math.inf
    while begin < count:
        end = 3 * begin + max(2 * window, min(8, count // 2))
        steps, sides = division.steps[begin:end], division.sides[begin:end]
        log_likelihood = shard.log_likelihood_at(steps, family.estimate(seeded + statistics, prior))
        log_probability += _allocate_piece(
            division, shard.path, shard.first, begin, log_likelihood, division.counts, float(window), key
        )
        statistics, begin = statistics + shard.statistics_at(steps, sides, 2), end
        if gain is None or not _UNSCREENED / family.weight <= end < count / 2:
            continue
        before, ratio = ratio, gain(seeded + statistics) - log_probability
        if ratio < min(before, 0.0):
            if draw and rng.random() >= _CHANCE:
                return -math.inf, statistics
            log_probability += math.log(_CHANCE)
    return log_probability, statistics


def allocate_at_once(
    shard: Shard, division: Division, parameters: Floats, guide: Ints, rng: np.random.Generator | None
) -> float:
    """For warm-up: draw all the sides, or without `rng` score them, given two states' parameters and counts."""
    key = -1 if rng is None else draw_key(rng)
    division.counts[:] = 0
    log_likelihood = shard.log_likelihood_at(division.steps, parameters)
    return _allocate_piece(division, shard.path, shard.first, 0, log_likelihood, guide, 1.0, key)
