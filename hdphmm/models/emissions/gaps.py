"""The rows of linear-Gaussian data in which cells, lags or covariates are missing.

Such a wide row is [groups, kind, u, doubt]. The groups are a row as `gram` has it, with missing values
filled in. u = [1, covariates, lags, responses] holds each value once, and `doubt` has an entry for each:

0 : the value is known.
above 0 : the likelihood sums it out. For a regressor this is the standard deviation of its normal prior,
    whose mean is 0 for a covariate and the entry of u for a lag.
HELD : the value was drawn, and the likelihood takes it as it is. A lag ties two steps together, so an
    autoregression holds all its missing values while it is being fitted.
"""

from typing import NamedTuple

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.compiled import kernel
from hdphmm.models.emissions.gram import Shape
from hdphmm.models.emissions.spikes import as_lags
from hdphmm.models.emissions.units import LAGS

HELD = -1.0
GIVEN, MODELLED, IDLE = 0.0, 1.0, 2.0
"""The kinds of step: a lag from which an autoregression starts; ordinary; missing, and needed by no other."""

LONGEST_GAP = 16
"""The most wholly missing steps, besides its lags, that a fit carries an autoregression across."""

MEMORY = 32
"""How many steps back the guess at a missing lag may look."""


class Wide(NamedTuple):
    """Views of the parts of wide rows."""

    groups: Floats
    kinds: Floats
    values: Floats
    doubts: Floats


def split(rows: Floats, shape: Shape) -> Wide:
    """The parts of wide rows. Any columns after them are left alone."""
    start, size = shape.groups * shape.width + 1, shape.regressors + shape.groups * shape.responses
    values, doubts = rows[:, start : start + size], rows[:, start + size : start + 2 * size]
    return Wide(rows[:, : start - 1], rows[:, start - 1], values, doubts)


def wide_rows(cells: Floats, offsets: Ints, shape: Shape, order: int, variation: Floats) -> Floats:
    """The rows of standardised cells (T, covariates + d), with all that is missing summed out.

    variation : that of the responses' `Units`. Only a wholly missing step's row depends on later ones.
    """
    size, starts = shape.groups * shape.responses, offsets[:-1].repeat(np.diff(offsets))
    covariates, missing = cells.shape[1] - size, np.isnan(cells)
    rows = np.zeros((len(cells), shape.groups * shape.width + 1 + 2 * (shape.regressors + size)))
    wide = split(rows, shape)
    wide.kinds[:] = step_kinds(missing[:, covariates:].sum(axis=1) < size, offsets, order)
    filled, doubts = np.nan_to_num(cells), missing.astype(float)
    filled[:, covariates:], doubts[:, covariates:] = _guesses(cells[:, covariates:], starts, variation)
    wide.values[:, 0] = 1.0
    lay_out(wide.values, np.where(missing, filled, as_lags(cells, offsets)) if order else filled, order, size)
    wide.values[:, 1 : 1 + covariates], wide.values[:, -size:] = np.hsplit(filled, [covariates])
    lay_out(wide.doubts, doubts, order, size)
    return rows


def step_kinds(seen: Flags, offsets: Ints, order: int) -> Floats:
    """The kind of each step, given whether it has an observed response.

    After a long gap an autoregression starts again, as at the start of a sequence. Values held across the
    gap would say next to nothing, and would keep alive states that hold nothing else.
    """
    steps, lengths = np.arange(len(seen)), np.diff(offsets)
    starts, stops = offsets[:-1].repeat(lengths), offsets[1:].repeat(lengths)
    before = np.maximum.accumulate(np.where(seen, steps, starts - 1))
    after = np.minimum.accumulate(np.where(seen, steps, stops)[::-1])[::-1]
    bridged = (after < stops) & (order > 0) & (after - before - 1 <= LONGEST_GAP + order)
    given = (steps < starts + order) | (~seen & ~bridged & (after < stops) & (after - steps <= order))
    return np.where(given, GIVEN, np.where(seen | bridged, MODELLED, IDLE))


