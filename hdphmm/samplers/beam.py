"""The path step of the beam sampler, with capped slices, and of the weak limit, with none."""

import numpy as np

from hdphmm.models.transitions import TransitionPrior
from hdphmm.samplers.shard import Shard
from hdphmm.samplers.state import State
from hdphmm.samplers.sticks import extend_transitions
from hdphmm.variates import draw_key


def default_cap(steps: int) -> float:
    """A cap below which no transition that the path uses is likely to lie, so that slices hardly hold it back.

    The states instantiated grow only with the log of the cap, so a small one costs little.
    """
    return min(0.01, 1.0 / steps)


def beam_step(
    state: State, shard: Shard, prior: TransitionPrior, cap: float, rng: np.random.Generator
) -> State:
    """Draw slices, instantiate the states that they allow, and redraw the whole path.

    A cap of 1 is the textbook beam sampler. A cap of 0 slices nothing, and needs a finite truncation.
    """
    key, family, parameters = draw_key(rng), shard.family, state.parameters
    levels = shard.smallest_slices(state, cap, key)
    transitions, beta = extend_transitions(
        state.transitions, state.concentrations, prior.truncation, levels, rng
    )
    if unoccupied := len(beta) - len(state.beta):
        fresh = family.draw(family.no_statistics(shard.rows, unoccupied), state.prior, rng)
        parameters = np.concatenate([parameters, fresh])
    counts, statistics = shard.redraw(parameters, transitions, cap, key, rng)
    return shard.drop_empty(
        State(counts, statistics, parameters, state.prior, beta, state.concentrations, transitions)
    )
