"""Message passing over a block of log-likelihoods. It knows nothing of emissions or priors.

A transition matrix here has shape (K + 1, width): its last row is for first steps, and `width` is K
padded with zeros to whole vectors. At a step with slice u, which is at most the cap, the transition from i to j
has the weight max(pi[i, j], cap) if pi[i, j] > u, and 0 otherwise. A cap of 0 gives a plain hidden Markov model.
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
_TABLES = 16  # Few slices let more entries below the cap through than this.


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
def _weigh(transitions: Floats, level: float, cap: float, tables: Floats, number: int) -> None:
    """Put the weights at one slice in the table of this number."""
    for row in range(len(transitions)):
        for lane in range(0, transitions.shape[1], LANES):
            store(tables, number * len(transitions) + row, lane, _weight(transitions, row, lane, level, cap))


@part
def _tabulate(transitions: Floats, slices: Floats, cap: float) -> tuple[Floats, Ints]:
    """If the states are few, the weights that most slices give, as matrices one below another, and each slice's.

    Table r lets through the r largest entries that a slice could exclude. The last is room for any lower slice.
    """
    few, numbers, levels = len(transitions) - 1 <= _FEW, np.zeros(len(slices), np.int64), np.zeros(_TABLES)
    tables = simd.empty((_TABLES + 1) * len(transitions) * few, transitions.shape[1])
    if not few:
        return tables, numbers
    for entry in transitions.ravel():
        if levels[-1] < entry <= cap:
            for place in range(_TABLES):
                levels[place], entry = max(levels[place], entry), min(levels[place], entry)
    for number in range(_TABLES):
        if number == 0 or levels[number - 1] > 0.0:
            _weigh(transitions, levels[number], cap, tables, number)
    for step in range(len(slices) * (levels[0] > 0.0)):
        passed = 0
        for place in range(_TABLES):
            passed += levels[place] > slices[step]
        numbers[step] = passed
    return tables, numbers


@inner
def _predict_by_rows(
    messages: Floats, row: int, first: bool, transitions: Floats, level: float, cap: float, room: Any
) -> None:
    """If the states are many, put the weights of reaching each in `ahead`. Sources are taken four at a time.

    room : `ahead` (1, width), and `sources` (width + 4,) to list the states that have a message.
    """
    ahead, sources = room
    if len(transitions) - 1 <= _FEW:
        return
    if first:
        _weigh(transitions[-1:], level, cap, ahead, 0)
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


@part
def _room(width: int) -> tuple[Floats, Ints]:
    """See `_predict_by_rows`."""
    return simd.empty(1, width), np.empty(width + 4, np.int64)


@inner
def _predict(
    messages: Floats, row: int, first: bool, tables: Floats, number: int, states: int, lane: int, room: Any
) -> Vector:
    """A vector of the weights of reaching each state from one row of the messages, after `_predict_by_rows`."""
    top = number * (states + 1)
    if states > _FEW:
        return load(room[0], 0, lane)
    if first:
        return load(tables, top + states, lane)
    even, odd = splat(0.0), splat(0.0)
    # The row after the last state meets a padding message, which is 0.
    for source in range(0, states, 2):
        even = even + simd.spread(messages, row, source) * load(tables, top + source, lane)
        odd = odd + simd.spread(messages, row, source + 1) * load(tables, top + source + 1, lane)
    return even + odd


@part
def _row_maxima(log_likelihood: Floats) -> Floats:
    result = np.empty(len(log_likelihood))
    for step in range(len(result)):
        top = splat(-1e308)
        for lane in range(0, log_likelihood.shape[1], LANES):
            top = simd.maximum(load(log_likelihood, step, lane), top)
        result[step] = simd.largest(top)
    return result


@inner
def _exponentiate(log_likelihood: Floats, shifts: Floats, step: int, messages: Floats) -> None:
    """Put a step's likelihoods over their largest in its row of the messages."""
    shift = splat(shifts[np.uint64(step)])
    for lane in range(0, messages.shape[1], LANES):
        store(messages, step + 1, lane, simd.exp(load(log_likelihood, step, lane) - shift))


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
def _advance(given: Any, results: Any, weights: Any, room: Any, begin: int) -> int:
    """Run `filter_forward` from the step `begin`. Gives the first whose messages underflow, or the end."""
    log_likelihood, first, transitions, slices, cap = given
    (messages, sums, shifts), (tables, numbers), states = results, weights, len(transitions) - 1
    mass = sums[begin - 1] if begin else 1.0
    _exponentiate(log_likelihood, shifts, begin, messages)
    for step in range(begin, len(sums)):
        here = np.uint64(step)  # Unsigned indices spare the check for wrapping round.
        starts, number, total = first[here], numbers[here], splat(0.0)
        scale = splat(1.0 if starts else 1.0 / mass)
        if number == _TABLES:
            _weigh(transitions, slices[here], cap, tables, number)
        _predict_by_rows(messages, step, starts, transitions, slices[here], cap, room)
        for lane in range(0, messages.shape[1], LANES):
            likelihood = load(messages, step + 1, lane) * scale
            message = _predict(messages, step, starts, tables, number, states, lane, room) * likelihood
            store(messages, step + 1, lane, where_above(message, splat(_NEGLIGIBLE), message, splat(0.0)))
            total = total + message
        # The next step's exponentials fill the wait for this one's sum.
        if step + 1 < len(sums):
            _exponentiate(log_likelihood, shifts, step + 1, messages)
        sums[here] = mass = simd.total(total)
        if not mass > _RESCALE:
            return step
    return len(sums)


