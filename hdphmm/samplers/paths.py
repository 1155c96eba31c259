"""Kernels over a state path. `first` (T + 1,) marks the steps that start a sequence, and the end."""

from typing import Any

import numpy as np

from hdphmm import simd
from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.compiled import brief, inner, kernel
from hdphmm.models.emissions.family import block_log_likelihood, block_statistics
from hdphmm.samplers.messages import filter_forward, sample_backward
from hdphmm.variates import keyed_bits, keyed_uniform

_STRETCH = 256


def first_steps(offsets: Ints) -> Flags:
    """The `first` flags of sequences that start at these offsets, the last of which is the end."""
    first = np.zeros(offsets[-1] + 1, bool)
    first[offsets] = True
    return first


@brief
def count_transitions(path: Labels, first: Flags, states: int) -> Ints:
    """The (K + 1, K) transition counts; the last row counts first states."""
    counts = np.zeros((states + 1, states), np.int64)
    stays, previous = 0, 0
    for step in range(len(path)):
        if path[step] == previous and not first[step]:
            stays += 1
        else:
            counts[previous, previous] += stays
            counts[states if first[step] else previous, path[step]] += 1
            stays, previous = 0, path[step]
    counts[previous, previous] += stays
    return counts


@brief
def run_lengths(path: Labels) -> Labels:
    """The path as runs, (2, runs): where each ends, and its state. Runs may cross between sequences."""
    runs = 1
    for step in range(len(path) - 1):
        runs += path[step + 1] != path[step]
    result, run = np.empty((2, runs), np.int32), np.uint64(0)
    # Writing at every step is quicker than a branch that is hard to predict.
    for step in range(len(path) - 1):
        result[0, run], result[1, run] = step + 1, path[step]
        run += np.uint64(path[step + 1] != path[step])
    result[0, run], result[1, run] = len(path), path[-1]
    return result


def visit_stops(path: Labels, offsets: Ints) -> Ints:
    """Where each visit to a state ends: at a change of state, or at the end of a sequence."""
    ends = first_steps(offsets)
    ends[1:-1] |= path[1:] != path[:-1]
    return np.flatnonzero(ends)[1:]


@brief
def relabel(path: Labels, labels: Labels) -> None:
    """Replace each state k with labels[k]."""
    for step in range(len(path)):
        path[step] = labels[np.uint64(path[step])]


@brief
def steps_in(runs: Labels, one: int, other: int) -> Ints:
    """The steps in either of two states, of the path that `run_lengths` encoded."""
    found, start = 0, 0
    for run in range(runs.shape[1]):
        found += (runs[0, run] - start) * ((runs[1, run] == one) | (runs[1, run] == other))
        start = runs[0, run]
    steps, found, start = np.empty(found, np.int64), 0, 0
    for run in range(runs.shape[1]):
        if (runs[1, run] == one) | (runs[1, run] == other):
            for step in range(start, runs[0, run]):
                steps[np.uint64(found)] = step
                found += 1
        start = runs[0, run]
    return steps


@brief
def repaint(path: Labels, old: Labels, new: Labels) -> None:
    """Turn a path of the `old` runs into that of the `new`, writing only where they differ."""
    start, before, after = 0, 0, 0
    while start < len(path):
        stop = min(old[0, before], new[0, after])
        if old[1, before] != new[1, after]:
            path[start:stop] = new[1, after]
        start, before, after = stop, before + (old[0, before] == stop), after + (new[0, after] == stop)


def expand_runs(runs: Labels) -> Labels:
    """The path that `run_lengths` encoded."""
    return np.repeat(runs[1], np.diff(runs[0], prepend=0))


@inner
def _slice(path: Labels, first: Flags, transitions: Floats, cap: float, key: int, step: int) -> float:
    """A step's slice: uniform up to its transition's probability, or to the cap if that is less."""
    here = np.uint64(step)  # Unsigned indices spare the check for wrapping round.
    source = np.uint64(len(transitions) - 1 if first[here] else path[np.uint64(step - 1)])
    return keyed_uniform(key, 2 * step) * min(transitions[source, np.uint64(path[here])], cap)


@brief
def smallest_slices(
    path: Labels, first: Flags, counts: Ints, transitions: Floats, cap: float, key: int
) -> tuple[float, float]:
    """The smallest slice of the first steps, and of the others. The slices are drawn again when used.

    Most stretches can be passed over on their uniforms alone, given the least transition that is in use.
    """
    at_first, elsewhere, least = cap, cap, cap
    for source in range(counts.shape[1]):
        for target in range(counts.shape[1]):
            least = min(least, transitions[source, target]) if counts[source, target] > 0 else least
    for start in range(0, len(path), _STRETCH):
        stop, lowest = min(start + _STRETCH, len(path)), 2**52
        for step in range(start, stop):
            lowest = min(lowest, keyed_bits(key, 2 * step) * (not first[np.uint64(step)]))
        if lowest * 2.0**-52 * least <= elsewhere:
            for step in range(start, stop):
                level = _slice(path, first, transitions, cap, key, step)
                if first[step]:
                    at_first = min(at_first, level)
                elif level < elsewhere:
                    elsewhere = level
    return at_first, elsewhere


@kernel
def redraw_block(
    log_likelihood: Floats,
    path: Labels,
    first: Flags,
    start: int,
    transitions: Floats,
    cap: float,
    key: int,
    room: Floats,
) -> None:
    """Redraw the n steps from `start`, given the states on both sides.

    log_likelihood : (n, width). room : (over n, width) for the messages.
    """
    steps, width = log_likelihood.shape
    slices, messages = np.zeros(steps + 1), room[: steps + 1]
    for step in range(start, min(start + steps + 1, len(path))):
        slices[np.uint64(step - start)] = _slice(path, first, transitions, cap, key, step)
    for state in range(width):
        messages[0, state] = start > 0 and state == path[start - 1]
    sums = filter_forward(log_likelihood, first[start:], transitions, slices, cap, messages)[1]
    if sums[steps - 1] > 0.0:
        sample_backward(messages, sums, first[start:], transitions, slices, cap, key, start, path)


@kernel
def redraw_blocks(
    emissions: Any, path: Labels, first: Flags, cuts: Ints, transitions: Floats, cap: float, key: int
) -> Any:
    """Redraw the steps between these, and give the statistics of those after the first up to the last.

    emissions : see `Family.blocks`.
    """
    # The blocks share their room, as Dask's workers give freed memory back to the system at once.
    longest, width = 0, transitions.shape[1]
    for block in range(len(cuts) - 1):
        longest = max(longest, cuts[block + 1] - cuts[block])
    densities, messages = simd.empty(longest, width), simd.empty(longest, width)
    for block in range(len(cuts) - 1):
        start, stop = cuts[block] + 1, cuts[block + 1]
        if start < stop:
            log_likelihood = block_log_likelihood(emissions, start, densities[: stop - start])
            redraw_block(log_likelihood, path, first, start, transitions, cap, key, messages)
        if block == 0:
            total = block_statistics(emissions, start, path[start : stop + 1])
        else:
            total = total + block_statistics(emissions, start, path[start : stop + 1])
    return total
