"""Log-likelihoods and statistics of the conjugate families in JAX, in the layouts of their own modules.

Only these two grow with the data. Parameters are still drawn on the host, by the family.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdphmm.arrays import Floats
from hdphmm.models.emissions.categorical import CategoricalFamily
from hdphmm.models.emissions.family import Family
from hdphmm.models.emissions.gram import Shape
from hdphmm.models.emissions.linear_gaussian import LinearGaussian
from hdphmm.models.emissions.poisson import PoissonFamily
from hdphmm.samplers.jax_messages import fold

_STATES_AT_ONCE = 64
_TERMS_AT_ONCE = 256  # Of a sum that is written out as one kernel.


class DeviceFamily(Protocol):
    """Equal values share their compiled code, so one holds nothing but sizes."""

    def log_likelihood(self, columns: Array, parameters: Array) -> Array:
        """Unweighted log densities, (K, n), of the transposed rows, (R, n)."""

    def statistics(self, rows: Array, labels: Array, states: int, spread: int) -> Array:
        """Each state's statistics, (K, P), but for rounding errors. The other arguments are `sum_by_state`'s."""


def count_pairs(labels: Array, others: Array, shape: tuple[int, int], spread: int) -> Array:
    """How often each pair occurs, but for those outside `shape`. Neighbouring steps count in different tables."""
    tables = max(min(spread, len(labels)) // (shape[0] * shape[1]), 1)
    places = (jnp.arange(len(labels), dtype=jnp.int32) % tables, labels, others)
    counts = (
        jnp.zeros((tables, *shape), jnp.int32).at[places].add(1, mode="drop", wrap_negative_indices=False)
    )
    return counts.sum(0, dtype=jnp.int64)


def sum_by_state(
    features: Callable[[Array], Array], rows: Array, labels: Array, states: int, spread: int
) -> Array:
    """The sums (K, P) of the rows' features, (n, P), in an order that depends on no other chain or state.

    Stretches of steps go side by side, each adding to a table of its own, so no two additions collide.
    labels : -1 for padding. spread : the most additions at once.
    """
    size, tile = features(rows[:1]).shape[1], min(states, _STATES_AT_ONCE)
    most = max(min(spread // size, 2 * len(rows) // max(size, 512)), 1)
    tables = np.gcd(len(rows), 1 << most.bit_length() - 1).item()
    rows, labels = rows.reshape(tables, len(rows) // tables, -1), labels.reshape(tables, -1)

    def sum_tile(lowest: Array) -> Array:
        # Features wait a turn in the loop's state. Otherwise some shapes would fuse their products with the
        # additions, and round differently.
        def add(step: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            own = carry[0].at[jnp.arange(tables), labels[:, step] - lowest]
            sums = own.add(carry[1], mode="drop", unique_indices=True, wrap_negative_indices=False)
            return sums, features(lax.dynamic_index_in_dim(rows, step + 1, 1, keepdims=False))

        sums, _ = lax.fori_loop(
            0, labels.shape[1], add, (jnp.zeros((tables, tile, size)), features(rows[:, 0]))
        )
        while len(sums) > 1:  # In loops, as the compiler orders a reduction by its shape.
            parts = sums.reshape(min(len(sums), 32), -1, tile, size)
            sums = lax.scan(lambda total, part: (total + part, None), jnp.zeros(parts.shape[1:]), parts)[0]
        return sums[0]

    return lax.map(sum_tile, jnp.arange(0, states, tile)).reshape(-1, size)[:states]


def _product(weights: Array, columns: Array) -> Array:
    """`weights @ columns`. With few columns it is written out, to join the kernel that reads it."""
    if len(columns) > _TERMS_AT_ONCE // 8:
        return weights @ columns
    return sum(
        (weights[:, i, None] * columns[i] for i in range(1, len(columns))), weights[:, :1] * columns[0]
    )


@dataclass(frozen=True)
class _Gram:
    shape: Shape

    def log_likelihood(self, columns: Array, parameters: Array) -> Array:
        groups, regressors, responses = self.shape
        cells, own = (
            columns.reshape(groups, self.shape.width, -1),
            parameters.reshape(len(parameters), groups, -1),
        )
        whitening = own[..., 1:].reshape(len(own), groups, responses, -1)

        def add(index: Any, total: Array) -> Array:
            group, response = divmod(index, responses)
            used = regressors + (response + 1 if isinstance(response, int) else responses)
            return (
                total - 0.5 * _product(whitening[:, group, response, :used], cells[group, 1 : used + 1]) ** 2
            )

        unrolled = _TERMS_AT_ONCE // self.shape.width
        return fold(add, _product(own[..., 0], cells[:, 0]), groups * responses, unrolled)

    def statistics(self, rows: Array, labels: Array, states: int, spread: int) -> Array:
        groups, width = self.shape.groups, self.shape.width
        # Only one triangle is summed. A count is 0 or 1, so it is its own square.
        left, right = (np.append(0, own + 1) for own in np.tril_indices(width - 1))
        places = np.zeros((width, width), int)
        places[left, right] = places[right, left] = np.arange(len(left))

        def features(own: Array) -> Array:
            cells = own.reshape(len(own), groups, width)
            return (cells[..., left] * cells[..., right]).reshape(len(own), -1)

        sums = sum_by_state(features, rows, labels, states, spread).reshape(states, groups, -1)
        return sums[..., np.append(0, places[1:, 1:])].reshape(states, -1)


@dataclass(frozen=True)
class _Counts:
    def log_likelihood(self, columns: Array, parameters: Array) -> Array:
        return _product(parameters, columns)

    def statistics(self, rows: Array, labels: Array, states: int, spread: int) -> Array:
        return sum_by_state(jnp.asarray, rows, labels, states, spread)


@dataclass(frozen=True)
class _Symbols:
    symbols: int

    def log_likelihood(self, columns: Array, parameters: Array) -> Array:
        return jnp.where(columns >= 0, parameters[:, columns[0].astype(int)], 0.0)

    def statistics(self, rows: Array, labels: Array, states: int, spread: int) -> Array:
        return count_pairs(labels, rows[:, 0].astype(jnp.int32), (states, self.symbols), spread).astype(float)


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
    """A family's statistics from those of its JAX version, in place."""
    if isinstance(family, LinearGaussian) and family.rounded:
        family.add_rounding(sums, sums.reshape(len(sums), family.shape.groups, -1)[..., 1:2])
    return sums
