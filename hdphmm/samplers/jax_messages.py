"""Message passing in JAX, over arrays of log-likelihoods. Nothing here knows about emissions.

`advance` and `draw_back` are the recursions of both `HiddenMarkov` and the path step. Time is their first axis,
states their second, and any later ones hold sequences that run side by side. Messages are logarithms:
with zeros in the transitions, a state of probability 1e-1000 now may be the only one left later.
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

# Accelerators multiply float32 matrices at reduced precision unless told otherwise.
_einsum = partial(jnp.einsum, precision="highest")

_PAIRS_AT_ONCE = 2**14  # Steps × states² that `backward` holds, few enough to stay in cache.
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


class Posterior(NamedTuple):
    """The log evidence, the (T, K) state marginals, and the expected transition counts."""

    log_evidence: Array
    marginals: Array
    counts: Array


def _by_step(matrices: Array) -> tuple[Callable[[Any], Array], Array | None]:
    """For (1, K, K) or (T − 1, K, K): how a scan gets a step's matrix from its inputs, and those inputs."""
    return (lambda _: matrices[0], None) if len(matrices) == 1 else (lambda matrix: matrix, matrices)


def _split(logs: Array) -> tuple[Array, Array]:
    """Weights as fractions in [1, 2), or 0, and powers of two. Products of these need no exponential."""
    bits = logs / math.log(2)
    powers = lax.stop_gradient(jnp.floor(jnp.maximum(bits, jnp.finfo(bits.dtype).min / 4)))
    return jnp.exp2(bits - powers), powers


def _two_to(powers: Array) -> Array:
    """2 to whole powers of at most 0, by writing them into a float's exponent. It is several times quicker than exp2."""
    kind = jnp.finfo(powers.dtype)
    biased = jnp.maximum(powers, kind.minexp - 1) + (2.0**kind.nmant + 1 - kind.minexp)
    return (biased.view(f"int{kind.bits}") << kind.nmant).view(powers.dtype)


def matrix_moves(log_matrices: Array) -> Moves:
    """The moves into all steps but the first, given by (1, K, K) for one fixed matrix, or by (T − 1, K, K)."""
    matrix, inputs = _by_step(log_matrices)

    def predict(own: Any, before: Array) -> Array:
        (fractions, powers), (weights, shifts) = _split(before[:, None]), _split(matrix(own))
        top = (powers + shifts).max(0)
        return top * math.log(2) + safe_log((_two_to(powers + shifts - top) * fractions * weights).sum(0))

    return Moves(predict, lambda own, state: matrix(own)[:, state], inputs)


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
    centred, offset = _start(log_start, log_likelihoods)
    messages, peaks = _centre(jnp.concatenate([centred[:1], advance(centred[0], moves, centred[1:])]))
    return messages, offset + peaks.sum() + jnp.log(_total(messages[-1]))


def _sources(messages: Array, log_matrices: Array) -> tuple[Array, Array]:
    """From (K, n) and (K, K, 1 or n): the weights (K, K, n) of each state given the next, and 1 over their sums."""

    def over_states(join: Callable[[Array, Any], Array], start: float, rows: Any) -> Array:
        # A loop keeps the steps as the axis of the processor's vectors, which a reduction does not.
        return lax.scan(lambda own, row: (join(own, row), None), jnp.full_like(messages, start), rows)[0]

    (fractions, powers), (weights, shifts) = _split(messages[:, None]), _split(log_matrices)
    top = over_states(lambda most, row: jnp.maximum(most, row[0] + row[1]), -math.inf, (powers, shifts))
    sources = _two_to(powers + shifts - top) * fractions * weights
    return sources, 1 / jnp.maximum(over_states(jnp.add, 0, sources), 0.5)


def backward(messages: Array, log_transitions: Array) -> tuple[Array, Array]:
    """Smooth the messages of `forward`.

    Returns the (T, K) marginals and the expected transition counts, shaped like the transitions. Both are
    zero if no path is possible. The chances of each state given the next need no recursion, so they are
    found for a block of steps at once, and the scan is left with one product a step.
    """
    steps, states = messages.shape
    length = min(max(_PAIRS_AT_ONCE // states**2, 1), steps - 1)
    matrices, inputs = _by_step(log_transitions)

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


def _logged_posterior(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> tuple:
    messages, evidence = forward(log_start, matrix_moves(log_transitions), log_likelihoods)
    return evidence, *backward(messages, log_transitions)


def _scaled_posterior(log_start: Array, log_transitions: Array, log_likelihoods: Array) -> tuple:
    """The same with no exponential inside the scans, for arrays that `_can_scale`."""
    centred, offset = _start(log_start, log_likelihoods)
    likelihoods, transitions = jnp.exp(centred), jnp.exp(log_transitions)
    matrix, inputs = _by_step(transitions)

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
    evidence = offset + jnp.log(_total(centred[0])) + jnp.log((predicted * likelihoods[1:]).sum(1)).sum()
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
