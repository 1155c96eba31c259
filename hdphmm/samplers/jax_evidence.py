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
    centred_total,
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


def _scaled_posterior(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> tuple:
    """The same with no exponential inside the scans, for arrays that `_can_scale`."""
    centred, offset = centred_start(log_start, log_likelihoods)
    likelihoods, transitions = jnp.exp(centred), jnp.exp(log_transitions)
    matrix, inputs = by_step(transitions)

    def filter_step(before: Array, row: tuple) -> tuple[Array, Array]:
        joint = (before[:, None] * matrix(row[0])).sum(0) * row[1]
        after = joint / joint.sum()
        return after, after

    def smooth_step(after: Array, row: tuple) -> tuple[Array, Array]:
        joint = row[1] * (matrix(row[0]) * (after / row[2])).sum(1)
        return joint / joint.sum(), after

    first = normalise(centred[0])
    filtered = jnp.concatenate([first[None], lax.scan(filter_step, first, (inputs, likelihoods[1:]))[1]])
    predicted = _einsum("ti,sij->tj" if inputs is None else "ti,tij->tj", filtered[:-1], transitions)
    evidence = (
        offset + jnp.log(centred_total(centred[0])) + jnp.log((predicted * likelihoods[1:]).sum(1)).sum()
    )
    first, later = lax.scan(smooth_step, filtered[-1], (inputs, filtered[:-1], predicted), reverse=True)
    ratios = _einsum("ti,tj->ij" if inputs is None else "ti,tj->tij", filtered[:-1], later / predicted)
    return evidence, jnp.concatenate([first[None], later]), transitions * ratios


def _can_scale(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> Array:
    """Whether every step is possible, and underflow harmless.

    If every transition has at least the probability p, so has every prediction and normaliser, and underflow
    changes a prediction by a share of at most K * tiny / p². The floor on p keeps that below rounding error.
    """
    limits = jnp.finfo(log_transitions.dtype)
    floor = math.log(log_start.shape[-1] * float(limits.tiny / limits.eps)) / 2
    peaks = (log_start + log_likelihoods[..., 0, :]).max(-1), log_likelihoods.max(-1)
    return (log_transitions >= floor).all() & jnp.isfinite(peaks[0]).all() & jnp.isfinite(peaks[1]).all()


@partial(jax.jit, static_argnames="results")
def _infer(*arrays: Array, results: int) -> tuple:
    """The first `results` fields of `Posterior`. Asking for one compiles the backward pass away."""

    def batched(function: Callable[..., tuple]) -> tuple:
        return jnp.vectorize(function, signature="(k),(s,k,k),(t,k)->(),(t,k),(s,k,k)")(*arrays)[:results]

    # One decision for the whole batch: a batched condition would run both branches.
    return lax.cond(
        _can_scale(*arrays), partial(batched, _scaled_posterior), partial(batched, _logged_posterior)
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
