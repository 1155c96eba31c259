"""Missing values given each step's state: exact joint draws, and expected statistics. Layouts are in `gaps`."""

import math

import numpy as np
from scipy.linalg import cholesky_banded
from scipy.linalg.lapack import dtbtrs

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.compiled import inner, kernel
from hdphmm.models.emissions import gaps

_RIDGE = 1e-12  # Just above rounding error, which could make a long gap's precision singular.


@inner
def _quadratic(whitening: Floats, precision: Floats, values: Floats, entries: Ints, form: Floats) -> None:
    """|W u|² as a quadratic form in the changes to some entries of u, followed by a 1. precision : W'W."""
    (responses, size), count = whitening.shape, len(entries)
    for a in range(count + 1):
        form[a, count] = 0.0
    for r in range(responses):
        residual = 0.0
        for j in range(np.uint64(size - responses + r + 1)):
            residual += whitening[r, j] * values[j]
        for a in range(count):
            form[a, count] += whitening[r, entries[a]] * residual
        form[count, count] += residual * residual
    for a in range(count):
        form[count, a] = form[a, count]
        for b in range(count):
            form[a, b] = precision[entries[a], entries[b]]


@inner
def _sweep(form: Floats, pivots: int, count: int) -> float:
    """The sweep operator on the first `pivots` of `count` variables. Gives the log of their determinant.

    Their block becomes minus its inverse, the rest becomes the form with them summed out, and between
    the two is minus their regression on the rest.
    """
    total = 0.0
    for p in range(pivots):
        inverse = 1.0 / form[p, p]
        total -= math.log(inverse) if inverse > 0.0 else np.nan
        for a in range(count + 1):
            if a != p:
                share = form[a, p] * inverse
                for b in range(count + 1):
                    form[a, b] -= share * form[p, b]
                form[a, p] = share
        for b in range(count + 1):
            form[p, b] = form[b, p]
        form[p, p] = -inverse
    return total


@inner
def _add_form(form: Floats, cells: Ints, begin: int, factor: float, band: Floats, slope: Floats) -> None:
    """Add the part of a row's form from variable `begin` on to the system of all the cells."""
    for a in range(begin, len(cells)):
        slope[cells[a]] += factor * form[a, len(cells)]
        for b in range(begin, a + 1):
            band[min(cells[a], cells[b]), abs(cells[a] - cells[b])] += factor * form[a, b]


@inner
def _add_weighted(form: Floats, cells: Ints, absent: int, weight: float, band: Floats, slope: Floats) -> None:
    """Add a row's f(observed)^w f(missing | observed), from a form whose first `absent` variables are responses."""
    _add_form(form, cells, 0, 1.0, band, slope)
    if weight < 1.0 and absent < len(cells):
        _sweep(form, absent, len(cells))
        _add_form(form, cells, absent, weight - 1.0, band, slope)


@kernel
def _add_rows(
    values: Floats,
    numbers: Ints,
    places: Ints,
    modelled: Flags,
    path: Labels,
    whitening: Floats,
    precision: Floats,
    weight: float,
    band: Floats,
    slope: Floats,
) -> None:
    """Add each modelled row to the system of all the cells.

    numbers : (n × cells,) each cell's place in the system, or -1. places : (M,) see `_places`.
    """
    (responses, size), stride = whitening.shape[1:], len(numbers) // len(values)
    entries, cells, form = np.empty(size, np.int64), np.empty(size, np.int64), np.empty((size + 1, size + 1))
    for step in range(len(values)):
        count = absent = 0
        for j in range(size - 1 if modelled[step] else 0, 0, -1):
            number = numbers[step * stride + places[j]]
            entries[count], cells[count] = j, number
            count, absent = count + (number >= 0), absent + ((number >= 0) & (j >= size - responses))
        if count == 0:
            continue
        _quadratic(whitening[path[step]], precision[path[step]], values[step], entries[:count], form)
        _add_weighted(form, cells[:count], absent, weight, band, slope)


@inner
def _solve_noisily(band: Floats, slope: Floats, count: int) -> None:
    """Factor a full band of `count` cells. Replace its last column of normal variates with the cells' changes."""
    for i in range(count):
        root = math.sqrt(band[i, 0])
        for k in range(count - i):
            band[i, k] /= root
        slope[i] /= root
        band[i, -1] -= slope[i]
        for k in range(1, count - i):
            slope[i + k] -= band[i, k] * slope[i]
            for far in range(k, count - i):
                band[i + k, far - k] -= band[i, k] * band[i, far]
    for i in range(count - 1, -1, -1):
        for k in range(1, count - i):
            band[i, -1] -= band[i, k] * band[i + k, -1]
        band[i, -1] /= band[i, 0]


