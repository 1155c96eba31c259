"""The collapsed direct-assignment Gibbs sampler: one step at a time, from the urns' predictive rules."""

import math
from typing import Any, NamedTuple

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.compiled import inner, kernel, part
from hdphmm.models.emissions.family import log_ceiling, log_predictive, shift_row
from hdphmm.models.transitions import TransitionPrior
from hdphmm.samplers.paths import count_transitions
from hdphmm.samplers.shard import Shard
from hdphmm.samplers.state import State
from hdphmm.samplers.sticks import break_stick, check_state_count
from hdphmm.urns.rules import state_balls, state_total

_SPARE = 8


class _Urns(NamedTuple):
    """The urns of S slots. The last slot is always empty: it stands for a new state, and holds beta's remainder."""

    counts: Ints  # (S + 1, S), with first states in the last row
    leaving: Ints  # (S + 1,) the sums of the rows
    sizes: Ints  # (S,)
    beta: Floats  # (S,)
    alpha: float
    kappa: float


@inner
def _count(urns: _Urns, before: int, state: int, after: int, change: int) -> None:
    """Add or take out the draws into and out of one step. `after` is -1 at the end of a sequence."""
    urns.sizes[state] += change
    urns.counts[before, state] += change
    urns.leaving[before] += change
    if after >= 0:
        urns.counts[state, after] += change
        urns.leaving[state] += change


@inner
def _prior_weight(urns: _Urns, before: int, state: int, after: int) -> float:
    """The weight of drawing `state` from the urn of `before`, and then `after` from the urn of `state`."""
    weight = urns.beta[state]
    if before < len(urns.beta):
        weight = state_balls(urns.counts[before, state], urns.alpha, weight, urns.kappa, before == state)
    if after >= 0:
        # If both draws are from the same urn, the first has reinforced it.
        count = urns.counts[state, after] + (before == state and state == after)
        balls = state_balls(count, urns.alpha, urns.beta[after], urns.kappa, state == after)
        weight *= balls / state_total(urns.leaving[state] + (before == state), urns.alpha, urns.kappa)
    return weight


@inner
def _weigh(urns: _Urns, table: Any, row: Floats, before: int, after: int, old: int, weights: Floats) -> float:
    """Put each slot's prior weight in `weights`. Gives a bound on the log predictive of all but `old`."""
    ceiling = -np.inf
    for state in range(len(weights)):
        weights[state] = 0.0
        if urns.sizes[state] > 0 or state == len(weights) - 1:
            weights[state] = _prior_weight(urns, before, state, after)
            ceiling = ceiling if state == old else max(ceiling, log_ceiling(table, row, state))
    return ceiling


@inner
def _surely_stays(weights: Floats, old: int, lead: float, uniform: float) -> bool:
    """Whether `_choose` would give `old`, whose log predictive is at least `lead` above every other slot's."""
    others = 0.0
    for state in range(len(weights)):
        others += weights[state] * (state != old)
    return uniform * others * math.exp(-lead) < (1.0 - uniform) * weights[old]


@inner
def _choose(
    table: Any, row: Floats, old: int, own: float, weights: Floats, logs: Floats, uniform: float
) -> int:
    """Draw a slot from these prior weights. `old`, whose log predictive is `own`, takes the lowest uniforms."""
    top, total = -np.inf, 0.0
    for state in range(len(weights)):
        logs[state] = -np.inf
        if weights[state] > 0.0:
            logs[state] = own if state == old else log_predictive(table, row, state, False)
            top = max(top, logs[state])
    for state in range(len(weights)):
        if weights[state] > 0.0:
            weights[state] *= math.exp(logs[state] - top)
            total += weights[state]
    left, chosen = uniform * total - weights[old], old
    for state in range(len(weights)):
        if left >= 0.0 and state != old and weights[state] > 0.0:
            left, chosen = left - weights[state], state
    return chosen


@part
def _open_state(urns: _Urns, slot: int, gamma: float, truncation: float, rng: np.random.Generator) -> None:
    """Give a new state its share of beta's remainder."""
    occupied = 0
    for size in urns.sizes:
        occupied += size > 0
    taken, left = break_stick(occupied, gamma, truncation, rng)
    urns.beta[slot], urns.beta[-1] = taken * urns.beta[-1], left * urns.beta[-1]


@kernel
def _sweep(
    urns: _Urns,
    table: Any,
    rows: Floats,
    path: Labels,
    first: Flags,
    free: Flags,
    start: int,
    detached: bool,
    gamma: float,
    truncation: float,
    rng: np.random.Generator,
) -> int:
    """Redraw the free steps from `start`, whose row is already out of the table if `detached`.

    Gives the step at which the table must be built again, for want of slots or precision, or else T.
    """
    slots = len(urns.beta)
    weights, logs, unused = np.empty(slots), np.empty(slots), slots - _SPARE
    for step in range(start, len(path)):
        if not free[step]:
            continue
        if unused == slots - 1:
            return step
        old, row, counted = path[step], rows[step], not (detached and step == start)
        before, after = slots if first[step] else path[step - 1], -1 if first[step + 1] else path[step + 1]
        _count(urns, before, old, after, -1)
        alone = urns.sizes[old] == 0
        if alone:
            urns.beta[-1], urns.beta[old] = urns.beta[-1] + urns.beta[old], 0.0
        own = 0.0 if alone else log_predictive(table, row, old, counted)
        if math.isnan(own):
            return step
        # Most steps lie within a run, where the urns leave the other states no chance worth computing.
        lead, uniform, new = own - _weigh(urns, table, row, before, after, old, weights), rng.random(), old
        if not _surely_stays(weights, old, lead, uniform):
            new = _choose(table, row, old, own, weights, logs, uniform)
        if new == slots - 1 or (alone and new == old):
            new, unused = (old, unused) if alone else (unused, unused + 1)
            _open_state(urns, new, gamma, truncation, rng)
        if new != old and counted and not alone:  # An emptied slot is never read again.
            shift_row(table, row, old, -1.0)
        if new != old or not counted:
            shift_row(table, row, new, 1.0)
        _count(urns, before, new, after, 1)
        path[step] = new
    return len(path)


def direct_step(state: State, shard: Shard, prior: TransitionPrior, rng: np.random.Generator) -> State:
    """Redraw any latent variables, then each step's state with transitions and parameters integrated out."""
    family, (alpha, gamma, kappa) = shard.family, state.concentrations
    if family.latent:
        shard.augment(state.parameters, rng)
    free = np.ones(len(shard), bool) if shard.known is None else shard.known < 0
    step, detached, beta = 0, False, state.beta
    while step < len(shard):
        check_state_count(len(beta) - 1, gamma)
        beta = np.concatenate([beta[:-1], np.zeros(_SPARE - 1), beta[-1:]])
        slots, labels = len(beta), shard.path.copy()
        counts = count_transitions(shard.path, shard.first, slots)
        if detached:
            labels[step] = slots
        table = family.collapse(family.statistics(shard.rows, labels, slots + 1)[:slots], state.prior)
        urns = _Urns(counts, counts.sum(axis=1), counts.sum(axis=0), beta, alpha, kappa)
        step = _sweep(
            urns,
            table,
            shard.rows,
            shard.path,
            shard.first,
            free,
            step,
            detached,
            gamma,
            prior.truncation,
            rng,
        )
        counts, statistics = shard.tally(slots)
        beta, parameters = np.insert(beta, -1, 0.0), family.draw(statistics, state.prior, rng)
        state = shard.drop_empty(
            state._replace(counts=counts, statistics=statistics, parameters=parameters, beta=beta)
        )
        detached, beta = True, state.beta
    return state
