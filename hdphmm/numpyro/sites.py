"""A user's NumPyro model of one state, read as pure JAX functions of one step and flat parameters."""

import math
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions, handlers
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.transforms import Transform
from numpyro.ops.provenance import eval_provenance
from numpyro.util import not_jax_tracer

from hdphmm.arrays import Floats, Ints
from hdphmm.errors import HDPHMMError, ModelError

Trace = dict[str, dict[str, Any]]

# NumPyro keeps its handlers on one stack for all threads, and chains compile side by side.
_TRACING = threading.RLock()


class _Wrap(Transform):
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


class Sites:
    """The sites of `model(y)`, where y is one step: a number, or a vector if there are several columns.

    Parameters `theta` are the latent sites on the unconstrained scale, end to end. A `row` is a step's
    values, with stand-ins where they are missing, followed by a flag for each that is 1 where it is not.

    shapes : the unconstrained shape of each latent site.
    circles : the transform of each latent site that is an angle. periods : (P,) their turns, and 0 elsewhere.
    cells : the columns that each observed site holds, in the shape of its value.
    described : the latent sites, and the deterministic ones that depend on parameters alone.
    """

    def __init__(self, model: Callable[[Any], Any], columns: int) -> None:
        self.model, self.columns = model, columns
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.circles: dict[str, _Wrap] = {}
        try:
            jax.eval_shape(self._inspect, np.ones(columns))
        except HDPHMMError:
            raise
        except Exception as error:
            given = "a number" if columns == 1 else f"a vector of {columns} columns"
            raise ModelError(
                f"The model could not be run on one step, which is {given}. It must take that as its only "
                f"argument, with no plate over steps, and have proper priors. It raised {error!r}."
            ) from error
        periods = [self.circles[name].period if name in self.circles else 0.0 for name in self.shapes]
        self.periods: Floats = np.repeat(periods, [math.prod(shape) for shape in self.shapes.values()])
        self.size = len(self.periods)
        self.cells, self.described = self._find_cells(), self._find_described()
        self.responses: Ints = np.concatenate([cells.ravel() for cells in self.cells.values()])
        if len(np.unique(self.responses)) < len(self.responses):
            raise ModelError("The model observes one column twice. Give each column to one site at most.")

    def log_prior(self, theta: Array) -> Array:
        """The prior's log density on the unconstrained scale."""
        return self._log_prior(theta, self._trace(theta))

    def log_likelihood(self, theta: Array, row: Array) -> Array:
        """The log density of a row's observed cells."""
        trace, total = self._trace(theta, row[: self.columns]), jnp.zeros(())
        for name, cells in self.cells.items():
            law, value = _elementwise(trace[name]), trace[name]["value"]
            event = tuple(range(-law.event_dim, 0))
            seen = (row[self.columns + cells] > 0).any(event, keepdims=True)
            # A stand-in outside the support would make the gradient NaN, although its term is dropped.
            value = jnp.where(seen, value, law.support.feasible_like(value)).astype(value.dtype)
            terms = jnp.where(law.support(value), law.log_prob(value), -jnp.inf)
            total += jnp.where(seen.squeeze(event), terms, 0.0).sum()
        return total

    def draw_prior(self, key: Array) -> Array:
        """Parameters from the prior."""
        trace = self._run(handlers.seed(self.model, key), jnp.ones(self.columns))
        free = [self._transform(trace[name]).inv(trace[name]["value"]) for name in self.shapes]
        return jnp.concatenate([jnp.ravel(part) for part in free])

    def simulate(self, theta: Array, values: Array, key: Array) -> Array:
        """A step's values with the observed sites drawn in turn, so that each may depend on those before."""
        for (name, cells), own in zip(
            self.cells.items(), jax.random.split(key, len(self.cells)), strict=True
        ):
            drawn = _elementwise(self._trace(theta, values)[name]).sample(own)
            values = values.at[cells].set(drawn.astype(values.dtype))
        return values

    def deviations(self, theta: Array, row: Array) -> Array:
        """Each response less its mean, over its standard deviation, as far as it has them; for an angle, the sine."""
        trace, parts = self._trace(theta, row[: self.columns]), []
        for name, cells in self.cells.items():
            law = _elementwise(trace[name])
            deviation = row[cells] - _moment(law, "mean", 0.0)
            spread = jnp.sqrt(_moment(law, "variance", 1.0))
            scaled = deviation / jnp.where(spread > 0, spread, 1.0)
            parts.append((jnp.sin(deviation) if law.support is constraints.circular else scaled).ravel())
        return jnp.concatenate(parts)

    def describe(self, theta: Array) -> dict[str, Array]:
        """The values of the `described` sites."""
        trace = self._trace(theta)
        return {name: jnp.asarray(trace[name]["value"], float) for name in self.described}

    def _run(self, model: Callable[[Any], Any], values: Array) -> Trace:
        with _TRACING:
            return handlers.trace(model).get_trace(values[0] if self.columns == 1 else values)

    def _transform(self, site: dict[str, Any]) -> Transform:
        return self.circles.get(site["name"]) or biject_to(site["fn"].support)

    def _unflatten(self, theta: Array) -> dict[str, Array]:
        parts = jnp.split(theta, np.cumsum([math.prod(shape) for shape in self.shapes.values()])[:-1])
        return {name: part.reshape(self.shapes[name]) for name, part in zip(self.shapes, parts, strict=True)}

    def _trace(self, theta: Array, values: Array | None = None) -> Trace:
        free = self._unflatten(theta)

        def constrain(site: dict[str, Any]) -> Array | None:
            return self._transform(site)(free[site["name"]]) if site["name"] in free else None

        model = handlers.substitute(self.model, substitute_fn=constrain)
        return self._run(model, jnp.ones(self.columns) if values is None else values)

    def _log_prior(self, theta: Array, trace: Trace) -> Array:
        total = jnp.zeros(())
        for name, free in self._unflatten(theta).items():
            law, value = trace[name]["fn"], trace[name]["value"]
            jacobian = self._transform(trace[name]).log_abs_det_jacobian(free, value)
            total += jnp.sum(law.log_prob(value)) + jnp.sum(jacobian)
        return total

    def _inspect(self, values: Array) -> None:
        """Fill `shapes`, and refuse a model that is not a prior followed by a likelihood."""
        trace = self._run(handlers.seed(self.model, 0), values)
        for name, site in trace.items():
            if problem := _site_problem(site):
                raise ModelError(f"The model's site {name!r} {problem}.")
            if site["type"] == "sample" and not site["is_observed"]:
                self.shapes[name] = biject_to(site["fn"].support).inverse_shape(jnp.shape(site["value"]))
                if circle := _circle(_elementwise(site).support):
                    self.circles[name] = circle
        if not self.shapes:
            raise ModelError("The model has no parameters. Draw at least one with numpyro.sample.")
        if not any(site.get("is_observed") for site in trace.values()):
            raise ModelError("The model observes nothing. Pass its argument to numpyro.sample as `obs`.")

    def _find_cells(self) -> dict[str, Ints]:
        """Run the model on two steps whose values give away their columns."""

        @jax.jit
        def observed(values: Array) -> list[dict[str, Array]]:
            trace = self._trace(jnp.zeros(self.size), values)
            return [{name: site["value"]} for name, site in trace.items() if site.get("is_observed")]

        marks, cells = 1000.0 + np.arange(self.columns), {}
        for one, other in zip(observed(marks), observed(-3 * marks), strict=True):
            ((name, value),) = jax.device_get(one).items()
            if not (np.isin(value, marks).all() and np.array_equal(other[name], -3 * value)):
                raise ModelError(
                    f"The model's site {name!r} must observe columns as they are. Transform the data before "
                    "the fit, or use a distribution such as LogNormal or TransformedDistribution."
                )
            cells[name] = np.asarray(value - marks[0], np.int64)
        return cells

    def _find_described(self) -> list[str]:
        def outputs(theta: Array, values: Array) -> tuple[Array, list[dict[str, Array]]]:
            trace = self._trace(theta, values)
            named = [
                {name: jnp.asarray(site["value"])}
                for name, site in trace.items()
                if name in self.shapes or site["type"] == "deterministic"
            ]
            return self._log_prior(theta, trace), named

        prior, named = eval_provenance(outputs, theta=np.zeros(self.size), values=np.ones(self.columns))
        if "values" in prior:
            raise ModelError(
                "The model's priors depend on its argument, which is a single step. Compute any summary of "
                "the data outside the model."
            )
        return [name for site in named for name, inputs in site.items() if "values" not in inputs]


