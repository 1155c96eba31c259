"""Message passing in JAX, over arrays of log-likelihoods. Nothing here knows about emissions.

`forward`, `backward` and `sample_backward` take one sequence and suit `jax.vmap`. They work in log space
throughout: with zeros in the transitions, a state of probability 1e-1000 now may be the only one left later.
`posterior` and `log_evidence` take batches of transition matrices, and rescale plain probabilities
instead, which is faster, whenever that is sure to lose nothing.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax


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
    return log_weights - jnp.expand_dims(jnp.where(peak == -jnp.inf, 0, peak), axis), peak


def normalise(log_weights: Array, axis: int = -1) -> Array:
    """Probabilities from log weights; zeros where nothing has weight."""
    weights = jnp.exp(_centre(log_weights, axis)[0])
    total = weights.sum(axis, keepdims=True)
    return weights / jnp.where(total == 0, 1, total)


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

    def step(before: Array, row: Any) -> tuple[Array, Any]:
        inputs, real, log_likelihood = row
        scores, best = _centre(before[:, None] + moves.log_weights(inputs), axis=0)
        message, peak = _centre(best + safe_log(jnp.exp(scores).sum(0)) + log_likelihood)
        if real is not None:
            message, peak = jnp.where(real, message, before), jnp.where(real, peak, 0)
        return message, (message, peak)

    last, (messages, peaks) = lax.scan(step, centred[0], (moves.inputs, moves.mask, centred[1:]))
    return jnp.concatenate([centred[:1], messages]), offset + peaks.sum() + safe_log(jnp.exp(last).sum())


def backward(messages: Array, moves: Moves, *, per_step: bool = False) -> tuple[Array, Array]:
    """Smooth the messages of `forward`.

    Returns the (T, K) marginals and the expected transition counts: (1, K, K) in total, or (T − 1, K, K)
    if `per_step`. Both are zero if no path is possible.
    """

    def step(carry: tuple, row: tuple) -> tuple[tuple, tuple]:
        (after, total, lost), (inputs, real, message) = carry, row
        pairs = normalise(message[:, None] + moves.log_weights(inputs), axis=0) * after
        marginal = pairs.sum(1)
        marginal /= jnp.where(marginal.sum() == 0, 1, marginal.sum())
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


def _logged_posterior(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> Posterior:
    moves = matrix_moves(log_transitions)
    messages, evidence = forward(log_start, moves, log_likelihoods)
    return Posterior(evidence, *backward(messages, moves, per_step=len(log_transitions) != 1))


def _scaled_posterior(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> Posterior:
    """The same result from rescaled probabilities, with no exponential inside the scans."""
    centred, offset = _start(log_start, log_likelihoods)
    likelihoods, transitions = jnp.exp(centred), jnp.exp(log_transitions)
    matrix, inputs, _ = matrix_moves(transitions)
    fixed, einsum = inputs is None, partial(jnp.einsum, precision="highest")

    def filter_step(before: Array, row: tuple) -> tuple[Array, Array]:
        joint = (before[:, None] * matrix(row[0])).sum(0) * row[1]
        return joint / joint.sum(), before

    def smooth_step(after: Array, row: tuple) -> tuple[Array, Array]:
        joint = row[1] * (matrix(row[0]) * (after / row[2])).sum(1)
        return joint / joint.sum(), after

    last, filtered = lax.scan(filter_step, likelihoods[0] / likelihoods[0].sum(), (inputs, likelihoods[1:]))
    predicted = einsum("ti,sij->tj" if fixed else "ti,tij->tj", filtered, transitions)
    evidence = offset + jnp.log(likelihoods[0].sum()) + jnp.log((predicted * likelihoods[1:]).sum(1)).sum()
    first, later = lax.scan(smooth_step, last, (inputs, filtered, predicted), reverse=True)
    counts = transitions * einsum("ti,tj->ij" if fixed else "ti,tj->tij", filtered, later / predicted)
    return Posterior(evidence, jnp.concatenate([first[None], later]), counts)


def _scaling_is_safe(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> Array:
    """Whether underflow costs less than rounding does, and every step has a possible state.

    With every transition at least p, each predicted probability and each normaliser is at least p too.
    Underflow then changes a predicted probability by a share of at most K * tiny / p².
    """
    limits = jnp.finfo(log_likelihoods.dtype)
    floor = jnp.log(log_start.shape[-1] * limits.tiny / limits.eps) / 2
    possible = jnp.isfinite(log_likelihoods.max(-1)).all()
    possible &= jnp.isfinite((log_start + log_likelihoods[..., 0, :]).max(-1)).all()
    return possible & (log_transitions >= floor).all()


@partial(jax.jit, static_argnames="evidence_only")
def _infer(*arrays: Array, evidence_only: bool = False) -> Any:
    def branch(single: Callable[..., Posterior]) -> Callable[..., Any]:
        batched = jnp.vectorize(lambda *row: tuple(single(*row)), signature=signature)
        # Results dropped inside a branch take the backward pass with them.
        return lambda *rows: batched(*rows)[0] if evidence_only else Posterior(*batched(*rows))

    signature = "(k),(s,k,k),(t,k)->(),(t,k),(s,k,k)"
    # One decision for the whole batch: a batched condition would run both branches.
    return lax.cond(_scaling_is_safe(*arrays), branch(_scaled_posterior), branch(_logged_posterior), *arrays)


def posterior(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> Posterior:
    """Run forward–backward. Leading batch axes broadcast; the arrays share one floating type.

    Parameters
    ----------
    log_start : (..., K)
    log_transitions : (..., 1, K, K) or (..., T − 1, K, K)
        Log probabilities. The expected counts have the same last three axes.
    log_likelihoods : (..., T, K)
    """
    return _infer(log_start, log_transitions, log_likelihoods)


@jax.custom_jvp
def log_evidence(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> Array:
    """The log evidence of `posterior`, whose gradient is the marginals and the expected counts."""
    return _infer(log_start, log_transitions, log_likelihoods, evidence_only=True)


@log_evidence.defjvp
def _log_evidence_tangent(arrays: tuple, tangents: tuple) -> tuple[Array, Array]:
    evidence, marginals, counts = posterior(*arrays)
    start, transitions, likelihoods = tangents
    return evidence, (
        (marginals[..., 0, :] * start).sum(-1)
        + (counts * transitions).sum((-3, -2, -1))
        + (marginals * likelihoods).sum((-2, -1))
    )
