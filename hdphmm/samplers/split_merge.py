"""Metropolis–Hastings moves that split one state in two, or merge two. docs/samplers.md derives the ratio."""

import math
from typing import NamedTuple

import numpy as np

from hdphmm.arrays import Floats, Ints
from hdphmm.compiled import brief
from hdphmm.models.emissions.family import Family, Statistics
from hdphmm.samplers.allocation import Division, allocate_in_turn, divide, random_window
from hdphmm.samplers.shard import Shard
from hdphmm.samplers.state import State
from hdphmm.urns.rules import log_rising, oracle_balls, oracle_new_balls, state_balls, state_total
from hdphmm.variates import beta_shares

SPLIT_SHARE = 0.1
"""The share of proposals that are splits. A merge is mostly refused before it reads any data, so costs less."""

_HOPELESS, _LOG_RARELY = 10.0, -3.5


class Pair(NamedTuple):
    """Two states of a split configuration, and how it differs from the merged one.

    counts, beta : those of the split configuration, in which the states are `one` and `other`.
    spare : the share of their joint weight that the merged configuration leaves unoccupied.
        It is 0 except in the weak limit, where the number of weights is fixed.
    """

    counts: Ints
    beta: Floats
    one: int
    other: int
    spare: float


@brief
def merged_urns(pair: Pair) -> tuple[Ints, Floats]:
    """The counts and beta with `other` joined to `one`, and left in place with nothing."""
    counts, beta, one, other = pair.counts.copy(), pair.beta.copy(), pair.one, pair.other
    for source in range(len(counts)):
        counts[source, one], counts[source, other] = counts[source, one] + counts[source, other], 0
    for target in range(counts.shape[1]):
        counts[one, target], counts[other, target] = counts[one, target] + counts[other, target], 0
    joint = beta[one] + beta[other]
    beta[one], beta[other] = joint * (1.0 - pair.spare), joint * pair.spare
    return counts, beta


@brief
def _entries(counts: Ints, state: int) -> float:
    """A guess at a state's oracle draws, for proposing its weight: its first steps and the urns that drew it."""
    total = float(counts[-1, state])
    for source in range(counts.shape[1]):
        total += source != state and counts[source, state] > 0
    return total


@brief
def _log_transition_ratio(pair: Pair, alpha: float, kappa: float) -> float:
    """`log_transition_probability` of split over merged, from just the two rows and columns that differ."""
    counts, beta, one, other, states = pair.counts, pair.beta, pair.one, pair.other, len(pair.beta) - 1
    merged, total, within = (beta[one] + beta[other]) * (1.0 - pair.spare), 0.0, 0
    leaving = counts[one].sum(), counts[other].sum()
    for own, draws in ((one, leaving[0]), (other, leaving[1])):
        total += counts[states, own] * np.log(beta[own] / merged) - log_rising(
            state_total(0.0, alpha, kappa), draws
        )
        for target in (one, other):
            total += log_rising(
                state_balls(0.0, alpha, beta[target], kappa, own == target), counts[own, target]
            )
            within += counts[own, target]
    total += log_rising(state_total(0.0, alpha, kappa), leaving[0] + leaving[1])
    total -= log_rising(state_balls(0.0, alpha, merged, kappa, True), within)
    for third in range(states):
        if third != one and third != other:
            balls = state_balls(0.0, alpha, beta[third], kappa, False)
            for own in (one, other):
                total += log_rising(balls, counts[own, third])
                total += log_rising(state_balls(0.0, alpha, beta[own], kappa, False), counts[third, own])
            total -= log_rising(balls, counts[one, third] + counts[other, third])
            total -= log_rising(
                state_balls(0.0, alpha, merged, kappa, False), counts[third, one] + counts[third, other]
            )
    return total


@brief
def log_urn_ratio(pair: Pair, concentrations: Floats, truncation: float) -> float:
    """The log of the prior of split over merged, with the proposals of their weights and the Jacobian."""
    alpha, gamma, kappa = concentrations[0], concentrations[1], concentrations[2]
    total = _log_transition_ratio(pair, alpha, kappa)
    base, joint = oracle_balls(0.0, gamma, truncation), pair.beta[pair.one] + pair.beta[pair.other]
    total += np.log(oracle_new_balls(len(pair.beta) - 2, gamma, truncation)) + (1.0 - base) * np.log1p(
        -pair.spare
    )
    entries = 0.0
    for state in (pair.one, pair.other):
        own = _entries(pair.counts, state)
        total, entries = (
            total + (base - own) * np.log(pair.beta[state] / joint) + math.lgamma(own),
            entries + own,
        )
    return total - math.lgamma(entries)


