"""Warm-up's search for the states: births, splits and merges, each taken greedily.

None of this is exact, and no draw from it is kept. A split is scored by the collapsed joint probability of
one sampled allocation over that allocation's probability, which estimates the sum over all allocations.
The joint probability alone would merge states that overlap.
"""

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints
from hdphmm.samplers.allocation import allocate_at_once, allocate_in_turn, divide, random_window
from hdphmm.samplers.births import seed_states
from hdphmm.samplers.debris import drop_debris
from hdphmm.samplers.refit import refit
from hdphmm.samplers.restarts import best_restart
from hdphmm.samplers.shard import SPAN, Shard
from hdphmm.samplers.split_merge import Pair, apply_merge, apply_split, log_urn_ratio, split_pair
from hdphmm.samplers.state import State
from hdphmm.samplers.sticks import MOST_STATES
from hdphmm.samplers.sweep import Sampler
from hdphmm.urns.rules import log_transition_probability

_ROUNDS = 30
_MOST_SPLITS = 48


def search(state: State, shard: Shard, sampler: Sampler, limit: float, rng: np.random.Generator) -> State:
    """Find the states, but stop adding them once there are `limit`."""
    state = _grow(state, shard, sampler, limit, rng)
    if (rival := best_restart(state, shard, sampler, rng)) is not None:
        # Steps at cut points keep their labels, which must be among the rival's.
        shard.assign(slice(None), 0)
        state = _grow(refit(rival, shard, sampler, rng), shard, sampler, limit, rng)
    return sampler.update_rest(drop_debris(state, shard), shard, rng)


