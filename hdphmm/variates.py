"""Random variates that kernels need and NumPy's generator lacks."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hdphmm.arrays import Floats
from hdphmm.compiled import inner, part

_INCREMENT = 0x9E3779B97F4A7C15


def draw_key(rng: np.random.Generator) -> int:
    """A key for `keyed_uniform`."""
    return int(rng.bit_generator.random_raw()) >> 1


def advance_key(key: int, counter: int) -> int:
    """The key whose stream is that of `key` from `counter` on. It is signed, to be of the same type in kernels."""
    return (key + counter * _INCREMENT + 2**63) % 2**64 - 2**63


@inner
def keyed_bits(key: int, counter: int) -> Any:
    """The 52 bits of `keyed_uniform`. A loop that takes the least of them is vectorised; one over floats is not."""
    bits = np.uint64(key) + np.uint64(counter) * np.uint64(_INCREMENT)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(12))


@inner
def keyed_uniform(key: int, counter: int) -> float:
    """Output number `counter` of the SplitMix64 stream `key`, strictly between 0 and 1.

    Each step's uniforms depend on its position alone, so blocks can be drawn in any order and place.
    """
    return (float(keyed_bits(key, counter)) + 0.5) * 2.0**-52


@part
def log_gamma_variate(shape: float, rng: np.random.Generator) -> float:
    """The log of a Gamma(shape) variate, which for a small shape would itself underflow."""
    if shape >= 1.0:
        return math.log(rng.standard_gamma(shape))
    return math.log(rng.standard_gamma(shape + 1.0)) - rng.standard_exponential() / max(shape, 1e-300)


@part
def beta_shares(first: float, second: float, rng: np.random.Generator) -> tuple[float, float]:
    """A Beta(first, second) variate and its complement, each to full relative precision."""
    if second <= 0.0:
        return 1.0, 0.0
    log_odds = log_gamma_variate(first, rng) - log_gamma_variate(second, rng)
    odds = math.exp(-abs(log_odds))
    large = 1.0 / (1.0 + odds)
    return (large, odds * large) if log_odds > 0.0 else (odds * large, large)


@part
def log_dirichlet_in_place(values: Floats, rng: np.random.Generator) -> None:
    """Replace concentrations with the logs of a Dirichlet variate."""
    top, total = -np.inf, 0.0
    for i in range(len(values)):
        values[i] = log_gamma_variate(values[i], rng)
        top = max(top, values[i])
    for i in range(len(values)):
        total += math.exp(values[i] - top)
    total = math.log(total)
    for i in range(len(values)):
        values[i] = (values[i] - top) - total


@part
def dirichlet_in_place(values: Floats, rng: np.random.Generator) -> None:
    """Replace concentrations with a Dirichlet variate."""
    log_dirichlet_in_place(values, rng)
    for i in range(len(values)):
        values[i] = math.exp(values[i])


@part
def slice_step(
    log_density: Callable[..., float], given: Any, width: float, rng: np.random.Generator
) -> float:
    """A slice-sampling step from 0 under `log_density(x, given)`, by stepping out and shrinking."""
    level = log_density(0.0, given) - rng.standard_exponential()
    left = -width * rng.random()
    right = left + width
    # The steps allowed are shared out at random, which keeps a bounded search reversible.
    to_left = int(12 * rng.random())
    to_right = 11 - to_left
    while to_left > 0 and log_density(left, given) > level:
        left, to_left = left - width, to_left - 1
    while to_right > 0 and log_density(right, given) > level:
        right, to_right = right + width, to_right - 1
    while right - left > 1e-14:
        x = left + (right - left) * rng.random()
        if log_density(x, given) > level:
            return x
        left, right = (x, right) if x < 0.0 else (left, x)
    return 0.0