def split_pair(state: State, division: Division, truncation: float, rng: np.random.Generator) -> Pair:
    """The configuration after a state's steps were divided, with proposed weights."""
    (one, other), gamma = division.pair.tolist(), state.concentrations[1]
    counts = np.zeros_like(division.counts)
    counts[:other, :other], counts[-1, :other] = state.counts[:-1], state.counts[-1]
    counts[one], counts[:, one] = 0, 0
    counts += division.counts
    taken, left = 0.0, 1.0
    if truncation < math.inf:
        taken, left = beta_shares(
            oracle_balls(0.0, gamma, truncation), oracle_new_balls(other + 1, gamma, truncation), rng
        )
    beta, spare = np.append(state.beta, left * state.beta[-1]), taken * state.beta[-1]
    joint = beta[one] + spare
    beta[[one, other]] = joint * np.array(beta_shares(_entries(counts, one), _entries(counts, other), rng))
    return Pair(counts, beta, one, other, spare / joint)


def apply_split(
    state: State, shard: Shard, division: Division, pair: Pair, statistics: Statistics, parameters: Floats
) -> State:
    """Accept a split, whose two sides have these statistics and parameters."""
    shard.assign(division.steps, division.pair[division.sides])
    order = np.append(np.arange(state.n_states), state.n_states + 1)
    order[pair.one] = state.n_states
    return state._replace(
        counts=pair.counts,
        beta=pair.beta,
        statistics=np.concatenate([state.statistics, statistics])[order],
        parameters=np.concatenate([state.parameters, parameters])[order],
    )


def apply_merge(state: State, shard: Shard, pair: Pair, statistics: Statistics, parameters: Floats) -> State:
    """Merge, leaving `other` in place but empty. The merged state has these statistics and parameters."""
    shard.assign(shard.steps_in(pair.other, pair.other), pair.one)
    counts, beta = merged_urns(pair)
    state = state._replace(
        counts=counts, beta=beta, statistics=state.statistics.copy(), parameters=state.parameters.copy()
    )
    state.statistics[pair.one], state.parameters[pair.one] = statistics[0], parameters[0]
    return state


def _log_evidence(
    family: Family, statistics: Statistics, state: State, current: list[int], rng: np.random.Generator
) -> tuple[float, Floats]:
    """The emissions' log ratio of proposed states over `current` ones, and the proposed parameters.

    A conjugate family's parameters are integrated out, so those given here are only placeholders.
    """
    now, count = state.statistics.take(current, axis=0), len(statistics)
    if family.conjugate:
        marginals = family.log_marginal(np.concatenate([statistics, now]), state.prior).tolist()
        return sum(marginals[:count]) - sum(marginals[count:]), state.parameters.take(
            current[:1] * count, axis=0
        )
    parameters = state.parameters.take(current, axis=0)
    proposed, scores = family.propose(statistics, state.prior, rng)
    return scores.sum() - family.propose(now, state.prior, rng, parameters)[1].sum(), proposed


def _log_choice_ratio(pair: Pair, steps: int) -> float:
    """The log probability of choosing the merge and its anchors, over that of choosing the split and the same."""
    sizes = pair.counts.sum(axis=0).tolist()
    one, other, states = sizes[pair.one], sizes[pair.other], len(sizes)
    merge = (1 - SPLIT_SHARE) / (states * (states - 1) * one * other)
    split = (
        SPLIT_SHARE * (0.5 / (states - 1) + 0.5 * (one + other) / steps) / ((one + other) * (one + other - 1))
    )
    return math.log(merge / split)


