import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdphmm.data import as_sequences


def following(index, steps):
    return as_sequences(pd.Series(1.0, index)).future_index(0, steps)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from(
        ["D", "B", "W-FRI", "2W", "MS", "ME", "BME", "BMS", "QS", "QE", "YS", "YE", "h", "250ms"]
    ),
    st.sampled_from([None, "Europe/Berlin"]),
    st.integers(0, 700),
    st.booleans(),
)
def test_regular_dates_continue_even_with_a_gap(frequency, zone, start, gap):
    whole = pd.date_range(
        pd.Timestamp("2001") + pd.Timedelta(days=start), periods=70, freq=frequency, tz=zone
    )
    known = pd.DatetimeIndex(list(whole[:30]))
    assert following(known.delete(11) if gap else known, 40).tolist() == whole[30:].tolist()


def test_trading_days_skip_weekends_and_recurring_holidays():
    days = pd.bdate_range("2012-01-01", "2019-01-04")
    days = days[~days.strftime("%m%d").isin(["0101", "1225"])]
    assert following(days[:-6], 6).tolist() == days[-6:].tolist()


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.RangeIndex(0, 10, 5), [10, 15]),
        (pd.Index([1990, 1991, 1993, 1994]), [1995, 1996]),
        (pd.Index([0.0, 0.5]), [1.0, 1.5]),
        (pd.Index(["a", "b", "c"]), [3, 4]),
        (pd.Index([7, 2, 5]), [3, 4]),
        (pd.PeriodIndex(["2020Q2", "2020Q4"], freq="Q"), pd.PeriodIndex(["2021Q2", "2021Q4"], freq="Q")),
        (pd.to_timedelta([0, 2], "s"), pd.to_timedelta([4, 6], "s")),
        (pd.to_datetime(["2020-01-01"]), pd.to_datetime(["2020-01-02", "2020-01-03"])),
        (pd.to_datetime(["2022-12-30", "2023-01-30"]), pd.to_datetime(["2023-02-28", "2023-03-30"])),
    ],
)
def test_other_indexes(index, expected):
    assert following(index, 2).tolist() == list(expected)


def test_forecasts_go_back_in_the_users_container():
    table = pd.DataFrame({"id": list("abab"), "year": [2000, 1990, 2001, 1992], "x": 1.0})
    data = as_sequences(table, sequence="id", time="year")
    result = data.future(2).wrap(np.arange(4))
    assert result.to_dict() == {("a", 2002): 0, ("a", 2003): 1, ("b", 1994): 2, ("b", 1996): 3}
    assert data.future(1, 1).wrap(np.ones(1)).to_dict() == {1994: 1}
    many = as_sequences({"p": [1.0], "q": pl.Series([1.0, 2.0])}).future(3).wrap(np.arange(6))
    assert many["p"].tolist() == [0, 1, 2] and many["q"].to_list() == [3, 4, 5]


@pytest.mark.parametrize(
    ("given", "reading", "expected"),
    [
        ([np.ones(3), np.ones(1), np.ones(2)], {}, [0, 1, 2, 0, 0, 1]),
        (np.ones(4), {"lengths": [1, 3]}, [0, 0, 1, 2]),
        ([pd.Series(1.0, [7, 9]), np.ones(2)], {}, [7, 9, 0, 1]),
        (
            pd.DataFrame({"id": list("abab"), "t": [5, 2, 3, 4], "x": 1.0}),
            {"sequence": "id", "time": "t"},
            [3, 5, 2, 4],
        ),
    ],
)
def test_the_joined_index_is_each_sequence_s_in_turn(given, reading, expected):
    data = as_sequences(given, **reading)
    assert data.joined_index().tolist() == expected
    assert [label for i in range(data.n_sequences) for label in data.index(i)] == expected
