"""A user's NumPyro model of one state, read as pure JAX functions of one step and flat parameters."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.distributions.transforms import Transform
from numpyro.ops.provenance import eval_provenance

from hdphmm.arrays import Floats, Ints
from hdphmm.errors import HDPHMMError, ModelError
from hdphmm.numpyro.laws import (
    Site,
    Wrap,
    choices,
    circle_of,
    deviation,
    draw,
    elementwise,
    log_terms,
    require_usable,
)

Trace = dict[str, Site]

# NumPyro keeps its handlers on one stack for all threads, and chains compile side by side.
_TRACING = threading.RLock()


class Sites:
    """The sites of `model(y)`, where y is one step: a number, or a vector if there are several columns.

    Parameters `theta` are the latent sites on the unconstrained scale, end to end. A `row` is a step's
    values, with stand-ins where they are missing, followed by a flag for each that is 1 where it is not.

    shapes : the unconstrained shape of each latent site.
    owners : (P,) the site of each parameter.
    circles : the transform of each latent site that is an angle. periods : (P,) their turns, and 0 elsewhere.
    cells : the columns that each observed site holds, in the shape of its value.
    choices : `laws.choices` for each observed site.
    described : the latent sites, and the deterministic ones that depend on parameters alone.
    """

    def __init__(self, model: Callable[[Any], Any], columns: int) -> None:
        self.model, self.columns = model, columns
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.circles: dict[str, Wrap] = {}
        self.choices: dict[str, int] = {}
        try:
            jax.eval_shape(self._inspect, np.ones(columns))
        except HDPHMMError:
            raise
        except Exception as error:
            given = "a number" if columns == 1 else f"a vector of {columns} columns, read by position"
            cause = str(error).partition("\n")[0]
            raise ModelError(
                f"The model could not be run on one step, which is {given}. It must take that as its only "
                "argument, with no plate over steps, and compute with jax.numpy, not NumPy or `if`. "
                f"It raised {type(error).__name__}: {cause}"
            ) from error
        self.owners = [name for name, shape in self.shapes.items() for _ in range(math.prod(shape))]
        self.periods = np.array(
            [self.circles[own].period if own in self.circles else 0.0 for own in self.owners]
        )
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
        return sum((terms.sum() for terms in self.by_site(log_terms, theta, row).values()), jnp.zeros(()))

    def by_site(self, function: Callable[[Site, Array], Array], theta: Array, row: Array) -> dict[str, Array]:
        """A function of each observed site, and of which of its cells the row holds."""
        trace, seen = self._trace(theta, row[: self.columns]), row[self.columns :] > 0
        return {name: function(trace[name], seen[cells]) for name, cells in self.cells.items()}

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
            drawn = draw(self._trace(theta, values)[name], own)
            values = values.at[cells].set(drawn.astype(values.dtype))
        return values

    def deviations(self, theta: Array, row: Array) -> Array:
        """`laws.deviation` of each response."""
        return jnp.concatenate([part.ravel() for part in self.by_site(deviation, theta, row).values()])

    def describe(self, theta: Array) -> dict[str, Array]:
        """The values of the `described` sites."""
        trace = self._trace(theta)
        return {name: jnp.asarray(trace[name]["value"], float) for name in self.described}

    def _run(self, model: Callable[[Any], Any], values: Array | Floats) -> Trace:
        with _TRACING:
            return handlers.trace(model).get_trace(values[0] if self.columns == 1 else values)

    def _transform(self, site: Site) -> Transform:
        return self.circles.get(site["name"]) or biject_to(site["fn"].support)

    def _unflatten(self, theta: Array) -> dict[str, Array]:
        parts = jnp.split(theta, np.cumsum([math.prod(shape) for shape in self.shapes.values()])[:-1])
        return {name: part.reshape(self.shapes[name]) for name, part in zip(self.shapes, parts, strict=True)}

    def _trace(self, theta: Array, values: Array | None = None) -> Trace:
        free = self._unflatten(theta)

        def constrain(site: Site) -> Array | None:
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
        model = handlers.substitute(handlers.seed(self.model, 0), substitute_fn=require_usable)
        trace = self._run(model, values)
        # JAX reads y[2] of two columns as y[1], where NumPy objects. Its other objections do not apply.
        with suppress(AttributeError, TypeError, ValueError):
            self._run(model, np.ones(self.columns))
        for name, site in trace.items():
            if site.get("is_observed"):
                self.choices[name] = choices(site["fn"])
            elif site["type"] == "sample":
                self.shapes[name] = biject_to(site["fn"].support).inverse_shape(jnp.shape(site["value"]))
                if circle := circle_of(elementwise(site).support):
                    self.circles[name] = circle
        if not self.shapes:
            raise ModelError("The model has no parameters. Draw at least one with numpyro.sample.")
        if not self.choices:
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
