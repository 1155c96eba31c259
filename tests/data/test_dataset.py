import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

from hdphmm.data import as_sequences, from_dataset, to_dataset
from hdphmm.errors import DataError

DAYS = pd.date_range("2024-03-30", periods=3, name="day")
INDEXES = [
    pd.RangeIndex(5, 11, 2, name=("a", 1)),
    DAYS,
    DAYS[::-1].as_unit("s"),
    DAYS.tz_localize("Europe/Berlin"),
    DAYS.tz_localize("UTC"),
    DAYS.tz_localize("+05:30"),
    pd.date_range("2024", periods=3, freq=pd.offsets.CustomBusinessDay(holidays=["2024-01-02"])),
    pd.date_range("2024-01-15", periods=3, freq=pd.DateOffset(months=1)),
    pd.period_range("2020Q1", periods=3, freq="Q-NOV"),
    pd.to_timedelta([1, 2, 4], "ms"),
    pd.Index([0.1, np.nan, 3], dtype="float32"),
    pd.Index([2**63 + 1, 1, 2], dtype="uint64"),
    pd.Index([1, None, 3], dtype="Int64"),
    pd.Index(["=a", "é\0", None]),
    pd.Index([1, "1", (2, None)], tupleize_cols=False),
    pd.Index(DAYS.date),
    pd.CategoricalIndex(["b", "a", "b"], ["c", "b", "a"], ordered=True),
    pd.interval_range(0, 3),
    pd.MultiIndex.from_arrays([list("aab"), DAYS], names=["id", None]),
]


@pytest.fixture
def through_file(tmp_path):
    def run(data):
        to_dataset(data).to_netcdf(tmp_path / "data.nc", engine="h5netcdf")
        restored = from_dataset(xr.load_dataset(tmp_path / "data.nc", engine="h5netcdf"))
        np.testing.assert_array_equal(restored.values, data.values)
        assert repr((restored.columns, restored.names)) == repr((data.columns, data.names))
        return restored

    return run


def test_indexes_survive(through_file):
    data = as_sequences([pd.Series([1.0, np.nan, 3.0], index) for index in INDEXES])
    restored = through_file(data)
    for i, (index, result) in enumerate(zip(INDEXES, restored.wrap(np.arange(len(data))), strict=True)):
        pd.testing.assert_index_equal(result.index, index, exact=True)
        assert getattr(result.index, "freq", None) == getattr(index, "freq", None)
        assert restored.future_index(i, 2).equals(data.future_index(i, 2))


def test_a_dateutil_zone_comes_back_under_its_name(through_file):
    restored = through_file(as_sequences(pd.Series(1.0, DAYS.tz_localize("dateutil/Europe/Berlin"))))
    assert restored.index(0).equals(DAYS.tz_localize("Europe/Berlin"))


def test_symbols_and_names_keep_their_types(through_file):
    symbols = [2, 1.5, "2", b"2", True, (1, "a"), Decimal("0.1"), dt.date(2020, 1, 2), pd.Period("2020")]
    symbols += [pd.Timestamp("2020", tz="Asia/Tokyo"), pd.Interval(0, 1), dt.time(3), pd.Timedelta(1)]
    column = pd.Categorical.from_codes([0, 3], pd.Index(symbols, dtype=object, tupleize_cols=False))
    restored = through_file(as_sequences({("run", 1): pd.Series(column, name=None), None: column}))
    assert restored.columns[0].symbols == tuple(symbols)


@pytest.mark.parametrize(
    ("data", "keywords"),
    [
        (np.ones((2, 3, 1)), {}),
        (np.ones(4), {"lengths": [1, 3]}),
        (pl.DataFrame({"id": ["a", "b", "a"], "x": [1, 2, 3]}), {"sequence": "id"}),
        (xr.DataArray(np.ones((2, 3, 1)), {"day": DAYS}, ("site", "day", "channel")), {}),
    ],
)
def test_the_container_survives(through_file, data, keywords):
    data = as_sequences(data, **keywords)
    labels = np.arange(len(data))
    assert repr(through_file(data).wrap(labels, "state")) == repr(data.wrap(labels, "state"))


def test_what_cannot_be_saved_or_restored_is_refused():
    with pytest.raises(DataError, match="frozenset, which cannot be saved"):
        to_dataset(as_sequences({frozenset(): [1.0]}))
    dataset = to_dataset(as_sequences([1.0, 2.0]))
    for damaged in (xr.Dataset(), dataset.isel(step=[0])):
        with pytest.raises(DataError, match="damaged"):
            from_dataset(damaged)
