"""The path step's compiled functions in JAX.

The steps lie in lanes of equal length, which run side by side. A lane ends at a cut point, whose state is
held, and may hold many sequences. Transition matrices and slices mean what they do in `messages`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from hdphmm.samplers.jax_emissions import DeviceFamily
from hdphmm.samplers.jax_messages import Moves, forward, sample_backward

_LANES_AT_ONCE = (
    128  # Emissions take many numbers per step and state, so they go through fewer lanes at a time.
)


class Series(NamedTuple):
    """Data on a device, padded to a capacity. `steps` is their real length; the rest is as in `Shard`."""

    steps: Array
    first: Array
    known: Array
    rows: Array | None


class Slices(NamedTuple):
    """A path, each step's slice, and the uniform that will draw its next state."""

    path: Array
    levels: Array
    uniforms: Array


@jax.jit
def draw_slices(
    series: Series, path: Array, transitions: Array, cap: Array, key: Array
) -> tuple[Slices, Array]:
    """The slices, and the smallest of the first steps and of the others. The matrix's last row is beta."""
    heights, uniforms = jax.random.uniform(jax.random.key(key), (2, len(path)))
    probabilities = transitions[jnp.where(series.first, -1, jnp.roll(path, 1)), path]
    # A slice of 0 would need infinitely many states, and one that equals its probability would allow no path.
    levels = jnp.maximum(heights, 2.0**-53) * jnp.minimum(probabilities, cap)
    real = jnp.arange(len(path)) < series.steps
    smallest = [jnp.where(real & own, levels, cap).min() for own in (series.first, ~series.first)]
    return Slices(path, levels, uniforms), jnp.stack(smallest)


def _redraw_lane(
    transitions: Array, cap: Array, before: Array, log_likelihoods: Array, first: Array, slices: Slices
) -> Array:
    """One lane's path, given the state before it. If no path is possible, nothing changes."""
    log_weights = jnp.log(jnp.maximum(transitions, cap))

    def allowed(inputs: tuple[Array, Array]) -> Array:
        starts, level = inputs
        chances, logs = (jnp.where(starts, own[-1], own[:-1]) for own in (transitions, log_weights))
        return jnp.where(chances > level, logs, -jnp.inf)

    moves = Moves(allowed, (first[1:], slices.levels[1:]))
    messages, _ = forward(allowed((first[0], slices.levels[0]))[before], moves, log_likelihoods)
    drawn = sample_backward(messages, moves, slices.uniforms)
    return jnp.where(drawn.min() < 0, slices.path, drawn)


def _over_lanes(function: Callable[[Any], Array], lanes: Any, count: int) -> Array:
    return lax.map(function, lanes, batch_size=math.gcd(count, _LANES_AT_ONCE))


@partial(jax.jit, static_argnames=("family", "shape"))
def redraw_lanes(
    family: DeviceFamily | None,
    shape: tuple[int, int],
    series: Series,
    slices: Slices,
    emissions: Array,
    weight: Array,
    transitions: Array,
    cap: Array,
    start: Array,
    cut: Array,
) -> tuple[Array, Array, Array | None]:
    """Redraw `shape` = (lanes, length) steps from `start`. Steps outside the series count for nothing.

    emissions : the family's parameters (K, Q); or, with no family, weighted log-likelihoods (steps, K).
    transitions : (K + 1, K). cut : whether lanes end at cut points.

    Returns the new labels, their transition counts (K + 1, K), and the sums of the family's features (K, P).
    """
    (lanes, length), states = shape, transitions.shape[1]
    steps = (start + jnp.arange(lanes * length)).reshape(shape)
    real, places = (steps >= 0) & (steps < series.steps), steps.clip(0, series.steps - 1)
    path, levels, uniforms = (array[places] for array in slices)
    # Each padding step is a sequence of its own, so it affects no real step.
    first, levels = series.first[places] | ~real, jnp.where(real, levels, 0.0)
    before = slices.path[jnp.maximum(places[:, 0] - 1, 0)]

    if family is None:
        log_likelihoods = emissions.reshape(*shape, states)
    else:
        rows = jnp.asarray(series.rows)[places]
        log_likelihoods = weight * _over_lanes(lambda own: family.log_likelihood(own, emissions), rows, lanes)
    held = jnp.where(cut & (jnp.arange(length) == length - 1), path, series.known[places])[..., None]
    log_likelihoods = jnp.where((held < 0) | (held == jnp.arange(states)), log_likelihoods, -jnp.inf)
    log_likelihoods = jnp.where(real[..., None], log_likelihoods, 0.0)

    lane = jax.vmap(partial(_redraw_lane, transitions, cap))
    path = lane(before, log_likelihoods, first, Slices(path, levels, uniforms))

    # Products with indicators, unlike scattered sums, give the same result in every run on a GPU.
    def add_by_state(features: Callable[[Array], Array], inputs: Array) -> Array:
        labelled = (jnp.where(real, path, -1), inputs)
        return _over_lanes(
            lambda own: jax.nn.one_hot(own[0], states).T @ features(own[1]), labelled, lanes
        ).sum(0)

    sources = jnp.where(first, states, jnp.column_stack([before, path[:, :-1]]))
    counts = add_by_state(partial(jax.nn.one_hot, num_classes=states + 1), sources).T
    return path.ravel(), counts, None if family is None else add_by_state(family.features, rows)
