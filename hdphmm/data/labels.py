"""Write names, symbols and pandas indexes as JSON and integers, and read them back, without pickle."""

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from hdphmm.arrays import Ints
from hdphmm.data.future import without_zone
from hdphmm.errors import DataError

# For each tag: the type, how to write its parts, and how to rebuild it. Subclasses come before their bases.
_TYPES: dict[str, tuple[Any, Callable[[Any], Any], Callable[..., Any]]] = {
    "tuple": (tuple, list, lambda *items: items),
    "bytes": (bytes, lambda x: [x.hex()], bytes.fromhex),
    "decimal": (Decimal, lambda x: [str(x)], Decimal),
    "NA": (type(pd.NA), lambda x: [], lambda: pd.NA),
    "NaT": (type(pd.NaT), lambda x: [], lambda: pd.NaT),
    "timestamp": (
        pd.Timestamp,
        lambda x: [x.isoformat(), x.tz],
        lambda text, zone: pd.Timestamp(text, tz=zone),
    ),
    "datetime": (dt.datetime, lambda x: [pd.Timestamp(x)], lambda x: x.to_pydatetime()),
    "date": (dt.date, lambda x: [x.isoformat()], dt.date.fromisoformat),
    "time": (dt.time, lambda x: [x.isoformat()], dt.time.fromisoformat),
    "duration": (pd.Timedelta, lambda x: [str(x)], pd.Timedelta),
    "timedelta": (dt.timedelta, lambda x: [x.days, x.seconds, x.microseconds], dt.timedelta),
    "period": (pd.Period, lambda x: [x.ordinal, x.freqstr], lambda n, freq: pd.Period(ordinal=n, freq=freq)),
    "interval": (pd.Interval, lambda x: [x.left, x.right, x.closed], pd.Interval),
    "zone": (
        dt.tzinfo,
        lambda x: [_zone_name(x)],
        lambda name: pd.DatetimeTZDtype(tz=dt.timezone(name) if isinstance(name, dt.timedelta) else name).tz,
    ),
    "working days": (
        pd.offsets.CustomBusinessDay,
        lambda x: [x.n, x.weekmask, tuple(map(str, x.holidays))],
        lambda n, mask, holidays: pd.offsets.CustomBusinessDay(n, weekmask=mask, holidays=list(holidays)),
    ),
    "frequency": (
        pd.offsets.BaseOffset,
        lambda x: [x.n, *x.kwds.items()] if type(x) is pd.DateOffset else [x.freqstr],
        lambda x, *parts: to_offset(x) if isinstance(x, str) else pd.DateOffset(n=x, **dict(parts)),
    ),
}


def to_json(label: Any) -> Any:
    """Return a name or symbol as something that `json.dumps` takes and `from_json` restores.

    Examples
    --------
    >>> from_json(to_json(("a", 1, b"x", None)))
    ('a', 1, b'x', None)
    """
    if isinstance(label, np.generic):
        label = pd.Index([label]).tolist()[0]
    if label is None or isinstance(label, str | int | float):
        return label
    for tag, (kind, parts, _) in _TYPES.items():
        if isinstance(label, kind):
            return [tag, *map(to_json, parts(label))]
    raise DataError(
        f"The label {label!r} is a {type(label).__name__}, which cannot be saved. "
        "Use text, numbers, booleans, dates, or tuples of them, for names and symbols."
    )


def from_json(written: Any) -> Any:
    """Restore what `to_json` wrote."""
    if not isinstance(written, list):
        return written
    return _TYPES[written[0]][2](*map(from_json, written[1:]))


