"""Message passing in JAX, over arrays of log-likelihoods. Nothing here knows about emissions.

`advance` and `draw_back` are the recursions of both `HiddenMarkov` and the path step. Time is their first axis,
states their second, and any later ones hold sequences that run side by side. Messages are logarithms:
with zeros in the transitions, a state of probability 1e-1000 now may be the only one left later.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

_UNROLLED = 32


class Moves(NamedTuple):
    """The transitions into each step, built inside the scan and never stored. Weights need not be normalised.

    Attributes
    ----------
    predict : callable
        Takes ``inputs[t]`` and the message before step t, whose largest entry is 0. Returns the log weights of
        reaching each state.
    leading_to : callable
        Takes ``inputs[t]`` and the state at step t. Returns the log weights that lead there from each state.
    inputs : pytree of arrays with a row per step, or None
    """

    predict: Callable[[Any, Array], Array]
    leading_to: Callable[[Any, Array], Array]
    inputs: Any


def by_step(matrices: Array) -> tuple[Callable[[Any], Array], Array | None]:
    """For (1, K, K) or (T − 1, K, K): how a scan gets a step's matrix from its inputs, and those inputs."""
    return (lambda _: matrices[0], None) if len(matrices) == 1 else (lambda matrix: matrix, matrices)


def split_logs(logs: Array) -> tuple[Array, Array]:
    """Weights as fractions in [1, 2), or 0, and powers of two. Products of these need no exponential."""
    bits = logs / math.log(2)
    powers = lax.stop_gradient(jnp.floor(jnp.maximum(bits, jnp.finfo(bits.dtype).min / 4)))
    return jnp.exp2(bits - powers), powers


def two_to(powers: Array) -> Array:
    """2 to whole powers of at most 0, by writing them into a float's exponent, which is quicker than exp2."""
    kind = jnp.finfo(powers.dtype)
    biased = jnp.maximum(powers, kind.minexp - 1) + (2.0**kind.nmant + 1 - kind.minexp)
    return (biased.view(f"int{kind.bits}") << kind.nmant).view(powers.dtype)


def matrix_moves(log_matrices: Array) -> Moves:
    """The moves into all steps but the first, given by (1, K, K) for one fixed matrix, or by (T − 1, K, K)."""
    matrix, inputs = by_step(log_matrices)

    def predict(own: Any, before: Array) -> Array:
        (fractions, powers), (weights, shifts) = split_logs(before[:, None]), split_logs(matrix(own))
        top = (powers + shifts).max(0)
        return top * math.log(2) + safe_log((two_to(powers + shifts - top) * fractions * weights).sum(0))

    return Moves(predict, lambda own, state: matrix(own)[:, state], inputs)


def safe_log(weights: Array) -> Array:
    """The logarithm, with a gradient of zero rather than NaN at a weight of zero."""
    zero = weights == 0
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1, weights)))


def _centre(log_weights: Array, axis: int = -1) -> tuple[Array, Array]:
    """Take the largest entry out, and return it too. Weights that are all zero stay so."""
    peak = lax.stop_gradient(log_weights.max(axis))
    return log_weights - jnp.expand_dims(jnp.maximum(peak, jnp.finfo(peak.dtype).min), axis), peak


def centred_total(centred: Array, axis: int = -1) -> Array:
    """The sum of centred weights, which is at least 1 unless all are zero; then a harmless 1/2."""
    return jnp.maximum(jnp.exp(centred).sum(axis), 0.5)


def normalise(log_weights: Array, axis: int = -1) -> Array:
    """Probabilities from log weights; zeros where nothing has weight."""
    centred, _ = _centre(log_weights, axis)
    return jnp.exp(centred) / jnp.expand_dims(centred_total(centred, axis), axis)


def centred_start(log_start: Array, log_likelihoods: Array) -> tuple[Array, Array, Array]:
    """The first message, each step's log-likelihoods, both centred, and the sum of what was taken out."""
    # Centring comes first, or a log-likelihood of -1e7 would round away whatever is added to it.
    centred, peaks = _centre(log_likelihoods)
    first, peak = _centre(centred[0] + log_start)
    return first, centred, peaks.sum() + peak


def advance(message: Array, moves: Moves, rows: Any, emit: Callable[[Any], Array] = jnp.asarray) -> Array:
    """The messages of some steps, (n, K, ...), from that of the step before. Each is right up to a constant.

    `emit` turns ``rows[t]`` into step t's log-likelihoods, unless it is that already.
    """

    # On a CPU the cost of a step is its number of operations, so what can wait is done after the scan.
    def step(before: Array, row: tuple) -> tuple[Array, Array]:
        after = moves.predict(row[0], _centre(before, axis=0)[0]) + emit(row[1])
        return after, after

    return lax.scan(step, message, (moves.inputs, rows))[1]


def forward(log_start: Array, moves: Moves, log_likelihoods: Array) -> tuple[Array, Array]:
    """Filter one sequence, from (K,) log start weights and (T, K) log-likelihoods.

    Returns
    -------
    messages : (T, K)
        The log filtered probabilities, up to a constant per step.
    log_evidence : scalar
        The log of the summed weight of all paths; ``-inf`` if none is possible.
    """
    first, centred, offset = centred_start(log_start, log_likelihoods)
    messages, peaks = _centre(jnp.concatenate([first[None], advance(first, moves, centred[1:])]))
    return messages, offset + peaks.sum() + jnp.log(centred_total(messages[-1]))


def fold(function: Callable[[Any, Any], Any], start: Any, count: int, unrolled: int = _UNROLLED) -> Any:
    """`lax.fori_loop` from 0, written out if it is short, which lets the compiler make it one kernel."""
    if count > unrolled:
        return lax.fori_loop(0, count, function, start, unroll=max(unrolled // 2, 1))
    for index in range(count):
        start = function(index, start)
    return start


def _choose(log_weights: Array, uniform: Array) -> Array:
    """Invert the cumulative weights (K, ...). A state of no weight is never chosen; -1 if all are such."""
    weights = jnp.exp(_centre(log_weights, axis=0)[0])

    # The last possible state whose interval starts at or below the draw, which survives any rounding.
    def visit(state: Any, carry: tuple) -> tuple[Array, Array]:
        left, chosen = carry
        return left - weights[state], jnp.where((weights[state] > 0) & (left >= 0), jnp.int32(state), chosen)

    return fold(visit, (uniform * weights.sum(0), jnp.full(uniform.shape, -1, jnp.int32)), len(weights))[1]


def draw_back(messages: Array, moves: Moves, uniforms: Array) -> tuple[Array, Array]:
    """Draw the states of the steps of `advance`, given uniforms (n, ...). They are -1 if no path is possible.

    Returns the log weights that lead to the first of them, and the states.
    """

    def step(onward: Array, row: tuple) -> tuple[Array, Array]:
        inputs, message, uniform = row
        state = _choose(message + onward, uniform)
        return jnp.where(state < 0, -jnp.inf, moves.leading_to(inputs, state)), state

    free = jnp.zeros(messages.shape[1:], messages.dtype)
    return lax.scan(step, free, (moves.inputs, messages, uniforms), reverse=True)


def sample_backward(messages: Array, moves: Moves, uniforms: Array) -> Array:
    """Draw a (T,) path from the messages of `forward`, given (T,) uniforms in [0, 1]."""
    onward, later = draw_back(messages[1:], moves, uniforms[1:])
    return jnp.append(_choose(messages[0] + onward, uniforms[0]), later)
