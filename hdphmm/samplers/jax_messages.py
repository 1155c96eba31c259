"""Message passing in JAX, over arrays of log-likelihoods. Nothing here knows about emissions.

`forward`, `backward` and `sample_backward` take one sequence and suit `jax.vmap`. They work in log space
throughout: with zeros in the transitions, a state of probability 1e-1000 now may be the only one left later.
`posterior` and `log_evidence` take batches of transition matrices. They first try rescaled probabilities,
which are faster, and keep the result only if underflow cannot have changed it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

# Accelerators multiply float32 matrices at reduced precision unless told otherwise.
_einsum = partial(jnp.einsum, precision="highest")


class Moves(NamedTuple):
    """The T − 1 transitions of a sequence, each built inside the scan and never stored.

    Attributes
    ----------
    log_weights : callable
        Takes ``inputs[t]`` and returns the (from, to) log weights that lead from step t to step t + 1.
        They need not be normalised, and may be ``-inf``.
    inputs : pytree of arrays with T − 1 rows, or None
    mask : (T − 1,) booleans, optional
        False where step t + 1 is padding: it repeats the state before it, and its likelihood is ignored.
    """

    log_weights: Callable[[Any], Array]
    inputs: Any = None
    mask: Array | None = None


class Posterior(NamedTuple):
    """The log evidence, the (T, K) state marginals, and the expected transition counts."""

    log_evidence: Array
    marginals: Array
    counts: Array


def matrix_moves(matrices: Array) -> Moves:
    """The moves given by (1, K, K) for one fixed matrix, or by (T − 1, K, K)."""
    return Moves(lambda _: matrices[0]) if len(matrices) == 1 else Moves(lambda matrix: matrix, matrices)


def safe_log(weights: Array) -> Array:
    """The logarithm, with a gradient of zero rather than NaN at a weight of zero."""
    zero = weights == 0
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1, weights)))


def _centre(log_weights: Array, axis: int = -1) -> tuple[Array, Array]:
    """Take the largest entry out, and return it too. Weights that are all zero stay so."""
    peak = lax.stop_gradient(log_weights.max(axis))
    return log_weights - jnp.expand_dims(jnp.maximum(peak, jnp.finfo(peak.dtype).min), axis), peak


def _total(centred: Array, axis: int = -1) -> Array:
    """The sum of centred weights, which is at least 1 unless all are zero; then a harmless 1/2."""
    return jnp.maximum(jnp.exp(centred).sum(axis), 0.5)


def normalise(log_weights: Array, axis: int = -1) -> Array:
    """Probabilities from log weights; zeros where nothing has weight."""
    centred, _ = _centre(log_weights, axis)
    return jnp.exp(centred) / jnp.expand_dims(_total(centred, axis), axis)


def _start(log_start: Array, log_likelihoods: Array) -> tuple[Array, Array]:
    """Centre each step's log-likelihoods, with the start folded into the first; return what was taken out."""
    # Centring comes first, or a log-likelihood of -1e7 would round away whatever is added to it.
    centred, peaks = _centre(log_likelihoods)
    first, peak = _centre(centred[0] + log_start)
    return centred.at[0].set(first), peaks.sum() + peak


def forward(log_start: Array, moves: Moves, log_likelihoods: Array) -> tuple[Array, Array]:
    """Filter one sequence, from (K,) log start weights and (T, K) log-likelihoods.

    Returns
    -------
    messages : (T, K)
        The log filtered probabilities, up to a constant per step.
    log_evidence : scalar
        The log of the summed weight of all paths; ``-inf`` if none is possible.
    """
    if moves.mask is not None:
        log_likelihoods = jnp.where(jnp.append(True, moves.mask)[:, None], log_likelihoods, 0)
    centred, offset = _start(log_start, log_likelihoods)

    # On a CPU the cost of a step is its number of operations, so what can wait is done after the scan.
    def step(message: Array, row: tuple) -> tuple[Array, Array]:
        (before, _), (inputs, real, log_likelihood) = _centre(message), row
        scores, best = _centre(before[:, None] + moves.log_weights(inputs), axis=0)
        message = best + jnp.log(_total(scores, axis=0)) + log_likelihood
        message = message if real is None else jnp.where(real, message, before)
        return message, message

    _, later = lax.scan(step, centred[0], (moves.inputs, moves.mask, centred[1:]))
    messages, peaks = _centre(jnp.concatenate([centred[:1], later]))
    return messages, offset + peaks.sum() + jnp.log(_total(messages[-1]))