def _zone_name(zone: Any) -> str | dt.timedelta:
    """Name a zone of zoneinfo, pytz or dateutil, or give its fixed offset."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    if hasattr(zone, "_filename"):
        return zone._filename.rpartition("zoneinfo/")[2]
    return zone.utcoffset(dt.datetime(2000, 1, 1))


def _restorable(frequency: Any) -> Any:
    """Return the frequency if it survives being written. Without one, the spacing is inferred when needed."""
    try:
        return frequency if from_json(to_json(frequency)) == frequency else None
    except ValueError:
        return None


class IndexWriter:
    """Describes indexes in JSON and pools their numbers, so that any count of them fills one variable."""

    def __init__(self) -> None:
        self._parts: list[Ints] = [np.empty(0, np.int64)]
        self._size = 0

    def pool(self) -> Ints:
        """Return the numbers that the descriptions point into."""
        return np.concatenate(self._parts)

    def describe(self, index: pd.Index | None) -> dict[str, Any] | None:
        """Return what `read_index` needs, beside the pool."""
        if index is None:
            return None
        return {"names": to_json(tuple(index.names)), **self._content(index)}

    def _add(self, numbers: Any) -> list[int]:
        self._parts.append(np.asarray(numbers, np.int64))
        self._size += len(numbers)
        return [self._size - len(numbers), self._size]

    def _content(self, index: Any) -> dict[str, Any]:
        dtype = index.dtype
        if isinstance(index, pd.RangeIndex):
            return {"kind": "range", "range": [index.start, index.stop, index.step]}
        if isinstance(index, pd.MultiIndex):
            levels = [self.describe(index.get_level_values(k)) for k in range(index.nlevels)]
            return {"kind": "multi", "levels": levels}
        if isinstance(dtype, pd.CategoricalDtype):
            categories = {"categories": self.describe(index.categories), "ordered": dtype.ordered}
            return {"kind": "categorical", "at": self._add(index.codes), **categories}
        if isinstance(dtype, pd.PeriodDtype):
            return {"kind": "period", "at": self._add(index.array.asi8), "dtype": str(dtype)}
        if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
            extras = to_json((getattr(index, "tz", None), _restorable(index.freq)))
            times = without_zone(index)
            at = self._add(times.view(np.int64))
            return {"kind": "time", "at": at, "dtype": str(times.dtype), "extras": extras}
        if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
            bits = index.to_numpy(f"{dtype.kind}8").view(np.int64)
            return {"kind": "number", "at": self._add(bits), "dtype": str(dtype)}
        codes, labels = pd.factorize(index, use_na_sentinel=False)
        written = [to_json(label) for label in labels.tolist()]
        return {"kind": "labels", "at": self._add(codes), "labels": written, "dtype": str(dtype)}


def read_index(described: dict[str, Any] | None, pool: Ints) -> Any:
    """Rebuild an index that `IndexWriter.describe` described."""
    if described is None:
        return None
    return _read_content(described, pool).set_names(list(from_json(described["names"])))


def _read_content(described: dict[str, Any], pool: Ints) -> pd.Index:
    kind = described["kind"]
    if kind == "range":
        return pd.RangeIndex(*described["range"])
    if kind == "multi":
        return pd.MultiIndex.from_arrays([read_index(level, pool) for level in described["levels"]])
    numbers = pool[slice(*described["at"])]
    if kind == "categorical":
        categories = read_index(described["categories"], pool)
        return pd.Index(pd.Categorical.from_codes(numbers, categories, described["ordered"]))
    dtype = pd.api.types.pandas_dtype(described["dtype"])
    if kind == "period":
        return pd.Index(pd.arrays.PeriodArray(numbers, dtype=dtype))  # type: ignore[arg-type]
    if kind == "number":
        return pd.Index(numbers.view(f"{dtype.kind}8"), dtype=dtype)
    if kind == "time":
        zone, frequency = from_json(described["extras"])
        index: Any = pd.Index(numbers.view(described["dtype"]))
        index = index if zone is None else index.tz_localize("UTC").tz_convert(zone)
        return type(index)(index, freq=frequency)
    labels = [from_json(label) for label in described["labels"]]
    return pd.Index(labels, dtype=dtype, tupleize_cols=False)[numbers]
