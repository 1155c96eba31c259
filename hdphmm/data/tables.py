"""Take one array or table of any supported library apart into named columns and row labels."""

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, cast

import numpy as np
import pandas as pd

from hdphmm.data.containers import Container, Library
from hdphmm.data.limits import check_size
from hdphmm.data.sequences import listing, positions
from hdphmm.errors import DataError

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ANY_DATE = re.compile(r"\d\d?([-/.])\d\d?\1(\d\d){1,2}\b|\d{4}([-/.])\d\d?\3\d")


@dataclass(frozen=True, eq=False)
class Table:
    """The features of one user object, not yet encoded.

    `cells` is a 2-D array when every column is plainly numeric, and a frame otherwise. `named` is false
    when `names` are only positions. `clock` holds the times that the rows must be put in order by, and
    `groups` the sequence that each row belongs to.
    """

    cells: np.ndarray | pd.DataFrame
    names: tuple[Hashable, ...]
    named: bool
    container: Container
    clock: pd.Index | None = None
    groups: pd.Index | None = None

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, chosen: Sequence[int]) -> Table:
        """Keep the columns at these positions."""
        chosen = list(chosen)
        if chosen == list(range(len(self.names))):
            return self
        cells = self.cells[:, chosen] if isinstance(self.cells, np.ndarray) else self.cells.iloc[:, chosen]
        return replace(self, cells=cells, names=tuple(self.names[j] for j in chosen))

    def column(self, j: int) -> pd.Series:
        """Return the column at this position."""
        return pd.Series(self.cells[:, j]) if isinstance(self.cells, np.ndarray) else self.cells.iloc[:, j]


def library_of(data: object) -> Library:
    """Tell whose object this is, without importing any library."""
    return _library_of_type(cast(Hashable, type(data)))


@lru_cache
def _library_of_type(kind: Any) -> Library:
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    libraries: tuple[Library, ...] = ("pandas", "polars", "xarray")
    return next((library for library in libraries if library in packages), "numpy")


def is_partitioned(kind: type) -> bool:
    """Whether this is a type of Dask's arrays and frames."""
    return hasattr(kind, "to_delayed")


def computed(data: Any) -> Any:
    """The object itself or, for one of Dask's, the array or frame that it stands for."""
    return data.compute() if is_partitioned(type(data)) else data


def as_table(data: Any, sequence: Hashable, time: Hashable, columns: Sequence[Hashable] | None) -> Table:
    """Take apart one array, list of scalars or table."""
    library = library_of(data := computed(data))
    if library == "numpy":
        array = as_array(data)
        if array.dtype.kind in "fiu" and sequence is None and (time is None or time is False):
            table = Table(array, tuple(range(array.shape[1])), False, Container())
            return table if columns is None else table.take(positions(columns, table.names))
        frame = pd.DataFrame(array, dtype=object if array.dtype == object else None)
        named = array.dtype.names is not None
    elif library == "polars":
        data = data.collect() if hasattr(data, "collect") else data
        named = data.__class__.__name__ == "DataFrame"
        frame = data.to_pandas() if named else data.to_pandas().to_frame(data.name or 0)
    elif library == "xarray":
        frame, named = _from_xarray(data, sequence, time)
        time = None if time in data.dims and time not in data.indexes else time
    else:
        named = isinstance(data, pd.DataFrame)
        frame = data if named else pd.Series(data).to_frame()
    return _from_frame(frame, named, library, sequence, time, columns)


def as_array(data: Any) -> np.ndarray:
    """Return a (steps, columns) array, or a 1-D record array; masked cells become missing."""
    if isinstance(data, list | tuple):
        # NumPy would turn numbers that lie among text into text, and hide the mistake.
        array = np.array(data, dtype=object)
        if pd.api.types.infer_dtype(array.ravel(), skipna=False) in ("floating", "integer"):
            with suppress(OverflowError):  # Reported later, with its position.
                array = array.astype(np.float64)
    elif isinstance(data, np.ma.MaskedArray) and data.dtype.names is None:
        array = np.ma.filled(data.astype(np.float64 if data.dtype.kind in "fiu" else object), np.nan)
    else:
        array = np.asarray(data)
    if array.ndim not in (1, 2):
        found = f"an array of shape {array.shape}" if array.ndim else f"a single {type(data).__name__}"
        raise DataError(
            f"A sequence must have the shape (steps,) or (steps, columns), but this is {found}. "
            "Give an array, a list, a Series or a DataFrame, or a list or dict of them."
        )
    if array.dtype.names is not None:
        return array
    if array.dtype.kind == "V" or array.dtype == np.float16:  # JAX's bfloat16 is opaque to NumPy
        array = array.astype(np.float64)
    array = array[:, None] if array.ndim == 1 else array
    check_size(*array.shape)
    return array


def time_dimensions(data: Any, time: Hashable) -> list[Hashable]:
    """Return the dimensions of xarray data that are known to be time."""
    if time in data.dims:
        return [time]
    if time in data.coords:
        return list(data[time].dims)
    return [dim for dim in data.dims if dim == "time" or is_time(data.get_index(dim))]


