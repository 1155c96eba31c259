"""Forward–backward in JAX: the log evidence, whose gradient is the marginals and the expected counts.

`posterior` and `log_evidence` take batches of transition matrices. They use rescaled probabilities, which
are faster, if no transition is so rare that underflow could change the result.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from hdphmm.samplers.jax_messages import (
    by_step,
    centred_start,
    forward,
    matrix_moves,
    normalise,
    split_logs,
    two_to,
)

# Accelerators multiply float32 matrices at reduced precision unless told otherwise.
_einsum = partial(jnp.einsum, precision="highest")

_PAIRS_AT_ONCE = 2**14  # Steps × states² that `backward` holds, few enough to stay in cache.


class Posterior(NamedTuple):
    """The log evidence, the (T, K) state marginals, and the expected transition counts."""

    log_evidence: Array
    marginals: Array
    counts: Array


def _sources(messages: Array, log_matrices: Array) -> tuple[Array, Array]:
    """From (K, n) and (K, K, 1 or n): the weights (K, K, n) of each state given the next, and 1 over their sums."""

    def over_states(join: Callable[[Array, Any], Array], start: float, rows: Any) -> Array:
        # A loop keeps the steps as the axis of the processor's vectors, which a reduction does not.
        return lax.scan(lambda own, row: (join(own, row), None), jnp.full_like(messages, start), rows)[0]

    (fractions, powers), (weights, shifts) = split_logs(messages[:, None]), split_logs(log_matrices)
    top = over_states(lambda most, row: jnp.maximum(most, row[0] + row[1]), -math.inf, (powers, shifts))
    sources = two_to(powers + shifts - top) * fractions * weights
    return sources, 1 / jnp.maximum(over_states(jnp.add, 0, sources), 0.5)


def backward(messages: Array, log_transitions: Array) -> tuple[Array, Array]:
    """Smooth the messages of `forward`.

    Returns the (T, K) marginals and the expected transition counts, shaped like the transitions. Both are
    zero if no path is possible. The chances of each state given the next need no recursion, so they are
    found for a block of steps at once, and the scan is left with one product a step.
    """
    steps, states = messages.shape
    length = min(max(_PAIRS_AT_ONCE // states**2, 1), steps - 1)
    matrices, inputs = by_step(log_transitions)

    def block(carry: tuple, stop: Array) -> tuple[tuple, None]:
        """Smooth the steps before `stop`. The earliest block may also cover later ones, which are counted already."""
        (marginals, counts, lost), start = carry, jnp.maximum(stop - length, 0)
        own = jax.tree.map(lambda rows: lax.dynamic_slice_in_dim(rows, start, length), (messages, inputs))
        sources, shares = _sources(
            own[0].T, jnp.moveaxis(matrices(own[1]).reshape(-1, states, states), 0, -1)
        )

        def step(after: Array, at: Array) -> tuple[Array, Array]:
            return (sources[..., at] * (after * shares[:, at])).sum(1), after

        first, later = lax.scan(step, marginals[start + length], jnp.arange(length), reverse=True)
        smoothed = jnp.concatenate([first[None], later])
        smoothed /= jnp.maximum(smoothed.sum(1, keepdims=True), 0.5)
        marginals = lax.dynamic_update_slice_in_dim(marginals, smoothed, start, 0)
        shares *= smoothed[1:].T
        if inputs is not None:
            pairs = jnp.moveaxis(sources * shares, -1, 0)
            return (marginals, lax.dynamic_update_slice_in_dim(counts, pairs, start, 0), lost), None
        # Kahan's summation: a plain float32 total stops noticing small terms on long sequences.
        term = (sources * jnp.where(jnp.arange(length) < stop, shares, 0)).sum(2) - lost
        return (marginals, counts + term, (counts + term - counts) - term), None

    marginals = jnp.zeros_like(messages).at[-1].set(normalise(messages[-1]))
    counts = jnp.zeros_like(log_transitions)
    if steps == 1:
        return marginals, counts
    return lax.scan(block, (marginals, counts, counts[:1]), jnp.arange(steps - 1, 0, -length))[0][:2]


def _logged_posterior(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> tuple:
    messages, evidence = forward(log_start, matrix_moves(log_transitions), log_likelihoods)
    return evidence, *backward(messages, log_transitions)


def _sweep(likelihoods: Array, matrices: Array, reverse: bool) -> Array:
    """The (T, K) weights that the steps on one side give to each state, up to a constant per step.

    A step divides by the total of what enters the matrix, so that the processor finds that total while it
    multiplies. XLA makes one kernel only of a very small loop, so each direction has its own, which does no more.
    """
    moves = None if len(matrices) == 1 else jnp.arange(len(likelihoods)) - reverse

    def step(message: Array, row: tuple) -> tuple[Array, Array]:
        joint, matrix = message * row[0], matrices[0 if moves is None else row[1]]
        return (joint[:, None] * matrix).sum(0) * (1 / joint.sum()), message if reverse else joint

    return lax.scan(step, jnp.ones_like(likelihoods[0]), (likelihoods, moves), reverse=reverse)[1]


def _scaled_posterior(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> tuple:
    """The same with no exponential inside the scans, for transitions that `_can_scale`."""
    first, centred, offset = centred_start(log_start, log_likelihoods)
    likelihoods = lax.optimization_barrier(jnp.exp(centred)).at[0].set(jnp.exp(first))
    transitions = jnp.exp(log_transitions)
    filtered = _sweep(likelihoods, transitions, reverse=False)
    onward = _sweep(likelihoods, transitions.mT, reverse=True)
    joint, ones = filtered * onward, jnp.ones_like(log_start)[:, None]
    totals, shares = _einsum("tk,ko->to", filtered, ones), 1 / _einsum("tk,ko->to", joint, ones)
    arrivals = (likelihoods * onward * shares)[1:] / totals[:-1]  # In this order nothing exceeds 1 / p².
    ratios = _einsum("ti,tj->ij" if len(transitions) == 1 else "ti,tj->tij", filtered[:-1], arrivals)
    # Every move is possible, so only a step that no state can emit leaves no path.
    results = jnp.log(totals).sum(), joint * shares, transitions * ratios
    evidence, *expected = (jnp.where(offset == -jnp.inf, 0, result) for result in results)
    return offset + evidence, *expected


def _can_scale(log_transitions: Array) -> Array:
    """Whether underflow is harmless.

    If every transition has at least the probability p, so has every message and total, and underflow
    changes a message by a share of at most K * tiny / p². The floor on p keeps that below rounding error.
    """
    limits = jnp.finfo(log_transitions.dtype)
    return (
        log_transitions >= math.log(log_transitions.shape[-1] * float(limits.tiny / limits.eps)) / 2
    ).all()


@partial(jax.jit, static_argnames="results")
def _infer(*arrays: Array, results: int) -> tuple:
    """The first `results` fields of `Posterior`. Asking for one compiles the backward pass away."""

    def batched(function: Callable[..., tuple]) -> tuple:
        return jnp.vectorize(function, signature="(k),(s,k,k),(t,k)->(),(t,k),(s,k,k)")(*arrays)[:results]

    if not arrays[1].shape[-3]:  # A single step has no matrix to sweep with.
        return batched(_logged_posterior)
    # One decision for the whole batch: a batched condition would run both branches.
    return lax.cond(
        _can_scale(arrays[1]), partial(batched, _scaled_posterior), partial(batched, _logged_posterior)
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
