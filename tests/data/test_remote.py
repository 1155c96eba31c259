"""Data that workers read, against the same data converted here."""

import dask
import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from hdphmm import DataError
from hdphmm.data import as_sequences, conform, remote_reading, sequences
from hdphmm.data.remote import is_remote
from hdphmm.data.remote_reading import read_sequences
from hdphmm.data.sampling import from_sample

DAYS = pd.date_range("2020", periods=6)
LONG = pd.DataFrame({"who": list("abcabc"), "day": DAYS[::-1], "x": np.arange(6.0), "up": [True, False] * 3})


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, processes=False, protocol="tcp://", **settings
        ) as cluster,
        Client(cluster, set_as_default=False) as own,
    ):
        yield own


@pytest.fixture(autouse=True)
def few_batches(monkeypatch):
    monkeypatch.setattr(remote_reading, "_LEAST_BATCHES", 2)
    monkeypatch.setattr(remote_reading, "_BATCHES_A_THREAD", 0)
    monkeypatch.setattr(sequences, "WINDOW", 4)


def deferred(items):
    return [dask.delayed(own, traverse=False) for own in items]


def assert_same(data, expected):
    assert is_remote(data)
    np.testing.assert_equal(
        *(from_sample(own, lambda part: (part.values, part.offsets)) for own in (data, expected))
    )
    for name in ("values", "offsets", "order", "columns", "names", "grouping"):
        np.testing.assert_equal(getattr(data, name), getattr(expected, name))
    pd.testing.assert_index_equal(data.joined_index(), expected.joined_index())


@pytest.mark.parametrize(
    "items",
    [
        [["b", "c"], ["c"], ["a", None]],
        [[np.nan, np.nan], [None], ["x", "y"]],
        [["a", "b", "a"], ["a"], ["1.5", "2"]],
        [[True], [True, None], [True]],
        [pd.Series(["z"]), pd.Series(["y"]), pd.Series(pd.Categorical(["b"], ["c", "b"]))],
        [LONG[["x", "up"]], np.array([[1.5, True]], object), LONG[["up", "x"]]],
        [LONG[["day", "x"]], LONG[["day", "x"]][::-1], LONG[["day", "x"]].assign(x=np.nan)],
    ],
)
def test_sequences_agree_on_columns_symbols_and_order(client, items):
    assert_same(read_sequences(deferred(items), client), as_sequences(items))


@pytest.mark.parametrize(
    "items",
    [
        [[1.0], [2.0], [3.0, np.inf]],
        [[1.0], [2.0, 4.0], ["n/a", "n/a"]],
        [["1.5"] * 9, ["1.5"], ["a", "b", "c"]],
        [["a"], ["b"], pd.Series(["c", ["d"]])],
        [[np.nan], [np.nan], [np.nan]],
        [LONG[["x"]], LONG[["x"]], LONG[["x", "up"]]],
        [np.ones(2), np.ones(1), np.ones(0)],
        [LONG[["day", "x"]], LONG[["day", "x"]], LONG[["day", "x"]].iloc[[0, 1, 0]]],
    ],
)
def test_errors_are_the_local_ones(client, items):
    with pytest.raises(DataError) as local:
        as_sequences(items)
    with pytest.raises(DataError) as remote:
        read_sequences(deferred(items), client)
    assert str(remote.value) == str(local.value)


def test_partitions_are_the_rows_of_one_table(client):
    table = dask.dataframe.from_pandas(LONG, npartitions=3)
    for keywords in ({"sequence": "who"}, {"columns": "x"}, {"time": False, "lengths": [1, 5]}):
        assert_same(read_sequences(table, client, **keywords), as_sequences(LONG, **keywords))
    assert_same(read_sequences(table[table.x > 3], client), as_sequences(LONG[4:]))
    array = np.arange(20.0).reshape(10, 2)
    assert_same(read_sequences(dask.array.from_array(array, (3, 1)), client), as_sequences(array))


def test_arrays_and_frames_of_dask_may_be_sequences_or_be_computed_here(client):
    frame, stack = LONG[["day", "x"]], np.arange(12.0).reshape(2, 3, 2)
    table = dask.dataframe.from_pandas(frame, npartitions=2)
    assert_same(read_sequences({"a": table, "b": frame}, client), as_sequences({"a": frame, "b": frame}))
    assert_same(read_sequences(dask.array.from_array(stack, 2), client), as_sequences(stack))
    expected = as_sequences(frame)
    for here in (read_sequences(table, None), conform(table, expected.columns)):
        np.testing.assert_equal((here.values, here.columns), (expected.values, expected.columns))


def test_scattered_data_that_are_lost_say_so(client):
    data = read_sequences(client.scatter([np.arange(5.0)], hash=False), client)
    client.cancel(data.sources.futures)
    with pytest.raises(DataError, match="has lost the data"):
        data.scan(len)


def test_one_object_may_hold_many_sequences(client):
    assert_same(
        read_sequences(dask.delayed(LONG), client, sequence="who"), as_sequences(LONG, sequence="who")
    )