def _from_xarray(data: Any, sequence: Hashable, time: Hashable) -> tuple[pd.DataFrame, bool]:
    dims = list(data.dims)
    is_dataset = hasattr(data, "data_vars")
    if not 1 <= len(dims) <= (1 if is_dataset else 2):
        raise DataError(
            f"The xarray data have the dimensions {listing(dims)}. Keep one for time and, in a DataArray, "
            "one for columns; name a dimension that tells sequences apart with sequence=."
        )
    along = (time_dimensions(data, time) or dims)[0]
    if is_dataset:
        frame, named = data.to_dataframe()[list(data.data_vars)], True
    elif len(dims) == 1:
        frame, named = data.to_series().to_frame(), False
    else:
        data = data.transpose(along, ...)
        frame, named = data.to_pandas(), data.dims[1] in data.indexes
    for name in (sequence, time):
        if name in data.coords and name not in dims:
            frame = frame.copy()
            frame[name] = data[name].to_numpy()
    return frame, named


def is_time(values: pd.Index | pd.Series) -> bool:
    """Whether these are dates, periods or, in an index, elapsed times."""
    if values.dtype.kind == "M" or isinstance(values.dtype, pd.PeriodDtype):
        return True
    return values.dtype.kind == "m" and isinstance(values, pd.Index)


def _as_times(values: pd.Index | pd.Series) -> pd.Index | None:
    """Return the values as a time index if they are times, date objects or ISO dates in text."""
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind == "M":
        return pd.DatetimeIndex(values)
    if is_time(values):
        return pd.Index(values)
    if values.dtype.kind not in "OU" or isinstance(values.dtype, pd.CategoricalDtype) or not len(values):
        return None
    first = str(values.array[0])
    if not _ISO_DATE.match(first):
        return None
    try:
        return pd.Index(parse_times(values, "ISO8601"))
    except ValueError, TypeError:
        return None


def parse_times(values: Any, spelling: str, errors: Any = "raise") -> Any:
    """Parse dates. Offsets that change along the way, as with summer time, are converted to UTC."""
    try:
        return pd.to_datetime(values, format=spelling, errors=errors)
    except ValueError:
        return pd.to_datetime(values, format=spelling, errors=errors, utc=True)


def _labels(frame: pd.DataFrame, name: Hashable) -> pd.Index:
    """Return a column or an index level."""
    if name not in frame.columns and name in frame.index.names:
        return frame.index.get_level_values(frame.index.names.index(name))
    return pd.Index(frame.iloc[:, positions([name], list(frame.columns))[0]], name=name)


def _find_clock(frame: pd.DataFrame, dated: dict[Hashable, pd.Index], sequence: Hashable) -> pd.Index | None:
    """Return the dates in the index or, failing that, those in the only column of dates."""
    for level in range(frame.index.nlevels):
        labels = frame.index.get_level_values(level)
        if (sequence is None or labels.name != sequence) and (times := _as_times(labels)) is not None:
            return times
    if len(dated) > 1:
        raise DataError(f"Columns {listing(list(dated))} all hold dates. Name the time axis with time=.")
    if not dated and len(frame):
        _refuse_unread_dates(frame, sequence)
    return next(iter(dated.values()), None)


def _refuse_unread_dates(frame: pd.DataFrame, sequence: Hashable) -> None:
    """Refuse dates in text that could not be read, whose order would otherwise go unchecked."""
    texts: dict[str, Any] = {
        f"Column {name!r}": frame[name] for name, dtype in frame.dtypes.items() if dtype.kind == "O"
    }
    for owner, cells in {"The index": frame.index, **texts}.items():
        declared = isinstance(cells.dtype, pd.CategoricalDtype) or (sequence and cells.name == sequence)
        if not declared and isinstance(first := cells.array[0], str) and _ANY_DATE.match(first):
            raise DataError(
                f"{owner} holds dates as text, such as {first!r}, and not all are ISO dates. Convert them "
                "with pandas.to_datetime, or leave them out."
            )


def _same(rows: pd.Index, clock: pd.Index | None) -> bool:
    return clock is not None and rows.dtype == clock.dtype and rows.identical(clock)


def _from_frame(
    frame: pd.DataFrame,
    named: bool,
    library: Library,
    sequence: Hashable,
    time: Hashable,
    columns: Sequence[Hashable] | None,
) -> Table:
    check_size(*frame.shape)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique().tolist()
        raise DataError(f"More than one column is named {listing(repeated)}. Give each its own name.")
    names = frame.columns.tolist()
    dated: dict[Hashable, pd.Index] = {
        name: times
        for name, dtype in zip(names, frame.dtypes, strict=True)
        if dtype.kind not in "fiub" and name != sequence and (times := _as_times(frame[name])) is not None
    }
    roles = [] if sequence is None else [sequence]
    if time is None or time is False:
        clock = None if time is False else _find_clock(frame, dated, sequence)
    else:
        roles.append(time)
        labels = _labels(frame, time)
        clock = labels if (times := _as_times(labels)) is None else times
    if columns is None:
        columns = [name for name in names if name not in roles and name not in dated]
    elif misused := [name for name in columns if name in dated]:
        raise DataError(f"Column {listing(misused)} holds dates, which can be the index but not a feature.")
    rows = frame.index if library in ("pandas", "xarray") else None
    container = Container(library, rows, None if rows is not None and _same(rows, clock) else clock)
    groups = None if sequence is None else _labels(frame, sequence)
    table = Table(frame, tuple(names), named, container, clock, groups).take(positions(columns, names))
    assert isinstance(table.cells, pd.DataFrame)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in table.cells.dtypes):
        return replace(table, cells=table.cells.to_numpy(np.float64))
    return table
