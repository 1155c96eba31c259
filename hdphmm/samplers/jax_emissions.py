"""Log-likelihoods and statistics of the conjugate families in JAX, in the layouts of their own modules.

Only these two grow with the data. Parameters are still drawn on the host, by the family.
"""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array

from hdphmm.arrays import Floats
from hdphmm.models.emissions.categorical import CategoricalFamily
from hdphmm.models.emissions.family import Family
from hdphmm.models.emissions.gram import Shape
from hdphmm.models.emissions.linear_gaussian import LinearGaussian
from hdphmm.models.emissions.poisson import PoissonFamily


class DeviceFamily(Protocol):
    """Equal values share their compiled code, so one holds nothing but sizes."""

    def log_likelihood(self, rows: Array, parameters: Array) -> Array:
        """Unweighted log densities, (n, K)."""

    def features(self, rows: Array) -> Array:
        """Each row's own statistics, (n, P)."""


@dataclass(frozen=True)
class _Gram:
    shape: Shape

    def log_likelihood(self, rows: Array, parameters: Array) -> Array:
        groups, _, responses = self.shape
        cells, own = rows.reshape(len(rows), groups, -1), parameters.reshape(len(parameters), groups, -1)
        whitening = own[..., 1:].reshape(len(own), groups, responses, -1)
        whitened = jnp.einsum("tgm,kgrm->tkgr", cells[..., 1:], whitening)
        return cells[..., 0] @ own[..., 0].T - 0.5 * (whitened**2).sum((2, 3))

    def features(self, rows: Array) -> Array:
        cells = rows.reshape(len(rows), self.shape.groups, -1)
        products = (cells[..., 1:, None] * cells[..., None, 1:]).reshape(*cells.shape[:2], -1)
        return jnp.concatenate([cells[..., :1], products], axis=2).reshape(len(rows), -1)


@dataclass(frozen=True)
class _Counts:
    def log_likelihood(self, rows: Array, parameters: Array) -> Array:
        return rows @ parameters.T

    def features(self, rows: Array) -> Array:
        return rows


@dataclass(frozen=True)
class _Symbols:
    symbols: int

    def log_likelihood(self, rows: Array, parameters: Array) -> Array:
        return jnp.where(rows >= 0, parameters.T[rows[:, 0].astype(int)], 0.0)

    def features(self, rows: Array) -> Array:
        return jax.nn.one_hot(rows[:, 0].astype(int), self.symbols)


def device_family(family: Family, rows: Floats) -> DeviceFamily | None:
    """The JAX version of a family with these rows, or None. A subclass may differ in anything, so has none."""
    if family.latent:
        return None
    if type(family) is LinearGaussian and not family.is_wide(rows):
        return _Gram(family.shape)
    if type(family) is CategoricalFamily:
        return _Symbols(len(family.symbols))
    return _Counts() if type(family) is PoissonFamily else None


def finish_statistics(family: Family, sums: Floats) -> Floats:
    """A family's statistics from the sums of its rows' features, in place."""
    if isinstance(family, LinearGaussian) and family.rounded:
        family.add_rounding(sums, sums.reshape(len(sums), family.shape.groups, -1)[..., 1:2])
    return sums