def _guesses(values: Floats, starts: Ints, variation: Floats) -> tuple[Floats, Floats]:
    """The mean and standard deviation of each value given its column's latest observed one, (T, d) each."""
    steps = np.arange(len(values))[:, None]
    latest = np.maximum.accumulate(np.where(np.isnan(values), -1, steps), axis=0)
    ages = np.where(latest >= starts[:, None], np.minimum(steps - latest, MEMORY + 1), MEMORY + 1)
    losses = [[0.0, *np.interp(np.arange(1, MEMORY + 1), LAGS, own**2), 1.0] for own in variation]
    loss = np.array(losses)[np.arange(values.shape[1]), ages]  # One less the correlation.
    means = (1.0 - loss) * np.nan_to_num(np.take_along_axis(values, latest, axis=0))
    return means, np.sqrt(loss * (2.0 - loss))


def lay_out(target: np.ndarray, cells: np.ndarray, order: int, size: int) -> None:
    """Copy something about each cell (T, covariates + `size`) to wherever u has that cell."""
    covariates = cells.shape[1] - size
    target[:, 1 : 1 + covariates], target[:, -size:] = cells[:, :covariates], cells[:, covariates:]
    for lag in range(1, order + 1):
        start = 1 + covariates + (lag - 1) * size
        target[lag:, start : start + size] = cells[:-lag, covariates:]


def put_missing(wide: Wide, cells: Floats, order: int, size: int) -> None:
    """`lay_out` for the missing cells alone. A known one's lag may differ from it: see `as_lags`."""
    drawn, missing = (
        np.full(wide.values.shape, np.nan),
        cells_of(wide.doubts, cells.shape[1] - size, size) != 0,
    )
    lay_out(drawn, np.where(missing, cells, np.nan), order, size)
    np.copyto(wide.values, drawn, where=~np.isnan(drawn))


def cells_of(source: Floats, covariates: int, size: int) -> Floats:
    """The reverse of `lay_out`."""
    return np.concatenate([source[:, 1 : 1 + covariates], source[:, -size:]], axis=1)


def residuals(wide: Wide, path: Labels, coefficients: Floats, factors: Floats) -> Floats:
    """Each observed response's residual over its standard deviation, (n, d).

    They are not whitened, as that would spread the noise of the drawn values over all the columns.
    """
    regressors = coefficients.shape[2]
    result, deviations = wide.values[:, regressors:].copy(), np.linalg.norm(factors, axis=2)
    for state, own in enumerate(coefficients):
        steps = np.flatnonzero(path == state)
        result[steps] = (result[steps] - wide.values[steps, :regressors] @ own.T) / deviations[state]
    return np.where((wide.doubts[:, regressors:] == 0) & (wide.kinds == MODELLED)[:, None], result, np.nan)


@kernel
def fill_groups(
    rows: Floats, groups: int, regressors: int, responses: int, weight: float, partial: bool
) -> None:
    """Write the groups of wide rows from their u. One that is partly observed is left empty unless `partial`.

    A group that is all held must have weight 1, so it is scaled up by 1 / weight.
    """
    width, size = 1 + regressors + responses, regressors + groups * responses
    start = groups * width + 1
    for step in range(len(rows)):
        for group in range(groups):
            own, known = start + regressors + group * responses, 0
            for r in range(responses):
                known += rows[step, own + size + r] == 0.0
            count = 1.0 if known == responses or (partial and known > 0) else 0.0
            if known == 0 and rows[step, own + size] == HELD:
                count = 1.0 / weight
            count *= rows[step, start - 1] == MODELLED
            rows[step, group * width], root = count, np.sqrt(count)
            for j in range(regressors):
                rows[step, group * width + 1 + j] = root * rows[step, start + j]
            for r in range(responses):
                rows[step, group * width + 1 + regressors + r] = root * rows[step, own + r]
