"""Warm-up's removal of the few scattered steps that a deserted state keeps in long data.

They come from several states, so no merge takes them, and they fit about as well where they are, so sweeps
take very long to.
"""

from functools import partial

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints
from hdphmm.models.emissions.family import Family
from hdphmm.samplers.excerpt import log_likelihood_of_all_paths
from hdphmm.samplers.shard import SPAN, Shard
from hdphmm.samplers.state import State

_MOST_TRIED, _SMALL = 4, 1e-3


def drop_debris(state: State, shard: Shard) -> State:
    """Drop the smallest states if they add less to the likelihood of all paths than their parameters cost."""
    family, sizes = shard.family, state.counts.sum(axis=0)
    small = [one for one in np.argsort(sizes) if one >= shard.pinned and sizes[one] < _SMALL * len(shard)]
    # With latent variables, the marginal likelihood is given them, and says nothing of that cost.
    if len(shard) <= SPAN * shard.block or not small or family.latent:
        return state
    parameters, kept = family.estimate(state.statistics, state.prior), np.arange(state.n_states)

    def fit(states: Ints) -> float:
        counts = state.counts[np.append(states, -1)][:, states]
        job = partial(_fit_of_span, family, parameters[states], counts)
        return sum(shard.by_span(job, None, shard.first[:-1]))  # type: ignore[arg-type]

    def cost(one: int) -> float:
        own = shard.log_likelihood_at(shard.steps_in(one, one), parameters)[:, one]
        return own.sum() - family.log_marginal(state.statistics[[one]], state.prior)[0]

    # The costs come first, while every state still has the steps that its statistics count.
    best, costs = fit(kept), {one: cost(one) for one in small[:_MOST_TRIED]}
    for one in costs:
        others = kept[kept != one]
        if (without := fit(others)) > best - costs[one]:
            steps = shard.steps_in(one, one)
            shard.assign(steps, others[shard.log_likelihood_at(steps, parameters)[:, others].argmax(axis=1)])
            best, kept = without, others
    if len(kept) == state.n_states:
        return state
    counts, statistics = shard.tally(state.n_states)
    return shard.drop_empty(state._replace(counts=counts, statistics=statistics))


def _fit_of_span(family: Family, parameters: Floats, counts: Ints, rows: Floats, first: Flags) -> float:
    span = Shard(family, rows, np.concatenate([[True], first[1:], [True]]))
    return log_likelihood_of_all_paths(span, parameters, counts)