def _site_problem(site: dict[str, Any]) -> str | None:
    if site["type"] in ("param", "mutable"):
        return "has no prior. Draw it with numpyro.sample"
    if site["type"] != "sample":
        return None
    law = site["fn"]
    if isinstance(law, distributions.Unit) or site["scale"] is not None:
        return "is a factor or is scaled, so new states could not be drawn exactly. Use a distribution"
    if not site["is_observed"]:
        return "is a discrete parameter. Sum it out, as MixtureGeneral does" if law.is_discrete else None
    if np.broadcast_shapes(law.shape(), jnp.shape(site["value"])) != jnp.shape(site["value"]):
        return f"has the shape {law.shape()}, but observes a value of shape {jnp.shape(site['value'])}"
    return None


def _elementwise(site: dict[str, Any]) -> distributions.Distribution:
    """A site's distribution in the shape of its value, with independent cells kept apart."""
    law, shape = site["fn"], jnp.shape(site["value"])
    while isinstance(law, distributions.Independent | distributions.ExpandedDistribution):
        law = law.base_dist
    return law.expand(shape[: len(shape) - law.event_dim])


def _circle(support: Any) -> _Wrap | None:
    """The wrapping onto a support that is a fixed interval of one turn, to two decimals of π."""
    ends = [getattr(support, name, np.nan) for name in ("lower_bound", "upper_bound")]
    if not all(not_jax_tracer(end) and np.ptp(end) == 0 for end in ends):
        return None
    low, high = (float(np.min(end)) for end in ends)
    return _Wrap(low, high - low) if abs(high - low - math.tau) < 0.01 else None


def _moment(law: distributions.Distribution, name: str, otherwise: float) -> Array:
    try:
        value = jnp.broadcast_to(getattr(law, name), law.shape())
    except NotImplementedError:
        value = jnp.full(law.shape(), otherwise)
    return jnp.where(jnp.isfinite(value), value, otherwise)
