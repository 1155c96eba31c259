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
_PIECES = 128


class StatePosterior(NamedTuple):
    """The prior times the weighted likelihood of ``buffer[start:stop]``.

    Loops run over pieces of just those rows, so one compilation serves states of any size up to the buffer's.
    """

    sites: Sites
    buffer: Array
    start: Array
    stop: Array
    weight: Array

    def _total(self, transform: Callable[[Callable[[Array], Array]], Any], theta: Array) -> Any:
        """A linear `transform` of the potential, such as its derivatives, summed piece by piece."""
        length = len(self.buffer) // _PIECES

        def add(piece: Array, total: Any) -> Any:
            steps = self.start + piece * length + jnp.arange(length)
            rows = self.buffer[jnp.minimum(steps, self.stop - 1)]

            def term(theta: Array) -> Array:
                terms = jax.vmap(self.sites.log_likelihood, (None, 0))(theta, rows)
                return -self.weight * jnp.where(steps < self.stop, terms, 0.0).sum()

            return jax.tree.map(jnp.add, total, transform(term)(theta))

        prior = transform(lambda theta: -self.sites.log_prior(theta))(theta)
        return lax.fori_loop(0, (self.stop - self.start + length - 1) // length, add, prior)

    def potential(self, theta: Array) -> Array:
        """Minus the log of prior times likelihood; infinite wherever that is not a number."""
        value = self._total(lambda function: function, theta)
        return jnp.where(jnp.isfinite(value), value, jnp.inf)

    def laplace(self, starts: Array, spread: Array) -> tuple[Array, Array, Array]:
        """The mode, a factor F of the covariance F F', and the potential at the mode.

        Newton's method sets out from the best of `starts` (n, P). `spread` (P,) is the prior's scale.
        """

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
            return (carry[0] < _NEWTON_STEPS) & (carry[1] > 1e-10) & (carry[-1] > 1e-3)

        first = starts[jax.vmap(self.potential)(starts).argmin()]
        begun: tuple = (0, 1.0, first, jnp.inf, jnp.zeros_like(first), jnp.diag(spread), jnp.inf)
        _, _, mode, value, _, factor, _ = lax.while_loop(unfinished, improve, begun)
        return mode, self._narrowed(mode, factor, value), value

    def _narrowed(self, mode: Array, factor: Array, value: Array) -> Array:
        """Shorten each axis along which the density falls much faster than its curvature says, as at a kink."""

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

        return lax.while_loop(lambda carry: (carry[0] < 10) & carry[2], narrow, (0, factor, True))[1]

    def move(self, theta: Array, stride: Array, key: Array) -> Array:
        """One transition of NumPyro's HMC, whose leapfrog steps have the covariance `stride` × `stride`'."""
        kernel = HMC(
            potential_fn=lambda shift: self.potential(theta + (stride * shift).sum(1)),
            step_size=1.0,
            num_steps=_LEAPFROG_STEPS,
            trajectory_length=None,
            adapt_step_size=False,
            adapt_mass_matrix=False,
            forward_mode_differentiation=True,  # Reverse mode cannot follow a loop of unknown length.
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
