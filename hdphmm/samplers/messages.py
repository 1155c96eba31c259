"""Message passing over a block of log-likelihoods. It knows nothing of emissions or priors.

A transition matrix here has shape (K + 1, width): its last row is for first steps, and `width` is K
padded with zeros to whole vectors. At a step with slice u, the transition from i to j has the weight
max(pi[i, j], cap) if pi[i, j] > u, and 0 otherwise. Slices and a cap of 0 give a plain hidden Markov model.
"""

from typing import Any

import numpy as np

from hdphmm import simd
from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.compiled import inner, kernel, part
from hdphmm.simd import LANES, Vector, load, splat, store, where_above
from hdphmm.variates import keyed_uniform

# A step's messages sum to at least _RESCALE, so what is dropped is below 1e-40 of the whole.
_RESCALE, _NEGLIGIBLE = 1e-20, 1e-60
_FEW = 4 * LANES  # With more states, it pays to skip those with no message, and to read the matrix by rows.


def pad_transitions(transitions: Floats) -> Floats:
    """A (K + 1, K) transition matrix with its columns padded to whole vectors."""
    result = np.zeros((len(transitions), simd.padded(transitions.shape[1])))
    result[:, : transitions.shape[1]] = transitions
    return result


def pad_states(parameters: Floats) -> Floats:
    """Repeat the last state up to whole vectors, so that its log-likelihoods have the padded width."""
    return parameters.take(np.arange(simd.padded(len(parameters))), axis=0, mode="clip")


@inner
def _weight(transitions: Floats, row: int, lane: int, level: float, cap: float) -> Vector:
    """A vector of the transition weights at the slice `level`."""
    probability = load(transitions, row, lane)
    return where_above(probability, splat(level), simd.maximum(probability, splat(cap)), splat(0.0))


@inner
def _predict_by_rows(
    messages: Floats, row: int, transitions: Floats, level: float, cap: float, sources: Ints, ahead: Floats
) -> None:
    """If the states are many, put the weights of reaching each in `ahead` (1, width).

    sources : (width + 4,) room to list the states that have a message. They are taken four at a time.
    """
    if len(transitions) - 1 <= _FEW:
        return
    count = 0
    for state in range(len(transitions) - 1):
        sources[np.uint64(count)] = state
        count += messages[row, state] != 0.0
    for place in range(count, count + 3):
        sources[place] = 0
    for lane in range(0, ahead.shape[1], LANES):
        store(ahead, 0, lane, splat(0.0))
    for place in range(0, count, 4):
        i, j, k, m = sources[place], sources[place + 1], sources[place + 2], sources[place + 3]
        a, b = splat(messages[row, i]), splat(messages[row, j] * (place + 1 < count))
        c, d = splat(messages[row, k] * (place + 2 < count)), splat(messages[row, m] * (place + 3 < count))
        for lane in range(0, ahead.shape[1], LANES):
            total = load(ahead, 0, lane) + a * _weight(transitions, i, lane, level, cap)
            total = total + b * _weight(transitions, j, lane, level, cap)
            total = total + c * _weight(transitions, k, lane, level, cap)
            store(ahead, 0, lane, total + d * _weight(transitions, m, lane, level, cap))


@inner
def _predict(
    messages: Floats,
    row: int,
    first: bool,
    transitions: Floats,
    lane: int,
    level: float,
    cap: float,
    ahead: Floats,
) -> Vector:
    """A vector of the weights of reaching each state from one row of the messages, after `_predict_by_rows`."""
    states = len(transitions) - 1
    if first:
        return _weight(transitions, states, lane, level, cap)
    if states > _FEW:
        return load(ahead, 0, lane)
    even, odd = splat(0.0), splat(0.0)
    # The row after the last state meets a padding message, which is 0.
    for source in range(0, states, 2):
        here, beside = simd.spread(messages, row, source), simd.spread(messages, row, source + 1)
        even = even + here * _weight(transitions, source, lane, level, cap)
        odd = odd + beside * _weight(transitions, source + 1, lane, level, cap)
    return even + odd


