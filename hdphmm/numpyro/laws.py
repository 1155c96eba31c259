"""What the package needs to know about one site of a NumPyro model."""

import math
from copy import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.transforms import Transform
from numpyro.util import not_jax_tracer

from hdphmm.errors import ModelError

Site = dict[str, Any]

_SUMMARY_COLUMNS = ("occupancy", "dwell", "presence")


class Wrap(Transform):
    """From the real line onto a circle. Squeezing the line into the interval would put a wall at its ends."""

    def __init__(self, low: float, period: float) -> None:
        self.low, self.period = low, period

    def __call__(self, x: Any) -> Any:
        return self.low + (x - self.low) % self.period

    def _inverse(self, y: Any) -> Any:
        return y

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        return jnp.zeros_like(x)

    def tree_flatten(self) -> tuple:
        return (self.low, self.period), (("low", "period"), {})


def circle_of(support: Any) -> Wrap | None:
    """The wrapping onto a support that is a fixed interval of one turn, to two decimals of π."""
    ends = [getattr(support, name, np.nan) for name in ("lower_bound", "upper_bound")]
    if not all(not_jax_tracer(end) and np.ptp(end) == 0 for end in ends):
        return None
    low, high = (float(np.min(end)) for end in ends)
    return Wrap(low, high - low) if abs(high - low - math.tau) < 0.01 else None


def require_usable(site: Site) -> None:
    """Refuse a site, before it is drawn, with which the model is not a proper prior and a likelihood."""
    if problem := _problem(site):
        raise ModelError(f"The model's site {site['name']!r} {problem}.")


def _problem(site: Site) -> str | None:
    if site["type"] in ("param", "mutable"):
        return "has no prior. Draw it with numpyro.sample"
    if site["name"] in _SUMMARY_COLUMNS and site["type"] != "plate" and not site.get("is_observed"):
        return "has the name of a column that summary() needs for itself. Rename it"
    if site["type"] != "sample":
        return None
    law, shape = site["fn"], jnp.shape(site["value"]) if site["is_observed"] else ()
    if isinstance(law, distributions.Unit) or site["scale"] is not None:
        return "is a factor or is scaled, so new states could not be drawn exactly. Use a distribution"
    if site["is_observed"]:
        fits = np.broadcast_shapes(law.shape(), shape) == shape
        return None if fits else f"has the shape {law.shape()}, but observes a value of shape {shape}"
    if site["name"].endswith("_unobserved"):
        return "comes from obs_mask. Leave that out: a NaN in the data is missing already"
    base, mask = unwrapped(law)
    if isinstance(base, distributions.ImproperUniform) or mask is not True:
        return (
            "has an improper or masked prior, from which new states could not be drawn. Give it a proper one. "
            "An angle needs no CircularReparam"
        )
    return "is a discrete parameter. Sum it out, as MixtureGeneral does" if law.is_discrete else None


def unwrapped(law: Distribution) -> tuple[Distribution, Any]:
    """The law within `expand`, `to_event` and `mask`, and the mask over its batch."""
    if isinstance(law, distributions.MaskedDistribution):
        base, mask = unwrapped(law.base_dist)
        cells = (1,) * (law.event_dim - base.event_dim)
        return base, mask & jnp.reshape(jnp.asarray(law._mask, bool), jnp.shape(law._mask) + cells)
    if isinstance(law, distributions.Independent | distributions.ExpandedDistribution):
        return unwrapped(law.base_dist)
    return law, True


def elementwise(site: Site) -> Distribution:
    """A site's law in the shape of its value, with independent cells kept apart."""
    law, shape = copy(unwrapped(site["fn"])[0]), jnp.shape(site["value"])
    for name, rule in law.arg_constraints.items():
        # A number of trials that comes from a column is a float, which NumPyro's samplers do not take.
        if rule is constraints.nonnegative_integer and not not_jax_tracer(getattr(law, name)):
            setattr(law, name, jnp.asarray(getattr(law, name), int))
    return law.expand(shape[: len(shape) - law.event_dim])


def draw(site: Site, key: Array) -> Array:
    """A value of an observed site. NumPyro's multinomials would ignore a number of trials from a column."""
    law, base = elementwise(site), unwrapped(site["fn"])[0]
    if isinstance(base, distributions.DirichletMultinomial):
        own, key = jax.random.split(key)
        chances = jax.random.dirichlet(own, base.concentration, law.batch_shape)
    elif isinstance(base, distributions.MultinomialProbs | distributions.MultinomialLogits):
        chances = base.probs
    else:
        return law.sample(key)
    return jax.random.multinomial(key, base.total_count, jnp.broadcast_to(chances, law.shape()))


def counted(site: Site, seen: Array) -> Array:
    """Which terms of an observed site count, in the batch shape of `elementwise`, given which cells are `seen`."""
    law, mask = unwrapped(site["fn"])
    return seen.any(tuple(range(-law.event_dim, 0))) & mask


def log_terms(site: Site, seen: Array) -> Array:
    """An observed site's log densities, which are 0 where they do not count."""
    law, kept = elementwise(site), counted(site, seen)
    value = jnp.asarray(site["value"], float)
    # A stand-in outside the support would make the gradient NaN, although its term is dropped.
    value = jnp.where(kept[..., *(None,) * law.event_dim], value, law.support.feasible_like(value))
    terms = law.log_prob(value.astype(int) if law.is_discrete else value)
    return jnp.where(kept, jnp.where(law.support(value), terms, -jnp.inf), 0.0)


def deviation(site: Site, seen: Array) -> Array:
    """The value less its mean, over its standard deviation, as far as it has them; for an angle, the sine.

    It is NaN where it does not count.
    """
    law = elementwise(site)
    gap, spread = site["value"] - _moment(law, "mean", 0.0), jnp.sqrt(_moment(law, "variance", 1.0))
    gap = jnp.sin(gap) if law.support is constraints.circular else gap / jnp.where(spread > 0, spread, 1.0)
    return jnp.where(counted(site, seen)[..., *(None,) * law.event_dim], gap, jnp.nan)


def choices(law: Distribution) -> int:
    """How many symbols a law can stand for, by their numbers from 0. It is 0 for a law of quantities."""
    law = unwrapped(law)[0]
    if isinstance(law, distributions.CategoricalProbs | distributions.CategoricalLogits):
        return law.probs.shape[-1]
    return 2 if law.support is constraints.boolean else 0


def _moment(law: Distribution, name: str, otherwise: float) -> Array:
    try:
        value = jnp.broadcast_to(getattr(law, name), law.shape())
    except NotImplementedError:
        value = jnp.full(law.shape(), otherwise)
    return jnp.where(jnp.isfinite(value), value, otherwise)
