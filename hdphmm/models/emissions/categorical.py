"""Categorical emissions for symbols."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats, Labels
from hdphmm.compiled import implements, kernel, part
from hdphmm.data import Column, Sequences
from hdphmm.data.sequences import listing
from hdphmm.errors import DataError, ModelError
from hdphmm.models.checks import require_positive
from hdphmm.models.emissions.family import Emission, Family, certain, log_ceiling, log_predictive, shift_row
from hdphmm.urns.rules import log_rising
from hdphmm.variates import log_dirichlet_in_place, slice_step

_MOST_SYMBOLS = 100_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Categorical(Emission):
    """One column of symbols, with a distribution over them per state.

    Parameters
    ----------
    symbols : int or list, optional
        The symbols, or a count n for 0 to n − 1. Declare them to give mass to any that the training data
        lack. By default they are those in the data.
    concentration : float, optional
        The Dirichlet prior's weight on each symbol. By default the weights follow the symbols' overall
        frequencies, and their total is learned.

    Examples
    --------
    >>> Categorical(symbols=["a", "c", "g", "t"], concentration=0.5).concentration
    0.5
    """

    symbols: int | Sequence[Hashable] | None = None
    concentration: float | None = None

    def __post_init__(self) -> None:
        require_positive(concentration=self.concentration)

    def takes_symbols(self, column: Hashable) -> bool:
        return True

    def bind(self, data: Sequences | None) -> CategoricalFamily:
        if data is not None and len(data.columns) != 1:
            raise DataError(
                f"Categorical() models one column, but the data were understood as {len(data.whole)} steps of "
                f"{len(data.columns)} columns. Give many sequences as a list, or use Independent() for a table."
            )
        symbols = self._symbols(data)
        if len(set(symbols)) != len(symbols) or not 0 < len(symbols) <= _MOST_SYMBOLS:
            raise ModelError(
                f"symbols must be 1 to {_MOST_SYMBOLS:,} distinct values, not {listing(symbols)}."
            )
        column = Column(0) if data is None else data.columns[0]
        numeric = column.symbols is None and all(isinstance(symbol, int | float) for symbol in symbols)
        columns = (Column(column.name, None if numeric else symbols),)
        counts = np.ones(len(symbols))
        if data is not None:
            counts += sum(
                data.scan(lambda own: np.bincount(_codes(own, symbols) + 1, minlength=len(symbols) + 1)[1:])
            )
        prior = (
            counts / counts.sum()
            if self.concentration is None
            else np.full(len(symbols), float(self.concentration))
        )
        ranks = np.argsort(np.argsort(-counts, kind="stable")).astype(np.int32)
        return CategoricalFamily(columns, prior, symbols, self.concentration is None, ranks)

    def _symbols(self, data: Sequences | None) -> tuple[Any, ...]:
        if isinstance(self.symbols, int | np.integer):
            return tuple(range(min(self.symbols, _MOST_SYMBOLS + 1)))
        if self.symbols is not None:
            return tuple(
                symbol.item() if isinstance(symbol, np.generic) else symbol for symbol in self.symbols
            )
        if data is None:
            raise ModelError("Without data, Categorical() needs its `symbols`.")
        if data.columns[0].symbols is not None:
            return data.columns[0].symbols
        values = np.unique(np.concatenate(data.scan(_distinct)))[: _MOST_SYMBOLS + 1]
        return tuple(int(value) if value % 1 == 0 else value for value in values.tolist())


def _distinct(data: Sequences) -> Floats:
    return np.unique(data.values[~np.isnan(data.values)])[: _MOST_SYMBOLS + 1]


def _codes(data: Sequences, symbols: tuple[Any, ...]) -> np.ndarray:
    """Each step's position among the symbols, or -1 where it is missing."""
    codes, values = pd.factorize(data.values[:, 0])
    named = data.columns[0].symbols
    if (huge := np.abs(data.values[:, 0]) >= 2**53).any():
        raise DataError(
            f"{data.locate(int(huge.argmax()), 0)} holds a number too large to tell from its neighbours. "
            "Give such symbols as text, or as a pandas Categorical."
        )
    found = values.tolist() if named is None else [named[int(code)] for code in values]
    position = {symbol: code for code, symbol in enumerate(symbols)}
    for code, symbol in enumerate(found):
        if symbol not in position:
            raise DataError(
                f"{data.locate(int(np.argmax(codes == code)), 0)} holds {symbol!r}, which is not among the "
                f"symbols {listing(symbols)}. Declare it with Categorical(symbols=...)."
            )
    return np.array([*(position[symbol] for symbol in found), -1])[codes]


