"""Finds the states that are phases of one regime.

A state's visits have geometric lengths. Where many visits last about equally long, the posterior passes through
several states in turn that all emit alike, since a sum of geometric lengths is more regular. They stay apart in
the draws, and share a label.
"""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import rel_entr

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.models.emissions.family import Family
from hdphmm.posterior.alignment import overlap, state_sizes
from hdphmm.samplers.excerpt import log_likelihood_of_all_paths
from hdphmm.samplers.run import Chain, Draw
from hdphmm.samplers.shard import Shard
from hdphmm.samplers.state import State

_FEWEST_VISITS = 20
_FEWEST_EXITS = 5  # A state that follows less often than this may be a draw's passing guess.
_UNSEEN = 0.5  # Nats of evidence for each change between two states, below which no such change can be seen.
_CHANCE = 5.0  # Nats that a difference can gain by luck, besides its allowance for free parameters.
_SHORTEST_VISIT = 8  # In a brief pattern such as AAAB, the places are the states that were sought.
_REGULAR = 0.8  # The deviation of the visits' lengths over their mean. It is near 1 for geometric lengths.
_PROBES = _FEWEST_VISITS * _SHORTEST_VISIT


class Regime(NamedTuple):
    """Several states of a chain as it stands, with some of their rows and those rows' pooled log-likelihoods."""

    members: Flags
    rows: Floats
    fit: Floats


class Joined(NamedTuple):
    """A draw with one state for each regime, for tables. It is no draw from the posterior.

    owners : (K,) which of these each of the exact draw's states is part of.
    ranks : (K,) each one's place among that regime's phases, from 0 for the largest.
    """

    draw: Draw
    owners: Ints
    ranks: Ints


def regimes_in_phases(chain: Chain, shard: Shard) -> list[Regime]:
    """The groups of states that adjoin, last regularly, and show no difference in emission or in what follows.

    shard : an excerpt of the data, with the chain's path.
    """
    groups, found = _candidates(chain.state, shard.family), []
    for members in groups == np.flatnonzero(np.bincount(groups) > 1)[:, None]:
        if _regular(chain.runs, members) and (regime := _pooled_if_alike(chain.state, shard, members)):
            found.append(regime)
    # Once a group's states are left apart, they may tell apart those of a group that leads to them.
    while len(kept := [own for own in found if _leave_alike(chain.state.counts, own, found)]) < len(found):
        found = kept
    return found


def _candidates(state: State, family: Family) -> Ints:
    """A group for each state: those are linked that often adjoin, with changes that cannot be seen."""
    changes = np.triu(state.counts[:-1] + state.counts[:-1].T, 1)
    ones, others = np.nonzero(linked := changes >= _FEWEST_VISITS)
    if len(ones):
        alone = family.log_marginal(state.statistics, state.prior)
        pooled = family.pool(state.statistics[ones], state.statistics[others], state.prior)
        losses = alone[ones] + alone[others] - family.log_marginal(pooled, state.prior)
        linked[ones, others] = losses < _UNSEEN * family.weight * changes[ones, others]
    return connected_components(linked, directed=False)[1].astype(np.int64)


def _regular(runs: Labels, members: Flags) -> bool:
    ends, inside = _relabelled(runs, members)
    visits = np.diff(ends, prepend=0)[inside == 1]
    return len(visits) >= _FEWEST_VISITS and visits.mean() >= max(_SHORTEST_VISIT, visits.std() / _REGULAR)


