"""Read a column of text as numbers, dates or symbols, and refuse what could be read in two ways."""

import re

import numpy as np
import pandas as pd

from hdphmm.data.dates import DATE, read_dates
from hdphmm.data.options import ReadOptions
from hdphmm.data.text import TEXT, place, spread
from hdphmm.errors import DataError

_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "#NA", "NaN", "nan", "NaT", "<NA>", "NULL", "null")
# These are missing among numbers, but could be symbols elsewhere.
_MISSING_NUMBERS = ("na", "n.a.", "None", "none", "NAN", "Nan", "-nan", "Null", "#n/a", "#NV", "\\N")
MISSING_SPELLINGS = _MISSING + _MISSING_NUMBERS
_UNIT = "[$€£¥%]"
_SPACE = "[ '\u00a0\u202f\u2009\u2019]"
NUMBER = (
    rf"\(?[-+−]?(?:{_UNIT}\s?)?[-+−]?(?:\d{{1,3}}(?:{_SPACE}\d{{3}})+|\d|[.,]\d)[\d.,]*(?:[eE][-+]?\d+)?"
    rf"(?:{_SPACE}?{_UNIT})?\)?|[-+]?(?i:inf|infinity)"
)
# A number with a unit or a bound beside it is a number to refuse, not a symbol to fit.
_MEASURE = rf"[<>~]? ?(?:{NUMBER})(?: \D{{1,8}})?|[-+]?\d+[.,]\d+\D{{1,8}}|[A-Z]{{3}} (?:{NUMBER})"
_VALUE = re.compile(f"{NUMBER}|{DATE}")


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a missing value, rather than a word."""
    return cell in MISSING_SPELLINGS or bool(_VALUE.fullmatch(cell))


def read_cells(cells: pd.Series, options: ReadOptions, hint: str | None, symbols: bool) -> pd.Series:
    """Return floats, times or text, with missing values where the cells are empty or say so.

    `hint` is what `decimal_hint` said of the file. With `symbols`, numbers may lie among words.
    """
    if cells.dtype.kind in "fiu":
        return _without_sentinels(cells.astype(np.float64), options)
    if cells.dtype != TEXT:
        return cells
    absent = cells.isin(MISSING_SPELLINGS + options.missing)
    present = cells[~absent] if absent.any() else cells
    text = cells[~cells.isin(_MISSING + options.missing)] if absent.any() else cells
    sample = spread(present)
    if not symbols and len(sample) and _are_dates(sample, options):
        return read_dates(present, options).reindex(cells.index)
    numeric = sample.str.fullmatch(NUMBER if symbols else _MEASURE)
    if text.empty or (len(sample) and numeric.all() if symbols else _are_numbers(sample, numeric)):
        try:
            return _without_sentinels(_read_numbers(present, options, hint), options).reindex(cells.index)
        except DataError:
            if not symbols:
                raise
    return text.reindex(cells.index)


def _are_dates(sample: pd.Series, options: ReadOptions) -> bool:
    if options.date_format and (options.date_format.count("%") > 1 or not sample.str.isdigit().all()):
        try:
            return pd.to_datetime(sample, format=options.date_format, errors="coerce", utc=True).notna().any()  # type: ignore[return-value]
        except ValueError as error:
            raise DataError(f"--date-format is not valid: {error}.") from None
    return sample.str.fullmatch(DATE).mean() > 0.5


def _are_numbers(sample: pd.Series, numeric: pd.Series) -> bool:
    """Judge by cells and by distinct cells, so that a frequent stray word cannot hide the numbers."""
    return bool(len(sample)) and max(numeric.mean(), numeric[~sample.duplicated()].mean()) >= 0.5


def _without_sentinels(numbers: pd.Series, options: ReadOptions) -> pd.Series:
    sentinels = pd.to_numeric(pd.Series(options.missing, dtype=object), errors="coerce").dropna()
    return numbers.mask(numbers.isin(sentinels)) if len(sentinels) else numbers


def _spelling(decimal: str) -> str:
    """Return the pattern of a number with this decimal mark, and the other mark between thousands."""
    mark, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    number = rf"[-+]?(?:(?:(?:{whole})(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))"
    return number.replace(r"\d", "[0-9]")  # Arrow converts only ASCII digits.


def _marks(text: pd.Series) -> list[str]:
    """Return the decimal marks under which every cell is a number."""
    return [mark for mark in ".," if text.str.fullmatch(_spelling(mark)).all()]


def decimal_hint(cells: pd.DataFrame, delimiter: str | None) -> str | None:
    """Return the decimal mark that the file's columns show beyond doubt, or "?" if a comma is likely."""
    shown = set()
    for _, column in cells.items():
        if column.dtype == TEXT:
            sample = spread(column)
            marks = _marks(sample[sample.str.fullmatch(r"[-+]?[\d.,]*\d")])
            shown.update(marks if len(marks) == 1 else [])
    if len(shown) == 1:
        return shown.pop()
    # Files without a delimiter store numbers, which Python has written with a point.
    return "?" if shown or delimiter == ";" else "." if delimiter is None else None