@inner
def _exponentiate(log_likelihood: Floats, step: int, width: int, messages: Floats) -> float:
    """Put a step's likelihoods over their largest in its row of the messages. Gives the largest's log."""
    top = splat(-1e308)
    for lane in range(0, width, LANES):
        top = simd.maximum(load(log_likelihood, step, lane), top)
    shift = simd.largest(top)
    for lane in range(0, width, LANES):
        store(messages, step + 1, lane, simd.exp(load(log_likelihood, step, lane) - splat(shift)))
    return shift


@part
def _weigh_in_logs(message: Floats, log_likelihood: Floats, scale: float) -> tuple[float, float]:
    """Weigh a prediction whose likeliest states are out of reach. Gives its sum and its divisor's log."""
    shift, mass = -1e308, 0.0
    for state in range(len(message)):
        message[state] = np.log(message[state] * scale) + log_likelihood[state]
        shift = max(shift, message[state])
    for state in range(len(message)):
        message[state] = np.exp(message[state] - shift) if message[state] - shift > -130.0 else 0.0
        mass += message[state]
    return mass, shift


@inner
def _advance(given: Any, results: Any, room: Any, width: int, begin: int) -> int:
    """Run `filter_forward` from the step `begin`. Gives the first whose messages underflow, or the end."""
    log_likelihood, first, transitions, slices, cap = given
    (messages, sums, shifts), (sources, ahead) = results, room
    mass, shifts[begin] = (
        sums[begin - 1] if begin else 1.0,
        _exponentiate(log_likelihood, begin, width, messages),
    )
    for step in range(begin, len(sums)):
        here = np.uint64(step)  # Unsigned indices spare the check for wrapping round.
        if step + 1 < len(sums):  # Working a step ahead overlaps the exponential with the recursion.
            shifts[np.uint64(step + 1)] = _exponentiate(log_likelihood, step + 1, width, messages)
        starts, level, total = first[here], slices[here], splat(0.0)
        scale = splat(1.0 if starts else 1.0 / mass)
        _predict_by_rows(messages, step, transitions, level, cap, sources, ahead)
        for lane in range(0, width, LANES):
            likelihood = load(messages, step + 1, lane) * scale
            message = _predict(messages, step, starts, transitions, lane, level, cap, ahead) * likelihood
            store(messages, step + 1, lane, where_above(message, splat(_NEGLIGIBLE), message, splat(0.0)))
            total = total + message
        sums[here] = mass = simd.total(total)
        if not mass > _RESCALE:
            return step
    return len(sums)


@kernel
def filter_forward(
    log_likelihood: Floats, first: Flags, transitions: Floats, slices: Floats, cap: float, before: Floats
) -> tuple[Floats, Floats, Floats]:
    """The forward pass over n steps, from the state probabilities `before` (width,) of the step before.

    log_likelihood : (n, width). first : (n,) which steps start a sequence. slices : (n,).

    Returns messages (n + 1, width), sums (n,) and shifts (n,). Row t + 1 divided by sums[t] is step t's
    filter, and log(sums[t]) + shifts[t] is its log predictive density. Sums are 0 once no path is left.
    """
    steps, width = log_likelihood.shape
    results = messages, sums, shifts = simd.empty(steps + 1, width), np.zeros(steps), np.zeros(steps)
    for state in range(width):
        messages[0, state] = before[state]
    given, step = (log_likelihood, first, simd.aligned(transitions), slices, cap), 0
    room = _, ahead = np.empty(width + 4, np.int64), simd.aligned(np.zeros((1, width)))
    while step < steps:
        if (
            width == 2 * LANES
        ):  # The commonest width is a tenth faster as a constant, which unrolls its loops.
            step = _advance(given, results, room, 2 * LANES, step)
        else:
            step = _advance(given, results, room, width, step)
        if step < steps:
            for lane in range(0, width, LANES):
                prediction = _predict(
                    messages, step, first[step], transitions, lane, slices[step], cap, ahead
                )
                store(messages, step + 1, lane, prediction)
            scale = 1.0 if first[step] or step == 0 else 1.0 / sums[step - 1]
            sums[step], shifts[step] = _weigh_in_logs(messages[step + 1], log_likelihood[step], scale)
            step = step + 1 if sums[step] > 0.0 else steps
    return results


@part
def _arrivals(transitions: Floats) -> Floats:
    """The transposed matrix (K + 1, width). Its last row, all ones, is for a step that ends a sequence."""
    states = len(transitions) - 1
    result = np.zeros(transitions.shape)
    for target in range(states + 1):
        for source in range(states):
            result[target, source] = transitions[source, target] if target < states else 1.0
    return result


