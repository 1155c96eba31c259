"""Finds states that only shape one regime's noise.

Noise that is skewed or heavy-tailed is better fitted by several Gaussians than by one, and the model can only
offer them as states. Such states overlap, and follow one another at random.
"""

import numpy as np
from scipy.special import entr, softmax

from hdphmm.arrays import Flags, Floats, Ints
from hdphmm.samplers.excerpt import excerpt, log_likelihood_of_all_paths, smoothed
from hdphmm.samplers.shard import Shard
from hdphmm.samplers.state import State

_STRETCH = 2**12
_MOST_PAIRS, _FOLDS = 8, 4
_CHANCE = 5.0  # Nats that a fit can gain by luck, besides one for each free parameter.
_SLIGHT_ORDER = 0.5 * 0.05**2  # What a correlation of 0.05 is worth, in nats a step.
_SOME_DOUBT, _MUCH_DOUBT = 0.17, 0.35  # That between two equal Gaussians 3.4 and 2.55 deviations apart.
_WIDER = 2.5  # How many times wider than a peak's state that of its tail is, at least.
_LASTING = 0.85  # The correlation from step to step of a path that has lasting regimes.


def interleaved(state: State, shard: Shard) -> bool:
    """Whether two states overlap and beat their union, though the order of the steps cannot tell them apart."""
    if not len(pairs := np.argwhere(np.triu(_exchanging(state.counts)))):
        return False
    sample, parameters = excerpt(shard, _STRETCH), shard.family.estimate(state.statistics, state.prior)
    slowest = np.sort(np.linalg.eigvals(smoothed(state.counts)[:-1]).real)[-2]
    if slowest < _LASTING and not _one_tailed_peak(state, sample, parameters):
        return False  # With no lasting regimes, fast states may be all that there is to find.
    fit = log_likelihood_of_all_paths(sample, parameters, state.counts)
    for pair in pairs[np.argsort(-state.counts[*pairs.T], kind="stable")[:_MOST_PAIRS]]:
        steps = sample.steps_in(*pair.tolist())
        if len(steps) and _overlap_usefully(state, sample, pair, steps):
            order = fit - log_likelihood_of_all_paths(sample, parameters, _shuffled(state.counts, pair))
            if order < _CHANCE + state.counts[pair].any(axis=0).sum() + _SLIGHT_ORDER * len(steps):
                return True
    return False


def _exchanging(counts: Ints) -> Flags:
    """The pairs (K, K) that go each way at least a third as often as they would in random order."""
    moves, stays = counts[:-1].astype(float), np.diag(counts)[:, None]
    expected = (stays + moves) * (moves + stays.T) / np.maximum(stays + stays.T + moves + moves.T, 1)
    often = (moves > 1) & (3 * moves > expected) & ~np.eye(len(moves), dtype=bool)
    return often & often.T


def _doubt(densities: Floats, sizes: Ints) -> float:
    """The share of the entropy of a mixture's labels that the values leave. densities : (n, K) in logs."""
    shares = sizes / sizes.sum()
    return float(
        entr(softmax(densities + np.log(shares), axis=1)).sum() / len(densities) / entr(shares).sum()
    )


def _one_tailed_peak(state: State, shard: Shard, parameters: Floats) -> bool:
    """Whether all the states overlap much, and some are far wider than others, as a tail needs."""
    family, sizes = shard.family, state.counts.sum(axis=0)
    heights = family.log_marginal(state.statistics, state.prior) / (family.weight * sizes)
    usual = heights[sizes > 0.02 * sizes.sum()]
    wider = len(usual) > 0 and np.ptp(usual) > np.log(_WIDER)
    return bool(wider and _doubt(family.log_likelihood(shard.rows, parameters), sizes) > _MUCH_DOUBT)


def _overlap_usefully(state: State, shard: Shard, pair: Ints, steps: Ints) -> bool:
    """Whether the pair overlap, and their mixture fits their steps better than one state does."""
    family, both, sizes = shard.family, state.statistics[pair], state.counts.sum(axis=0)[pair]
    three = np.concatenate([both, family.pool(both[:1], both[1:], state.prior)])
    parameters = family.estimate(three, state.prior)
    plain = shard.log_likelihood_at(steps, parameters) / family.weight
    gain = (np.logaddexp(*(plain[:, :2] + np.log(sizes / sizes.sum())).T) - plain[:, 2]).sum()
    useful = gain > _CHANCE + parameters.shape[1]
    return bool(useful and _doubt(_held_out(state, shard, pair, steps), sizes) > _SOME_DOUBT)


def _held_out(state: State, shard: Shard, pair: Ints, steps: Ints) -> Floats:
    """The steps' log densities (n, 2) under the pair, fitted without them.

    In many columns a state fits its own steps so well that it seems to overlap no other.
    """
    sides, result = (shard.path[steps] == pair[1]).astype(np.int32), np.empty((len(steps), 2))
    for fold in range(min(_FOLDS, len(steps))):
        own = np.arange(len(steps)) % _FOLDS == fold
        parameters = shard.family.estimate(shard.statistics_at(steps[~own], sides[~own], 2), state.prior)
        result[own] = shard.log_likelihood_at(steps[own], parameters)
    return result


def _shuffled(counts: Ints, pair: Ints) -> Floats:
    """The counts to be expected if the pair's steps were dealt between them at random."""
    sizes, result = counts.sum(axis=0)[pair], counts.astype(float)
    result[pair] = np.outer(sizes / sizes.sum(), result[pair].sum(axis=0))
    result[:, pair] = np.outer(result[:, pair].sum(axis=1), sizes / sizes.sum())
    return result
