"""What numeric columns say about their own units: where they lie, how widely, and how finely."""

from dataclasses import dataclass

import numpy as np

from hdphmm.arrays import Floats, Ints
from hdphmm.data import Sequences
from hdphmm.errors import DataError

_SAMPLE = 20_000
LAGS = 2 ** np.arange(11)


@dataclass(frozen=True, eq=False)
class Units:
    """Robust summaries of each column, which one wild value cannot move.

    centre, spread : rows hold (value − centre) / spread.
    variation : (columns, len(LAGS)) the standard deviation that the typical change over each lag suggests,
        as a share of the spread. Changes of state are too rare to move it at short lags.
    blur : the standard deviation of the rounding error as a share of the spread, or 0 if it is slight.
    """

    centre: Floats
    spread: Floats
    variation: Floats
    blur: Floats

    @property
    def noise(self) -> Floats:
        """A guess at the standard deviation within a state. Several lags serve states that alternate."""
        return self.variation[:, :3].min(axis=1)

    @classmethod
    def plain(cls, columns: int) -> Units:
        """Units that change nothing."""
        return cls(np.zeros(columns), np.ones(columns), np.ones((columns, len(LAGS))), np.zeros(columns))

    @classmethod
    def measure(cls, values: Floats) -> Units:
        """The units of (steps, columns) values, from at most 20,000 evenly spaced steps of each column."""
        return cls(*map(np.array, zip(*map(_measure_column, values.T), strict=True)))

    def select(self, columns: Ints) -> Units:
        """The units of some columns."""
        return Units(self.centre[columns], self.spread[columns], self.variation[columns], self.blur[columns])

    def standardise(self, values: Floats) -> Floats:
        """Values in these units."""
        return (values - self.centre) / self.spread


def _measure_column(column: Floats) -> tuple[float, float, Floats, float]:
    column = column[~np.isnan(column)]
    if len(column) == 0 or column.min() == column.max():
        centre = column[0] if len(column) else 0.0
        return centre, abs(centre) or 1.0, np.ones(len(LAGS)), 0.0
    # A sample of all the steps could miss every value of a column that seldom leaves one level.
    fresh = column[np.append(True, column[1:] != column[:-1])]
    distinct = np.unique(np.append(_thinned(fresh), [column.min(), column.max()]))
    # Interpolated quantiles would let a wild value leak into the spread of a short series.
    low, high = np.quantile(distinct, [0.1, 0.9], method="nearest")
    if len(distinct) > 2:
        high, low = min(high, distinct[-2]), max(low, distinct[1])
    spread = (high - low if high > low else np.ptp(distinct)) / 2.563
    variation = np.array([_typical_change(column, lag) or spread for lag in LAGS.tolist()])
    resolution = np.diff(distinct).min()
    coarse = resolution > variation[0] / 8 and 2 * len(distinct) <= len(column)
    blur = resolution / np.sqrt(12) if coarse else 0.0
    return np.median(_thinned(column)), spread, np.minimum(variation / spread, 1.0), blur / spread


def _thinned(values: Floats) -> Floats:
    return values[:: -(-len(values) // _SAMPLE)]


def _typical_change(column: Floats, lag: int) -> float:
    """The standard deviation of white noise with the same median change over `lag`; 0 if nothing changes."""
    stride = len(column) // 4_000 + 1
    changes = np.abs(column[lag::stride] - column[:-lag:stride])
    changes = np.sort(changes[changes > 0])
    return float(changes[(len(changes) - 1) // 2]) / 0.9539 if len(changes) else 0.0


def refuse_redundant_columns(data: Sequences, units: Units, jointly: bool) -> None:
    """Refuse a constant column and, if the columns are modelled `jointly`, one that the others determine.

    Such a direction has no variance, so its likelihood grows without bound with a state's size, and would
    swamp the evidence for separate states.
    """
    names = [column.name for column in data.columns]
    for name, column in zip(names, data.values.T, strict=True):
        if not np.fmax.reduce(column) > np.fmin.reduce(column):
            raise DataError(
                f"Column {name!r} never changes, so it has no scale and says nothing about states. "
                "Leave it out, or give the prior's `scale`."
            )
    if not jointly or len(names) == 1:
        return
    if len(data) <= len(names):
        raise DataError(
            f"The data have {len(data)} steps of {len(names)} columns ({names[0]!r} to {names[-1]!r}): too few "
            "steps for a full covariance. A row is a step: transpose the data, or use covariance='diagonal'."
        )
    rows = units.standardise(_thinned(data.values))
    rows = rows[(np.abs(rows) < 1e3).all(axis=1)]
    if len(rows) > len(names) and np.ptp(rows, axis=0).all():
        variances, directions = np.linalg.eigh(np.corrcoef(rows.T))
        if variances[0] < 1e-12:
            tied = [name for name, part in zip(names, directions[:, 0], strict=True) if abs(part) > 1e-4]
            raise DataError(
                f"Columns {', '.join(map(repr, tied))} are linearly dependent: one is a copy, a multiple or a "
                "sum of the others. Leave one of them out."
            )