@inner
def _draw_source(
    messages: Floats, row: int, arrivals: Floats, target: int, level: float, cap: float, uniform: float
) -> int:
    """Draw the state that leads to `target`, or give -1 if none does. Staying put is tried first."""
    mass = splat(0.0)
    for lane in range(0, messages.shape[1], LANES):
        mass = mass + load(messages, row, lane) * _weight(arrivals, target, lane, level, cap)
    left, chosen, states = uniform * simd.total(mass), -1, len(arrivals) - 1
    source = target if target < states else 0
    for _ in range(states):
        weight, message = arrivals[target, source], messages[row, source]
        if weight > level and message > 0.0:
            left, chosen = left - message * max(weight, cap), source
            if left <= 0.0:
                break
        source = source + 1 if source + 1 < states else 0
    return chosen


@part
def _likeliest_arrivals(arrivals: Floats, cap: float) -> Floats:
    """The most that a transition into each state from another can weigh, (K,)."""
    result = np.full(len(arrivals) - 1, cap)
    for target in range(len(result)):
        for source in range(len(result)):
            result[target] = max(result[target], arrivals[target, source] * (source != target))
    return result


@part
def sample_backward(
    messages: Floats,
    sums: Floats,
    first: Flags,
    transitions: Floats,
    slices: Floats,
    cap: float,
    key: int,
    start: int,
    path: Labels,
) -> None:
    """Draw path[start : start + n] from the forward pass, given the state after it, if there is one.

    `first` and `slices` cover the n steps and the one after. If no path reaches that state, nothing changes.
    """
    states, steps, arrivals = len(transitions) - 1, len(sums), _arrivals(transitions)
    state, rivals = 0 if first[steps] else path[start + steps], _likeliest_arrivals(arrivals, cap)
    for step in range(steps - 1, -1, -1):
        after, own = (
            np.uint64(step + 1),
            np.uint64(state),
        )  # Unsigned indices spare the check for wrapping round.
        uniform, level = keyed_uniform(key, 2 * (start + step) + 1), slices[after]
        staying = messages[after, own] * max(arrivals[own, own], cap) * (arrivals[own, own] > level)
        # Most steps stay put whatever the others' messages are, as those cannot exceed their sum.
        if first[after] or not uniform * (staying + sums[np.uint64(step)] * rivals[own]) < staying:
            target, level = (states, 0.0) if first[after] else (state, level)
            state = _draw_source(messages, step + 1, arrivals, target, level, cap, uniform)
            if state < 0:
                return
        path[np.uint64(start + step)] = state


@kernel
def smooth_backward(messages: Floats, first: Flags, transitions: Floats, after: Floats) -> None:
    """Turn rows 1 to n of unsliced forward messages into smoothed probabilities, in place.

    first : (n + 1,) covers the step after the block, whose smoothed probabilities are `after` (width,).
    """
    steps, width = len(messages) - 1, messages.shape[1]
    transitions = simd.aligned(transitions)
    arrivals, ratio = simd.aligned(_arrivals(transitions)), after.copy().reshape(1, width)
    sources, ahead = np.empty(width + 4, np.int64), simd.aligned(np.zeros((1, width)))
    for row in range(steps, 0, -1):
        _predict_by_rows(messages, row, transitions, 0.0, 0.0, sources, ahead)
        for lane in range(0, width, LANES):
            prediction = _predict(messages, row, first[row], transitions, lane, 0.0, 0.0, ahead)
            store(ratio, 0, lane, load(ratio, 0, lane) / simd.maximum(prediction, splat(1e-200)))
        mass = splat(0.0)
        _predict_by_rows(ratio, 0, arrivals, 0.0, 0.0, sources, ahead)
        for lane in range(0, width, LANES):
            onward = _predict(ratio, 0, first[row], arrivals, lane, 0.0, 0.0, ahead)
            message = load(messages, row, lane) * onward
            store(messages, row, lane, message)
            mass = mass + message
        scale = splat(1.0 / simd.total(mass))
        for lane in range(0, width, LANES):
            smoothed = load(messages, row, lane) * scale
            store(messages, row, lane, smoothed)
            store(ratio, 0, lane, smoothed)
