"""Priors on alpha, gamma and kappa."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.extending import overload

from hdphmm.errors import ModelError
from hdphmm.models.checks import require_positive


@dataclass(frozen=True)
class Gamma:
    """A gamma prior with mean `shape / rate`.

    Examples
    --------
    >>> Gamma(2.0, 0.5).rate
    0.5
    """

    shape: float
    rate: float

    def __post_init__(self) -> None:
        require_positive(shape=self.shape, rate=self.rate)

    @property
    def coefficients(self) -> tuple[float, float, float]:
        """The log density's coefficients of log x, x and log² x."""
        return self.shape - 1.0, -self.rate, 0.0


@dataclass(frozen=True)
class LogNormal:
    """A prior whose log is normal about log(`median`), with standard deviation `sigma`.

    Examples
    --------
    >>> LogNormal(median=30.0, sigma=2.0).median
    30.0
    """

    median: float
    sigma: float

    def __post_init__(self) -> None:
        require_positive(median=self.median, sigma=self.sigma)

    @property
    def coefficients(self) -> tuple[float, float, float]:
        """The log density's coefficients of log x, x and log² x."""
        return math.log(self.median) / self.sigma**2 - 1.0, 0.0, -0.5 / self.sigma**2


Hyperprior = Gamma | LogNormal | Callable[[float], float] | Any
"""`Gamma`, `LogNormal`, a function that gives a log density, or a SciPy or NumPyro distribution."""


def _from_coefficients(table: Any, index: int, x: float) -> float:
    log_x = math.log(x)
    return float(table[index, 0] * log_x + table[index, 1] * x + table[index, 2] * log_x * log_x)


def log_hyperprior(priors: Any, index: int, x: float) -> float:
    """Prior number `index` at x. Kernels pass a table of coefficients, and Python passes functions."""
    return float(priors[index](x))


overload(log_hyperprior, strict=False)(lambda priors, index, x: _from_coefficients)


def as_log_density(prior: Hyperprior, name: str) -> Callable[[float], float]:
    """Any prior as a function from a positive number to its log density, up to a constant."""
    if isinstance(prior, Gamma | LogNormal):
        table = np.array([prior.coefficients])
        return lambda x: _from_coefficients(table, 0, x)
    if hasattr(prior, "logpdf"):
        return lambda x: float(prior.logpdf(x))
    if hasattr(prior, "log_prob"):
        return _numpyro_log_density(prior)
    if callable(prior):
        return prior
    raise ModelError(
        f"{name} must be a number, hdphmm.Gamma, hdphmm.LogNormal, a SciPy or NumPyro distribution, or a "
        f"function that gives a log density, not {prior!r}."
    )


def _numpyro_log_density(distribution: Any) -> Callable[[float], float]:
    import jax

    # Outside its support a NumPyro distribution's log_prob need not be -inf.
    compiled = jax.jit(lambda x: jax.numpy.where(distribution.support(x), distribution.log_prob(x), -np.inf))

    def log_density(x: float) -> float:
        with jax.enable_x64(True):
            return float(compiled(x))

    return log_density


def draw_from_density(log_density: Callable[[float], float], name: str, rng: np.random.Generator) -> float:
    """A draw from a prior known only by its log density, on a grid that twice zooms in on the mass."""
    low, high = -25.0, 25.0
    for _ in range(3):
        grid, step = np.linspace(low, high, 1_000, retstep=True)
        logs = np.nan_to_num(
            [log_density(x) for x in np.exp(grid).tolist()] + grid, nan=-np.inf, neginf=-np.inf
        )
        if not np.isfinite(logs.max()):
            raise ModelError(
                f"The prior of {name} has no finite density that could be found from 1e-11 to 1e11."
            )
        held = grid[logs > logs.max() - 30.0]
        low, high = held[0] - step, held[-1] + step
    weights = np.exp(logs - logs.max())
    return math.exp(rng.choice(grid, p=weights / weights.sum()))
