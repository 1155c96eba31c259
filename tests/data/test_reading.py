import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hdphmm.data import Column, read_tables
from hdphmm.errors import DataError

NAN = np.nan
CLEAN = "date,x,n\n2024-01-12,1.5,3\n2024-01-13,,1200\n2024-01-14,-0.25,7\n"
VALUES = [[1.5, 3], [NAN, 1200], [-0.25, 7]]
DATES = pd.date_range("2024-01-12", periods=3)
NOISE = [3.5, 1.25, 4.0, 1.5, 5.75, 9.0]


@pytest.fixture
def read(tmp_path):
    def run(content, **options):
        path = tmp_path / "data.csv"
        if isinstance(content, dict):
            pd.DataFrame(content).to_csv(path, index=False)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_tables(path, **options)

    return run


def with_dates(spelling):
    text = CLEAN
    for day in DATES:
        text = text.replace(f"{day:%Y-%m-%d}", f'"{day:{spelling}}"')
    return text


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",,", ",NA,").replace(",", "   "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Daily readings\n" + CLEAN,
        "Readings, daily,\nExported,2024-02-01\n,,\n" + CLEAN,
        "# made by a logger, v2, serial 7\n" + CLEAN + "# end\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN + "\nSource: the harbour office\n",
        "\n" + CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", " , "),
        CLEAN.partition("\n")[2],
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace(",,", ",#N/A,"),
        CLEAN.replace("1200", '"1,200"').replace("-0.25", "−0.25"),
        CLEAN.replace("1200", "1 200").replace("1.5", "$1.50").replace("-0.25", "($0.25)"),
        "\n".join(["date,x,n", *CLEAN.split()[:0:-1]]),
        *map(with_dates, ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y%m%d", "%b %d, %Y", "%d-%b-%y", "%d %B %Y"]),
        *map(with_dates, ["%Y/%m/%d", "%Y-%m-%dT%H:%M:%S", "%m/%d/%Y %I:%M %p"]),
    ],
)
def test_spellings_of_one_table(read, text):
    data, _ = read(text)
    assert_array_equal(data.values, VALUES)
    assert data.index(0).tolist() == DATES.tolist()


