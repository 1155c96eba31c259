"""Split–merge on series long enough for an allocation to have several pieces."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hdphmm import Gamma, LogNormal, Poisson
from hdphmm.samplers import allocation, split_merge
from hdphmm.samplers.allocation import allocate_in_turn, divide
from hdphmm.samplers.sweep import Sampler
from tests.exactness import LEVEL, Case, InexactError
from tests.geweke import assert_joint

POISSON = Poisson(shape=4.0, rate=1.0)
STICKY = {"alpha": Gamma(4.0, 2.0), "gamma": Gamma(4.0, 4.0), "kappa": LogNormal(8.0, 0.5)}


def long_joint_test(sampler):
    """Nothing but split–merge changes the path. Gives the share of sweeps that changed the number of states."""
    changed = []

    def sweep(kernel, state, shard, rng):
        after = Sampler.update_rest(kernel, state, shard, rng)
        changed.append(after.n_states != state.n_states)
        return after

    assert_joint(
        POISSON, [[1] * 30, [1] * 10], sampler, priors=STICKY, rate=8.0, sweep=sweep, chains=150, sweeps=30
    )
    return np.mean(changed)


@pytest.mark.parametrize("sampler", ["beam", "weak-limit"])
def test_the_move_alone_keeps_the_joint_distribution(sampler):
    assert long_joint_test(sampler) > 0.05


def test_that_test_catches_an_allocation_scored_at_nine_tenths(monkeypatch):
    def wrong(*given):
        log_probability, statistics = allocate_in_turn(*given)
        return 0.9 * log_probability, statistics

    monkeypatch.setattr(split_merge, "allocate_in_turn", wrong)
    with pytest.raises(InexactError):
        long_joint_test("beam")


def shard_at(path, lengths, rng):
    counts = np.split(rng.poisson(4.0, len(path)), np.cumsum(lengths))
    shard = Case([part for part in counts if len(part)], POISSON).problem().shard()
    shard.path[:] = path
    return shard


def allocate(shard, division, anchors, window, rng=None):
    return allocate_in_turn(shard, division, anchors, window, shard.family.prior, rng is not None, rng)[0]


@pytest.mark.parametrize("window", [1, 3])
def test_the_allocations_probabilities_sum_to_one(window):
    path = np.array([0, 0, 1, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0])
    shard, steps, total = shard_at(path, [5], np.random.default_rng(0)), np.flatnonzero(path == 0), 0.0
    for sides in product([0, 2], repeat=len(steps)):
        if (sides[7], sides[2]) == (0, 2):
            shard.path[steps] = sides
            total += np.exp(allocate(shard, divide(shard, 0, 2, 3), np.array([7, 2]), window))
    assert total == pytest.approx(1.0, abs=1e-12)


def test_a_screened_allocation_is_scored_as_often_as_it_is_drawn(monkeypatch):
    """The count of allocations that are not given up estimates the sum of the scores, by importance sampling."""
    monkeypatch.setattr(allocation, "_UNSCREENED", 1)
    rng, anchors, draws = np.random.default_rng(0), np.array([70, 5]), 600
    shard = shard_at(np.zeros(300, int), [], rng)
    state = Case([[1]], POISSON).problem().sampler.start(shard, shard.path, rng)
    monkeypatch.setattr(split_merge, "random_window", lambda *_: 2)
    chances, finished = [], 0
    for _ in range(draws):
        shard.path[:] = 0
        screened = split_merge._allocate(state, shard, divide(shard, 0, 1, 2), anchors, True, rng)[0]
        finished += screened > -np.inf
        division = divide(shard, 0, 1, 2)
        plain = allocate(shard, division, anchors, 2, rng)
        shard.path[:] = division.sides
        scored = split_merge._allocate(state, shard, divide(shard, 0, 1, 2), anchors, False, rng)[0]
        chances.append(np.exp(scored - plain))
    chance = np.mean(chances)
    limit = stats.norm.isf(LEVEL / 2) * np.sqrt((np.var(chances) + chance * (1 - chance)) / draws)
    assert abs(finished / draws - chance) < limit
    assert (
        1 - finished / draws > 2 * limit
    )  # So merges that ignored the screen, with chances of 1, would fail.


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(30, 400), st.integers(1, 12), st.integers(0, 2**32))
def test_a_merge_scores_the_allocation_as_the_split_drew_it(steps, window, seed):
    """The merge sees the states under other labels, which must not matter."""
    rng = np.random.default_rng(seed)
    path = np.append(rng.choice(3, steps, p=[0.7, 0.2, 0.1]), [0, 0, 1, 2])
    shard = shard_at(path, rng.integers(1, 12, 2), rng)
    split = divide(shard, 0, 3, 4)
    anchors = rng.choice(len(split.steps), 2, replace=False)
    drawn = allocate(shard, split, anchors, window, rng)
    assert split.sides[anchors].tolist() == [0, 1]
    shard.path[split.steps] = split.pair[split.sides]
    counts = shard.tally(4)[0]
    np.testing.assert_array_equal(split.counts[:, [0, 3]], counts[:, [0, 3]])
    np.testing.assert_array_equal(split.counts[[0, 3]], counts[[0, 3]])
    labels = rng.permutation(4)
    shard.path[:] = labels[shard.path]
    assert allocate(shard, divide(shard, labels[0], labels[3], 4), anchors, window) == pytest.approx(drawn)
