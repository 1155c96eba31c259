"""Warm-up's path step, which needs no slices and may bring in new states."""

import numpy as np

from hdphmm.models.emissions.family import Statistics
from hdphmm.samplers.concentrations import update_concentrations
from hdphmm.samplers.messages import pad_transitions
from hdphmm.samplers.shard import Shard
from hdphmm.samplers.state import State
from hdphmm.samplers.sweep import Sampler
from hdphmm.variates import draw_key


def refit(
    state: State, shard: Shard, sampler: Sampler, rng: np.random.Generator, seeds: Statistics | None = None
) -> State:
    """Redraw the path from point estimates, with new states from the statistics `seeds`."""
    family, old = shard.family, state.n_states
    parameters = family.draw(state.statistics, state.prior, rng, state.parameters)
    if seeds is not None:
        parameters = np.concatenate([parameters, family.estimate(seeds, state.prior)])
    states = len(parameters)
    counts = np.full((states + 1, states), 1.0 / states)
    counts[:old, :old] += state.counts[:-1]
    counts[-1, :old] += state.counts[-1]
    counts[range(old, states), range(old, states)] = 10.0 / family.weight
    transitions = pad_transitions(counts / counts.sum(axis=1, keepdims=True))
    drawn, statistics = shard.redraw(parameters, transitions, 0.0, draw_key(rng), rng)
    beta = state.beta if seeds is None else np.full(states + 1, 1.0 / (states + 1))
    state = shard.drop_empty(
        state._replace(counts=drawn, statistics=statistics, parameters=parameters, beta=beta)
    )
    parameters = family.draw(state.statistics, state.prior, rng, state.parameters)
    prior = family.update_prior(state.prior, state.statistics, parameters, rng)
    concentrations, beta = update_concentrations(
        sampler.prior, state.counts, state.beta, state.concentrations, rng
    )
    return state._replace(parameters=parameters, prior=prior, beta=beta, concentrations=concentrations)
