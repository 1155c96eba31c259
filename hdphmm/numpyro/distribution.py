"""The hidden Markov distribution, with the state path summed out."""

from collections.abc import Sequence
from copy import copy
from functools import reduce
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, Independent, constraints
from numpyro.util import not_jax_tracer

from hdphmm.errors import DataError, ModelError
from hdphmm.numpyro.laws import choices, unwrapped
from hdphmm.samplers import jax_messages as messages
from hdphmm.samplers.jax_evidence import log_evidence, posterior

BLOCK = 512


class HiddenMarkov(Distribution):
    """A sequence from a hidden Markov model of K states. An event has shape ``(steps, *emission event)``.

    Each argument may have leading batch axes. The time axis always lies between those and the state axes,
    so a batched argument that is the same at every step has a time axis of length 1.

    Parameters
    ----------
    initial : (..., K)
        The probabilities of the first state.
    transitions : (K, K), (..., 1, K, K) or (..., steps − 1, K, K)
        Rows sum to one. Matrix t leads from step t to step t + 1. An exact zero forbids the transition
        and gets a gradient of zero.
    emission : Distribution
        With batch shape (K,), (..., 1, K) or (..., steps, K).
    steps : int
        The length of a sequence.
    observed : (..., steps) booleans, optional
        False at missing steps and padding. Their values are ignored and may be NaN; the chain moves on.
    logits : bool
        Read `initial` and `transitions` as log probabilities, which need not be normalised.
    validate_args : bool, optional
        Whether to check the probabilities, and the data for NaN, where their values are known. NumPyro's
        setting by default.

    Examples
    --------
    >>> import numpyro.distributions as dist
    >>> emission = dist.Normal(jnp.array([0.0, 5.0]))
    >>> hmm = HiddenMarkov([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], emission, steps=3)
    >>> data = jnp.array([0.1, 4.8, 5.3])
    >>> round(float(hmm.log_prob(data)), 2)
    -5.93
    >>> hmm.smooth(data).argmax(-1).tolist()
    [0, 1, 1]
    """

    pytree_data_fields = ("log_initial", "log_transitions", "emission", "observed")
    log_initial: Array
    log_transitions: Array
    emission: Distribution
    observed: Array | None

    def __init__(
        self,
        initial: ArrayLike | Sequence,
        transitions: ArrayLike | Sequence,
        emission: Distribution,
        *,
        steps: int,
        observed: ArrayLike | Sequence | None = None,
        logits: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(emission, Distribution):
            raise ModelError(f"emission must be a NumPyro distribution, not a {type(emission).__name__}.")
        if not isinstance(steps, Integral) or steps < 1:
            raise ModelError(f"steps must be a whole number of at least 1, fixed under jit, not {steps!r}.")
        # Constants stay concrete under jit, so that they can be checked there too.
        with jax.ensure_compile_time_eval():
            initial, transitions = jnp.asarray(initial), jnp.asarray(transitions)
        self.emission = emission
        self.observed = None if observed is None else jnp.asarray(observed, bool)
        batch_shape = _batch_shape(initial, transitions, emission, self.observed, steps)
        super().__init__(batch_shape, (int(steps), *emission.event_shape), validate_args=validate_args)
        if self._validate_args:
            _check_rows("initial", initial, logits)
            _check_rows("transitions", transitions, logits)
        to_log: Any = jax.nn.log_softmax if logits else messages.safe_log
        self.log_initial = to_log(1.0 * initial)
        self.log_transitions = to_log(1.0 * (transitions[None] if transitions.ndim == 2 else transitions))

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        """The emission's support at every step; all numbers of its kind if its bounds vary by state."""
        support = self.emission.support
        if any(jnp.ndim(bound) for bound in jax.tree.leaves(support)):
            numbers = constraints.integer_greater_than(-np.inf) if support.is_discrete else constraints.real
            return constraints.independent(numbers, self.event_dim)
        return constraints.independent(support, self.event_dim - support.event_dim)

    def expand(self, batch_shape: Sequence[int]) -> HiddenMarkov:
        """The same distribution over a larger batch, as inside a plate."""
        expanded = copy(self)
        expanded._batch_shape = super().expand(batch_shape).batch_shape
        return expanded

    def log_prob(self, value: ArrayLike, intermediates: list | None = None) -> Array:
        """The log density of the observed steps, summed over all state paths."""
        return log_evidence(*self._arrays(value))

    def filter(self, value: ArrayLike) -> Array:
        """The (..., steps, K) state probabilities given the data up to each step."""
        return messages.normalise(_filter(*self._arrays(value)))

    def smooth(self, value: ArrayLike) -> Array:
        """The (..., steps, K) state probabilities given all the data."""
        return posterior(*self._arrays(value)).marginals

    def sample_path(self, key: Array, value: ArrayLike, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw (*sample_shape, ..., steps) state paths given the data; -1 where the data are impossible."""
        return _sample_paths(key, *self._arrays(value), sample_shape=tuple(sample_shape))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Simulate sequences, unobserved steps included."""
        return self.simulate(key, sample_shape)[1]

    def simulate(self, key: Array, sample_shape: tuple[int, ...] = ()) -> tuple[Array, Array]:
        """Simulate state paths and the sequences they emit; returns both, in that order."""
        path_key, value_key = jax.random.split(key)
        shape = (*self.batch_shape, self.event_shape[0], self.log_initial.shape[-1])
        arrays = _same_type(self.log_initial, self.log_transitions, jnp.broadcast_to(0.0, shape))
        paths = _sample_paths(path_key, *arrays, sample_shape=tuple(sample_shape))
        # An arbitrary distribution cannot be indexed by state, so every state draws and one is kept.
        values = self.emission.expand(shape).sample(value_key, sample_shape)
        chosen = paths.reshape(paths.shape + (1,) * self.event_dim)
        return paths, jnp.take_along_axis(values, chosen, -self.event_dim).squeeze(-self.event_dim)

    def _arrays(self, value: ArrayLike) -> list[Array]:
        """The log start, log transitions and (..., steps, K) log-likelihoods of `value`."""
        given, value = value, jnp.asarray(value)
        if value.shape[-self.event_dim :] != self.event_shape:
            raise DataError(
                f"The data have shape {value.shape}, which must end in {self.event_shape}: the steps, "
                "then the emission's event shape. Use .to_event(1) on an emission of several columns."
            )
        unmasked = self.observed is None and unwrapped(self.emission)[1] is True
        if self._validate_args and unmasked and not_jax_tracer(given):
            _refuse_gaps(np.asarray(given))
        batch_shape = _broadcast(data=value.shape[: -self.event_dim], distribution=self.batch_shape)
        shape = (*batch_shape, self.event_shape[0], self.log_initial.shape[-1])
        axis, observed = -self.event_dim, self.observed
        if shape[-2] < 4 * BLOCK or self.emission.batch_shape[-2:-1] == shape[-2:-1]:
            log_likelihoods = self._log_likelihoods(value, observed)
        else:
            # Block by block, and again for the gradient, the steps × states × columns terms stay in cache.
            one_step = jax.checkpoint(lambda row: self._log_likelihoods(*row)[..., 0, :], prevent_cse=False)
            rows = (
                jnp.expand_dims(jnp.moveaxis(value, axis, 0), axis),
                None if observed is None else jnp.moveaxis(observed, -1, 0)[..., None],
            )
            log_likelihoods = jnp.moveaxis(jax.lax.map(one_step, rows, batch_size=BLOCK), 0, -2)
        return _same_type(self.log_initial, self.log_transitions, jnp.broadcast_to(log_likelihoods, shape))

    def _log_likelihoods(self, value: Array, observed: Array | None) -> Array:
        emission, value = self.emission, jnp.expand_dims(value, -self.event_dim)
        if observed is None:
            return _log_prob(emission, value)
        # Hiding the result is not enough: a NaN that enters the emission still reaches the gradient.
        template = jnp.broadcast_to(value, np.broadcast_shapes(value.shape, emission.shape()))
        filler = jax.lax.stop_gradient(jnp.asarray(emission.support.feasible_like(template)))
        filler = filler.astype(value.dtype) if emission.is_discrete else filler
        seen = observed.reshape(observed.shape + (1,) * self.event_dim)
        return jnp.where(observed[..., None], _log_prob(emission, jnp.where(seen, value, filler)), 0)


def _log_prob(emission: Distribution, value: Array) -> Array:
    """Symbols with NaN among them arrive as floats, with which a Categorical cannot index."""
    if (count := choices(emission)) and unwrapped(emission)[0].support is not constraints.boolean:
        value = jnp.where(value % 1 == 0, value, count).astype(int)  # What is no symbol stays out of range.
    if (
        type(emission) is Independent
        and emission.reinterpreted_batch_ndims == 1
        and 0 < emission.event_shape[0] <= 16
    ):
        return _add_columns(emission.base_dist.log_prob(value))
    return emission.log_prob(value)


@jax.custom_jvp
def _add_columns(terms: Array) -> Array:
    """A sum over the last axis, written out so that it joins the density's kernel, as a reduction does not."""
    return reduce(jnp.add, jnp.unstack(terms, axis=-1))


_add_columns.defjvps(lambda tangent, *_: tangent.sum(-1))


def _refuse_gaps(data: np.ndarray) -> None:
    if len(gaps := np.argwhere(np.isnan(data))):
        raise DataError(
            f"data{gaps[0].tolist()} is NaN. Give HiddenMarkov `observed`, which is false at missing steps."
        )


def _same_type(*arrays: Array) -> list[Array]:
    dtype = jnp.result_type(jnp.float32, *arrays)
    return [jnp.asarray(array, dtype) for array in arrays]


@jax.jit
def _filter(*arrays: Array) -> Array:
    def single(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> Array:
        return messages.forward(log_start, messages.matrix_moves(log_transitions), log_likelihoods)[0]

    return jnp.vectorize(single, signature="(k),(s,k,k),(t,k)->(t,k)")(*arrays)


@jax.jit(static_argnames="sample_shape")
def _sample_paths(key: Array, *arrays: Array, sample_shape: tuple[int, ...]) -> Array:
    def single(filtered: Array, log_transitions: Array, uniforms: Array) -> Array:
        return messages.sample_backward(filtered, messages.matrix_moves(log_transitions), uniforms)

    filtered = _filter(*arrays)
    uniforms = jax.random.uniform(key, sample_shape + filtered.shape[:-1], filtered.dtype)
    return jnp.vectorize(single, signature="(t,k),(s,k,k),(t)->(t)")(filtered, arrays[1], uniforms)


def _broadcast(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ModelError(f"The batch shapes do not broadcast together: {listed}.") from None


def _batch_shape(
    initial: Array, transitions: Array, emission: Distribution, observed: Array | None, steps: int
) -> tuple[int, ...]:
    """Check the state and time axes, and broadcast what lies before them."""
    if initial.ndim == 0 or initial.shape[-1] == 0:
        raise ModelError(f"initial has shape {initial.shape}. Give it one entry per state.")
    states = initial.shape[-1]
    if transitions.shape[-2:] != (states, states) or transitions.shape[-3:-2] not in [(), (1,), (steps - 1,)]:
        raise ModelError(
            f"transitions has shape {transitions.shape}. For {states} states and {steps} steps, give "
            f"({states}, {states}), a matrix per move as (..., {steps - 1}, {states}, {states}), "
            f"or a batch of fixed matrices as (..., 1, {states}, {states})."
        )
    if emission.batch_shape[-1:] != (states,) or emission.batch_shape[-2:-1] not in [(), (1,), (steps,)]:
        raise ModelError(
            f"emission has batch shape {emission.batch_shape}. For {states} states and {steps} steps, give "
            f"({states},), (..., {steps}, {states}) or (..., 1, {states}). "
            "Use .to_event(1) on an emission of several columns."
        )
    if observed is not None and observed.shape[-1:] != (steps,):
        raise ModelError(f"observed has shape {observed.shape}. Give one flag per step: (..., {steps}).")
    return _broadcast(
        initial=initial.shape[:-1],
        transitions=transitions.shape[:-3],
        emission=emission.batch_shape[:-2],
        observed=() if observed is None else observed.shape[:-1],
    )


def _check_rows(name: str, rows: Array, logits: bool) -> None:
    if not not_jax_tracer(rows):
        return
    values = np.asarray(rows)
    if logits:
        valid, rule = np.isfinite(values.max(-1)), "Logits need a finite entry, and no NaN or +inf."
    else:
        valid = (values >= 0).all(-1) & (abs(values.sum(-1) - 1) < 1e-4)
        rule = "Probabilities must be non-negative and sum to 1; for log weights, pass logits=True."
    if not valid.all():
        place = np.argwhere(~valid)[0].tolist()
        raise ModelError(f"{name}{place or ''} is {values[tuple(place)]}. {rule}")
