"""Write tables as CSV files that a spreadsheet opens safely."""

import csv
import io
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hdphmm.data.text import TEXT
from hdphmm.errors import DataError

_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"


def write_csv(frame: pd.DataFrame | pd.Series, path: str | PathLike[str]) -> None:
    """Write a table as UTF-8 CSV, with its index unless that is unnamed and only numbers the rows.

    Text and column names that a spreadsheet would run as a formula get a leading apostrophe. Numbers
    are written in full precision, and missing cells are left empty.
    """
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv as arrow_csv

    frame = frame.to_frame() if isinstance(frame, pd.Series) else frame
    if any(name is not None for name in frame.index.names) or not frame.index.equals(
        pd.RangeIndex(len(frame))
    ):
        frame = frame.reset_index(allow_duplicates=True)
    arrays = [_as_arrow(column) for _, column in frame.items()]
    if len(arrays) == 1 and arrays[0].null_count:  # An empty line would not count as a row.
        arrays = [arrays[0].cast(pa.large_string()).fill_null("NA")]
    # Arrow quotes either all text or none.
    texts = [array for array in arrays if pa.types.is_large_string(array.type)]
    quote = any(pc.any(pc.match_substring_regex(text, '[",\r\n]')).as_py() for text in texts)
    style = arrow_csv.WriteOptions(include_header=False, quoting_style="needed" if quote else "none")
    header = io.StringIO()
    csv.writer(header).writerow(_as_text(pd.Series(list(frame.columns), dtype=object)).to_pylist())
    try:
        with Path(path).open("wb") as file:
            file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
            arrow_csv.write_csv(pa.table(arrays, names=[""] * len(arrays)), file, style)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from error


def _as_arrow(column: pd.Series) -> Any:
    import pyarrow as pa

    if column.dtype.kind in "fiub":
        return pa.array(column)
    if column.dtype.kind != "M":
        return _as_text(column)
    times = pd.DatetimeIndex(column)
    present = times.dropna()
    if times.tz is None and present.is_normalized:
        return pa.array(times).cast(pa.date32())
    whole_seconds = (present == present.as_unit("s")).all()
    return pa.array(times.as_unit("s") if whole_seconds else times)


def _as_text(column: pd.Series) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    text = pa.array(column.astype(TEXT)).cast(pa.large_string())
    escaped = pc.replace_substring_regex(text, _FORMULA_START, r"'\1")
    if isinstance(column.dtype, pd.StringDtype) or escaped.equals(text):
        return escaped
    # A negative number among other objects is not a formula.
    is_number = np.array([pd.api.types.is_number(cell) for cell in column], dtype=bool)
    return pc.if_else(is_number, text, escaped)
