"""The log-likelihoods of the wide rows of `gaps`, with their missing values summed out.

The whitened residual W u is linear in the unknown entries of u. Taking their columns of W out of it one
by one, by Gram–Schmidt, integrates them out: the responses first, at weight 1, and then the regressors,
under the weighted likelihood and their priors. Each vector holds one quantity for several states.
"""

import math

import numpy as np

from hdphmm import simd
from hdphmm.arrays import Floats, Ints
from hdphmm.compiled import inner, kernel
from hdphmm.models.emissions.gaps import HELD, MODELLED
from hdphmm.simd import LANES, Vector, load, padded, splat, store

_PIVOTS = 4  # Multiplied before each logarithm: few enough not to overflow.


@inner
def _dot(work: Floats, one: int, other: int, height: int) -> Vector:
    a = b = c = d = splat(0.0)  # Taking turns, so that no sum waits for the one before.
    for i in range(height):
        a, b, c, d = b, c, d, a + load(work, one, i * LANES) * load(work, other, i * LANES)
    return (a + b) + (c + d)


@inner
def _eliminate(work: Floats, begin: int, end: int, last: int, height: int) -> Vector:
    """Take the columns from `begin` to `end` out of those up to `last`. Gives their log Gram determinant."""
    total, product = splat(0.0), splat(1.0)
    for column in range(begin, end):
        pivot = _dot(work, column, column, height)
        for later in range(column + 1, last + 1):
            share = _dot(work, column, later, height) / pivot
            for i in range(0, height * LANES, LANES):
                store(work, later, i, load(work, later, i) - share * load(work, column, i))
        product = product * pivot
        if column == end - 1 or (column - begin) % _PIVOTS == _PIVOTS - 1:
            total, product = total + simd.log(product), splat(1.0)
    return total


@inner
def _gather(values: Floats, entries: Ints, table: Floats, lane: int, responses: int, work: Floats) -> None:
    """Put the columns of W for `entries` in `work`, and the residual after them."""
    size = len(values)
    for r in range(responses):
        residual = splat(0.0)
        for j in range(size - responses + r + 1):
            residual = residual + load(table, r * size + j, lane) * splat(values[np.uint64(j)])
        store(work, len(entries), r * LANES, residual)
    for column, entry in enumerate(entries):
        for r in range(responses):
            store(work, column, r * LANES, load(table, r * size + entry, lane))


@inner
def _add_priors(
    values: Floats,
    doubts: Floats,
    entries: Ints,
    absent: int,
    responses: int,
    covariates: int,
    weight: float,
    work: Floats,
) -> None:
    """Weight the regressors' columns and the residual, and extend them by a row for each regressor's prior."""
    last = len(entries)
    for column in range(absent, last + 1):
        factor = splat(math.sqrt(weight) * (doubts[entries[column]] if column < last else 1.0))
        for i in range(0, responses * LANES, LANES):
            store(work, column, i, factor * load(work, column, i))
        for row in range(absent, last):
            entry = 1.0 if row == column else 0.0
            if column == last and entries[row] <= covariates:
                entry = values[entries[row]]
            store(work, column, (responses + row - absent) * LANES, splat(entry))


@inner
def _unknown_entries(doubts: Floats, responses: int, entries: Ints) -> tuple[int, int]:
    """List the missing responses and then the regressors to sum out. Gives the first count, and the total."""
    count = 0
    for j in range(len(doubts) - responses, len(doubts)):
        entries[count], count = j, count + (doubts[j] != 0.0)
    absent = count
    for j in range(len(doubts) - responses):
        entries[count], count = j, count + (doubts[j] > 0.0)
    return absent, count


@kernel
def _overwrite(
    rows: Floats, table: Floats, responses: int, covariates: int, weight: float, out: Floats
) -> None:
    size = (len(table) - 1) // responses - 1
    start, constants = rows.shape[1] - 2 * size, responses * size
    entries, work = (
        np.empty(size + 1, np.int64),
        simd.aligned(np.zeros((size + 2, (responses + size) * LANES))),
    )
    table = simd.aligned(table)
    for step in range(len(rows)):
        values, doubts = rows[step, start : start + size], rows[step, start + size :]
        absent, count = _unknown_entries(doubts, responses, entries)
        held = absent > 0 and doubts[entries[0]] == HELD
        if count == 0 or absent == responses or rows[step, start - 1] != MODELLED:
            continue
        for lane in range(0, table.shape[1], LANES):
            _gather(values, entries[:count], table, lane, responses, work)
            constant = load(table, constants + responses, lane)
            whole = constant - splat(0.5) * _dot(work, count, count, responses if held else 0)
            constant = constant - splat(0.5) * _eliminate(work, 0, absent, count, responses)
            for column in range(absent):
                constant = constant - load(table, constants + entries[column] - size + responses, lane)
            _add_priors(values, doubts, entries[:count], absent, responses, covariates, weight, work)
            height = responses + count - absent
            loss = _eliminate(work, absent, count, count, height) + _dot(work, count, count, height)
            result = splat(weight) * constant - splat(0.5) * loss
            store(work, size + 1, 0, whole + result * splat(1.0 - 1.0 / weight) if held else result)
            for i in range(min(LANES, out.shape[1] - lane)):
                out[step, lane + i] = work[size + 1, i]


def sum_out_gaps(
    rows: Floats, whitening: Floats, constants: Floats, covariates: int, weight: float, out: Floats
) -> None:
    """Correct the log-likelihoods `out` (n, K) of the rows' groups, wherever a row is partly missing.

    whitening : (K, d, M). constants : (K, d + 1) what each response adds to the log density's constant
    besides its entry of W, and then that whole constant.
    """
    states, responses, _ = whitening.shape
    table = np.column_stack([whitening.reshape(states, -1), constants])
    table = np.ascontiguousarray(table.take(np.arange(padded(states)), axis=0, mode="clip").T)
    _overwrite(rows, table, responses, covariates, weight, out)
