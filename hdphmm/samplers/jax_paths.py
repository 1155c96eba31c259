"""The path step's compiled functions in JAX, each over a batch of chains.

The steps lie in lanes of equal length, which run side by side. A lane ends at a cut point, whose state is
held, and may hold many sequences. Transition matrices and slices mean what they do in `messages`.
Lanes are the last axis of every array, so that neighbouring threads or vector entries read neighbouring numbers.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hdphmm.samplers.jax_emissions import DeviceFamily, count_pairs
from hdphmm.samplers.jax_messages import Moves, advance, draw_back, fold

LABEL = np.int16
"""The type of a path on a device."""


class Series(NamedTuple):
    """Data on a device, padded to a capacity. `steps` is their real length; the rest is as in `Shard`."""

    steps: Array
    first: Array
    known: Array | None
    rows: Array | None


class Window(NamedTuple):
    """The shape of the steps in one call, and whether its lanes end at cut points."""

    lanes: int
    length: int
    cut: bool

    @property
    def size(self) -> int:
        return self.lanes * self.length


class Settings(NamedTuple):
    """What one chain's path step is given, besides its path and emissions.

    transitions : (K + 1, K). start : the first step of the first lane, at most 0.
    least, least_at : (2,) the least of the slices' uniforms among first steps and among the others, and its step.
    """

    transitions: Any
    cap: Any
    weight: Any
    key: Any
    start: Any
    least: Any
    least_at: Any


def _uniforms(key: Array, counters: Array) -> Array:
    """`keyed_uniform`, so that no variate depends on the shape of a call."""
    bits = key.astype(jnp.uint64) + counters.astype(jnp.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return (((bits ^ (bits >> 31)) >> 12).astype(jnp.int64) + 0.5) * 2.0**-52


def slice_levels(settings: Settings, steps: Array, first: Array, previous: Array, current: Array) -> Array:
    """The slices of some steps. Given the least of some uniforms, the others are uniform above it."""
    least, least_at = (jnp.where(first, own[0], own[1]) for own in (settings.least, settings.least_at))
    heights = least + (1 - least) * _uniforms(settings.key, 2 * steps) * (steps != least_at)
    return heights * jnp.minimum(settings.transitions[jnp.where(first, -1, previous), current], settings.cap)


def _sliced_moves(transitions: Array, cap: Array, first: Array, levels: Array) -> Moves:
    """The moves that the slices allow. A step's states × states weights exist only inside one kernel."""
    weights, width = jnp.maximum(transitions, cap), transitions.shape[1]
    log_weights = jnp.log(weights)

    def predict(inputs: tuple[Array, Array], before: Array) -> Array:
        (starts, level), shares = inputs, jnp.exp(before)

        def allowed(source: Any) -> Array:
            return jnp.where(transitions[source, :, None] > level, weights[source, :, None], 0.0)

        onward = fold(lambda source, total: total + shares[source] * allowed(source), 0 * shares, width)
        return jnp.log(jnp.where(starts, allowed(-1), onward))

    def leading_to(inputs: tuple[Array, Array], state: Array) -> Array:
        starts, level = inputs
        logs = jnp.where(transitions[:-1, state] > level, log_weights[:-1, state], -jnp.inf)
        return jnp.where(starts, 0.0, logs)

    return Moves(predict, leading_to, (first, levels))


def _redraw_window(
    family: DeviceFamily | None,
    window: Window,
    series: Series,
    number: Array,
    path: Array,
    emissions: Array,
    settings: Settings,
) -> Array:
    along, states = jnp.arange(window.length)[:, None], jnp.arange(settings.transitions.shape[1])[:, None]
    steps = settings.start + number * window.size + jnp.arange(window.lanes) * window.length + along
    real, places = (steps >= 0) & (steps < series.steps), steps.clip(0, series.steps - 1)
    # Each padding step is a sequence of its own, so it affects no real step.
    first, previous, current = series.first[places] | ~real, path[jnp.maximum(places - 1, 0)], path[places]
    levels = jnp.where(real, slice_levels(settings, places, first, previous, current), 0.0)
    known = -1 if series.known is None else series.known[places]
    held = jnp.where(window.cut & (along == window.length - 1), current, known)

    def emit(row: tuple[Array, Array, Array]) -> Array:
        own, counted, state = row
        logs = own if family is None else settings.weight * family.log_likelihood(own, emissions)
        return jnp.where(counted, jnp.where((state < 0) | (state == states), logs, -jnp.inf), 0.0)

    rows = (
        emissions.reshape(window.lanes, window.length, -1) if series.rows is None else series.rows[places.T]
    )
    moves = _sliced_moves(settings.transitions, settings.cap, first, levels)
    before = jnp.where(previous[0] == states, 0.0, -jnp.inf)
    messages = advance(before, moves, (jnp.moveaxis(rows, 0, -1), real, held), emit)
    _, drawn = draw_back(messages, moves, _uniforms(settings.key, 2 * places + 1))
    # A lane with no possible path stays as it was. Its first state is drawn last, and a failure carries on to it.
    return jnp.where(drawn[0] < 0, current, drawn.astype(LABEL)).T.ravel()


@partial(jax.jit, static_argnames=("family", "window"))
def redraw_window(
    family: DeviceFamily | None,
    window: Window,
    series: Series,
    number: Array,
    paths: list[Array],
    emissions: Array,
    settings: Settings,
) -> Array:
    """The new labels of the window of this number, (chains, size). Steps outside the series count for nothing.

    emissions : the family's parameters (chains, K, Q); or, with none, weighted log-likelihoods (chains, size, K).
    """
    one_chain = partial(_redraw_window, family, window, series, number)
    return jax.vmap(one_chain)(jnp.stack(paths), emissions, settings)


@partial(jax.jit, static_argnames=("family", "states", "spread"))
def tally_windows(
    family: DeviceFamily | None, states: int, spread: int, series: Series, windows: list[Array], starts: Array
) -> tuple[list[Array], Array, Array | None]:
    """Each chain's whole path, its transition counts (chains, K + 1, K), and the family's statistics."""
    steps = jnp.arange(len(series.first))

    def one_chain(labels: Array, start: Array) -> tuple[Array, Array, Array | None]:
        path = jnp.where(steps < series.steps, labels.at[steps - start].get(mode="clip"), -1)
        counts = count_pairs(
            jnp.where(series.first, states, jnp.roll(path, 1)), path, (states + 1, states), spread
        )
        if family is None or series.rows is None:
            return path, counts, None
        return path, counts, family.statistics(series.rows, path, states, spread)

    paths, counts, statistics = jax.vmap(one_chain)(jnp.concatenate(windows, axis=1), starts)
    return list(paths), counts, statistics


@partial(jax.jit, static_argnames="size")
def encode_runs(paths: list[Array], size: int) -> Array:
    """`run_lengths` of each chain's path, (chains, 2, size). Columns that hold no run end at step 0."""

    def one_chain(path: Array) -> Array:
        last, stops = path != jnp.append(path[1:], -1), jnp.arange(1, len(path) + 1, dtype=jnp.int32)
        places = jnp.where(last, jnp.cumsum(last, dtype=jnp.int32) - 1, size)
        ends = jnp.zeros(size, jnp.int32).at[places].set(stops, mode="drop")
        return jnp.stack([ends, path[ends - 1]])

    return jax.vmap(one_chain)(jnp.stack(paths))