@pytest.mark.parametrize(
    ("text", "message", "options", "values"),
    [
        ("x\n1\n\n3\n", "line 3.*--empty-rows", {"empty_rows": "missing"}, [1, NAN, 3]),
        ("x\n1\n\n3\n", "--empty-rows", {"empty_rows": "skip"}, [1, 3]),
        pytest.param(
            "x\n" + "1\n" * 300 + "\n3", "302", {"empty_rows": "missing"}, [1] * 300 + [NAN, 3], id="far"
        ),
        ("x\n1\n-\n3\n", "'-' at line 3.*--missing", {"missing": "-"}, [1, NAN, 3]),
        ("x\n1\n2\nREM\n", "'REM' at line 4.*--categorical", {"categorical": "x"}, [0, 1, 2]),
        ("year,x\n1900,oops\n1901,2\n1902,3\n", "'oops' at line 2", {"missing": "oops"}, [NAN, 2, 3]),
        ("x\n1.120\n963\n1.210\n", "--decimal", {"decimal": ","}, [1120, 963, 1210]),
        ('x\n"1,120"\n"2,500"\n', "--decimal", {"decimal": "."}, [1120, 2500]),
        ("x;id\n1.120;a\n2.500;b\n", "--decimal", {"decimal": "."}, [1.12, 2.5]),
        ("1,5\n7,25\n3,5\n", "--delimiter.*--decimal", {"decimal": ","}, [1.5, 7.25, 3.5]),
        ("1,5\n7,25\n3,5\n", "--delimiter", {"delimiter": ","}, [1, 5, 7, 25, 3, 5]),
        ("d,x\n01/02/2024,5\n02/01/2024,7\n", "--date-format", {"date_format": "%d/%m/%Y"}, [7, 5]),
        ("d,x\n2024-02-28,5\n2024-02-30,7\n", "line 3.*--keep-order", {"keep_order": True}, [5, 7]),
        ("date,x\nspring,5\nautumn,7\n", "--keep-order", {"keep_order": True}, [5, 7]),
        ("year,s,x\n1990,a,5\n1990,b,7\n", "line 2.*line 3.*--sequence", {"sequence": "s"}, [5, 7]),
        ("0,1\n0.5,2\n1.5,7\n", "--header", {"header": True}, [0.5, 2, 1.5, 7]),
        ("site,2020,2021\na,0.5,2\nb,1.5,7\n", "--header", {"header": True}, [0.5, 2, 1.5, 7]),
        ("A title\nx\n4\n2\n", "--skip 1", {"skip": 1}, [4, 2]),
        ("é\n4\n2\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, [4, 2]),
        ("x\n4\n2\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, [4, 2]),
        ("year\n1990\n1991\n", "--columns", {"columns": "year"}, [1990, 1991]),
        ("w,x\n1.5 kg,4\n2.5 kg,2\n", "'1.5 kg'.*--columns", {"columns": "2"}, [4, 2]),
    ],
)
def test_an_ambiguity_names_the_flag_that_settles_it(read, text, message, options, values):
    with pytest.raises(DataError, match=message):
        read(text)
    assert_array_equal(read(text, **options).data.values.ravel(), values)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no rows"),
        ("a,b\n", {}, "no rows"),
        ("a,b\n1,2\n3,inf\n", {}, "'b' is infinite at line 3"),
        ("a,b\n1,2\n3,4,5\n6,1\n", {}, "more cells than the header"),
        ("a,a\n1,2\n", {}, "More than one column"),
        ('a,b\n1,2\n3,"4\n', {}, "quotes"),
        ("date,x\n2024-01-01,1\n,2\n2024-01-03,5\n", {}, "missing or invalid at line 3"),
        ("x\n" + "1.5\n" * 5000 + "oops\n", {}, "'oops' at line 5002"),
        ("x\n1\n2\n" + "gap\n" * 9, {}, "'gap' at line 4"),
        (CLEAN, {"columns": "y"}, "--columns names 'y'"),
        (CLEAN, {"columns": "date"}, "--time"),
        (CLEAN, {"delimiter": "::"}, "--delimiter"),
        (CLEAN, {"encoding": "nonesuch"}, "unknown encoding"),
        (CLEAN, {"date_format": "%Q"}, "--date-format"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_named(read, text, options, message):
    with pytest.raises(DataError, match=message):
        read(text, **options)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("", [0, 1, 5, 6, 9, 11]),
        ("n", range(6)),
        ("v", range(1990, 1996)),
        ("Year", [1990, 1995, 1996, 2000, 2001, 2010]),
        ("Time (s)", [0, 0.4, 0.5, 1.1, 1.2, 2]),
        ("timestamp_ms", [1.7e12 + t * t for t in range(6)]),
        ("q", [f"Q{q} {year}" for year in (1990, 1991) for q in (1, 2, 3)]),
        ("w", [f"2020-W{week:02}" for week in range(1, 7)]),
        ("at", [f"12:0{minute}" for minute in range(6)]),
        ("SubjectID", [7, 7, 7, 3, 3, 3]),
        ("month", [11, 12, 1, 2, 3, 4]),
        ("label", [0, 0, 1, 1, 0, 0]),
        ("note", list("aabbab")),
    ],
)
def test_columns_that_are_not_features_are_named(read, name, column):
    data, notes = read({name: column, "x": NOISE})
    assert data.columns == (Column("x"),) and data.values.ravel().tolist() == NOISE
    assert repr(name or "column_1") in notes[1]


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("volume", [1120, 1160, 1963, 2010, 1990, 1871]),
        ("population", [1901, 1903, 1910, 1911, 1950, 1999]),
        ("reaction_time", NOISE[::-1]),
        ("births_per_year", [1, 2, 4, 8, 9, 20]),
    ],
)
def test_real_features_stay(read, name, column):
    assert read({name: column, "x": NOISE}).data.columns == (Column(name), Column("x"))


