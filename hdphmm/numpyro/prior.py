"""The truncated sticky HDP prior on transitions, in coordinates that suit gradient-based samplers.

A Dirichlet entry of concentration a has a logarithm that spreads over a range of 1 / a. As a is itself
learned (it is ``alpha * beta_k``), the usual coordinates form a funnel, and the entries underflow.
Here a log weight is ``level - 1 / level`` for a softplus of its coordinate: nearly linear over the probabilities
that data can pin down, and exponential below them, where a change of a then moves the coordinate but leaves
its spread.
"""

from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.scipy.special import gammaln, logsumexp
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, Gamma, LogNormal, constraints
from numpyro.util import not_jax_tracer

from hdphmm.errors import ModelError
from hdphmm.samplers.jax_messages import safe_log

# These shape the coordinates only. Any values give the same prior.
CENTRE, STRETCH = -5.0, 2.0  # log weights above CENTRE are nearly linear in their coordinates
FOLLOW_BELOW = -2.0  # under this log concentration, a coordinate is measured from where its prior lies
LOOSEST, TIGHTEST = 1.0, 11.0  # the range of the Gamma shape that holds the sum of the weights near 1
# The exponential of -exp(DEEPEST) is zero in any floating type, and float32 holds exp(DEEPEST) squared.
DEEPEST = 40.0


class StickyHDP(NamedTuple):
    """The (K,) log probabilities of the first state and the (K, K) log transition probabilities."""

    log_beta: Array
    log_transitions: Array


def sticky_hdp(
    name: str,
    states: int,
    *,
    alpha: ArrayLike | Distribution | None = None,
    gamma: ArrayLike | Distribution | None = None,
    kappa: ArrayLike | Distribution | None = None,
) -> StickyHDP:
    """Sample the weak-limit sticky HDP inside a NumPyro model.

    ``beta ~ Dirichlet(gamma / K)``, and row i is ``Dirichlet(alpha * beta + kappa * delta_i)``.

    Parameters
    ----------
    name : str
        The prefix of the sites. ``{name}_beta`` and ``{name}_transitions`` record the probabilities;
        learned hyperparameters are ``{name}_alpha``, ``{name}_gamma`` and ``{name}_kappa``.
    states : int
        The truncation K: more than the number of states you expect.
    alpha, gamma, kappa : number or Distribution, optional
        A number fixes one and a distribution is its prior. Left out, alpha and gamma are Gamma(2, 0.5),
        and kappa is LogNormal(3, 1.5). ``kappa=0`` turns stickiness off.

    Returns
    -------
    StickyHDP
        The first two arguments of `HiddenMarkov`, with ``logits=True``.

    Examples
    --------
    >>> def model():
    ...     return sticky_hdp("regimes", 6, kappa=50)
    >>> log_beta, log_transitions = jax.eval_shape(numpyro.handlers.seed(model, 0))
    >>> log_beta.shape, log_transitions.shape
    ((6,), (6, 6))
    """
    if not isinstance(states, Integral) or states < 1:
        raise ModelError(f"states must be a whole number of at least 1, not {states!r}.")
    log_alpha = _log_hyperparameter(name, "alpha", Gamma(2.0, 0.5) if alpha is None else alpha)
    log_gamma = _log_hyperparameter(name, "gamma", Gamma(2.0, 0.5) if gamma is None else gamma)
    log_kappa = _log_hyperparameter(name, "kappa", LogNormal(3.0, 1.5) if kappa is None else kappa)

    log_beta = _log_dirichlet(f"{name}_beta", (log_gamma - jnp.log(states))[..., None] + jnp.zeros(states), 1)
    shared = (log_alpha[..., None] + log_beta)[..., None, :]
    sticky = jnp.logaddexp(shared, log_kappa[..., None, None])
    log_transitions = _log_dirichlet(f"{name}_transitions", jnp.where(np.eye(states), sticky, shared), 2)
    return StickyHDP(log_beta, log_transitions)


def _log_hyperparameter(prefix: str, name: str, value: Any) -> Array:
    rule = "at least 0" if name == "kappa" else "above 0"
    if isinstance(value, Distribution):
        lowest = getattr(value.support, "lower_bound", -np.inf)
        if value.is_discrete or value.event_shape or (not_jax_tracer(lowest) and np.any(lowest < 0)):
            raise ModelError(f"The prior on {name} must be continuous, on numbers {rule}: a Gamma, say.")
        value = numpyro.sample(f"{prefix}_{name}", value)
    elif not_jax_tracer(value):
        number = np.asarray(value)
        if number.dtype.kind not in "iuf" or not np.all(
            np.isfinite(number) & (number >= 0 if name == "kappa" else number > 0)
        ):
            raise ModelError(f"{name} must be a finite number {rule} or a NumPyro prior, not {value!r}.")
    return safe_log(1.0 * jnp.asarray(value))


