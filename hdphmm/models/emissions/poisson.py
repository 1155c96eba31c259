"""Poisson emissions for counts."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from hdphmm.arrays import Floats, Labels
from hdphmm.compiled import brief, implements, inner, kernel
from hdphmm.data import Column, Sequences
from hdphmm.errors import DataError, ModelError
from hdphmm.models.checks import require_numbers, require_positive
from hdphmm.models.emissions.family import (
    Emission,
    Family,
    certain,
    log_ceiling,
    log_predictive,
    parameter_name,
    shift_row,
)
from hdphmm.urns.rules import log_rising
from hdphmm.variates import log_gamma_variate


@dataclass(frozen=True, eq=False, kw_only=True)
class Poisson(Emission):
    """Counts, with a rate per state and column. Columns are independent given the state.

    Parameters
    ----------
    shape, rate : float or (d,) array, optional
        The gamma prior of a state's rate. By default the shape is 1, and the mean is the column's.

    Examples
    --------
    >>> Poisson(shape=2.0, rate=0.5).shape
    2.0
    """

    shape: ArrayLike | None = None
    rate: ArrayLike | None = None

    def __post_init__(self) -> None:
        require_positive(shape=self.shape, rate=self.rate)

    def bind(self, data: Sequences | None) -> PoissonFamily:
        shape, given = (
            np.asarray(1.0 if value is None else value, float) for value in (self.shape, self.rate)
        )
        if data is None:
            means = np.ones(max(shape.size, given.size))
            columns = tuple(Column(position) for position in range(len(means)))
        else:
            _check_counts(data)
            columns, means = data.columns, np.array([_typical_count(column) for column in data.values.T])
        if not {shape.shape, given.shape} <= {(), means.shape}:
            raise ModelError(
                f"shape and rate must each be one number, or one for each of {len(means)} columns."
            )
        rate = shape / means if self.rate is None else given
        return PoissonFamily(columns, np.concatenate(np.broadcast_arrays(rate, shape, means)[:2]))


def _typical_count(column: Floats) -> float:
    """A mean that is never 0, and that one wild count cannot move."""
    counts = np.sort(column[~np.isnan(column)])
    return float((counts[: max(len(counts) - 1, 1)].sum() + 0.5) / max(len(counts) - 1, 1))


def _check_counts(data: Sequences) -> None:
    require_numbers(data, "Poisson()")
    values = data.values
    if (wrong := (values < 0) | (values % 1 > 0) | (values > 2.0**53)).any():
        step, column = np.argwhere(wrong)[0]
        raise DataError(
            f"Poisson() needs whole counts from 0 to 2^53, but {data.locate(step, column)} holds "
            f"{values[step, column]:g}. Use Gaussian() for measurements."
        )


@dataclass(frozen=True, eq=False)
class PoissonFamily(Family):
    """Rows and statistics are [observed (d), counts (d), −log factorials]; the prior is [rates, shapes].

    Parameters are [−rates, log rates, 1], so that a log-likelihood is their product with a row.
    """

    def encode(self, data: Sequences) -> Floats:
        _check_counts(data)
        counts = np.nan_to_num(data.values)
        return np.ascontiguousarray(
            np.column_stack([~np.isnan(data.values), counts, -gammaln(counts + 1).sum(1)])
        )

    def statistics(self, rows: Floats, labels: Labels, states: int) -> Floats:
        return _sum_rows(rows, labels, states)

    def draw(
        self, statistics: Floats, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> Floats:
        return _parameters(_draw_log_rates(prior + self.weight * statistics[:, :-1], rng))

    def estimate(self, statistics: Floats, prior: Floats) -> Floats:
        logs, size = np.log(prior + self.weight * statistics[:, :-1]), len(self.columns)
        return _parameters(logs[:, size:] - logs[:, :size])

    def log_marginal(self, statistics: Floats, prior: Floats) -> Floats:
        return _log_marginals(statistics, prior, self.weight)

    def log_likelihood(self, rows: Floats, parameters: Floats) -> Floats:
        return rows @ (self.weight * parameters.T)

    def collapse(self, statistics: Floats, prior: Floats) -> PoissonTable:
        return PoissonTable(statistics.copy(), prior, self.weight)

    def log_new_state(self, rows: Floats, prior: Floats) -> Floats:
        return self.log_marginal(rows, prior)

    def residuals(self, rows: Floats, path: Labels, parameters: Floats) -> Floats:
        size = len(self.columns)
        rates = -parameters[path, :size]
        return np.where(rows[:, :size] > 0, (rows[:, size:-1] - rates) / np.sqrt(rates), np.nan)

    def simulate(self, path: Labels, parameters: Floats, rng: np.random.Generator, given: Floats) -> Floats:
        return rng.poisson(-parameters[path, : len(self.columns)]).astype(float)

    def describe(self, parameters: Floats) -> dict[str, Floats]:
        return {parameter_name("rate", self.columns, i): -parameters[:, i] for i in range(len(self.columns))}


def _parameters(log_rates: Floats) -> Floats:
    return np.concatenate([-np.exp(log_rates), log_rates, np.ones((len(log_rates), 1))], axis=1)


@kernel
def _sum_rows(rows: Floats, labels: Labels, states: int) -> Floats:
    result = np.zeros((states, rows.shape[1]))
    for step in range(len(rows)):
        for column in range(rows.shape[1]):
            result[np.uint64(labels[step]), column] += rows[step, column]
    return result


@brief
def _draw_log_rates(posterior: Floats, rng: np.random.Generator) -> Floats:
    size = posterior.shape[1] // 2
    result = np.empty((len(posterior), size))
    for state in range(len(posterior)):
        for i in range(size):
            result[state, i] = log_gamma_variate(posterior[state, size + i], rng) - math.log(
                posterior[state, i]
            )
    return result


@inner
def _log_gamma_poisson(rate: float, shape: float, steps: float, total: float) -> float:
    """The marginal of `total` events in `steps` under a gamma prior, without the factorials."""
    return log_rising(shape, total) - shape * math.log1p(steps / rate) - total * math.log(rate + steps)


@brief
def _log_marginals(statistics: Floats, prior: Floats, weight: float) -> Floats:
    size, result = len(prior) // 2, np.empty(len(statistics))
    for state in range(len(statistics)):
        result[state] = weight * statistics[state, -1]
        for i in range(size):
            steps, total = weight * statistics[state, i], weight * statistics[state, size + i]
            result[state] += _log_gamma_poisson(prior[i], prior[size + i], steps, total)
    return result


class PoissonTable(NamedTuple):
    """Unweighted statistics: whole numbers, so taking a row out is exact."""

    statistics: Floats
    prior: Floats
    weight: float


@implements(log_predictive, PoissonTable)
def _log_predictive(table: PoissonTable, row: Floats, state: int, member: bool) -> float:
    size, weight = len(table.prior) // 2, table.weight
    total = weight * row[-1]
    for i in range(size):
        rate = table.prior[i] + weight * (table.statistics[state, i] - member * row[i])
        shape = table.prior[size + i] + weight * (table.statistics[state, size + i] - member * row[size + i])
        total += _log_gamma_poisson(rate, shape, weight * row[i], weight * row[size + i])
    return total


implements(log_ceiling, PoissonTable)(certain)


@implements(shift_row, PoissonTable)
def _shift_row(table: PoissonTable, row: Floats, state: int, sign: float) -> None:
    for i in range(len(row)):
        table.statistics[state, i] += sign * row[i]
