import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hdphmm.data import Column, as_sequences, conform, limits
from hdphmm.errors import DataError

NAN = np.nan
DAYS = pd.date_range("2024-01-01", periods=3, name="day")


@pytest.mark.parametrize(
    "data",
    [
        [1, None, 3],
        (1.0, NAN, 3.0),
        [Decimal(1), pd.NA, np.float32(3)],
        np.array([1, NAN, 3], np.float32),
        np.array([[1], [NAN], [3]], ">f8"),
        np.array([1, None, 3]),
        np.ma.array([1, 99, 3], mask=[0, 1, 0]),
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series([1, None, 3], dtype="double[pyarrow]"),
        pd.DataFrame({"day": DAYS, "x": [1, None, 3]}),
        pd.DataFrame({"day": DAYS.date, "x": [1, None, 3]}),
        pd.DataFrame({"day": DAYS.astype(str), "x": [1, None, 3]}),
        pl.Series([1, None, 3]),
        pl.DataFrame({"day": DAYS.date.tolist(), "x": [1, None, 3]}).lazy(),
        xr.DataArray([1, NAN, 3]),
        xr.DataArray([[1, NAN, 3]], dims=("channel", "day"), coords={"day": DAYS}),
        xr.Dataset({"x": ("t", [1, NAN, 3])}),
    ],
)
def test_every_container_gives_the_same_values(data):
    result = as_sequences(data)
    assert_array_equal(result.values, [[1], [NAN], [3]])
    assert result.values.dtype == np.float64 and result.values.flags.carray
    assert result.offsets.tolist() == [0, 3] and result.columns[0].symbols is None


def test_jax_arrays():
    import jax.numpy as jnp

    array = jnp.asarray(np.arange(6.0).reshape(3, 2))
    assert_array_equal(as_sequences(array).values, array)
    assert_array_equal(as_sequences(array.astype(jnp.bfloat16)).values, array)
    assert as_sequences([array, array[:1]]).offsets.tolist() == [0, 3, 4]


def test_a_fitting_array_is_not_copied():
    array = np.ones((5, 2))
    assert np.shares_memory(as_sequences(array).values, array)
    assert np.shares_memory(as_sequences(array, lengths=[2, 3]).values, array)


def test_other_libraries_are_not_imported():
    code = (
        "import sys, hdphmm.data as d; d.as_sequences([['a'], ['b']]);"
        "assert not {'polars', 'xarray', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("data", "symbols", "codes"),
    [
        (["b", "a", None], ("a", "b"), [1, 0, NAN]),
        (np.array(["b", "a"]), ("a", "b"), [1, 0]),
        (list("0110"), ("0", "1"), [0, 1, 1, 0]),
        ([True, True], (False, True), [1, 1]),
        (pd.Series([True, None], dtype="boolean"), (False, True), [1, NAN]),
        (np.ma.array([True, False], mask=[0, 1]), (False, True), [1, NAN]),
        (pd.Categorical([7, 3], categories=[7, 5, 3]), (7, 5, 3), [0, 2]),
        (pl.Series(["z", None], dtype=pl.Enum(["z", "a"])), ("z", "a"), [0, NAN]),
        ([pd.Categorical(["b"]), pd.Categorical(["a"])], ("b", "a"), [0, 1]),
        ([["b"], [None], ["a"]], ("a", "b"), [1, NAN, 0]),
    ],
)
def test_symbols(data, symbols, codes):
    result = as_sequences(data)
    assert result.columns[0].symbols == symbols
    assert_array_equal(result.values[:, 0], codes)