def _log_dirichlet(name: str, log_concentration: Array, event_dim: int) -> Array:
    coordinates = DirichletCoordinates(log_concentration)
    value = numpyro.sample(f"{name}_coordinates", coordinates.to_event(event_dim - 1))
    log_probabilities = jax.nn.log_softmax(coordinates.log_weights(value))
    numpyro.deterministic(name, jnp.exp(log_probabilities))
    return log_probabilities


class DirichletCoordinates(Distribution):
    """Real vectors whose `log_weights`, once normalised, are exactly Dirichlet.

    The sum of the weights is an independent Gamma variable of mean 1, which only makes the density proper.
    """

    support = constraints.real_vector
    pytree_data_fields = ("log_concentration",)

    def __init__(self, log_concentration: Array) -> None:
        self.log_concentration = log_concentration
        super().__init__(log_concentration.shape[:-1], log_concentration.shape[-1:])

    def _shift(self) -> Array:
        return jax.nn.softplus(FOLLOW_BELOW - self.log_concentration)

    def _total_shape(self) -> Array:
        """The summed concentration would leave the weights independent, but let them sink or crowd together.

        A row that sinks takes its observed entries to where the coordinates are steep, and NUTS diverges.
        """
        return LOOSEST + 1 / (jnp.exp(-logsumexp(self.log_concentration, -1)) + 1 / (TIGHTEST - LOOSEST))

    def _height(self, value: Array) -> Array:
        return jnp.maximum(value / STRETCH - self._shift(), -DEEPEST)

    def log_weights(self, value: Array) -> Array:
        """The unnormalised log probabilities at these coordinates."""
        level = jax.nn.softplus(self._height(value))
        return CENTRE + level - jnp.exp(-jnp.log(level))  # The gradient of 1 / level could overflow.

    def log_prob(self, value: Any, intermediates: list | None = None) -> Array:
        log_a, height, shape = self.log_concentration, self._height(value), self._total_shape()
        a, level = jnp.exp(log_a), jax.nn.softplus(height)
        total_a, log_total = a.sum(-1), logsumexp(self.log_weights(value), -1)
        # log(a / level), written so that two huge terms never cancel. The excess is 0 far down.
        excess = jnp.log(level) - height
        log_ratio = jnp.logaddexp(log_a, FOLLOW_BELOW) - value / STRETCH - excess
        a_log_weight = a * (CENTRE + level) - jnp.exp(log_ratio)
        # The Jacobian (1 + 1 / level²) sigmoid(height) / STRETCH, times the a in 1 / Gamma(a) = a / Gamma(a + 1).
        log_a_jacobian = log_ratio - excess + jnp.log1p(level**2) - level - jnp.log(STRETCH)
        dirichlet = (a_log_weight + log_a_jacobian - gammaln(a + 1)).sum(-1) + gammaln(total_a)
        total = shape * (jnp.log(shape) + log_total - jnp.exp(log_total)) - gammaln(shape)
        return dirichlet - total_a * log_total + total

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        keys, shape, total_shape = jax.random.split(key, 4), self.shape(sample_shape), self._total_shape()
        log_a = self.log_concentration
        # log Gamma(a) = log Gamma(a + 1) - Exponential / a, whose second term is kept as a logarithm.
        # Only differences matter. Less the least of those terms, the others are exponential as before.
        log_exponential = -jax.random.gumbel(keys[0], shape)
        least = jax.random.categorical(keys[3], log_a, shape=shape[:-1])[..., None] == np.arange(shape[-1])
        depth = jnp.where(least, -jnp.inf, log_exponential - log_a)
        log_gammas = jax.random.loggamma(keys[1], jnp.exp(log_a) + 1, shape)
        log_shares = jax.nn.log_softmax(log_gammas - jnp.exp(jnp.minimum(depth, DEEPEST)))
        log_total = jax.random.loggamma(keys[2], total_shape, shape[:-1]) - jnp.log(total_shape)
        level = jnp.exp(jnp.arcsinh((log_shares + log_total[..., None] - CENTRE) / 2))
        near = level + jnp.log(-jnp.expm1(-level)) + self._shift()
        far = jnp.logaddexp(log_a, FOLLOW_BELOW) - log_exponential
        return STRETCH * jnp.where(depth < DEEPEST, near, far)