def filter_unsliced(
    log_likelihood: Floats, first: Flags, transitions: Floats, before: Floats | float = 0.0
) -> tuple[Floats, Floats, Floats]:
    """`filter_forward` for a plain hidden Markov model, from the state probabilities of the step before."""
    steps, width = log_likelihood.shape
    messages = simd.empty(steps + 1, width)
    messages[0] = before
    return filter_forward(log_likelihood, first, transitions, np.zeros(steps), 0.0, messages)


@kernel
def filter_forward(
    log_likelihood: Floats, first: Flags, transitions: Floats, slices: Floats, cap: float, messages: Floats
) -> tuple[Floats, Floats, Floats]:
    """The forward pass over n steps.

    log_likelihood : (n, width). first : (n,) which steps start a sequence. slices : (n,).
    messages : (n + 1, width) to be filled. Row 0 has the state probabilities of the step before.

    Returns the messages, sums (n,) and shifts (n,). Row t + 1 divided by sums[t] is step t's filter,
    and log(sums[t]) + shifts[t] is its log predictive density. Sums are 0 once no path is left.
    """
    (steps, width), states = log_likelihood.shape, len(transitions) - 1
    sums, shifts = np.zeros(steps), _row_maxima(log_likelihood)
    given, results = (log_likelihood, first, simd.aligned(transitions), slices, cap), (messages, sums, shifts)
    (tables, numbers), room, step = _tabulate(transitions, slices, cap), _room(width), 0
    while step < steps:
        step = _advance(given, results, (tables, numbers), room, step)
        if step < steps:
            for lane in range(0, width, LANES):
                prediction = _predict(messages, step, first[step], tables, numbers[step], states, lane, room)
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
        after, own = np.uint64(step + 1), np.uint64(state)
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
    states, room = len(transitions) - 1, _room(width)
    for row in range(steps, 0, -1):
        _predict_by_rows(messages, row, first[row], transitions, 0.0, 0.0, room)
        for lane in range(0, width, LANES):
            prediction = _predict(messages, row, first[row], transitions, 0, states, lane, room)
            store(ratio, 0, lane, load(ratio, 0, lane) / simd.maximum(prediction, splat(1e-200)))
        mass = splat(0.0)
        _predict_by_rows(ratio, 0, first[row], arrivals, 0.0, 0.0, room)
        for lane in range(0, width, LANES):
            onward = _predict(ratio, 0, first[row], arrivals, 0, states, lane, room)
            message = load(messages, row, lane) * onward
            store(messages, row, lane, message)
            mass = mass + message
        scale = splat(1.0 / simd.total(mass))
        for lane in range(0, width, LANES):
            smoothed = load(messages, row, lane) * scale
            store(messages, row, lane, smoothed)
            store(ratio, 0, lane, smoothed)