def backward(messages: Array, moves: Moves, *, per_step: bool = False) -> tuple[Array, Array]:
    """Smooth the messages of `forward`.

    Returns the (T, K) marginals and the expected transition counts: (1, K, K) in total, or (T − 1, K, K)
    if `per_step`. Both are zero if no path is possible.
    """

    def step(carry: tuple, row: tuple) -> tuple[tuple, tuple]:
        (after, total, lost), (inputs, real, message) = carry, row
        scores, _ = _centre(message[:, None] + moves.log_weights(inputs), axis=0)
        pairs = jnp.exp(scores) * (after / (_total(scores, axis=0) * jnp.maximum(after.sum(), 0.5)))
        marginal = pairs.sum(1)
        if real is not None:
            marginal, pairs = jnp.where(real, marginal, after), jnp.where(real, pairs, 0)
        # Kahan's summation: a plain float32 total stops noticing small terms on long sequences.
        term = pairs - lost
        grown = total + term
        return (marginal, grown, (grown - total) - term), (marginal, pairs if per_step else None)

    last = normalise(messages[-1])
    zeros = jnp.zeros(2 * last.shape, last.dtype)
    rows = (moves.inputs, moves.mask, messages[:-1])
    (_, total, _), (marginals, pairs) = lax.scan(step, (last, zeros, zeros), rows, reverse=True)
    return jnp.concatenate([marginals, last[None]]), pairs if per_step else total[None]


def _choose(log_weights: Array, uniform: Array) -> Array:
    """Invert the cumulative weights. A state of no weight is never chosen; -1 if all are such."""
    weights = jnp.exp(_centre(log_weights)[0])
    states, cumulative = jnp.arange(len(weights), dtype=jnp.int32), jnp.cumsum(weights)
    # The last possible state whose interval starts at or below the draw, which survives any rounding.
    starts = jnp.append(0, cumulative[:-1])
    return jnp.where((weights > 0) & (starts <= uniform * cumulative[-1]), states, -1).max()


def sample_backward(messages: Array, moves: Moves, uniforms: Array, end: Array | int = -1) -> Array:
    """Draw a (T,) path from the messages of `forward`, given (T,) uniforms in [0, 1].

    A non-negative `end` fixes the state of the last step that is not padding. Step t uses ``uniforms[t]``
    alone, so padding never changes a path. Every label is -1 if no path is possible.
    """
    allowed = (end < 0) | (jnp.arange(messages.shape[1]) == end)
    steps = jnp.arange(1, len(messages))
    final = len(steps) if moves.mask is None else jnp.where(moves.mask, steps, 0).max(initial=0)
    last = _choose(jnp.where(allowed, messages[-1], -jnp.inf), jnp.asarray(uniforms)[final])

    def step(after: Array, row: tuple) -> tuple[Array, Array]:
        inputs, real, message, uniform = row
        state = _choose(message + moves.log_weights(inputs)[:, after], uniform)
        state = jnp.where(after < 0 if real is None else (after < 0) | ~real, after, state)
        return state, state

    _, path = lax.scan(step, last, (moves.inputs, moves.mask, messages[:-1], uniforms[:-1]), reverse=True)
    return jnp.append(path, last)


