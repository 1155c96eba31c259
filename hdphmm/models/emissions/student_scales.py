"""Kernels that sum out, or draw, the factor a by which a Student-t step's precision is multiplied."""

import math
from typing import NamedTuple

import numpy as np

from hdphmm import simd
from hdphmm.arrays import Floats, Ints, Labels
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
def _mix(
    fit: Fit, constants: Floats, gammas: tuple[float, float], step: int, lane: int
) -> tuple[Vector, Vector, Vector]:
    """For a vector of states: the log likelihood less the peak, the part of that from outliers, and the loss."""
    power, half = fit.powers[step], 0.5 * fit.df
    loss = simd.maximum(splat(0.0), load(fit.peaks, step, lane) - load(fit.densities, step, lane))
    ordinary = (
        load(constants, 0, lane) + splat(gammas[0]) - splat(half + power) * simd.log(loss + splat(half))
    )
    wild = load(constants, 1, lane) + splat(gammas[1])
    wild = wild - splat(0.5 + power) * simd.log(loss + load(constants, 2, lane))
    lesser = simd.exp(splat(0.0) - simd.maximum(ordinary - wild, wild - ordinary))
    return simd.maximum(ordinary, wild) + simd.log(splat(1.0) + lesser), wild, loss


@kernel
def sum_out_factors(fit: Fit) -> Floats:
    """The log likelihoods, (n, width); 0 for a row with nothing observed."""
    result, constants, gammas = np.empty_like(fit.peaks), _constants(fit), (0.0, 0.0)
    for step in range(len(result)):
        gammas = _log_gammas(fit, step, gammas)
        for lane in range(0, result.shape[1], LANES):
            total = load(fit.peaks, step, lane) + _mix(fit, constants, gammas, step, lane)[0]
            store(result, step, lane, total if fit.powers[step] > 0.0 else splat(0.0))
    return result


@kernel
def own_fits(fit: Fit, path: Labels, out: Floats) -> None:
    """Fill `out` (n, 3) with [chance of an outlier, loss, log likelihood less the peak] in each row's own state."""
    own, constants, gammas = np.empty((3, LANES)), _constants(fit), (0.0, 0.0)
    for step, state in enumerate(path):
        gammas, place = _log_gammas(fit, step, gammas), state % LANES
        total, wild, loss = _mix(fit, constants, gammas, step, state - place)
        store(own, 0, 0, simd.exp(wild - total))
        store(own, 1, 0, loss)
        store(own, 2, 0, total)
        out[step, 0], out[step, 1], out[step, 2] = own[0, place], own[1, place], own[2, place]


@kernel
def draw_factors(
    steps: Ints, powers: Floats, df: float, widening: float, rng: np.random.Generator, out: Floats
) -> None:
    """Replace the `own_fits` of one state's steps with [outlier, a, offset]."""
    for step in steps:
        out[step, 0] = rng.random() < out[step, 0]
    for step in steps:
        shape, rate = (0.5, 0.5 * widening) if out[step, 0] else (0.5 * df, 0.5 * df)
        loss = out[step, 1]
        out[step, 1] = factor = rng.standard_gamma(shape + powers[step]) / (rate + loss)
        out[step, 2] += factor * loss