def _allocate(
    state: State, shard: Shard, division: Division, anchors: Ints, draw: bool, rng: np.random.Generator
) -> tuple[float, Statistics]:
    """`allocate_in_turn`, screened by what a split and its reverse have in common."""
    (alpha, _, kappa), states = state.concentrations.tolist(), division.counts.shape[1]
    pair = Pair(division.counts, np.full(states + 1, 1.0 / states), division.pair[0], division.pair[1], 0.0)

    def gain(statistics: Statistics) -> float:
        both = np.concatenate([statistics, statistics[:1] + statistics[1:]])
        one, other, merged = shard.family.log_marginal(both, state.prior).tolist()
        return one + other - merged + _log_transition_ratio(pair, alpha, kappa)

    window = random_window(shard, division, rng)
    return allocate_in_turn(shard, division, anchors, window, state.prior, draw, rng, gain)


def _log_attempt(family: Family, sides: Statistics, prior: Floats, log_rest: float) -> float:
    """The log probability that a chosen merge is tried: low if that is costly and it looks hopeless.

    log_rest : the log ratio of split over merged, but for the emissions and the allocation.
    """
    hopeless = not family.conjugate and family.separation(sides, prior) / 2 + log_rest > _HOPELESS
    return _LOG_RARELY if hopeless else 0.0


def _try_split(state: State, shard: Shard, truncation: float, rng: np.random.Generator) -> State:
    states = state.n_states
    one = int(rng.integers(states) if rng.random() < 0.5 else shard.path[rng.integers(len(shard))])
    division = divide(shard, one, states, states + 1)
    count = len(division.steps)
    if count < 2 or states >= truncation:
        return state
    anchors = np.cumsum([rng.integers(count), rng.integers(1, count)]) % count
    if division.fixed[anchors[1]] == 0:
        return state
    log_proposal, statistics = _allocate(state, shard, division, anchors, True, rng)
    if log_proposal == -math.inf:
        return state
    pair = split_pair(state, division, truncation, rng)
    log_ratio, parameters = _log_evidence(shard.family, statistics, state, [one], rng)
    log_rest = log_urn_ratio(pair, state.concentrations, truncation) + _log_choice_ratio(pair, len(shard))
    log_ratio += log_rest + _log_attempt(shard.family, statistics, state.prior, log_rest)
    if -rng.standard_exponential() < log_ratio - log_proposal:
        return apply_split(state, shard, division, pair, statistics, parameters)
    return state


def _try_merge(state: State, shard: Shard, truncation: float, rng: np.random.Generator) -> State:
    states = state.n_states
    one, other = divmod(int(rng.random() * states * (states - 1)), max(states - 1, 1))
    other += other >= one
    if states < 2 or other < shard.pinned:
        return state
    spare = rng.random() ** (truncation / state.concentrations[1])
    pair, sides = Pair(state.counts, state.beta, one, other, spare), state.statistics.take([one, other], 0)
    log_rest = log_urn_ratio(pair, state.concentrations, truncation) + _log_choice_ratio(pair, len(shard))
    log_attempt = _log_attempt(shard.family, sides, state.prior, log_rest)
    if log_attempt < 0 and -rng.standard_exponential() > log_attempt:
        return state
    statistics = sides[:1] + sides[1:]
    log_ratio, parameters = _log_evidence(shard.family, statistics, state, [one, other], rng)
    log_ratio -= log_rest + log_attempt
    needed = -rng.standard_exponential() - log_ratio
    if not needed < 0:  # The reverse proposal's log probability, which is at most 0, must exceed this.
        return state
    division = divide(shard, one, other, states)
    anchors = np.array([rng.choice(np.flatnonzero(division.sides == side)) for side in (0, 1)])
    if _allocate(state, shard, division, anchors, False, rng)[0] > needed:
        return shard.drop_empty(apply_merge(state, shard, pair, statistics, parameters))
    return state


def default_rate(steps: int) -> float:
    """Proposals per sweep. Long series need more, as sweeps cannot change their state count, and can afford them."""
    return min(max(steps / 10_000, 1.0), 10.0)


def split_merge(
    state: State, shard: Shard, truncation: float, rate: float, rng: np.random.Generator
) -> State:
    """Make `rate` proposals on average."""
    for _ in range(int(rate + rng.random())):
        state = (_try_split if rng.random() < SPLIT_SHARE else _try_merge)(state, shard, truncation, rng)
    return state