@dataclass(frozen=True, eq=False)
class CategoricalFamily(Family):
    """A row is a symbol's position, or -1. Statistics are counts, and parameters are log probabilities."""

    symbols: tuple[Any, ...]
    learned: bool
    ranks: Labels  # Of each symbol's frequency, from 0 for the commonest.

    def encode(self, data: Sequences) -> Floats:
        return _codes(data, self.symbols).astype(float)[:, None].copy()

    def first_labels(self, rows: Floats) -> Labels:
        """A state per symbol, commonest first. Merges then find classes of symbols, as in text; splits do not."""
        return np.append(self.ranks, np.int32(0))[rows[:, 0].astype(np.intp)]

    def statistics(self, rows: Floats, labels: Labels, states: int) -> Floats:
        return _count_symbols(rows, labels, states, len(self.symbols))

    def draw(
        self, statistics: Floats, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> Floats:
        return draw_log_probabilities(prior + self.weight * statistics, rng)

    def estimate(self, statistics: Floats, prior: Floats) -> Floats:
        posterior = prior + self.weight * statistics
        return np.log(posterior / posterior.sum(axis=1, keepdims=True))

    def update_prior(
        self, prior: Floats, statistics: Floats, parameters: Floats, rng: np.random.Generator
    ) -> Floats:
        # This integrates the parameters out, which is sound because `draw` ignores the current ones.
        return _rescale_prior(statistics, prior, self.weight, rng) if self.learned else prior

    def log_marginal(self, statistics: Floats, prior: Floats) -> Floats:
        return _log_marginals(statistics, prior, self.weight)

    def log_likelihood(self, rows: Floats, parameters: Floats) -> Floats:
        codes = rows[:, 0].astype(np.intp)
        if len(rows) < len(self.symbols):
            return np.ascontiguousarray(parameters[:, codes].T) * (self.weight * (rows >= 0))
        return np.vstack([self.weight * parameters.T, np.zeros(len(parameters))]).take(codes, axis=0)

    def collapse(self, statistics: Floats, prior: Floats) -> CategoricalTable:
        return CategoricalTable(statistics.copy(), statistics.sum(axis=1), prior, prior.sum(), self.weight)

    def log_new_state(self, rows: Floats, prior: Floats) -> Floats:
        return self.collapsed_new_state(rows, prior)

    def simulate(self, path: Labels, parameters: Floats, rng: np.random.Generator, given: Floats) -> Floats:
        codes, uniforms = np.empty(len(path), np.intp), rng.random(len(path))
        for state in np.unique(path):
            steps, cumulative = path == state, np.cumsum(np.exp(parameters[state]))
            codes[steps] = np.searchsorted(cumulative, uniforms[steps] * cumulative[-1])
        values = codes if self.columns[0].symbols is not None else np.array(self.symbols)[codes]
        return values.astype(float)[:, None]

    def describe(self, parameters: Floats) -> dict[str, Floats]:
        return {f"p[{symbol}]": np.exp(parameters[:, code]) for code, symbol in enumerate(self.symbols)}


@kernel
def _count_symbols(rows: Floats, labels: Labels, states: int, symbols: int) -> Floats:
    counts = np.zeros((states, symbols))
    for step in range(len(rows)):
        if rows[step, 0] >= 0:
            counts[labels[step], int(rows[step, 0])] += 1.0
    return counts


@kernel
def draw_log_probabilities(posterior: Floats, rng: np.random.Generator) -> Floats:
    """Replace each row of concentrations with the logs of a Dirichlet variate."""
    for state in range(len(posterior)):
        log_dirichlet_in_place(posterior[state], rng)
    return posterior


@part
def _log_dirichlet_multinomial(counts: Floats, prior: Floats, factor: float, weight: float) -> float:
    """One state's marginal, with the prior's weights multiplied by `factor`."""
    total, steps, mass = 0.0, 0.0, 0.0
    for symbol in range(len(prior)):
        total += log_rising(factor * prior[symbol], weight * counts[symbol])
        steps, mass = steps + counts[symbol], mass + prior[symbol]
    return total - log_rising(factor * mass, weight * steps)


@kernel
def _log_marginals(statistics: Floats, prior: Floats, weight: float) -> Floats:
    result = np.empty(len(statistics))
    for state in range(len(statistics)):
        result[state] = _log_dirichlet_multinomial(statistics[state], prior, 1.0, weight)
    return result


@part
def _log_mass_density(x: float, given: tuple[Floats, Floats, float]) -> float:
    """The density of the log of the prior's total, at x from now.

    Its hyperprior is exponential with a mean of half the number of symbols. That stops states from being
    so alike that any number of them fits equally well.
    """
    statistics, prior, weight = given
    factor = math.exp(x)
    total = x - 2.0 * factor * prior.sum() / len(prior)
    for state in range(len(statistics)):
        total += _log_dirichlet_multinomial(statistics[state], prior, factor, weight)
    return total


@kernel
def _rescale_prior(statistics: Floats, prior: Floats, weight: float, rng: np.random.Generator) -> Floats:
    return prior * math.exp(slice_step(_log_mass_density, (statistics, prior, weight), 1.0, rng))


class CategoricalTable(NamedTuple):
    """Unweighted counts per state and symbol, and their sums."""

    counts: Floats
    totals: Floats
    prior: Floats
    mass: float
    weight: float


@implements(log_predictive, CategoricalTable)
def _log_predictive(table: CategoricalTable, row: Floats, state: int, member: bool) -> float:
    if row[0] < 0:
        return 0.0
    symbol, weight = int(row[0]), table.weight
    own = table.prior[symbol] + weight * (table.counts[state, symbol] - member)
    every = table.mass + weight * (table.totals[state] - member)
    return math.log(own / every) if weight == 1.0 else log_rising(own, weight) - log_rising(every, weight)


implements(log_ceiling, CategoricalTable)(certain)


@implements(shift_row, CategoricalTable)
def _shift_row(table: CategoricalTable, row: Floats, state: int, sign: float) -> None:
    if row[0] >= 0:
        table.counts[state, int(row[0])] += sign
        table.totals[state] += sign
