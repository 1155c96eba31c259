"""A forecast, and the ways to read it."""

from __future__ import annotations  # Or `inspect.signature` fails on names imported only for type checking.

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats, Ints, Labels
from hdphmm.data import Column, Sequences
from hdphmm.data.sequences import listing, positions
from hdphmm.errors import ModelError
from hdphmm.models.simulation import as_data, decode
from hdphmm.posterior.display import table_text
from hdphmm.posterior.new_data import by_state
from hdphmm.posterior.tables import interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """Draws of the steps that follow the data, as `Posterior.forecast` returns them.

    Summaries come in the data's kind of container, under the continued index. In arrays, the forecasts of
    many sequences lie end to end. Covariates are left out.

    Attributes
    ----------
    values : (draw, step, column) array
        The draws, with each symbol as its code.
    paths : (draw, step) array
        Their states. Labels from the last column of `probabilities` up are states that the data never visited.
    """

    future: Sequences
    past: Sequences
    owners: Ints
    columns: tuple[Column, ...]
    values: Floats
    paths: Labels
    state_probabilities: Floats
    regimes: Ints

    def __repr__(self) -> str:
        return f"Forecast from {len(self.values):,} draws, with 90% intervals\n{table_text(self.summary())}"

    @property
    def draws(self) -> np.ndarray:
        """The simulated values or symbols, (draw, step), with a last axis if there are several columns."""
        flat = decode(self.values.reshape(-1, len(self.columns)), self.columns)
        return flat.reshape(*self.paths.shape, *flat.shape[1:])

    @property
    def probabilities(self) -> Any:
        """Step × state probabilities, with the columns of `Posterior.probabilities`."""
        return by_state(self.future, self.state_probabilities)

    @property
    def mean(self) -> Any:
        """The mean of each numeric column. A state not yet seen has heavy tails, so `median` is steadier."""
        return self._wrap(self._numbers().mean(axis=0))

    @property
    def median(self) -> Any:
        """The median of each numeric column."""
        return self._wrap(interval(self._numbers(), 0.5, drawn=True)[0])

    def interval(self, level: float = 0.9) -> tuple[Any, Any]:
        """The lower and upper ends of each numeric column's central interval of probability `level`."""
        _, low, high = interval(self._numbers(), level, drawn=True)
        return self._wrap(low), self._wrap(high)

    def symbols(self, column: Hashable = None) -> Any:
        """Step × symbol probabilities of a column of symbols or whole numbers; by default, the first such."""
        names = [own.name for own in self.columns]
        place = int(np.argmin(self._numeric)) if column is None else positions([column], names)[0]
        labels, shares = self.symbol_shares(place)
        return self.future.wrap(shares, columns=pd.Index(labels, name="symbol", tupleize_cols=False))

    def symbol_shares(self, place: int) -> tuple[list[Any], Floats]:
        """The symbols of the column at this position, and the share of the draws that has each, (step, symbol)."""
        codes, symbols = self.values[..., place], self.columns[place].symbols
        if symbols is None:
            if (codes % 1).any():
                raise ModelError(f"Column {self.columns[place].name!r} holds measurements. Use interval().")
            symbols = tuple(int(value) for value in np.unique(codes))
            codes = np.searchsorted(symbols, codes).astype(float)
        steps = len(self.future)
        cells = np.arange(steps) * len(symbols) + codes.reshape(-1, steps).astype(np.int64)
        counts = np.bincount(cells.ravel(), minlength=steps * len(symbols))
        return list(symbols), counts.reshape(steps, -1) / len(cells)

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """A row per step: each number's median and interval, and the likeliest symbol and state."""
        table: dict[Any, Any] = {}
        for place, column in enumerate(self.columns):
            lead = "" if len(self.columns) == 1 else f"{column.name} "
            if column.symbols is None:
                ends = interval(self.values[..., place], level, drawn=True)
                table |= {lead + name: own for name, own in zip(("median", "low", "high"), ends, strict=True)}
            else:
                symbols, shares = self.symbol_shares(place)
                table[lead + "symbol"] = [symbols[code] for code in shares.argmax(axis=1)]
                table[lead + "probability"] = shares.max(axis=1)
        table["state"] = self.state_probabilities.argmax(axis=1)
        index = self.future.joined_index()
        if self.future.n_sequences == 1:
            return pd.DataFrame(table, index)
        name = "sequence" if self.future.sequence_name is None else self.future.sequence_name
        names = pd.Index(self.future.names, name=name, tupleize_cols=False).repeat(
            np.diff(self.future.offsets)
        )
        return pd.DataFrame(table, pd.MultiIndex.from_arrays([names, index]))

    def plot(self, columns: Any = None, sequence: Hashable = None, history: int | None = None) -> Figure:
        """Draw the fan: the end of the data, then the median and 50, 80 and 95% intervals, above the states.

        Parameters
        ----------
        columns : name or list of names, optional
            A panel for each. By default the first six.
        sequence : name, optional
            By default the first.
        history : int, optional
            How many of the data's last steps to show. By default three times the forecast's, and at least 50.
        """
        from hdphmm.posterior.predictive_plots import fan_figure

        return fan_figure(self, columns, sequence, history)

    @property
    def _numeric(self) -> list[bool]:
        return [column.symbols is None for column in self.columns]

    def _numbers(self) -> Floats:
        if not any(self._numeric):
            names = listing([column.name for column in self.columns])
            raise ModelError(f"Column {names} holds symbols, which have no mean or interval. Use symbols().")
        return self.values.compress(self._numeric, axis=2)

    def _wrap(self, values: Floats) -> Any:
        return as_data(self.future, values, tuple(own for own in self.columns if own.symbols is None))