@pytest.mark.parametrize(
    ("data", "keywords", "message"),
    [
        ([], {}, "empty"),
        ({}, {}, "empty"),
        ([[1.0], []], {}, "sequence 1.*empty"),
        (np.ones((0, 2, 2)), {}, "empty"),
        (3.0, {}, "single float"),
        ("data.csv", {}, "Read a file first"),
        (np.ones((2, 2, 2, 2)), {}, r"shape \(2, 2, 2, 2\)"),
        ([None, NAN], {}, "Every value"),
        (pd.DataFrame({"a": [1, 2], "b": [NAN, NAN]}), {}, "column 'b' is missing"),
        ({"a": [1.0], "b": [0, np.inf]}, {}, "infinite value at sequence 'b', row 1, column 0"),
        (pd.Series([1, -np.inf, 2], DAYS, name="x"), {}, r"row 1 \(2024-01-02\), column 'x'"),
        ([1, 10**400], {}, "infinite value at row 1"),
        ([1.0, "oops", 2.0], {}, "'oops' at row 1"),
        (["1.5", "2.5", "oops"], {}, "'oops' at row 2"),
        (["1.5", "2.5"], {}, "stored as text"),
        ([1.0, [2.0, 3.0]], {}, "list at row 1"),
        ([[[1, 2], [3]]], {}, "list at row 0"),
        (np.array([1j]), {}, "complex"),
        ([np.ones((3, 2)), np.ones((3, 3))], {}, "3 steps of 3 columns, but the first sequence has 2"),
        ([pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]})], {}, "'b', but the first sequence has 'a'"),
        (np.ones((100, 2)).tolist(), {}, "look like the rows"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "More than one column"),
        (np.ones(5), {"lengths": [2, 2]}, "adds up to 4"),
        (np.ones(5), {"lengths": [5, 0]}, "at least 1"),
        ([np.ones(2)] * 2, {"sequence": "id"}, "already many"),
        (pd.DataFrame({"a": [1]}), {"sequence": "id"}, "no column 'id'"),
        (pd.DataFrame({"id": ["a", None], "x": [1, 2]}), {"sequence": "id"}, "empty at row 1"),
        (pd.Series([1, 2, 3], DAYS[[0, 1, 0]]), {}, "twice, at row 0.*and row 2"),
        (pd.Series([1, 2], pd.to_datetime(["2024", None])), {}, "time is missing at row 1"),
        (pd.DataFrame({"a": DAYS, "b": DAYS, "x": 1}), {}, "time="),
        (pd.DataFrame({"a": DAYS, "x": 1}), {"columns": ["a"]}, "holds dates"),
        (pd.DataFrame({"t": ["9/1", "10/1"], "x": 1}), {"time": "t"}, "holds text"),
        (pd.DataFrame({"d": ["01/13/2024", "01/12/2024"], "x": 1}), {}, "'d' holds dates as text"),
        (pd.Series(1, ["2024-01-01", "oops"]), {}, "index holds dates as text"),
        (np.ones(3), {"lengths": [[1], [1, 1]]}, "whole numbers"),
        (np.ones((1, limits.MAX_COLUMNS + 1)), {}, "transpose"),
        (np.broadcast_to(np.float32(1), limits.MAX_STEPS + 1), {}, "limit is 1,000,000,000"),
    ],
)
def test_bad_input_is_named(data, keywords, message):
    with pytest.raises(DataError, match=message):
        as_sequences(data, **keywords)


def test_too_many_symbols(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SYMBOLS", 2)
    with pytest.raises(DataError, match="3 distinct symbols"):
        as_sequences(list("abc"))


def test_columns_of_many_sequences_match_by_name():
    frame = pd.DataFrame({"a": [1], "b": [2]})
    assert as_sequences([frame, frame[["b", "a"]]]).values.tolist() == [[1, 2], [1, 2]]


@pytest.mark.parametrize("index", [DAYS, DAYS.to_period(), DAYS.astype(str), DAYS.tz_localize("Asia/Tokyo")])
def test_backward_dates_are_sorted_and_results_are_not(index):
    series = pd.Series([30.0, 20.0, 10.0], index[::-1])
    data = as_sequences(series)
    assert data.values.ravel().tolist() == [10, 20, 30] and data.index(0).is_monotonic_increasing
    pd.testing.assert_series_equal(data.wrap(data.values[:, 0]), series)
    assert as_sequences(series, time=False).values.ravel().tolist() == [30, 20, 10]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 30)), min_size=1, unique=True), st.booleans()
)
def test_a_shuffled_long_table_is_regrouped_and_restored(keys, in_index):
    table = pd.DataFrame(keys, columns=["id", "t"]).assign(x=np.arange(len(keys), dtype=float))
    given_table = table.set_index(["id", "t"]) if in_index else table
    data = as_sequences(given_table, sequence="id", time="t")
    for i, (name, rows) in enumerate(table.groupby("id", sort=False)):
        rows = rows.sort_values("t")
        assert data.names[i] == name and data.index(i).tolist() == rows.t.tolist()
        assert data.values[data.offsets[i] : data.offsets[i + 1], 0].tolist() == rows.x.tolist()
    pd.testing.assert_series_equal(data.wrap(data.values[:, 0], "x"), given_table.x)


