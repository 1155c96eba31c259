"""The transition matrix: its occupied rows given the counts, and as many further states as a slice needs."""

import numpy as np

from hdphmm.arrays import Floats, Ints
from hdphmm.compiled import brief, part
from hdphmm.errors import ModelError
from hdphmm.simd import padded
from hdphmm.urns.rules import oracle_balls, oracle_new_balls, state_balls
from hdphmm.variates import beta_shares, dirichlet_in_place

MOST_STATES = 2_000
_MOST_STICKS = 200_000


@brief
def draw_transitions(
    counts: Ints, beta: Floats, alpha: float, kappa: float, rng: np.random.Generator
) -> Floats:
    """Rows from their Dirichlet posteriors, (K + 1, K + 1).

    The last column is the remainder, and the last row, for first states, is beta.
    """
    states = counts.shape[1]
    result = np.empty((states + 1, states + 1))
    for source in range(states):
        for target in range(states + 1):
            count = counts[source, target] if target < states else 0
            result[source, target] = state_balls(count, alpha, beta[target], kappa, source == target)
        dirichlet_in_place(result[source], rng)
    for target in range(states + 1):
        result[states, target] = beta[target]
    return result


@part
def break_stick(
    colours: int, gamma: float, truncation: float, rng: np.random.Generator
) -> tuple[float, float]:
    """The shares of beta's remainder that the oracle's next new colour takes and leaves."""
    return beta_shares(
        oracle_balls(1.0, gamma, truncation), oracle_new_balls(colours + 1, gamma, truncation), rng
    )


@brief
def _reachable_states(
    transitions: Floats,
    values: Floats,
    truncation: float,
    first_level: float,
    level: float,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    alpha, gamma, kappa, states = values[0], values[1], values[2], len(transitions) - 1
    sticks = [transitions[states, state] for state in range(states)]
    tails = [transitions[states, states]] * states  # tails[j] is the weight of all the sticks after j.
    for state in range(states - 2, -1, -1):
        tails[state] = tails[state + 1] + sticks[state + 1]
    slots, reached = list(range(states)), list(range(states))  # A stick's place in `reached`, or -1.
    entries, row = [(0, 0, 0.0)][:0], -1
    while row < len(reached) <= MOST_STATES:  # Row -1 is beta itself.
        own = reached[row] if row >= 0 else -1
        target, rest = (states, transitions[row, states]) if row < states else (0, 1.0)
        while rest > (level if row >= 0 else first_level):
            if target == _MOST_STICKS:
                return np.empty((0, 0)), np.empty(0)
            if target == len(sticks):
                taken, left = break_stick(target, gamma, truncation, rng)
                sticks.append(taken * tails[-1])
                tails.append(left * tails[-1])
                slots.append(-1)
            if row < 0:
                share, rest = sticks[target], tails[target]
            else:
                here = state_balls(0.0, alpha, sticks[target], kappa, own == target)
                taken, left = beta_shares(
                    here, state_balls(0.0, alpha, tails[target], kappa, own > target), rng
                )
                share, rest = rest * taken, rest * left
            if share > (level if row >= 0 else first_level):
                if slots[target] < 0:
                    slots[target] = len(reached)
                    reached.append(target)
                entries.append((row, slots[target], share))
            target += 1
        row += 1
    result, beta = np.zeros((len(reached) + 1, padded(len(reached)))), np.empty(len(reached) + 1)
    for source in range(-1, states):
        for target in range(states):
            result[source, target] = transitions[source, target]
    for source, target, share in entries:
        result[source, target] = share
    beta[-1] = tails[-1]
    for target in range(len(sticks)):
        beta[slots[target]] = sticks[target] + (beta[-1] if slots[target] < 0 else 0.0)
    return result, beta


def extend_transitions(
    transitions: Floats,
    values: Floats,
    truncation: float,
    levels: tuple[float, float],
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Add every unoccupied state that a path could reach, given the smallest slices of first and later steps.

    Each row is broken further until its remainder is below the smallest slice. Only a state that some
    entry above that slice leads to gets a row, so the cost follows the states that matter.

    Returns the padded matrix of `messages`, with the occupied states first, and their beta with its remainder.
    """
    result, beta = _reachable_states(transitions, values, truncation, *levels, rng)
    check_state_count(len(beta) - 1 if len(beta) else _MOST_STICKS, values[1])
    return result, beta


def check_state_count(states: int, gamma: float) -> None:
    """Refuse to go on past the limit on states."""
    if states > MOST_STATES:
        raise ModelError(
            f"The sampler needs over {MOST_STATES:,} states at once, which is the limit (gamma is {gamma:.3g}). "
            "Fix a smaller gamma or likelihood_weight, or choose an emission that suits the data better."
        )