def _pooled_if_alike(state: State, shard: Shard, members: Flags) -> Regime | None:
    """The regime, unless giving its states one emission loses more than chance explains.

    The path is summed out, as a sampled one follows the noise, and so makes equal states look different.
    """
    family, steps = shard.family, np.flatnonzero(members[shard.path])
    if len(steps) < _PROBES:
        return None
    statistics = reduce(partial(family.pool, prior=state.prior), state.statistics[members][:, None])
    own, pooled = family.estimate(state.statistics, state.prior), family.estimate(statistics, state.prior)
    apart, tied = (
        log_likelihood_of_all_paths(shard, parameters, state.counts)
        for parameters in (own, np.where(members[:, None], pooled, own))
    )
    if apart - tied > _CHANCE + 0.5 * pooled.size * (members.sum() - 1):
        return None
    rows = shard.rows[steps[np.linspace(0, len(steps) - 1, _PROBES, dtype=int)]]
    return Regime(members, rows, family.log_likelihood(rows, pooled))


def _leave_alike(counts: Ints, regime: Regime, regimes: list[Regime]) -> bool:
    """Whether where a visit goes next is independent of the state that it ends in, by a likelihood ratio."""
    alone = ~np.any([own.members for own in regimes], axis=0)
    moves = counts[:-1][regime.members]
    joint = [moves[:, own.members].sum(axis=1) for own in regimes if own is not regime]
    exits = np.column_stack([moves[:, alone], *joint])
    exits = exits[:, exits.sum(axis=0) >= _FEWEST_EXITS]
    sources, targets = exits.sum(axis=1), exits.sum(axis=0)
    free = (np.count_nonzero(sources) - 1) * (len(targets) - 1)
    return rel_entr(exits, np.outer(sources, targets) / max(exits.sum(), 1)).sum() < _CHANCE + free


def joined_draws(chain: Chain, regimes: list[Regime], family: Family) -> list[Joined]:
    """A chain's stored draws, in which a state joins a regime if it lies mostly there and emits as that does."""
    if not regimes:
        own = (np.arange(len(draw.parameters)) for draw in chain.stored)
        return [Joined(draw, owners, 0 * owners) for draw, owners in zip(chain.stored, own, strict=True)]
    reference = _relabelled(chain.runs, np.arange(1, len(regimes) + 1) @ [own.members for own in regimes])
    return [_join(draw, _groups(draw, reference, regimes, family)) for draw in chain.stored]


def _groups(draw: Draw, reference: Labels, regimes: list[Regime], family: Family) -> Ints:
    """A number for each state, shared by the phases of a regime. The reference has 1, 2, ... for the regimes."""
    shared, visits = overlap(draw.runs, reference), np.bincount(draw.runs[1])
    sizes, places, groups = shared.sum(axis=1), shared.argmax(axis=1), np.arange(len(shared))
    allowed = 2 * _UNSEEN * family.weight * visits + _CHANCE + draw.parameters.shape[1]
    for number, regime in enumerate(regimes, 1):
        # Half the variance of a log likelihood ratio is the divergence, while that is small.
        ratios = family.log_likelihood(regime.rows, draw.parameters) - regime.fit
        with np.errstate(invalid="ignore", over="ignore"):
            alike = sizes * ratios.var(axis=0) / (2 * family.weight) < allowed
        groups[(places == number) & alike] = -number
    return groups


def _join(draw: Draw, groups: Ints) -> Joined:
    """Lump each group's transitions by its states' sizes, and give it the parameters of the largest."""
    sizes, owners = state_sizes(draw.runs), np.unique(groups, return_inverse=True)[1]
    members = np.eye(owners.max() + 2)[np.append(owners, -1)]  # The last is for beta, and for the remainders.
    steps = members * np.append(sizes, 1.0)[:, None]
    transitions = (steps / steps.sum(axis=0)).T @ draw.transitions @ members
    order, ranks = np.lexsort([-sizes, owners]), np.empty_like(owners)
    ranks[order] = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
    parameters = draw.parameters[order[ranks[order] == 0]]
    return Joined(Draw(_relabelled(draw.runs, owners), transitions, parameters, draw.prior), owners, ranks)


def _relabelled(runs: Labels, labels: Ints | Flags) -> Labels:
    states = labels[runs[1]]
    lasts = np.append(states[1:] != states[:-1], True)
    return np.array([runs[0, lasts], states[lasts]], np.int32)
