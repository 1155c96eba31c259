"""A model's compiled functions, called with NumPy arrays of any size and compiled for a few sizes only."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdphmm.arrays import Floats
from hdphmm.numpyro.laws import log_terms
from hdphmm.numpyro.sites import Sites
from hdphmm.numpyro.state_posterior import PIECE, StatePosterior

LEAST_BUFFER = 65_536
"""The rows that one call takes. Longer data get a buffer 4, 16, ... times as long, which changes no result."""

_STATES_PER_CALL = 32
_STATES_PER_BLOCK = 16
_MANY_STEPS = 1_024


@contextmanager
def _on_host() -> Iterator[None]:
    """Double precision, which threads do not inherit, on the CPU, which suits short sequential loops."""
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield


@cache
def _compiler_options() -> dict[str, Any]:
    """XLA's plain loop emitter, which compiles many small kernels much sooner, if this release still has it."""
    options = {"xla_cpu_use_fusion_emitters": False}
    try:
        with _on_host():
            jax.jit(jnp.negative, compiler_options=options).lower(0.0).compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def _jit(function: Callable[..., Any]) -> Any:
    return jax.jit(function, compiler_options=_compiler_options())


def _pieces(array: np.ndarray, size: int) -> Iterator[tuple[slice, int, np.ndarray]]:
    """Pieces of exactly `size` rows, the last filled up with copies; and where each lies, and its real length."""
    for start in range(0, len(array), size):
        piece = array.take(np.arange(start, start + size), axis=0, mode="clip")
        yield slice(start, start + size), min(size, len(array) - start), piece


def _batches(sizes: list[int], capacity: int) -> Iterator[slice]:
    """Runs of states that share a buffer."""
    start, filled = 0, 0
    for state, size in enumerate(sizes):
        if filled + size > capacity or state - start == _STATES_PER_CALL:
            yield slice(start, state)
            start, filled = state, 0
        filled += size
    yield slice(start, len(sizes))


