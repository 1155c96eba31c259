"""Load one file as a sheet of named columns, each row labelled with its line in the file."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from hdphmm.data.delimited import read_delimited
from hdphmm.data.layout import find_table
from hdphmm.data.limits import check_size
from hdphmm.data.options import ReadOptions
from hdphmm.data.sequences import listing
from hdphmm.data.text import TEXT
from hdphmm.errors import DataError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True, eq=False)
class Sheet:
    """The table in one file.

    `cells` has text names and is indexed by line, or by row from 1 where a file has no lines. Its
    columns are stripped text unless the file stores types. `unnamed` are the columns whose names were
    made up, and `notes` say what was assumed.
    """

    name: str
    cells: pd.DataFrame
    unnamed: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    delimiter: str | None = None


def load(path: Path, options: ReadOptions) -> list[Sheet]:
    """Load a file by its extension. Only a three-dimensional array holds more than one sheet."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".npy":
            return _load_array(path)
        if suffix in (".parquet", ".pq"):
            return [_load_parquet(path)]
        if suffix in WORKBOOKS:
            grid, delimiter = _as_grid(_load_workbook(path, options), options, "row"), None
        else:
            cells, delimiter = read_delimited(path, options)
            grid = _as_grid(cells, options, "line")
        return [Sheet(str(path), *find_table(grid, options), delimiter)]
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {options.encoding.removesuffix('-sig')} text. Name its encoding with --encoding: "
            "cp1252 for Western Windows files, or utf-16 for Excel's Unicode text."
        ) from error
    except (ValueError, EOFError, LookupError, BadZipFile, csv.Error) as error:
        raise DataError(f"Cannot read {path}: {' '.join(str(error).split())}") from error


def _load_array(path: Path) -> list[Sheet]:
    array = np.lib.format.open_memmap(path, mode="r")
    if not 1 <= array.ndim <= 3 or not array.size:
        raise DataError(
            f"The array has shape {array.shape}, but needs steps in rows and features in columns."
        )
    check_size(len(array), array.shape[-1] if array.ndim > 1 else 1)
    sheets = []
    for i, part in enumerate(array if array.ndim == 3 else [array]):
        frame = pd.DataFrame(np.array(part, dtype=part.dtype.newbyteorder("=")))
        if array.dtype.names is None:
            frame.columns = [f"column_{j + 1}" for j in range(frame.shape[1])]
        unnamed = frozenset(() if array.dtype.names else frame.columns)
        sheets.append(Sheet(f"{path}[{i}]" if array.ndim == 3 else str(path), _typed(frame), unnamed))
    return sheets


def _load_parquet(path: Path) -> Sheet:
    # An open file keeps pandas from taking the name for a URL.
    with path.open("rb") as file:
        frame = pd.read_parquet(file)
    check_size(*frame.shape)
    if frame.empty:
        raise DataError("The file has no rows of data.")
    counts_rows = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    return Sheet(str(path), _typed(frame.reset_index(drop=counts_rows)))


def _typed(frame: pd.DataFrame) -> pd.DataFrame:
    """Name and number a typed table like one read from text, and turn its Python objects into text."""
    columns = {
        str(name): column.astype(TEXT).fillna("").str.strip()
        if column.dtype == object or isinstance(column.dtype, pd.StringDtype)
        else column
        for name, column in frame.items()
    }
    return pd.DataFrame(columns).set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _load_workbook(path: Path, options: ReadOptions) -> pd.DataFrame:
    from python_calamine import CalamineError

    try:
        with path.open("rb") as file, pd.ExcelFile(file, engine="calamine") as book:
            if options.sheet is not None and options.sheet not in book.sheet_names:
                raise DataError(f"--sheet must be one of {listing(book.sheet_names)}.")
            names: Any = None if options.sheet is None else [options.sheet]
            sheets: Any = pd.read_excel(book, names, header=None, dtype=object, na_filter=False)
    except CalamineError as error:
        raise DataError(f"This is not a readable workbook ({error}).") from error
    names = [name for name, sheet in sheets.items() if not sheet.empty]
    if len(names) > 1:
        raise DataError(f"There are sheets {listing(names)}. Pick one with --sheet.")
    frame = sheets[names[0]].iloc[options.skip :] if names else pd.DataFrame()
    return frame.astype(TEXT)


def _as_grid(frame: pd.DataFrame, options: ReadOptions, unit: str) -> pd.DataFrame:
    first = (options.skip or 0) + 1
    frame = pd.DataFrame({j: column.fillna("").str.strip() for j, column in frame.items()})
    return frame.set_axis(pd.RangeIndex(first, first + len(frame), name=unit))
