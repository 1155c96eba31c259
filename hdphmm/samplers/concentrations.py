"""Updates of alpha, gamma, kappa and beta given the transition counts, with the matrix integrated out."""

import math
from typing import Any

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints
from hdphmm.compiled import brief, part
from hdphmm.models.hyperpriors import log_hyperprior
from hdphmm.models.transitions import ALPHA, GAMMA, KAPPA, TransitionPrior
from hdphmm.urns.rules import (
    count_black_draws,
    log_rising,
    log_stay_probability,
    log_transition_probability,
    oracle_balls,
    oracle_new_balls,
)
from hdphmm.variates import dirichlet_in_place, slice_step

_LEAST, _MOST = 1e-100, 1e100  # Learned concentrations stay in this range, clear of under- and overflow.


@brief
def sample_oracle_draws(
    counts: Ints, beta: Floats, alpha: float, kappa: float, rng: np.random.Generator
) -> Ints:
    """How often the oracle gave each state, (K,): first states, and transitions made by a black ball."""
    states = counts.shape[1]
    draws = counts[states].copy()
    for source in range(states):
        for target in range(states):
            own = kappa if source == target else 0.0
            draws[target] += count_black_draws(counts[source, target], alpha * beta[target], own, rng)
    return draws


@part
def _log_scaled_prior(priors: Any, index: int, value: float) -> float:
    """The prior density of a concentration's log."""
    return log_hyperprior(priors, index, value) + math.log(value) if _LEAST < value < _MOST else -np.inf


@part
def _log_urn_density(x: float, given: tuple[Ints, Floats, Floats, Flags, Any, bool, bool]) -> float:
    """The conditional of (log alpha, log kappa), at x along a line that scales one of them or both."""
    counts, beta, values, learned, priors, move_alpha, move_kappa = given
    alpha, kappa = values[ALPHA] * math.exp(x * move_alpha), values[KAPPA] * math.exp(x * move_kappa)
    total = _log_scaled_prior(priors, ALPHA, alpha) if learned[ALPHA] else 0.0
    total += _log_scaled_prior(priors, KAPPA, kappa) if learned[KAPPA] else 0.0
    if total == -np.inf:
        return total
    if move_alpha:
        return total + log_transition_probability(counts, beta, alpha, kappa)
    return total + log_stay_probability(counts, beta, alpha, kappa)


@part
def _log_gamma_density(x: float, given: tuple[Ints, float, float, Any]) -> float:
    """The conditional of log gamma given the oracle's draws, with beta integrated out, at x from now."""
    draws, gamma, truncation, priors = given
    gamma *= math.exp(x)
    total, drawn = _log_scaled_prior(priors, GAMMA, gamma), 0
    for colour in range(len(draws)):
        total += math.log(oracle_new_balls(colour, gamma, truncation))
        if truncation < np.inf:
            total += log_rising(oracle_balls(1.0, gamma, truncation), draws[colour] - 1)
        drawn += draws[colour]
    return total - log_rising(gamma, drawn)


@brief
def _update(
    counts: Ints,
    beta: Floats,
    values: Floats,
    learned: Flags,
    priors: Any,
    tied: bool,
    truncation: float,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    values, states = values.copy(), counts.shape[1]
    # The counts fix the ratio of kappa to alpha far better than their size, so alpha moves with kappa.
    for index in (KAPPA, ALPHA):
        if learned[index]:
            move_alpha, move_kappa = index == ALPHA, bool(tied or learned[KAPPA])
            given = (counts, beta, values, learned, priors, move_alpha, move_kappa)
            x = slice_step(_log_urn_density, given, 2.0, rng)
            values[ALPHA] *= math.exp(x * move_alpha)
            values[KAPPA] *= math.exp(x * move_kappa)
    draws = sample_oracle_draws(counts, beta, values[ALPHA], values[KAPPA], rng)
    if learned[GAMMA]:
        values[GAMMA] *= math.exp(
            slice_step(_log_gamma_density, (draws, values[GAMMA], truncation, priors), 2.0, rng)
        )
    beta = np.empty(states + 1)
    for state in range(states):
        beta[state] = oracle_balls(draws[state], values[GAMMA], truncation)
    beta[states] = oracle_new_balls(states, values[GAMMA], truncation)
    dirichlet_in_place(beta, rng)
    return values, beta


def update_concentrations(
    prior: TransitionPrior, counts: Ints, beta: Floats, values: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """New concentrations and a new beta, (K + 1,). Priors that are Python functions run the same code uncompiled."""
    update = _update if isinstance(prior.priors, np.ndarray) else _update.py_func  # type: ignore[attr-defined]
    return update(
        counts, beta, values, prior.learned, prior.priors, prior.dwell is not None, prior.truncation, rng
    )