@pytest.mark.parametrize("odd_row", ["1500,NA\n\n", "1500\n", "1500,,\n", '1500, ""\n'])
def test_rows_below_the_sampled_top_are_read_alike(read, odd_row):
    rows = [f"{year},{year % 7}\n" if year != 1500 else odd_row for year in range(1000, 1600)]
    text = "Title\nyear,x\n" + "".join(rows)
    expected = np.where(np.arange(1000, 1600) == 1500, NAN, np.arange(1000, 1600) % 7)
    assert_array_equal(read(text).data.values.ravel(), expected)
    with pytest.raises(DataError, match=f"'oops' at line {text.count(chr(10)) + 1}"):
        read(text + "1600,oops\n")


def test_times_in_parts_are_joined(read):
    data, _ = read("year,month,x\n2000,1,5\n1999,12,7\n")
    assert data.index(0).astype(str).tolist() == ["1999-12", "2000-01"] and data.values[0] == 7
    data, _ = read("date,time,x\n2000-01-01,23:00,5\n2000-01-01,09:30,7\n")
    assert data.index(0)[0] == pd.Timestamp("2000-01-01 09:30") and data.values[0] == 7


def test_two_digit_years_keep_their_order(read):
    data, _ = read("date,x\n31/12/67,1\n31/12/68,5\n31/12/69,2\n")
    assert data.index(0).year.tolist() == [1967, 1968, 1969]


def test_missing_steps_and_symbols(read):
    assert_array_equal(read("year,x\n1990,1\n1991\n\n1992,NA\n").data.values.ravel(), [1, NAN, NAN])
    assert_array_equal(read("x\n1\nNA\n-999\n\n", missing=["-999"]).data.values.ravel(), [1, NAN, NAN])
    assert_array_equal(read("x\n1,5\n2\n3,25\n").data.values.ravel(), [1.5, 2, 3.25])
    assert_array_equal(read("year;x\n1990;1,234\n1991;2\n").data.values.ravel(), [1.234, 2])
    data, _ = read("sky\nrain\nNone\nNA\nrain\n")
    assert data.columns == (Column("sky", ("None", "rain")),)
    assert_array_equal(data.values.ravel(), [1, 0, NAN, 1])
    assert len(read("a\nb\na\nb\n").data) == 4
    assert read("on\nTRUE\nTRUE\n").data.columns[0].symbols == (False, True)


def test_results_follow_the_files_rows(read):
    data, notes = read("id,year,x\nb,1991,1\na,1990,5\nb,1990,2\n", sequence="id")
    assert data.names == ("b", "a") and data.values.ravel().tolist() == [2, 1, 5]
    result = data.wrap(data.values[:, 0], "x").reset_index()
    assert result.to_dict("list") == {"id": ["b", "a", "b"], "year": [1991, 1990, 1990], "x": [1, 5, 2]}
    assert any("sorted" in note for note in notes)


def test_many_files_of_different_kinds(tmp_path):
    frame = pd.DataFrame(VALUES, DATES.rename("date"), ["x", "n"])
    frame.to_parquet(tmp_path / "a.parquet")
    frame[["n", "x"]].to_excel(tmp_path / "b.xlsx", startrow=2, startcol=1)
    frame.to_csv(tmp_path / "c.tsv", sep="\t", decimal=",")
    data, _ = read_tables(sorted(tmp_path.iterdir()))
    assert_array_equal(data.values, VALUES * 3)
    assert data.names == ("a", "b", "c") and data.index(1).tolist() == DATES.tolist()
    frame[["x"]].to_csv(tmp_path / "d.csv")
    with pytest.raises(DataError, match=r"d\.csv has no column 'n'"):
        read_tables(sorted(tmp_path.iterdir()))