def _buffer(length: int, width: int) -> Floats:
    """An empty array on a 64-byte boundary. JAX reads that in place, so its unused rows cost nothing."""
    space = np.empty(length * width + 8)
    return space[-space.ctypes.data % 64 // 8 :][: length * width].reshape(length, width)


def _loop_over_states(
    sites: Sites,
    task: Callable[..., Array],
    width: int,
    buffer: Array,
    table: Array,
    shared: Array,
    count: Array,
) -> Array:
    """Run a task for `count` states. A row of the table is [start, stop, weight, the task's own inputs]."""

    def run(state: Array, results: Array) -> Array:
        row = table[state]
        posterior = StatePosterior(sites, buffer, row[0].astype(int), row[1].astype(int), row[2])
        return results.at[state].set(task(posterior, row[3:], shared))

    return lax.fori_loop(0, count, run, jnp.zeros((len(table), width)))


def _densities(sites: Sites, parameters: Array, count: Array, rows: Array) -> Array:
    """The log densities of the rows under the first `count` parameters, (states, rows)."""

    def run(state: Array, results: Array) -> Array:
        return results.at[state].set(jax.vmap(sites.log_likelihood, (None, 0))(parameters[state], rows))

    return lax.fori_loop(0, count, run, jnp.zeros((len(parameters), len(rows))))


def _potential(posterior: StatePosterior, theta: Array, _: Array) -> Array:
    return posterior.potential(theta)


def _laplace(posterior: StatePosterior, _: Array, guide: Array) -> Array:
    mode, factor, value = posterior.laplace(guide[1:], guide[0])
    return jnp.concatenate([mode, factor.ravel(), value[None]])


def _move(posterior: StatePosterior, inputs: Array, _: Array) -> Array:
    size = posterior.sites.size
    return posterior.move(inputs[:size], inputs[size:-1].reshape(size, size), _key(inputs[-1]))


def _key(seed: Array) -> Array:
    return jax.random.key(seed.astype(int))


def draw_seeds(count: int, rng: np.random.Generator) -> Floats:
    """Seeds for JAX's generator, as whole numbers that a float holds exactly."""
    return rng.integers(2**53, size=count).astype(float)


class Program:
    """The functions of one model for data with some number of columns. See `Sites` for the layouts."""

    def __init__(self, model: Callable[[Any], Any], columns: int) -> None:
        with _on_host():
            self.sites = sites = Sites(model, columns)
        size, self._capacity = sites.size, LEAST_BUFFER
        self._tasks = {
            task: _jit(partial(_loop_over_states, sites, task, width))
            for task, width in ((_potential, 1), (_laplace, size * (size + 1) + 1), (_move, size))
        }
        self._densities = _jit(partial(_densities, sites))
        self._prior = _jit(partial(lax.map, lambda seed: sites.draw_prior(_key(seed))))
        self._simulate = _jit(jax.vmap(lambda theta, given, seed: sites.simulate(theta, given, _key(seed))))
        self._deviations, self._describe = (_jit(jax.vmap(f)) for f in (sites.deviations, sites.describe))

    def potentials(self, rows: Sequence[Floats], weight: float, parameters: Floats) -> Floats:
        """Minus the log of prior times likelihood, for states with these rows, (K,)."""
        return self._each_state(_potential, rows, weight, parameters)[:, 0]

    def laplace(self, rows: Sequence[Floats], weight: float, guide: Floats) -> Floats:
        """Each state's [mode, flat covariance factor, potential].

        guide : (1 + n, P) the prior's spread, and some points to start from.
        """
        return self._each_state(_laplace, rows, weight, np.empty((len(rows), 0)), guide)

    def move(
        self,
        rows: Sequence[Floats],
        weight: float,
        current: Floats,
        strides: Floats,
        rng: np.random.Generator,
    ) -> Floats:
        """A Hamiltonian move of each state. strides : (K, P, P) the step size times the inverse mass's factor."""
        inputs = np.column_stack([current, strides.reshape(len(rows), -1), draw_seeds(len(rows), rng)])
        return self._each_state(_move, rows, weight, inputs)

    def log_likelihood(self, rows: Floats, parameters: Floats) -> Floats:
        """Unweighted log densities, (n, K), which may be NaN."""
        distinct = np.append(
            True, (parameters[1:] != parameters[:-1]).any(axis=1)
        )  # Padding repeats a state.
        result = np.empty((len(rows), distinct.sum()))
        blocks = list(_pieces(parameters[distinct], _STATES_PER_BLOCK))
        with _on_host():
            for steps, length, piece in _pieces(rows, _MANY_STEPS):
                for states, width, block in blocks:
                    result[steps, states] = np.asarray(self._densities(block, width, piece))[
                        :width, :length
                    ].T
        return result.take(distinct.cumsum() - 1, axis=1)

    def draw_prior(self, states: int, rng: np.random.Generator) -> Floats:
        """Independent draws from the prior, (K, P)."""
        return _each_row(self._prior, _STATES_PER_BLOCK, draw_seeds(states, rng))

    def simulate(self, parameters: Floats, given: Floats, rng: np.random.Generator) -> Floats:
        """Values (n, columns) from each step's own parameters and covariates."""
        return _each_row(self._simulate, _MANY_STEPS // 4, parameters, given, draw_seeds(len(given), rng))

    def deviations(self, parameters: Floats, rows: Floats) -> Floats:
        """`Sites.deviations` under each step's own parameters, (n, responses)."""
        return _each_row(self._deviations, _MANY_STEPS, parameters, rows)

    def impossible_site(self, parameters: Floats, row: Floats) -> str:
        """The first observed site that has no finite density for a row."""
        with _on_host():
            terms = _jit(partial(self.sites.by_site, log_terms))(parameters, row)
        return min(self.sites.cells, key=lambda name: np.isfinite(terms[name]).all())

    def describe(self, parameters: Floats) -> dict[str, Floats]:
        """The named sites of each state, in the model's order."""
        named = _each_row(self._describe, _MANY_STEPS, parameters)
        return {name: named[name] for name in self.sites.described}

    def _each_state(
        self, task: Any, rows: Sequence[Floats], weight: float, inputs: Floats, shared: Any = None
    ) -> Floats:
        sizes, results, capacity = [len(own) for own in rows], [], self._capacity
        while capacity < max(sizes):
            self._capacity = capacity = 4 * capacity
        with _on_host():
            for batch in _batches(sizes, capacity):
                stops, count = np.cumsum(sizes[batch]), len(sizes[batch])
                table = np.zeros((_STATES_PER_CALL, 3 + inputs.shape[1]))
                table[1:count, 0], table[:count, 1] = stops[:-1], stops
                table[:, 2], table[:count, 3:] = weight, inputs[batch]
                buffer = _buffer(capacity + PIECE, rows[0].shape[1])
                np.concatenate(rows[batch], out=buffer[: int(stops[-1])])
                results.append(np.asarray(self._tasks[task](buffer, table, shared, count))[:count])
        return np.concatenate(results)


def _each_row(function: Callable[..., Any], size: int, *arrays: np.ndarray) -> Any:
    """Apply a function of `size` rows to any number of them."""
    count = len(arrays[0])
    arrays = arrays if count else tuple(np.ones((1, *array.shape[1:])) for array in arrays)
    with _on_host():
        pieces = zip(*(_pieces(array, size) for array in arrays), strict=True)
        results = [function(*(piece for _, _, piece in inputs)) for inputs in pieces]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)