def _read_numbers(cells: pd.Series, options: ReadOptions, hint: str | None) -> pd.Series:
    point = options.decimal == "." or (options.decimal is None and _marks(spread(cells)) == ["."])
    if point or not cells.str.contains(".", regex=False).any():
        try:
            return _cast(cells)
        except ValueError:
            pass
    text = _undecorated(cells)
    mark = options.decimal or _choose_mark(cells, text, hint)
    if not (valid := text.str.fullmatch(_spelling(mark))).all():
        raise DataError(
            f"{place(cells, ~valid)}, among numbers written like 1{mark}5. Correct it, or pass "
            "--missing with that text if it marks a gap, --categorical if the column holds symbols, "
            "--decimal or --skip if the file was misjudged, or --columns to leave the column out."
        )
    text = text.str.replace("," if mark == "." else ".", "", regex=False)
    return _cast(text.str.replace(",", ".", regex=False))


def _cast(text: pd.Series) -> pd.Series:
    import pyarrow as pa

    return pd.Series(np.asarray(pa.array(text).cast(pa.float64())), text.index, name=text.name)


def _undecorated(cells: pd.Series) -> pd.Series:
    """Remove what spreadsheets add for display: one unit throughout, spaces, brackets for a minus."""
    if not cells.str.contains(r"[^-+\d.,eE]").any():
        return cells
    text = cells.str.replace("−", "-").str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    unit = re.search(_UNIT, "".join(text.iloc[:1]))
    if unit and text.str.contains(unit[0], regex=False).all():
        text = text.str.replace(f"{_SPACE}?[{unit[0]}]{_SPACE}?", "", regex=True)
    return text.where(~text.str.fullmatch(NUMBER), text.str.replace(_SPACE, "", regex=True))


def _choose_mark(cells: pd.Series, text: pd.Series, hint: str | None) -> str:
    point, comma = (text.str.fullmatch(_spelling(mark)) for mark in ".,")
    if (point != comma).any():
        return "." if point.sum() >= comma.sum() else ","
    marked = text.str.contains("[.,]") & point
    if not marked.any():
        return "."
    # Every mark is followed by three digits, so it could also separate thousands.
    if hint in (".", ","):
        return hint
    usual, other = (".", ",") if hint is None else (",", ".")
    if not text.str.contains(other, regex=False).any():
        # 1.120 beside 963 is suspect; 1.120 beside 2 is not.
        numbers = _cast(text[point].str.replace(",", ".")).abs()
        plain = numbers[~marked[point]]
        if not (plain > 10 * numbers[marked[point]].median()).sum() > len(plain) / 2:
            return usual
    raise DataError(
        f"{place(cells, marked)}, where the mark could be a decimal mark or separate thousands. "
        "Name the decimal mark with --decimal . or --decimal ,"
    )
