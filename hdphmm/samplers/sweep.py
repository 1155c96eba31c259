"""One sweep of a chain: every exact move, in an order in which each may rely on the one before."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hdphmm.arrays import Labels
from hdphmm.models.transitions import TransitionPrior
from hdphmm.samplers.beam import beam_step
from hdphmm.samplers.concentrations import update_concentrations
from hdphmm.samplers.direct import direct_step
from hdphmm.samplers.shard import Shard
from hdphmm.samplers.split_merge import split_merge
from hdphmm.samplers.state import State
from hdphmm.samplers.sticks import check_state_count, draw_transitions
from hdphmm.urns.rules import log_transition_probability

SamplerName = Literal["beam", "direct", "weak-limit"]


@dataclass(frozen=True)
class Sampler:
    """A Markov kernel.

    cap : the slices' cap; 0 for the weak limit. rate : split–merge proposals per sweep.
    """

    name: SamplerName
    prior: TransitionPrior
    cap: float
    rate: float

    def start(self, shard: Shard, path: Labels, rng: np.random.Generator) -> State:
        """A state for this path, whose labels count from 0 with no gaps."""
        shard.assign(slice(None), path)
        states, family, concentrations = int(path.max()) + 1, shard.family, self.prior.start(rng)
        check_state_count(states, concentrations[1])
        counts, statistics = shard.tally(states)
        beta = np.append(np.full(states, 1.0), float(states < self.prior.truncation))
        beta /= beta.sum()
        parameters = family.draw(statistics, family.prior, rng)
        transitions = draw_transitions(counts, beta, concentrations[0], concentrations[2], rng)
        return State(counts, statistics, parameters, family.prior, beta, concentrations, transitions)

    def sweep(self, state: State, shard: Shard, rng: np.random.Generator) -> State:
        """Redraw the path, then everything else."""
        if self.name == "direct":
            state = direct_step(state, shard, self.prior, rng)
        else:
            state = beam_step(state, shard, self.prior, self.cap, rng)
        return self.update_rest(state, shard, rng)

    def update_rest(self, state: State, shard: Shard, rng: np.random.Generator) -> State:
        """All but the path step. Whatever split–merge integrates out is redrawn after it."""
        family = shard.family
        prior = family.update_prior(state.prior, state.statistics, state.parameters, rng)
        state = split_merge(state._replace(prior=prior), shard, self.prior.truncation, self.rate, rng)
        counts, statistics = state.counts, state.statistics
        concentrations, beta = update_concentrations(
            self.prior, counts, state.beta, state.concentrations, rng
        )
        transitions = draw_transitions(counts, beta, concentrations[0], concentrations[2], rng)
        parameters = family.draw(statistics, prior, rng, state.parameters)
        return State(counts, statistics, parameters, prior, beta, concentrations, transitions)


def log_joint(state: State, shard: Shard) -> float:
    """log p(path, data | beta, concentrations, emission prior), given any latent variables."""
    alpha, _, kappa = state.concentrations.tolist()
    emissions = sum(shard.family.log_marginal(state.statistics, state.prior).tolist())
    return float(emissions + log_transition_probability(state.counts, state.beta, alpha, kappa))
