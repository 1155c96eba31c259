"""Warm-up's search for states that show only in the order of the steps.

Where states seldom stay and their emissions overlap, no single birth or split gains anything: a cycle of four
is no better told by two states than by one. A model with states to spare does find such an order from a random
start, and merging them one pair at a time then shows how many it needed.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np

from hdphmm.samplers.excerpt import excerpt, log_likelihood_of_all_paths, smoothed
from hdphmm.samplers.messages import pad_transitions
from hdphmm.samplers.refit import refit
from hdphmm.samplers.shard import Shard
from hdphmm.samplers.split_merge import Pair, apply_merge, merged_urns
from hdphmm.samplers.state import State
from hdphmm.samplers.sweep import Sampler, log_joint
from hdphmm.variates import draw_key

_STRETCH = 2**11
_FEWEST_STATES, _MOST_STATES = 8, 24  # A restart has twice the states of the best fit so far, within these.
_RESTLESS = 0.1  # States that change less often than this are the kind that births and splits find.
_FIRST_REFITS, _LATER_REFITS = 60, 12
_SEED_STEPS = 16
_MOST_RELIEF = 0.5
_MARGIN = 5.0  # About the scatter of the scores of one fit's draws.


def best_restart(state: State, shard: Shard, sampler: Sampler, rng: np.random.Generator) -> State | None:
    """A state of an excerpt that scores better than this one does there, if restarts are called for and find one."""
    family, moves = shard.family, state.counts[:-1].sum()
    sticky = state.n_states > 1 and np.trace(state.counts) > (1 - _RESTLESS) * moves
    # A lower weight leaves no overlapping states to find.
    scorable = family.weight == 1 and family.conjugate and not family.latent and shard.known is None
    if sticky or not scorable or state.n_states > 2 * _MOST_STATES or moves < 2 * _MOST_STATES:
        return None
    sample, best, idle = excerpt(shard, _STRETCH), None, 0
    counts, statistics = sample.tally(state.n_states)
    fit, penalty, _ = _scores(sample.drop_empty(state._replace(counts=counts, statistics=statistics)), sample)
    needed = (
        fit - (1 - _MOST_RELIEF) * penalty
    )  # The scores are rough, so this fit gets all the benefit of the doubt.
    while idle < (2 if len(shard) <= 2 * _STRETCH else 1):  # A short series can afford a second try.
        states = min(
            max(2 * (best or state).n_states, _FEWEST_STATES), _MOST_STATES, sampler.prior.truncation
        )
        bar, idle = needed + _MARGIN, idle + 1
        for candidate in _descent(_random_start(sample, sampler, int(states), rng), sample, sampler, rng):
            fit, penalty, doubt = _scores(candidate, sample)
            if fit < bar:  # Fewer states can only fit worse, and a score is below its fit.
                break
            if (score := fit - (1 - min(doubt, _MOST_RELIEF)) * penalty) > bar:
                best, needed, bar, idle = candidate, score, score, 0
    return best


def _scores(state: State, shard: Shard) -> tuple[float, float, float]:
    """The log likelihood at point estimates, a penalty for them, and the share of the path's entropy left in doubt.

    The penalty is what integrating the parameters out costs when the path is given. A path in doubt pins them
    down less, so a score is relieved of that share of it.
    """
    parameters = shard.family.estimate(state.statistics, state.prior)
    fit = log_likelihood_of_all_paths(shard, parameters, state.counts)
    entropy = -float((state.counts * np.log(smoothed(state.counts))).sum())
    given_path = shard.fit_by_step(parameters).sum() - entropy
    return fit, given_path - log_joint(state, shard), (fit - given_path) / max(entropy, 1.0)


def _random_start(shard: Shard, sampler: Sampler, states: int, rng: np.random.Generator) -> State:
    """States that each know a few random steps, with uneven transitions that favour no staying."""
    family, labels = shard.family, np.arange(len(shard), dtype=np.int32) % states
    state = sampler.start(shard, labels, rng)
    seeds = rng.integers(len(shard), size=len(labels[: _SEED_STEPS * states]))
    parameters = family.draw(
        family.statistics(shard.rows[seeds], labels[: len(seeds)], states), state.prior, rng
    )
    transitions = pad_transitions(rng.dirichlet(np.full(states, 0.5), states + 1))
    counts, statistics = shard.redraw(parameters, transitions, 0.0, draw_key(rng), rng)
    return shard.drop_empty(state._replace(counts=counts, statistics=statistics))


def _descent(state: State, shard: Shard, sampler: Sampler, rng: np.random.Generator) -> Iterator[State]:
    """Fits with ever fewer states, down to one. Each merges the pair whose loss the likelihood feels least."""
    family = shard.family
    for merges in count():
        for _ in range(_LATER_REFITS if merges else _FIRST_REFITS):
            state = refit(state, shard, sampler, rng)
        yield state
        if state.n_states == 1:
            return
        ones, others = np.triu_indices(state.n_states, 1)
        pooled = state.statistics[ones] + state.statistics[others]
        alone, fits = family.log_marginal(state.statistics, state.prior), {}
        losses = alone[ones] + alone[others] - family.log_marginal(pooled, state.prior)
        own, joint = (family.estimate(statistics, state.prior) for statistics in (state.statistics, pooled))
        pairs = [
            Pair(state.counts, state.beta, *pair, 0.0)
            for pair in zip(ones.tolist(), others.tolist(), strict=True)
        ]
        for index in np.argsort(losses)[: 2 * state.n_states].tolist():
            parameters = own.copy()
            parameters[[ones[index], others[index]]] = joint[index]
            fits[index] = log_likelihood_of_all_paths(shard, parameters, merged_urns(pairs[index])[0])
        index = max(fits, key=fits.__getitem__)
        state = shard.drop_empty(apply_merge(state, shard, pairs[index], pooled[[index]], joint[[index]]))
