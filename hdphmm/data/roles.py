"""Decide which of a file's columns is the time axis, which are features, and why the rest are not."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from hdphmm.data.tables import is_time
from hdphmm.data.text import TEXT

_YEARS = {"year", "yr", "yyyy", "jahr", "année", "annee", "año", "ano", "anno", "jaar", "år", "rok"}
_DATES = {"date", "datetime", "timestamp", "datum", "fecha"}
_CLOCKS = _YEARS | _DATES | {"time", "epoch", "frame", "zeit"}
_CALENDAR = {"quarter", "qtr", "month", "week", "day", "weekday", "hour", "minute", "second", "period"}
_TICKS = {"t", "ts", "step", "timestep", "seconds", "sec", "ms", "elapsed", "sample", "tick"}
_COUNTERS = {"index", "idx", "row", "rownames", "rownum", "row number", "no", "nr", "obs", "unnamed 0", ""}
_IDS = {"id", "uuid", "subject", "participant", "patient", "session", "trial", "sequence", "seq"}
_LABELS = {"label", "labels", "state", "class", "regime", "target", "truth", "annotation"}

# The share of neighbouring rows that must follow a pattern; the rest allows for gaps and restarts.
_MOSTLY = 0.9


def _words(name: str) -> list[str]:
    """Split a name into lower-case words, without a unit in brackets."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"\s*[(\[].*", "", name))
    return re.findall(r"[^\W_]+", name.lower())


def _plain(name: str) -> str:
    return " ".join(_words(name))


def names_a_date(name: str) -> bool:
    """Whether a column's name alone says that it holds dates or years."""
    return _plain(name) in _DATES | _YEARS


def names_an_id(name: str) -> bool:
    """Whether a column's name says that it identifies rows or sequences."""
    words = _words(name)
    return _plain(name) in _IDS or "id" in words[:1] + words[-1:]


def _gaps(column: pd.Series) -> np.ndarray:
    return np.diff(column[np.isfinite(column)].to_numpy())


def _is_ordered(column: pd.Series) -> bool:
    gaps = _gaps(column)
    return bool(gaps.any() and max((gaps >= 0).mean(), (gaps <= 0).mean()) >= _MOSTLY)


def _is_whole(column: pd.Series, low: float = -np.inf, high: float = np.inf) -> bool:
    values = column.dropna().to_numpy()
    in_range = len(values) > 0 and low <= values.min() and values.max() <= high
    return bool(in_range and np.all(values == np.rint(values)))


def _counts(column: pd.Series) -> bool:
    """Whether the values move in equal steps, as row numbers do and measurements do not."""
    gaps = _gaps(column)
    if len(gaps) < 4 or not (usual := np.median(gaps[:10_000])):
        return False
    return bool((np.abs(gaps - usual) <= 1e-6 * abs(usual)).mean() >= _MOSTLY)


def _numeric_time(name: str, column: pd.Series) -> tuple[int, pd.Series] | None:
    """Return a column of numbers as times, with a rank that is lower the surer that reading is."""
    words, plain = _words(name), _plain(name)
    if names_an_id(name):
        return None
    if _is_whole(column, 1678_01_01, 2261_12_31) and (plain in _DATES or _is_ordered(column)):
        dates = pd.to_datetime(column.astype("Int64").astype(TEXT), format="%Y%m%d", errors="coerce")
        if dates.count() == column.count():
            return 0, dates
    if names_a_date(name):
        return 1, column
    hinted = "per" not in words and not _CLOCKS.isdisjoint(words[:1] + words[-1:])
    if (hinted or plain in _TICKS | _CALENDAR) and _is_ordered(column):
        exact = plain in _CLOCKS | _TICKS
        return (2, column) if exact or column.is_unique else None
    if _is_whole(column, 1000, 2200) and _counts(column) and plain not in _COUNTERS:
        return 3, column
    return None


def as_time(name: str, column: pd.Series) -> pd.Series:
    """Return a column that the user named as the time axis in its best type."""
    found = _numeric_time(name, column) if column.dtype.kind == "f" else None
    return _tidy(column if found is None else found[1])


def _tidy(times: pd.Series) -> pd.Series:
    whole = times.dtype.kind == "f" and not times.hasnans and _is_whole(times, -(2**62), 2**62)
    return times.astype(np.int64) if whole else times


def find_time(columns: Mapping[str, pd.Series]) -> tuple[list[str], pd.Series] | None:
    """Return the columns that make up the time axis, and the times."""
    numbers = {
        name: column for name, column in columns.items() if column.dtype.kind == "f" and column.count()
    }
    dates = [name for name, column in columns.items() if is_time(column)]
    elapsed = [name for name, column in columns.items() if column.dtype.kind == "m"]
    if dates:
        name = max(dates, key=lambda name: columns[name].nunique()) if len(dates) > 1 else dates[0]
        days = columns[name]
        if elapsed and days.dtype.kind == "M" and not days.is_unique:
            return [name, elapsed[0]], days + columns[elapsed[0]]
        return [name], days
    if composed := _from_parts(numbers):
        return composed
    found = {name: time for name, column in numbers.items() if (time := _numeric_time(name, column))}
    # Times of day start again at midnight, so they cannot be sorted by; elapsed times only rise.
    found |= {name: (2, columns[name]) for name in elapsed if _is_one_way(columns[name])}
    if not found:
        return None
    name = min(found, key=lambda name: found[name][0])
    return [name], _tidy(found[name][1])


def _is_one_way(column: pd.Series) -> bool:
    return column.is_monotonic_increasing or column.is_monotonic_decreasing


def _from_parts(numbers: Mapping[str, pd.Series]) -> tuple[list[str], pd.Series] | None:
    """Join a year column with those for the quarter, or for the month, day, hour, minute and second."""
    named = {"year" if _plain(name) in _YEARS else _plain(name): name for name in numbers}
    if "year" not in named or not _is_whole(numbers[named["year"]], 1678, 2261):
        return None
    fields = {}
    for field in ("year", "month", "day", "hour", "minute", "second"):
        if field not in named:
            break
        fields[field] = numbers[named[field]]
    used = [named[field] for field in fields]
    if len(fields) == 1:
        if "quarter" not in named or not _is_whole(numbers[named["quarter"]], 1, 4):
            return None
        fields["month"], used = 3 * numbers[named["quarter"]], [*used, named["quarter"]]
    times = pd.to_datetime(pd.DataFrame({"day": 1, **fields}), errors="coerce")
    return used, times if "day" in fields else times.dt.to_period("M" if "month" in named else "Q")


def reason_to_leave_out(name: str, column: pd.Series, row_labels: bool) -> tuple[int, str] | None:
    """Say why a column is not a feature by default.

    The rank is 0 if it never is. Otherwise the columns of the lowest rank are the features of a file that
    has no plain ones. `row_labels` marks a first column that the header leaves unnamed.
    """
    plain = _plain(name)
    if not column.count():
        return 0, "it is empty"
    if is_time(column) or column.dtype.kind == "m" or names_a_date(name):
        return 0, "it holds dates or times"
    if row_labels:
        return 0, "it has no name and comes first, like row labels"
    if names_an_id(name):
        return 3 if plain in ("sequence", "seq") else 0, "it is an id; --sequence splits the rows by it"
    if column.dtype.kind != "f":
        if column.count() > 20 and column.dropna().is_unique:
            return 0, "its text differs in every row, like an id"
        return 1 if column.nunique() > 1 else 4, "it holds symbols, not numbers"
    if _counts(column) or (plain in _COUNTERS and _is_whole(column) and _is_ordered(column)):
        return 0, "it counts in steps, like a row number"
    if _numeric_time(name, column):
        return 0, "it holds dates or times"
    if plain in _CLOCKS or (plain in _CALENDAR and _is_whole(column)):
        return 3, "its name says it is a time"
    if plain in _LABELS and _is_whole(column):
        return 2, "its name says it holds known labels"
    return None
