import csv

import numpy as np
import pandas as pd
import pytest

from hdphmm.data import read_tables, write_csv
from hdphmm.errors import DataError


def written(frame, tmp_path):
    write_csv(frame, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("text", ["=1+1", "+a", "-a", "@a", " =a", "\ta", '=a,"b"\nc'])
@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_formulas_stay_text(tmp_path, text, dtype):
    frame = pd.DataFrame({text: [text], "x": [-1.5]}, pd.Index([text], name=text)).astype({text: dtype})
    safe = "'" + text
    assert written(frame, tmp_path) == [[safe, safe, "x"], [safe, safe, "-1.5"]]


def test_other_cells_are_unchanged(tmp_path):
    frame = pd.DataFrame({"a": [-1, "<b>$é$", None], "b": pd.period_range("2020Q1", periods=3, freq="Q")})
    assert written(frame, tmp_path) == [["a", "b"], ["-1", "2020Q1"], ["<b>$é$", "2020Q2"], ["", "2020Q3"]]
    assert written(frame.iloc[:0], tmp_path) == [["a", "b"]]


@pytest.mark.parametrize(
    ("step", "zone"), [("D", None), ("90min", None), ("1ms", None), ("D", "Europe/Berlin")]
)
def test_numbers_and_times_read_back_exactly(tmp_path, step, zone):
    index = pd.date_range("2024-03-29", periods=6, freq=step, tz=zone, name="when")
    series = pd.Series([0.1 + 0.2, np.nan, -1e-300, 1e22, 5, 1 / 3], index, name="x")
    write_csv(series, tmp_path / "out.csv")
    data, _ = read_tables(tmp_path / "out.csv")
    np.testing.assert_array_equal(data.values[:, 0], series)
    assert data.index(0).tolist() == index.tolist()


def test_a_lone_missing_cell_keeps_its_row(tmp_path):
    assert written(pd.Series([1.5, np.nan], name="x"), tmp_path) == [["x"], ["1.5"], ["NA"]]


def test_an_unwritable_path(tmp_path):
    with pytest.raises(DataError, match="Cannot write"):
        write_csv(pd.Series([1]), tmp_path / "absent" / "out.csv")
