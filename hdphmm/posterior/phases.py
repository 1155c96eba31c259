"""Joins the phases of a regime.

A state's visits have geometric lengths. Where many visits last about equally long, the posterior passes through
several states in turn that all emit alike, since a sum of geometric lengths is more regular. They are one regime.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

from hdphmm.arrays import Flags, Ints, Labels
from hdphmm.posterior.alignment import overlap
from hdphmm.samplers.run import Chain, Draw, Problem

_FEWEST_VISITS = 20
_ALIKE = (
    0.5  # With less evidence than this for each change between them, in nats, no such change can be seen.
)
_SHORTEST_VISIT = 8  # In a brief pattern such as AAAB, the places are the states that were sought.
_REGULAR = 0.8  # The deviation of the visits' lengths over their mean. It is near 1 for geometric lengths.


def regimes_of_phases(problem: Problem, chain: Chain) -> Ints:
    """For each state of a chain as it stands, the number of the regime that it is a phase of, or -1."""
    state, family, result = chain.state, problem.family, np.full(chain.state.n_states, -1)
    changes = np.triu(state.counts[:-1] + state.counts[:-1].T, 1)
    ones, others = np.nonzero(alike := changes >= _FEWEST_VISITS)
    if problem.known is not None or len(ones) == 0:
        return result
    alone = family.log_marginal(state.statistics, state.prior)
    pooled = family.pool(state.statistics[ones], state.statistics[others], state.prior)
    losses = alone[ones] + alone[others] - family.log_marginal(pooled, state.prior)
    alike[ones, others] = losses < _ALIKE * family.weight * changes[ones, others]
    groups = connected_components(alike, directed=False)[1]
    for group in np.flatnonzero(np.bincount(groups) > 1):
        ends, inside = _relabelled(chain.runs, groups == group)
        visits = np.diff(ends, prepend=0)[inside == 1]
        if len(visits) >= _FEWEST_VISITS and visits.mean() >= max(_SHORTEST_VISIT, visits.std() / _REGULAR):
            result[groups == group] = group
    return result


def joined_draws(problem: Problem, chain: Chain) -> tuple[Draw, ...]:
    """A chain's stored draws, with one state for each regime that it has in phases."""
    regimes = regimes_of_phases(problem, chain)
    if regimes.max() < 0:
        return chain.stored
    reference = _relabelled(chain.runs, regimes + 1)
    return tuple(_joined(draw, reference) for draw in chain.stored)


def _joined(draw: Draw, reference: Labels) -> Draw:
    """Join the states that lie mostly under one label of the reference path, other than 0."""
    shared = overlap(draw.runs, reference)
    sizes, regimes, states = shared.sum(axis=1), shared.argmax(axis=1), len(shared)
    labels = np.unique(np.where(regimes > 0, -regimes, np.arange(states)), return_inverse=True)[1]
    members = np.eye(labels.max() + 2)[np.append(labels, -1)]  # The last is for beta, and for the remainders.
    steps = members * np.append(sizes, 1.0)[:, None]
    transitions = (steps / steps.sum(axis=0)).T @ draw.transitions @ members
    largest = steps[:-1, :-1].argmax(axis=0)
    return Draw(_relabelled(draw.runs, labels), transitions, draw.parameters[largest], draw.prior)


def _relabelled(runs: Labels, labels: Ints | Flags) -> Labels:
    states = labels[runs[1]]
    lasts = np.append(states[1:] != states[:-1], True)
    return np.array([runs[0, lasts], states[lasts]], np.int32)
