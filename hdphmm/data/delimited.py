"""Cut a text file into cells, finding its delimiter."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path

import pandas as pd

from hdphmm.data.cells import NUMBER, is_value
from hdphmm.data.layout import SAMPLE_ROWS
from hdphmm.data.limits import check_size
from hdphmm.data.options import ReadOptions
from hdphmm.data.text import TEXT
from hdphmm.errors import DataError


def read_delimited(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, str]:
    """Return the cells of a text file, a row per line, and the delimiter."""
    text = path.read_text(encoding=options.encoding)
    if "\0" in text:
        raise UnicodeError
    text = "".join(text.split("\n", options.skip)[options.skip :]) if options.skip else text
    content = io.BytesIO(text.encode())
    lines = [line.decode().rstrip("\n") for line in islice(content, SAMPLE_ROWS)]
    if not text.strip():
        raise DataError("The file has no rows of data.")
    delimiter = options.delimiter or _find_delimiter([line for line in lines if line.strip()], options)
    width = max(len(row) for row in _split(lines, delimiter))
    check_size(text.count("\n"), width)
    # Arrow is several times faster, but takes only regular rows, and no space before a quote.
    rest = _read_regular(content, delimiter, lines[-1]) if delimiter != " " and ' "' not in text else None
    top = "\n".join(lines) + "\n" if rest is not None else text
    frame = _read_ragged(top, delimiter, width)
    return frame if rest is None else pd.concat([frame, rest], ignore_index=True), delimiter


def _read_regular(content: io.BytesIO, delimiter: str, previous: str) -> pd.DataFrame | None:
    """Read the remaining lines if there are any, all as wide as the `previous` one, with quotes closed."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    whole, start = content.getvalue(), content.tell()
    if start == len(whole) or whole.count(b'"', 0, start) % 2 or whole.count(b'"', start) % 2:
        return None
    names = [str(j) for j in range(len(_split([previous], delimiter)[0]) or 1)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(whole)[start:]),
            arrow_csv.ReadOptions(column_names=names),
            arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except ValueError:
        return None
    return pd.DataFrame({j: pd.array(column, dtype=TEXT) for j, column in enumerate(table.columns)})


def _read_ragged(text: str, delimiter: str, width: int) -> pd.DataFrame:
    try:
        return pd.read_csv(
            io.StringIO(text),
            sep=r"\s+" if delimiter == " " else delimiter,
            names=range(width + 1),  # One spare, for a trailing separator further down.
            dtype=TEXT,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise DataError(
            f"The rows do not form a table ({cause}). Mend that line or its quotes, or set --delimiter."
        ) from error


def _split(lines: list[str], delimiter: str) -> list[list[str]]:
    if delimiter == " ":
        return [line.split() for line in lines]
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def _find_delimiter(lines: list[str], options: ReadOptions) -> str:
    """Return the separator that most lines hold. A tab also stands for none: a file of one column."""
    # Commas come last, since they also occur inside the numbers and dates of files that use the others.
    # But one that cuts every line alike, the header too, goes before one that merely occurs in some text.
    cuts = {delimiter: {len(row) for row in _split(lines, delimiter)} for delimiter in "\t;|,"}
    for delimiter in sorted(cuts, key=lambda own: len(cuts[own]) > 1):
        widths = Counter(len(row) > 1 for row in _split(lines[len(lines) // 4 :], delimiter))
        if widths[True] >= max(widths[False], 1):
            return "\t" if delimiter == "," and _commas_are_in_numbers(lines, options) else delimiter
    words = _split(lines[len(lines) // 2 :], " ")
    spaced = sum(len(row) > 1 and all(map(is_value, row)) and not is_value(" ".join(row)) for row in words)
    if words and 2 * spaced > len(words):
        return " "
    return "," if any(line.endswith(",") for line in lines) else "\t"


def _commas_are_in_numbers(lines: list[str], options: ReadOptions) -> bool:
    """Tell one column of numbers such as 1,5 from two columns of whole numbers."""
    lines = [line.strip() for line in lines]
    start = next((i for i, line in enumerate(lines) if re.fullmatch(NUMBER, line)), len(lines))
    values = [line for line in lines[start:] if re.search(r"\d", line)]
    joined = r"[-+−]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?|[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"
    if not values or sum(bool(re.fullmatch(joined, line)) for line in values) < 0.9 * len(values):
        return False
    if start and "," in lines[start - 1]:
        return False
    if options.decimal == ",":
        return True
    firsts = pd.to_numeric(pd.Series([line.partition(",")[0] for line in values]), errors="coerce")
    paired = all("," in line for line in values)
    counted = paired and len(firsts) > 2 and (firsts.diff().abs().iloc[1:] == 1).all()
    if counted and not start:
        return False
    if not counted and (start or any(re.search(r",0\d", line) for line in values)):
        return True
    raise DataError(
        f"{values[0]!r} could be two columns or one number. Pass --delimiter , for two columns, "
        "or --decimal , for a decimal comma."
    )
