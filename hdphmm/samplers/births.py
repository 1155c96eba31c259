"""Warm-up's new states, seeded from stretches of data that the present states explain badly."""

import numpy as np

from hdphmm.arrays import Floats, Ints
from hdphmm.models.emissions.family import Statistics
from hdphmm.samplers.shard import Shard
from hdphmm.samplers.state import State

_CANDIDATES = 200


def seed_states(state: State, shard: Shard, wanted: int, rng: np.random.Generator) -> Statistics:
    """The statistics of up to `wanted` windows, of several lengths, that each deserve a state."""
    fit = shard.fit_by_step(shard.family.estimate(state.statistics, state.prior))
    lengths = np.array([1, 4, 16, 64]) * rng.uniform(1, 2, 4) / shard.family.weight
    lengths = np.unique(np.clip(lengths, 1, max(len(shard) // 3, 1)).astype(int))
    share = -(-wanted // len(lengths))
    return np.concatenate([_best_windows(state, shard, fit, length, share, rng) for length in lengths])


def _candidate_windows(fit: Floats, length: int, rng: np.random.Generator) -> Ints:
    """The steps of some windows, (windows, length): the worst fitted, and others at random.

    A state of smaller variance, say, shows as a stretch that is fitted too well.
    """
    count = len(fit) // length
    offset = rng.integers(len(fit) - count * length + 1)
    chosen, half = np.arange(count), min(_CANDIDATES // 2, max(10_000 // length, 8))
    if count > 2 * half:
        totals = fit[offset : offset + count * length].reshape(count, length).sum(axis=1)
        chosen = np.union1d(np.argpartition(totals, half)[:half], rng.integers(count, size=half))
    return offset + chosen[:, None] * length + np.arange(length)


def _best_windows(
    state: State, shard: Shard, fit: Floats, length: int, wanted: int, rng: np.random.Generator
) -> Statistics:
    """Pick windows in turn, as k-means++ does, each by its gain over all the states so far."""
    family, steps = shard.family, _candidate_windows(fit, length, rng)
    rows, windows = shard.rows.take(steps.ravel(), axis=0), len(steps)
    statistics = family.statistics(rows, np.arange(windows, dtype=np.int32).repeat(length), windows)
    alone, explained = family.log_marginal(statistics, state.prior), fit[steps].sum(axis=1)
    chosen = []
    for _ in range(min(wanted, windows)):
        best = int(np.argmax(alone - explained))
        chosen.append(best)
        newborn = family.log_likelihood(rows, family.estimate(statistics[[best]], state.prior))
        explained = np.maximum(explained, newborn.reshape(windows, length).sum(axis=1))
        explained[best] = np.inf
    return statistics[chosen]
