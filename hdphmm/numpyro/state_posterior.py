"""The posterior of one state's parameters, in JAX: its density, its Laplace fit, and a Hamiltonian move."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro.infer import HMC

from hdphmm.numpyro.sites import Sites

_NEWTON_STEPS = 100
_LEAPFROG_STEPS = 3
PIECE = 64
"""The rows that are read at once. A buffer needs so many to spare."""

_GROWTH = 16  # A fit starts on so many rows per parameter, and takes so many times more at each stage.
# Newton's method ends with a step of this squared length, in deviations. A fit from afar is less nearly quadratic.
_FIRST_TOLERANCE, _LATER_TOLERANCE = 0.01, 0.25


class StatePosterior(NamedTuple):
    """The prior times the weighted likelihood of ``buffer[start:stop]``.

    Loops run over pieces of just those rows, so one compilation serves states of any size up to the buffer's.
    Their order must be such that the first few are a fair sample.
    """

    sites: Sites
    buffer: Array
    start: Array
    stop: Array
    weight: Array

    def _total(self, transform: Callable[[Callable[[Array], Array]], Any], theta: Array) -> Any:
        """A linear `transform` of the potential, such as its derivatives, summed piece by piece."""

        def add(piece: Array, total: Any) -> Any:
            first = self.start + piece * PIECE
            # A slice, as XLA would share a gather from so long a buffer between threads.
            rows, held = (
                lax.dynamic_slice_in_dim(self.buffer, first, PIECE),
                first + jnp.arange(PIECE) < self.stop,
            )
            rows = jnp.where(held[:, None], rows, rows[0])

            def term(theta: Array) -> Array:
                terms = jax.vmap(self.sites.log_likelihood, (None, 0))(theta, rows)
                return -self.weight * jnp.where(held, terms, 0.0).sum()

            return jax.tree.map(jnp.add, total, transform(term)(theta))

        prior = transform(lambda theta: -self.sites.log_prior(theta))(theta)
        return lax.fori_loop(0, (self.stop - self.start + PIECE - 1) // PIECE, add, prior)

    def potential(self, theta: Array) -> Array:
        """Minus the log of prior times likelihood; infinite wherever that is not a number."""
        value = self._total(lambda function: function, theta)
        return jnp.where(jnp.isfinite(value), value, jnp.inf)

    def laplace(self, starts: Array, spread: Array) -> tuple[Array, Array, Array]:
        """The mode, a factor F of the covariance F F', and the potential at the mode.

        The fit sets out from the best of `starts` (n, P) on a few rows, and is refined on ever more of them.
        `spread` (P,) is the prior's scale.
        """
        size = self.stop - self.start

        def about(rows: Array | int) -> Array:
            return jnp.where(2 * size > 3 * rows, rows, size)

        def stage(carry: tuple) -> tuple:
            taken, afresh, kinked, theta, *_ = carry
            own = self._replace(stop=self.start + taken, weight=self.weight * size / taken)
            theta = lax.cond(afresh, lambda: starts[jax.vmap(own.potential)(starts).argmin()], lambda: theta)
            mode, factor, value = own._climb(
                theta, spread, jnp.where(afresh, _FIRST_TOLERANCE, _LATER_TOLERANCE)
            )
            factor, kinked = own._narrowed(mode, factor, value, afresh | kinked)
            # The rows that were left out may rule out the mode of the others.
            again = ~afresh & jnp.isinf(value)
            more = jnp.where(taken < size, about(_GROWTH * taken), -1)
            return jnp.where(again, taken, more), again, kinked, mode, factor, value

        first = about(max(PIECE, _GROWTH * len(spread)))
        begun: tuple = (first, True, False, starts[0], jnp.diag(spread), jnp.inf)
        return lax.while_loop(lambda carry: carry[0] >= 0, stage, begun)[3:]

    def _climb(self, first: Array, spread: Array, tolerance: Array) -> tuple[Array, Array, Array]:
        """`laplace` by Newton's method from one point. The potential is infinite if it is so there."""

        def improve(carry: tuple) -> tuple:
            count, length, theta, value, direction, factor, gain = carry
            trial = theta + length * direction
            reached, gradient, hessian = self._total(_with_derivatives, trial)
            better = (reached < value) & jnp.isfinite(reached + gradient.sum() + hessian.sum())
            root = _inverse_root(jnp.where(better, hessian, 0.0), spread)
            whitened = (gradient[:, None] * root).sum(0)
            new = (trial, reached, -(root * whitened).sum(1), root, (whitened**2).sum())
            kept = _select(better, new, (theta, value, direction, factor, gain))
            return count + 1, jnp.where(better, jnp.minimum(2 * length, 1.0), length / 4), *kept

        def unfinished(carry: tuple) -> Array:
            count, length, _, value, *_, gain = carry
            going = (count < _NEWTON_STEPS) & (length > 1e-10) & (gain > tolerance) & jnp.isfinite(value)
            return going | (count == 0)

        begun: tuple = (0, 1.0, first, jnp.inf, jnp.zeros_like(first), jnp.diag(spread), jnp.inf)
        _, _, theta, value, direction, factor, gain = lax.while_loop(unfinished, improve, begun)
        return _select(
            gain <= tolerance, (theta + direction, factor, value - gain / 2), (theta, factor, value)
        )

    def _narrowed(self, mode: Array, factor: Array, value: Array, wanted: Array) -> tuple[Array, Array]:
        """Shorten each axis along which the density falls much faster than its curvature says, as at a kink.

        Also says whether there was one.
        """

        def narrow(carry: tuple) -> tuple:
            count, factor, _ = carry
            ends = jax.vmap(self.potential)(mode + jnp.concatenate([factor.T, -factor.T]))
            rise = ends.reshape(2, -1).min(0) - value
            steep = rise > 1.0
            return (
                count + 1,
                factor * jnp.where(steep, jnp.maximum(0.5 / rise, 1e-2) ** 0.5, 1.0),
                steep.any(),
            )

        count, factor, _ = lax.while_loop(
            lambda carry: (carry[0] < 10) & carry[2], narrow, (0, factor, wanted)
        )
        return factor, jnp.greater(count, 1)

    def move(self, theta: Array, stride: Array, key: Array) -> Array:
        """One transition of NumPyro's HMC, whose leapfrog steps have the covariance `stride` × `stride`'."""
        potential = jax.custom_jvp(self.potential)

        @potential.defjvp  # Reverse mode cannot follow a loop of unknown length, but works within each piece.
        def _(point: tuple[Array], change: tuple[Array]) -> tuple[Array, Array]:
            value, gradient = self._total(jax.value_and_grad, *point)
            return jnp.where(jnp.isfinite(value), value, jnp.inf), (gradient * change[0]).sum()

        kernel = HMC(
            potential_fn=lambda shift: potential(theta + (stride * shift).sum(1)),
            step_size=1.0,
            num_steps=_LEAPFROG_STEPS,
            trajectory_length=None,
            adapt_step_size=False,
            adapt_mass_matrix=False,
        )
        state = kernel.sample(kernel.init(key, 0, jnp.zeros_like(theta)), (), {})
        return theta + (stride * state.z).sum(1)


def _with_derivatives(function: Callable[[Array], Array]) -> Callable[[Array], tuple[Array, Array, Array]]:
    def gradient(theta: Array) -> tuple[Array, tuple[Array, Array]]:
        value, slope = jax.value_and_grad(function)(theta)
        return slope, (value, slope)

    def derivatives(theta: Array) -> tuple[Array, Array, Array]:
        hessian, (value, slope) = jax.jacfwd(gradient, has_aux=True)(theta)
        return value, slope, hessian

    return derivatives


def _inverse_root(hessian: Array, spread: Array) -> Array:
    """F with F F' the Hessian's inverse, once that is made positive and no wider than a few prior spreads."""
    least = (3 * spread) ** -2.0
    units = lax.rsqrt(jnp.abs(jnp.diag(hessian)) + least)
    curvatures, axes = jnp.linalg.eigh(units[:, None] * hessian * units)
    axes = units[:, None] * axes
    return axes * lax.rsqrt(jnp.maximum(jnp.abs(curvatures), (least[:, None] * axes**2).sum(0)))


def _select(condition: Array, chosen: tuple, otherwise: tuple) -> tuple:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), chosen, otherwise)
