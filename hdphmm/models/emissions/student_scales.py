"""Kernels that sum out, or draw, the factor a by which a Student-t step's precision is multiplied."""

import math
from typing import NamedTuple

import numpy as np

from hdphmm import simd
from hdphmm.arrays import Floats, Labels
from hdphmm.compiled import inner, kernel, part
from hdphmm.simd import LANES, Vector, load, splat, store


class Fit(NamedTuple):
    """Rows in states: the weighted log density at the factor a is peak + power × log a − loss × a.

    peaks, densities : (n, width) that log density with no loss, and at a = 1. powers : (n,).
    shares, widenings : (width,) each state's chance of an outlier, and an outlier's variance ratio.
    """

    peaks: Floats
    densities: Floats
    powers: Floats
    df: float
    shares: Floats
    widenings: Floats


@part
def _constants(fit: Fit) -> Floats:
    """Rows for each kind of step's log chance times rate^shape, ordinary and outlying, and an outlier's rate."""
    result, half = np.empty((3, len(fit.shares))), 0.5 * fit.df
    for state, share in enumerate(fit.shares):
        result[2, state] = rate = 0.5 * fit.widenings[state]
        result[0, state] = math.log1p(-share) + half * math.log(half) - math.lgamma(half)
        result[1, state] = np.log(share) + 0.5 * math.log(rate) - math.lgamma(0.5)
    return result


@inner
def _log_gammas(fit: Fit, step: int, before: tuple[float, float]) -> tuple[float, float]:
    """The log gamma function of each kind's posterior shape. Mostly they are those of the step before."""
    if step > 0 and fit.powers[step] == fit.powers[step - 1]:
        return before
    return math.lgamma(0.5 * fit.df + fit.powers[step]), math.lgamma(0.5 + fit.powers[step])


@inner
def _kinds(
    loss: Vector, power: Vector, ordinary: Vector, wild: Vector, half: float, rate: Vector
) -> tuple[Vector, Vector]:
    """Each kind's log likelihood less the peak, from its constant and its prior's rate."""
    return (
        ordinary - (splat(half) + power) * simd.log(loss + splat(half)),
        wild - (splat(0.5) + power) * simd.log(loss + rate),
    )


@inner
def _either(one: Vector, other: Vector) -> Vector:
    """The log of the sum of two exponentials."""
    lesser = simd.exp(splat(0.0) - simd.maximum(one - other, other - one))
    return simd.maximum(one, other) + simd.log(splat(1.0) + lesser)


@kernel
def sum_out_factors(fit: Fit) -> Floats:
    """The log likelihoods, (n, width); 0 for a row with nothing observed. The fit's arrays are used up."""
    peaks, result, constants, gammas = fit.peaks, fit.densities, _constants(fit), (0.0, 0.0)
    # Two passes have shorter chains of dependent instructions than one, so more steps overlap.
    for step in range(len(result)):
        gammas = _log_gammas(fit, step, gammas)
        for lane in range(0, result.shape[1], LANES):
            peak = load(peaks, step, lane)
            ordinary, wild = _kinds(
                simd.maximum(splat(0.0), peak - load(result, step, lane)),
                splat(fit.powers[step]),
                peak + load(constants, 0, lane) + splat(gammas[0]),
                peak + load(constants, 1, lane) + splat(gammas[1]),
                0.5 * fit.df,
                load(constants, 2, lane),
            )
            store(result, step, lane, ordinary)
            store(peaks, step, lane, wild)
    for step in range(len(result)):
        for lane in range(0, result.shape[1], LANES):
            total = _either(load(result, step, lane), load(peaks, step, lane))
            store(result, step, lane, total if fit.powers[step] > 0.0 else splat(0.0))
    return result


@part
def _own_fits(fit: Fit, path: Labels) -> Floats:
    """Rows that describe each step in its own state, so that a vector holds several steps.

    They are the loss, the power, the log likelihood less the peak, the chance of an outlier, and its rate.
    """
    own, constants, gammas = np.ones((5, simd.padded(len(path)))), _constants(fit), (0.0, 0.0)
    for step, state in enumerate(path):
        gammas = _log_gammas(fit, step, gammas)
        own[0, step] = max(fit.peaks[step, state] - fit.densities[step, state], 0.0)
        own[1, step], own[4, step] = fit.powers[step], constants[2, state]
        own[2, step], own[3, step] = constants[0, state] + gammas[0], constants[1, state] + gammas[1]
    for at in range(0, len(path), LANES):
        loss, power, rate = load(own, 0, at), load(own, 1, at), load(own, 4, at)
        ordinary, wild = _kinds(loss, power, load(own, 2, at), load(own, 3, at), 0.5 * fit.df, rate)
        total = _either(ordinary, wild)
        store(own, 2, at, total)
        store(own, 3, at, simd.exp(wild - total))
    return own


@kernel
def draw_factors(fit: Fit, path: Labels, rng: np.random.Generator, out: Floats) -> Floats:
    """Give each step's √a. If it has an observation, end its row of `out` with [outlier, a if so, a, offset]."""
    own, half, roots = _own_fits(fit, path), 0.5 * fit.df, np.empty(len(path))
    for step in range(len(path)):
        wild = rng.random() < own[3, step]
        shape, rate = (0.5, own[4, step]) if wild else (half, half)
        factor = rng.standard_gamma(shape + own[1, step]) / (rate + own[0, step])
        roots[step] = math.sqrt(factor)
        if fit.powers[step] > 0.0:
            out[step, -4], out[step, -3], out[step, -2] = wild, wild * factor, factor
            out[step, -1] = own[2, step] + factor * own[0, step]
    return roots