def _logged_posterior(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> tuple:
    moves = matrix_moves(log_transitions)
    messages, evidence = forward(log_start, moves, log_likelihoods)
    return evidence, *backward(messages, moves, per_step=len(log_transitions) != 1)


def _scaled_forward(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> tuple:
    """Filter with no exponential inside the scan, and say whether the result can be trusted.

    If every predicted probability is at least p, so is every normaliser, and underflow changes a predicted
    probability by a share of at most K * tiny / p². The floor on p keeps that share below rounding error.
    """
    centred, offset = _start(log_start, log_likelihoods)
    likelihoods, transitions = jnp.exp(centred), jnp.exp(log_transitions)
    matrix, inputs, _ = matrix_moves(transitions)
    limits = jnp.finfo(centred.dtype)
    floor = (len(log_start) * float(limits.tiny / limits.eps)) ** 0.5

    def step(before: Array, row: tuple) -> tuple[Array, Array]:
        joint = (before[:, None] * matrix(row[0])).sum(0) * row[1]
        after = joint / jnp.maximum(joint.sum(), floor)
        return after, after

    first = normalise(centred[0])
    filtered = jnp.concatenate([first[None], lax.scan(step, first, (inputs, likelihoods[1:]))[1]])
    predicted = _einsum("ti,sij->tj" if inputs is None else "ti,tij->tj", filtered[:-1], transitions)
    trusted = jnp.isfinite(offset) & (predicted >= floor).all()
    predicted = jnp.maximum(predicted, floor)
    normalisers = jnp.maximum((predicted * likelihoods[1:]).sum(1), floor)
    return trusted, offset + jnp.log(_total(centred[0])) + jnp.log(normalisers).sum(), filtered, predicted


def _scaled_backward(filtered: Array, predicted: Array, log_transitions: Array) -> tuple:
    transitions = jnp.exp(log_transitions)
    matrix, inputs, _ = matrix_moves(transitions)

    def step(after: Array, row: tuple) -> tuple[Array, Array]:
        joint = row[1] * (matrix(row[0]) * (after / row[2])).sum(1)
        return joint / joint.sum(), after

    first, later = lax.scan(step, filtered[-1], (inputs, filtered[:-1], predicted), reverse=True)
    ratios = _einsum("ti,tj->ij" if inputs is None else "ti,tj->tij", filtered[:-1], later / predicted)
    return jnp.concatenate([first[None], later]), transitions * ratios


@partial(jax.jit, static_argnames="results")
def _infer(*arrays: Array, results: int) -> tuple:
    """The first `results` fields of `Posterior`. Asking for one compiles the backward pass away."""
    given, smoothed = "(k),(s,k,k),(t,k)", "(t,k),(s,k,k)"
    scaled_forward = jnp.vectorize(_scaled_forward, signature=f"{given}->(),(),(t,k),(m,k)")
    scaled_backward = jnp.vectorize(_scaled_backward, signature=f"(t,k),(m,k),(s,k,k)->{smoothed}")
    logged = jnp.vectorize(_logged_posterior, signature=f"{given}->(),{smoothed}")
    trusted, evidence, filtered, predicted = scaled_forward(*arrays)
    # One decision for the whole batch: a batched condition would run both branches.
    return lax.cond(
        trusted.all(),
        lambda: (evidence, *scaled_backward(filtered, predicted, arrays[1]))[:results],
        lambda: logged(*arrays)[:results],
    )


def posterior(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> Posterior:
    """Run forward–backward. Leading batch axes broadcast; the arrays share one floating type.

    Parameters
    ----------
    log_start : (..., K)
    log_transitions : (..., 1, K, K) or (..., T − 1, K, K)
        Log probabilities. The expected counts have the same last three axes.
    log_likelihoods : (..., T, K)
    """
    return Posterior(*_infer(log_start, log_transitions, log_likelihoods, results=3))


@jax.custom_jvp
def log_evidence(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> Array:
    """The log evidence of `posterior`, whose gradient is the marginals and the expected counts."""
    return _infer(log_start, log_transitions, log_likelihoods, results=1)[0]


@log_evidence.defjvp
def _log_evidence_tangent(arrays: tuple, tangents: tuple) -> tuple[Array, Array]:
    evidence, marginals, counts = posterior(*arrays)
    start, transitions, likelihoods = tangents
    return evidence, (
        (marginals[..., 0, :] * start).sum(-1)
        + (counts * transitions).sum((-3, -2, -1))
        + (marginals * likelihoods).sum((-2, -1))
    )