def _grow(state: State, shard: Shard, sampler: Sampler, limit: float, rng: np.random.Generator) -> State:
    """Add states and merge them again, until that stops raising their number or it reaches `limit`."""
    # A short series can afford more idle rounds, and each may still swap a poor state for a better one.
    most, idle, patience = 0, 0, min(max(40_000 // len(shard), 2), 6)
    for _ in range(_ROUNDS):
        room = int(min(sampler.prior.truncation, MOST_STATES // 4)) - state.n_states
        if room > 0:
            seeds = seed_states(state, shard, max(12, state.n_states), rng)
            state = refit(state, shard, sampler, rng, seeds[rng.permutation(len(seeds))[:room]])
        state = _merge_all(refit(state, shard, sampler, rng), shard, sampler, rng)
        state = _regroup(refit(state, shard, sampler, rng), shard, rng)
        for one in rng.permutation(state.n_states)[:_MOST_SPLITS].tolist():
            for attempt in range(max(2, 6 // state.n_states)):
                state = _split(state, shard, one, attempt % 2 == 1, sampler, rng)
        state = _settle(state, shard, sampler, rng)
        most, idle = max(most, state.n_states), 0 if state.n_states > 1.02 * most else idle + 1
        if idle == patience or state.n_states >= limit:
            break
    return state


def _settle(state: State, shard: Shard, sampler: Sampler, rng: np.random.Generator) -> State:
    """Refit and merge until no merge is left."""
    while True:
        state = refit(state, shard, sampler, rng)
        before, state = state.n_states, _merge_all(state, shard, sampler, rng)
        if state.n_states == before:
            return state


def _regroup(state: State, shard: Shard, rng: np.random.Generator) -> State:
    """Let the family rearrange its latent variables."""
    if not shard.family.latent:
        return state
    family, states = shard.family, state.n_states
    if shard.augments_by_span:  # All the rows follow the estimate from some of each state's.
        most = SPAN * shard.block // states + 1
        each = (shard.steps_in(one, one) for one in range(states))
        steps = np.sort(np.concatenate([own[:: len(own) // most + 1].copy() for own in each]))
        rows, labels = shard.rows.take(steps, axis=0), shard.path[steps]
        family.regroup(changed := rows.copy(), labels, state.prior, rng)
        if np.array_equal(changed, rows):
            return state
        shard.augment(family.estimate(family.statistics(changed, labels, states), state.prior), rng)
    else:
        family.regroup(shard.rows, shard.path, state.prior, rng)
    statistics = shard.tally(states)[1]
    return state._replace(statistics=statistics, parameters=family.estimate(statistics, state.prior))


def _split(
    state: State, shard: Shard, one: int, brief: bool, sampler: Sampler, rng: np.random.Generator
) -> State:
    """Divide one state as the exact move would, refine that, and keep it if it scores better.

    A `brief` attempt starts from two successive steps, to find states that alternate.
    """
    family, states = shard.family, state.n_states
    division = divide(shard, one, states, states + 1)
    free = np.flatnonzero(division.fixed < 0)
    if len(free) < 2 or states >= sampler.prior.truncation:
        return state
    anchors = (
        free[rng.integers(len(free) - 1) + np.arange(2)] if brief else rng.choice(free, 2, replace=False)
    )
    window = 1 if brief else random_window(shard, division, rng)
    _, statistics = allocate_in_turn(shard, division, anchors, window, state.prior, True, rng)
    whole = family.log_marginal(state.statistics[[one]], state.prior)
    for _ in range(2):
        parameters = family.estimate(statistics, state.prior)
        log_proposal = allocate_at_once(shard, division, parameters, division.counts.copy(), rng)
        statistics = shard.statistics_at(division.steps, division.sides, 2)
    pair = split_pair(state, division, sampler.prior.truncation, rng)
    gain = family.log_marginal(statistics, state.prior).sum() - whole[0] - log_proposal
    # Stickiness learned from the unsplit path may be what the split refutes, so loose urns get a try too.
    for concentrations in (state.concentrations, sampler.prior.loosened(state.concentrations)):
        score = gain + log_urn_ratio(pair, concentrations, sampler.prior.truncation)
        if score > 0 and score + _log_urns(state, concentrations) > _log_urns(state, state.concentrations):
            state = state._replace(concentrations=concentrations)
            return apply_split(state, shard, division, pair, statistics, parameters)
    return state


def _log_urns(state: State, concentrations: Floats) -> float:
    return log_transition_probability(state.counts, state.beta, concentrations[0], concentrations[2])


def _merge_all(state: State, shard: Shard, sampler: Sampler, rng: np.random.Generator) -> State:
    """Merge disjoint pairs, best first, and repeat while any merge scores better."""
    family, truncation = shard.family, sampler.prior.truncation
    merged, changed = np.full((state.n_states, state.n_states), -np.inf), np.ones(state.n_states, bool)
    while state.n_states > 1:
        _score_merges(state, shard, changed, merged)
        pairs, gains = _merge_candidates(state, merged)
        bounds = gains - [
            log_urn_ratio(_pair(state, *pair), state.concentrations, truncation) for pair in pairs
        ]
        touched: set[int] = set()
        for index in np.argsort(-bounds)[: np.count_nonzero(bounds > 0)]:
            one, other = pairs[index].tolist()
            if touched & {one, other}:
                continue
            pair, both = _pair(state, one, other), state.statistics[[one, other]]
            division = divide(shard, one, other, state.n_states)
            log_proposal = allocate_at_once(
                shard, division, family.estimate(both, state.prior), state.counts, None
            )
            if gains[index] - log_urn_ratio(pair, state.concentrations, truncation) + log_proposal > 0:
                pooled = family.pool(both[:1], both[1:], state.prior)
                state = apply_merge(state, shard, pair, pooled, family.estimate(pooled, state.prior))
                touched |= {one, other}
        if not touched:
            break
        kept = np.flatnonzero(state.counts.any(axis=0))
        merged, changed = merged[np.ix_(kept, kept)], np.isin(kept, list(touched))
        state = shard.drop_empty(state)
    return state


def _pair(state: State, one: int, other: int) -> Pair:
    return Pair(state.counts, state.beta, int(one), int(other), 0.0)


def _score_merges(state: State, shard: Shard, changed: Flags, gains: Floats) -> None:
    """Update `gains` (K, K), the change in the emissions' marginal if two states merged, where either `changed`."""
    family = shard.family
    marginals = family.log_marginal(state.statistics, state.prior)
    for other in range(max(shard.pinned, 1), state.n_states):
        if len(ones := np.flatnonzero(changed[:other] | changed[other])):
            pooled = family.pool(state.statistics[ones], state.statistics[[other] * len(ones)], state.prior)
            own = family.log_marginal(pooled, state.prior) - marginals[ones] - marginals[other]
            gains[other, ones] = gains[ones, other] = own


def _merge_candidates(state: State, gains: Floats) -> tuple[Ints, Floats]:
    """Pairs (n, 2) worth scoring, and their `gains`.

    They are each state's three closest partners in emission, and the one that it most often adjoins.
    """
    states = state.n_states
    adjoining = (state.counts[:-1] + state.counts[:-1].T) * np.isfinite(gains)
    partners = np.column_stack([np.argsort(-gains, axis=1)[:, :3], adjoining.argmax(axis=1)])
    chosen = np.zeros((states, states), bool)
    chosen[np.arange(states)[:, None], partners] = True
    pairs = np.argwhere(np.triu(chosen | chosen.T) & np.isfinite(gains))
    return pairs, gains[pairs[:, 0], pairs[:, 1]]
