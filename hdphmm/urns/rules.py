"""The predictive rules of the urns, written once. The urn processes and the samplers both call them.

Each rule gives a number of balls, not a probability: divide by the balls in the urn.
"""

import math

import numpy as np

from hdphmm.arrays import Floats, Ints
from hdphmm.compiled import brief, inner, part


@inner
def hoppe_balls(count: float, black: float, share: float) -> float:
    """Balls that yield a colour in a Hoppe urn: its `count`, and its `share` of the `black` balls."""
    return count + black * share


@inner
def state_balls(count: float, alpha: float, share: float, kappa: float, own: bool) -> float:
    """Balls that yield a colour in a state's urn, which starts with `kappa` balls of its `own` colour.

    `share` is the colour's probability at the oracle: its proportion there, or a sampled `beta`.
    """
    return hoppe_balls(count + kappa * own, alpha, share)


@inner
def state_total(draws: float, alpha: float, kappa: float) -> float:
    """All the balls in a state's urn after `draws` draws."""
    return draws + alpha + kappa


@inner
def oracle_balls(draws: float, gamma: float, truncation: float) -> float:
    """Balls of a colour that the oracle has given `draws` times. `truncation` is infinite by default."""
    return hoppe_balls(draws, gamma, 1.0 / truncation)


@inner
def oracle_new_balls(colours: int, gamma: float, truncation: float) -> float:
    """Balls that make the oracle give a colour other than the `colours` it has given."""
    return hoppe_balls(0.0, gamma, 1.0 - colours / truncation)


@inner
def log_rising(balls: float, draws: float) -> float:
    """The log of balls × (balls + 1) × ...: the numerators of `draws` reinforced draws of one colour."""
    if draws == 0:
        return 0.0
    if balls == 0:
        return -math.inf
    if draws <= 12 and draws == int(draws) and 1e-100 < balls < 1e20:  # A short product is quicker.
        product = balls
        for draw in range(1, int(draws)):
            product *= balls + draw
        return math.log(product)
    if balls > 1e3:  # The two log-gamma values would cancel, so subtract their Stirling series.
        leading = (balls - 0.5) * math.log1p(draws / balls) + draws * (math.log(balls + draws) - 1.0)
        return leading - draws / balls / (12.0 * (balls + draws))
    return math.lgamma(balls + draws) - math.lgamma(balls)


@part
def count_black_draws(draws: int, black: float, coloured: float, rng: np.random.Generator) -> int:
    """Sample how many of a colour's `draws` came from black balls.

    `black` balls yield the colour, and `coloured` balls of it were there at the start, so draw i was
    black with probability black / (black + coloured + i). That probability only falls, so geometric
    skips with thinning visit about as many draws as were black.
    """
    found = 1 if coloured == 0.0 and draws > 0 else 0
    position = float(found)
    while position < draws and black > 0.0:
        balls = black + coloured + position
        rate = math.log1p(black / (coloured + position))
        if rate == 0.0:
            break
        position += np.floor(rng.standard_exponential() / rate)
        if position < draws and rng.random() * (black + coloured + position) < balls:
            found += 1
        position += 1.0
    return found


@part
def log_stay_probability(counts: Ints, beta: Floats, alpha: float, kappa: float) -> float:
    """The part of `log_transition_probability` that depends on kappa."""
    total = 0.0
    for state in range(counts.shape[1]):
        total += log_rising(state_balls(0.0, alpha, beta[state], kappa, True), counts[state, state])
        total -= log_rising(state_total(0.0, alpha, kappa), counts[state].sum())
    return total


@brief
def log_transition_probability(counts: Ints, beta: Floats, alpha: float, kappa: float) -> float:
    """The log probability of a path given `beta`, with the transition matrix integrated out.

    counts : (K + 1, K) transitions from row to column; the last row counts first states.
    beta : (K + 1,) the oracle's limiting proportions; the last is the remainder.
    """
    states, total = counts.shape[1], log_stay_probability(counts, beta, alpha, kappa)
    for target in range(states):
        balls = state_balls(0.0, alpha, beta[target], kappa, False)
        for source in range(states):
            total += log_rising(balls, counts[source, target] * (source != target))
        if counts[states, target] > 0:
            total += counts[states, target] * math.log(beta[target])
    return total
