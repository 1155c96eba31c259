"""What is remembered of the user's containers, and how results are put back into them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

Library = Literal["numpy", "pandas", "polars", "xarray"]
Grouping = Literal["one", "list", "dict", "stack"]


@dataclass(frozen=True, eq=False)
class Container:
    """One array or table that the user gave.

    Attributes
    ----------
    library : {"numpy", "pandas", "polars", "xarray"}
        Whose object results go back in.
    rows : pandas.Index, optional
        The labels that results carry, in the user's row order.
    times : pandas.Index, optional
        The time of each row, in the user's row order, when it is something other than `rows`.
    """

    library: Library = "numpy"
    rows: pd.Index | None = None
    times: pd.Index | None = None

    @property
    def clock(self) -> pd.Index | None:
        """The best labels for the time axis."""
        return self.rows if self.times is None else self.times

    def fill(self, array: np.ndarray, name: Hashable, columns: Sequence[Hashable] | None) -> Any:
        """Put a (rows,) or (rows, m) array into this kind of container."""
        if self.library == "numpy":
            return array
        labels = None if array.ndim == 1 else _labels(columns, array.shape[1])
        if self.library == "polars":
            import polars as pl

            if labels is None:
                return pl.Series("" if name is None else str(name), array)
            return pl.DataFrame({str(label): array[:, j] for j, label in enumerate(labels)})
        if self.library == "xarray":
            return self._data_array(array, name, labels)
        if labels is None:
            return pd.Series(array, index=self.rows, name=name)
        return pd.DataFrame(array, index=self.rows, columns=labels, copy=False)

    def _data_array(self, array: np.ndarray, name: Hashable, labels: pd.Index | None) -> Any:
        import xarray as xr

        rows = pd.RangeIndex(len(array)) if self.rows is None else self.rows
        coords = {"step" if rows.name is None else rows.name: rows}
        if labels is not None:
            coords["column" if labels.name is None else labels.name] = labels
        return xr.DataArray(array, dims=list(coords), coords=coords, name=name)


def _labels(columns: Sequence[Hashable] | None, count: int) -> pd.Index:
    if columns is None:
        return pd.RangeIndex(count)
    return columns if isinstance(columns, pd.Index) else pd.Index(list(columns))


def gather(parts: list[Any], grouping: Grouping, names: Sequence[Hashable], dimension: Hashable) -> Any:
    """Hold one result per sequence the way the user held the sequences."""
    if grouping == "dict":
        return dict(zip(names, parts, strict=True))
    if grouping == "list":
        return parts
    if isinstance(parts[0], np.ndarray):
        return np.stack(parts)
    import xarray as xr

    return xr.concat(parts, pd.Index(list(names), name=dimension), join="outer")