def test_a_workbook_of_two_sheets(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for name, value in (("one", 1.125), ("two", 2.125)):
            pd.DataFrame({"x": [value, 963]}).to_excel(book, sheet_name=name, index=False)
    with pytest.raises(DataError, match="--sheet"):
        read_tables(tmp_path / "a.xlsx")
    assert read_tables(tmp_path / "a.xlsx", sheet="two").data.values.ravel().tolist() == [2.125, 963]


def test_arrays(tmp_path):
    array = np.random.default_rng(0).normal(size=(2, 6, 3))
    for part, offsets in ((array, [0, 6, 12]), (array[0], [0, 6]), (array[0, 0], [0, 3])):
        np.save(tmp_path / "a.npy", part)
        data, _ = read_tables(tmp_path / "a.npy")
        assert data.offsets.tolist() == offsets and data.values.ravel().tolist() == part.ravel().tolist()
    np.save(tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(DataError, match="Python objects"):
        read_tables(tmp_path / "a.npy")


@pytest.mark.parametrize("name", ["a.npy", "a.parquet", "a.xlsx", "a.csv"])
def test_absent_and_damaged_files(tmp_path, name):
    with pytest.raises(DataError, match="No such file"):
        read_tables(tmp_path / name)
    (tmp_path / name).write_bytes(b"PK\x03\x04\xff\x00 broken")
    with pytest.raises(DataError, match=name):
        read_tables(tmp_path / name)


def test_files_are_matched_to_a_fitted_model(read):
    like = (Column("x"), Column("stage", ("W", "1", "2")))
    assert read("stage,extra,x\n2,7,0.5\n1,9,NA\n", like=like).data.values[:, 1].tolist() == [2, 1]
    assert read("0.5,2\n1.5,W\n2.5,1\n", like=like).data.values.tolist() == [[0.5, 2], [1.5, 0], [2.5, 1]]
    assert_array_equal(read(CLEAN, like=(Column(0), Column(1))).data.values, VALUES)
    assert read("y\n4\n", like=like[:1], columns="y").data.columns == like[:1]
    with pytest.raises(DataError, match="--columns"):
        read("y\n4\n", like=like[:1])


QUICK = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])


@settings(QUICK, max_examples=60)
@given(
    st.lists(st.floats(allow_infinity=False), min_size=2, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", ".")]),
)
def test_written_numbers_are_read_exactly(read, numbers, marks):
    numbers = [0.5, *numbers]
    frame = pd.DataFrame({"year": 1990 + np.arange(len(numbers)), "x": numbers})
    data, _ = read(frame.to_csv(index=False, sep=marks[0], decimal=marks[1]), columns="x")
    assert_array_equal(data.values.ravel(), numbers)


PIECES = [
    "",
    "1",
    "0",
    "2.5",
    "1,5",
    "1.200",
    "NA",
    "a",
    "year",
    "date",
    "#",
    '"',
    "2024-01-02",
    "1/2/24",
    "3:04",
]


@settings(QUICK, max_examples=300)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=3), max_size=5), st.sampled_from(",; "))
def test_any_text_is_read_or_refused(read, rows, delimiter):
    try:
        data, _ = read("\n".join(delimiter.join(row) for row in rows))
    except DataError:
        return
    assert 0 < len(data) <= len(rows) and np.isfinite(data.values).any(axis=0).all()


@pytest.mark.parametrize("tags", ["wet;cold", "wet|cold"])
def test_another_separator_inside_text_is_not_the_delimiter(read, tags):
    data, _ = read("x,tags,y\n" + "".join(f"{value},{tags},{-value}\n" for value in NOISE))
    assert_array_equal(data.values, np.outer(NOISE, [1, -1]))
