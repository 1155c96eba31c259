"""Read dates, quarters and times of day in the spellings that files use."""

import re
from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd

from hdphmm.data.options import ReadOptions
from hdphmm.data.tables import parse_times
from hdphmm.data.text import place, spread
from hdphmm.errors import DataError

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[AaPp][Mm])?"
_QUARTER = r"\d{4}[-/: ]?[Qq][1-4]|[Qq][1-4][-/ ]?\d{4}"
_WEEK = r"\d{4}-?W\d\d"
_DAY = (
    r"\d{1,4}[-/]\d{1,2}[-/]\d{1,4}|\d{1,4}\. ?\d{1,2}\. ?(?:\d{4}|\d\d?)|\d{4}[-/M]\d\d?|\d\d?[-/]\d{4}"
    rf"|(?:[A-Za-z]+,? )?(?:\d{{1,4}}\.?[-/ ]?{_MONTH}(?:[-/, ]*\d{{1,4}})?"
    rf"|{_MONTH}[-/ ]?\d{{1,4}}(?:,? \d{{2,4}})?)"
    r"|\d{4}年\d\d?月(?:\d\d?日)?"
)
DATE = rf"(?:{_DAY})(?:(?:T|,? +){_CLOCK}.{{0,12}})?|\d{{8}}T\d{{4,6}}Z?|{_CLOCK}|{_QUARTER}|{_WEEK}"

_DAY_FORMATS = [
    *(
        mark.join(fields)
        for mark in ("/", ".", "-", ". ")
        for year in ("%Y", "%y")
        for fields in (("%d", "%m", year), ("%m", "%d", year))
    ),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%y-%m-%d", "%Y/%m", "%YM%m", "%m/%Y", "%m-%Y"),
    *("%Y年%m月%d日", "%Y年%m月"),
    *(
        weekday + form.replace("M", month).replace("%Y", year)
        for weekday, month, year in product(("", "%a, ", "%a ", "%A, "), ("%b", "%B"), ("%Y", "%y"))
        for form in (
            "%d M %Y",
            "%d-M-%Y",
            "%d. M %Y",
            "%dM%Y",
            "%d/M/%Y",
            "M %d, %Y",
            "M %d %Y",
            "M %Y",
            "M-%Y",
        )
    ),
    *("%Y %b", "%Y-%b", "%Y %B", "%Y-%b-%d"),
]
_CLOCK_FORMATS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S,%f", "%I:%M %p", "%I:%M:%S %p"]
_ENDINGS = [
    "",
    *(
        f"{gap}{clock}{zone}"
        for gap in (" ", ", ")
        for clock in _CLOCK_FORMATS
        for zone in ("", " %z", " %Z")
    ),
]


class DateError(DataError):
    """A column holds dates that cannot be read with certainty."""


def read_dates(cells: pd.Series, options: ReadOptions) -> pd.Series:
    """Read text with no missing cells as dates, periods or elapsed times."""
    first = cells.iloc[0]
    if options.date_format:
        return _by_formats(cells, [options.date_format])
    if re.fullmatch(_QUARTER, first):
        _require(cells, cells.str.fullmatch(_QUARTER))
        year = cells.str.extract(r"(\d{4})$|^(\d{4})").bfill(axis=1).iloc[:, 0].astype(int)
        quarter = cells.str.extract(r"[Qq]([1-4])")[0].astype(int)
        return pd.Series(pd.PeriodIndex.from_fields(year=year, quarter=quarter, freq="Q"), cells.index)  # type: ignore[attr-defined]
    if re.fullmatch(_WEEK, first):
        mondays = parse_times(cells.str.replace("-", "") + "1", "%GW%V%u", "coerce")
        _require(cells, mondays.notna())
        return mondays
    if re.fullmatch(_CLOCK, first):
        return _times_of_day(cells)
    if re.match(r"\d{4}-\d\d|\d{8}T", first):
        return _by_formats(cells, ["ISO8601"]) if (fast := _plain_iso(cells)) is None else fast
    formats = [day + ending for ending in (_ENDINGS if ":" in first else [""]) for day in _DAY_FORMATS]
    return _by_formats(cells, [spelling for spelling in formats if _fits(first, spelling)])


def _plain_iso(cells: pd.Series) -> pd.Series | None:
    """Read ISO dates without offsets, several times faster than pandas does."""
    import pyarrow as pa

    try:
        return pd.Series(np.asarray(pa.array(cells).cast(pa.timestamp("us"))), cells.index)
    except ValueError:
        return None


def _fits(text: str, spelling: str) -> bool:
    if any(mark in spelling and mark not in text for mark in "/-,."):
        return False
    try:
        datetime.strptime(text, spelling)
    except ValueError:
        return False
    return True


def _times_of_day(cells: pd.Series) -> pd.Series:
    if cells.iloc[0][-1] in "Mm":
        times = _by_formats(
            cells, [spelling for spelling in _CLOCK_FORMATS if _fits(cells.iloc[0], spelling)]
        )
        return times - times.dt.normalize()
    text = cells.str.replace(",", ".").str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
    elapsed = pd.to_timedelta(text.str.replace(r"^(\d+:\d\d\.)", r"0:\1", regex=True), errors="coerce")
    _require(cells, elapsed.notna())
    return elapsed


def _require(cells: pd.Series, read: pd.Series) -> None:
    if not read.all():
        raise DateError(
            f"{place(cells, ~read)}, which cannot be read as a date. Correct it, or pass --date-format "
            "with the spelling, or --keep-order to take the rows as they stand."
        )


def _by_formats(cells: pd.Series, formats: list[str]) -> pd.Series:
    """Return the one reading of the dates that these formats allow."""
    sample = spread(cells)
    scores = {spelling: parse_times(sample, spelling, "coerce").count() for spelling in formats}
    best = [spelling for spelling in formats if scores[spelling] == max(scores.values())]
    readings = {spelling: parse_times(cells, spelling, "coerce") for spelling in best}
    if not readings:
        _require(cells, pd.Series([False]))
    spelling = max(readings, key=lambda spelling: readings[spelling].count())
    times = readings[spelling]
    _require(cells, times.notna())
    for other, reading in readings.items():
        if reading.notna().all() and not reading.equals(times):
            at = int(np.argmax(reading != times))
            raise DateError(
                f"{place(cells, reading != times)}, which could be {times.iloc[at]:%d %B %Y} or "
                f"{reading.iloc[at]:%d %B %Y}. Pass --date-format '{spelling}' or --date-format '{other}'."
            )
    return _one_century(times) if "%y" in spelling else times


def _one_century(times: pd.Series) -> pd.Series:
    """Undo the jump from 2068 back to 1969 that two-digit years make in a series that runs across it."""
    jumps = np.abs(np.diff(times.dt.year)) > 90
    if not jumps.any():
        return times
    centuries = np.concatenate([[0], np.cumsum(-np.sign(np.diff(times.dt.year)) * jumps)])
    for shift in np.unique(centuries):
        earlier = times - pd.DateOffset(years=100 * int(centuries.max() - shift))
        times = times.mask(centuries == shift, earlier)
    return times