@kernel
def _draw_rows(
    values: Floats,
    drawn: Flags,
    path: Labels,
    whitening: Floats,
    precision: Floats,
    weight: float,
    rng: np.random.Generator,
) -> None:
    """Redraw the entries `drawn` of rows u with no lags, in place. Each row is then a system of its own."""
    responses, size = whitening.shape[1:]
    entries, falling = np.empty(size, np.int64), np.empty(size, np.int64)
    form, band, slope = np.empty((size + 1, size + 1)), np.empty((size, size + 1)), np.empty(size)
    for step, state in enumerate(path):
        count = absent = 0
        for j in range(size - 1, 0, -1):
            entries[count] = j
            count, absent = count + drawn[step, j], absent + (drawn[step, j] & (j >= size - responses))
        if count == 0:
            continue
        for i in range(count):
            falling[i], standard = count - 1 - i, 1.0 * (i < count - absent)
            for k in range(1, count):
                band[i, k] = 0.0
            band[i, 0], band[i, -1] = standard, rng.standard_normal()
            slope[i] = standard * values[step, entries[count - 1 - i]]
        _quadratic(whitening[state], precision[state], values[step], entries[:count], form)
        _add_weighted(form, falling[:count], absent, weight, band, slope)
        for i in range(count):
            band[i, 0] *= 1.0 + _RIDGE
        _solve_noisily(band, slope, count)
        for i in range(count):
            values[step, entries[i]] += band[falling[i], -1]


def _places(size: int, cells: int, order: int, responses: int) -> Ints:
    """Where each entry of u lies among all the steps' cells, counted from its own step's first."""
    result = np.zeros((order + 1, size), np.int64)
    gaps.lay_out(result, np.arange(-order * cells, cells).reshape(order + 1, cells), order, responses)
    return result[-1]


def draw_cells(
    wide: gaps.Wide, path: Labels, whitening: Floats, order: int, weight: float, rng: np.random.Generator
) -> Floats:
    """The cells (T, covariates + d) with all the missing ones drawn jointly, but for those of idle steps.

    Covariates, and the first lags of a sequence, are standard normal a priori.
    """
    if order > 0:
        return _draw_linked(wide, path, whitening, order, weight, rng)
    values, drawn = wide.values.copy(), (wide.doubts != 0) & (wide.kinds != gaps.IDLE)[:, None]
    _draw_rows(values, drawn, path, whitening, whitening.mT @ whitening, weight, rng)
    return values[:, 1:]


def _draw_linked(
    wide: gaps.Wide, path: Labels, whitening: Floats, order: int, weight: float, rng: np.random.Generator
) -> Floats:
    """`draw_cells` where lags may link the steps. The cells' precision matrix is banded."""
    responses, size = whitening.shape[1:]
    covariates, modelled = size - 1 - (order + 1) * responses, wide.kinds == gaps.MODELLED
    cells, missing = (gaps.cells_of(part, covariates, responses) for part in (wide.values, wide.doubts))
    drawn, width = np.flatnonzero((missing != 0) & (wide.kinds != gaps.IDLE)[:, None]), cells.shape[1]
    if len(drawn) == 0:
        return cells
    steps, numbers = drawn // width, np.full(cells.size, -1)
    numbers[drawn] = np.arange(len(drawn))
    reach = np.convolve(np.bincount(steps), np.ones(order + 1, np.int64)).max()  # The most cells in one row.
    band, standard = np.zeros((len(drawn), reach)), (drawn < steps * width + covariates) | ~modelled[steps]
    band[:, 0], slope = standard, standard * cells.take(drawn)
    values, places = np.ascontiguousarray(wide.values), _places(size, width, order, responses)
    _add_rows(
        values, numbers, places, modelled, path, whitening, whitening.mT @ whitening, weight, band, slope
    )
    band[:, 0] *= 1.0 + _RIDGE
    factor = cholesky_banded(band.T, overwrite_ab=True, lower=True, check_finite=False)
    whitened = rng.standard_normal(len(drawn)) - dtbtrs(factor, slope, uplo="L")[0]
    cells.put(drawn, cells.take(drawn) + dtbtrs(factor, whitened, uplo="L", trans="T")[0])
    return cells


@inner
def _add_outer(values: Floats, factor: float, gram: Floats) -> None:
    for i in range(len(values)):
        scaled = factor * values[i]
        for j in range(i + 1):
            gram[i, j] += scaled * values[j]


@kernel
def expect_rows(
    rows: Floats, labels: Labels, whitening: Floats, precision: Floats, whole: float
) -> tuple[Floats, Floats]:
    """For rows [u, doubt] with missing responses: each state's sum of −log f, and of the expected u u'.

    f is the density of the observed responses, less the constant of a complete row. Both sums give a held
    row's own u the weight `whole`, and its observed part 1 − whole. Only lower triangles are filled.
    """
    states, responses, size = whitening.shape
    losses, grams = np.zeros(states), np.zeros((states, size, size))
    entries, form, mean = np.empty(size, np.int64), np.empty((size + 1, size + 1)), np.empty(size)
    for step, state in enumerate(labels):
        count, factor, gram = 0, 1.0, grams[state]
        for j in range(size):
            mean[j], entries[count] = rows[step, j], j
            count += j >= size - responses and rows[step, size + j] != 0.0
        _quadratic(whitening[state], precision[state], mean, entries[:count], form)
        if rows[step, size + entries[0]] == gaps.HELD:
            factor, losses[state] = 1.0 - whole, losses[state] + 0.5 * whole * form[count, count]
            _add_outer(mean, whole, gram)
        if factor != 0.0:
            losses[state] += 0.5 * factor * (_sweep(form, count, count) + form[count, count])
            for a in range(count):
                mean[entries[a]] -= form[a, count]
                for b in range(a + 1):
                    gram[entries[a], entries[b]] -= factor * form[a, b]
            _add_outer(mean, factor, gram)
    return losses, grams
