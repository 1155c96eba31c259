"""Collapsed linear-Gaussian predictives, kept current by rank-one updates. Layouts are those of `gram`."""

import math
from typing import NamedTuple

import numpy as np

from hdphmm.arrays import Floats
from hdphmm.compiled import implements, inner, kernel
from hdphmm.models.emissions.family import log_ceiling, log_predictive, shift_row
from hdphmm.models.emissions.gram import factor_posterior, log_multigamma


class GramTable(NamedTuple):
    """The posterior of every cell: a state's group, at index state × groups + group."""

    factors: Floats  # (cells, m, m)
    dofs: Floats  # (cells,)
    constants: Floats  # (cells, 2): `_constant` for adding, and for taking out, a row of count 1
    work: Floats  # (m,)
    trial: Floats  # (m, m)
    log_units: Floats  # (groups,)
    blur: Floats  # (groups, responses): the standard deviation of rounding errors
    rounded: bool
    weight: float
    responses: int


@inner
def _constant(table: GramTable, cell: int, change: float) -> float:
    """The part of the change in the log marginal that depends on the row only through its weighted count."""
    dof, size = table.dofs[cell], len(table.work)
    total = log_multigamma(dof + change, table.responses) - log_multigamma(dof, table.responses)
    for i in range(size - table.responses, size):
        total -= change * math.log(table.factors[cell, i, i])
    return total + change * table.log_units[cell % len(table.log_units)]


@inner
def _refresh(table: GramTable, cell: int) -> None:
    table.constants[cell, 0] = _constant(table, cell, table.weight)
    table.constants[cell, 1] = _constant(table, cell, -table.weight)


@kernel
def gram_table(
    statistics: Floats, prior: Floats, weight: float, log_units: Floats, blur: Floats
) -> GramTable:
    """The table of states with these statistics."""
    groups, responses = blur.shape
    cells, length = len(statistics) * groups, len(prior) // groups
    size = round(math.sqrt(length - 1))
    factors, dofs, constants = np.zeros((cells, size, size)), np.empty(cells), np.empty((cells, 2))
    work, trial = np.empty(size), np.empty((size, size))
    table = GramTable(
        factors, dofs, constants, work, trial, log_units, blur, bool(blur.any()), weight, responses
    )
    for cell in range(cells):
        start = cell % groups * length
        dofs[cell] = factor_posterior(
            statistics[cell // groups, start:], prior[start:], weight, factors[cell]
        )
        _refresh(table, cell)
    return table


@inner
def _rotate(factor: Floats, vector: Floats, sign: float) -> None:
    """Add or subtract the outer product of `vector`, which is used up, in a Cholesky factor."""
    for j in range(len(vector)):
        pivot = np.sqrt(factor[j, j] ** 2 + sign * vector[j] ** 2)
        cosine, sine = pivot / factor[j, j], vector[j] / factor[j, j]
        factor[j, j] = pivot
        for i in range(j + 1, len(vector)):
            before = factor[i, j]
            factor[i, j] = (before + sign * sine * vector[i]) / cosine
            vector[i] = (vector[i] - sine * before) / cosine


@inner
def _shift_factor(table: GramTable, factor: Floats, row: Floats, group: int, sign: float) -> None:
    """Add or subtract one group of a row: one rank-one update, and one more per rounded response."""
    size, work, root = len(table.work), table.work, math.sqrt(table.weight)
    base = group * (size + 1)
    for i in range(size):
        work[i] = root * row[base + 1 + i]
    _rotate(factor, work, sign)
    for r in range(table.responses if table.rounded else 0):
        for i in range(size):
            work[i] = root * row[base + 1] * table.blur[group, r] * (i == size - table.responses + r)
        _rotate(factor, work, sign)


@inner
def _growth(table: GramTable, row: Floats, cell: int, group: int, sign: float) -> tuple[float, float]:
    """The factors by which a row changes the determinant of the regressors' block, and of the whole."""
    size, work, factors, partial, whole = len(table.work), table.work, table.factors, 1.0, 1.0
    if table.rounded:
        for i in range(size):
            for j in range(size):
                table.trial[i, j] = factors[cell, i, j]
        _shift_factor(table, table.trial, row, group, sign)
    for i in range(size):
        if table.rounded:
            whole *= (table.trial[i, i] / factors[cell, i, i]) ** 2
        else:
            value = row[group * (size + 1) + 1 + i]
            for j in range(i):
                value -= factors[cell, i, j] * work[j]
            work[i] = value / factors[cell, i, i]
            whole += sign * table.weight * work[i] ** 2
        partial = whole if i < size - table.responses else partial
    return partial, whole


@implements(log_predictive, GramTable)
def _log_predictive(table: GramTable, row: Floats, state: int, member: bool) -> float:
    groups, sign, total = len(table.log_units), -1.0 if member else 1.0, 0.0
    for group in range(groups):
        cell, count = state * groups + group, row[group * (len(table.work) + 1)]
        if count == 0.0:
            continue
        partial, whole = _growth(table, row, cell, group, sign)
        if not whole > 1e-6:
            return np.nan
        change = sign * table.weight * count
        total += table.constants[cell, int(member)] if count == 1.0 else _constant(table, cell, change)
        total -= 0.5 * table.responses * math.log(partial)
        total -= 0.5 * (table.dofs[cell] + change) * math.log(whole / partial)
    return sign * total


@implements(log_ceiling, GramTable)
def _log_ceiling(table: GramTable, row: Floats, state: int) -> float:
    groups, total = len(table.log_units), 0.0
    for group in range(groups):
        count = row[group * (len(table.work) + 1)]
        total += table.constants[state * groups + group, 0] if count == 1.0 else np.inf if count else 0.0
    return total


@implements(shift_row, GramTable)
def _shift_row(table: GramTable, row: Floats, state: int, sign: float) -> None:
    groups = len(table.log_units)
    for group in range(groups):
        cell = state * groups + group
        _shift_factor(table, table.factors[cell], row, group, sign)
        table.dofs[cell] += sign * table.weight * row[group * (len(table.work) + 1)]
        _refresh(table, cell)