cells = st.one_of(st.none(), st.floats(), st.integers(), st.booleans(), st.text("a1. ", max_size=2))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.recursive(cells, lambda inner: st.lists(inner, max_size=3), max_leaves=8))
def test_any_nested_list_converts_or_is_refused(data):
    try:
        result = as_sequences(data)
    except DataError:
        return
    assert not np.isinf(result.values).any() and result.offsets[-1] == len(result)
    assert_array_equal(conform(result, result.columns).values, result.values)


def test_results_come_back_in_the_users_container():
    labels, table = np.arange(4), np.arange(8.0).reshape(4, 2)
    assert as_sequences(np.ones(4), lengths=[1, 3]).wrap(labels).shape == (4,)
    assert as_sequences(np.ones((2, 2, 3))).wrap(table).shape == (2, 2, 2)
    first, second = as_sequences([[0.5], pd.Series([1, 2, 3], DAYS)]).wrap(labels, "state")
    assert first.tolist() == [0] and second.name == "state" and second.index.equals(DAYS)
    polars = as_sequences(pl.DataFrame({"x": [1, 2, 3, 4]}))
    assert polars.wrap(labels, "state").equals(pl.Series("state", labels), check_names=True)
    assert polars.wrap(table, columns=[0, "new"]).columns == ["0", "new"]


def test_xarray_keeps_its_dimensions():
    coords = {"day": DAYS, "site": ["p", "q"], "channel": ["u", "v"]}
    array = xr.DataArray(np.arange(12.0).reshape(3, 2, 2), coords, list(coords))
    data = as_sequences(array)
    assert data.names == ("p", "q") and data.columns == (Column("u"), Column("v"))
    result = data.wrap(data.values, columns=array.indexes["channel"])
    xr.testing.assert_identical(result.transpose(*array.dims), array)


def test_select():
    data = as_sequences(pd.DataFrame({"a": [1, 2], "b": ["x", "y"], "c": [5, 6]})).select(["c", "b"])
    assert data.values.tolist() == [[5, 0], [6, 1]] and data.values.flags.c_contiguous
    assert data.columns == (Column("c"), Column("b", ("x", "y")))


LIKE = (Column("load"), Column("sky", ("rain", "clear")))


@pytest.mark.parametrize(
    "new",
    [
        pd.DataFrame({"sky": ["clear"], "extra": ["?"], "load": [2.5]}),
        pd.DataFrame({"sky": pd.Categorical(["clear"], ["clear", "fog"]), "load": [2.5]}),
        pl.DataFrame({"sky": ["clear"], "load": [2.5]}),
        {"sky": "clear", "load": 2.5},
        pd.Series({"sky": "clear", "load": 2.5}),
        [2.5, "clear"],
        [[2.5, "clear"]],
        as_sequences(pd.DataFrame({"sky": ["clear"], "load": [2.5]})),
    ],
)
def test_conform_uses_the_training_columns_and_codes(new):
    result = conform(new, LIKE)
    assert result.values.tolist() == [[2.5, 1]] and result.columns == LIKE


def test_conform_single_rows():
    assert conform(np.array([1.0, 2.0]), (Column("a"), Column("b"))).values.tolist() == [[1, 2]]
    assert conform(np.float64(2), (Column(0),)).values.tolist() == [[2]]
    assert conform(3, (Column(0, (7, 3)),)).values.tolist() == [[1]]
    assert conform("rain", LIKE[1:]).values.tolist() == [[0]]
    assert np.isnan(conform([None, None], LIKE).values).all()
    assert conform(pd.Series([1.0], name="other"), LIKE[:1]).values.tolist() == [[1]]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ([[1, "rain"], [2, "fog"]], "'fog' at row 1, column 'sky' is not one of"),
        (["high", "rain"], "'high' at row 0, column 'load'"),
        (np.ones((30, 10)), "30 steps of 10 columns, but the model has 2"),
        (pd.DataFrame({"load": [1], "cloud": ["rain"]}), "the model has 'load', 'sky'"),
    ],
)
def test_conform_refuses(new, message):
    with pytest.raises(DataError, match=message):
        conform(new, LIKE)
