"""Turn one column of any type into floats: numbers as they are, symbols as their codes."""

import sys
from collections.abc import Callable, Hashable
from itertools import chain
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats, Ints
from hdphmm.data.limits import check_symbols
from hdphmm.data.sequences import Column, listing
from hdphmm.errors import DataError

Locator = Callable[[int], str]

# Digits in text are taken as symbols only up to this many distinct ones, as in list("0110").
_MOST_DIGIT_SYMBOLS = 10


def encode(
    parts: list[pd.Series], name: Hashable, locate: Locator, symbolic: bool, repeats: Ints | None = None
) -> tuple[Floats, Column]:
    """Encode a column given as a part per sequence; `locate` describes a step of the joined parts.

    symbolic : whether the user has said that it holds symbols, so that digits in text are no mistake.
    repeats : how many steps each cell stands for, if these are `distinct_cells`.
    """
    declared = [part.cat.categories for part in parts if isinstance(part.dtype, pd.CategoricalDtype)]
    cells = _join(parts, locate)
    if not declared and _holds_numbers(cells):
        return _numbers(cells), Column(name)
    codes, seen = _factorize(cells, locate)
    check_symbols(len(seen), name)
    if declared:
        symbols = tuple(dict.fromkeys(map(_plain, chain(*declared, seen))))
        check_symbols(len(symbols), name)
    elif all(isinstance(symbol, bool) for symbol in seen):
        symbols = (False, True)
    else:
        if not symbolic:
            _refuse_numbers_among_text(codes, seen, locate, repeats)
        symbols = tuple(sorted(seen, key=str))
    column = Column(name, symbols)
    return _recode(codes, seen, column, locate), column


def encode_like(parts: list[pd.Series], column: Column, locate: Locator) -> Floats:
    """Encode a column of new data the way `column` was encoded."""
    cells = _join(parts, locate)
    if column.symbols is not None:
        return _recode(*_factorize(cells, locate), column, locate)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object)
    if _holds_numbers(cells):
        return _numbers(cells)
    codes, seen = _factorize(cells, locate)
    step = _first(codes, np.array([not _is_number(symbol) for symbol in seen]))
    raise DataError(
        f"Found {seen[codes[step]]!r} at {locate(step)}, but that column holds numbers. "
        "Replace it with a number, or with NaN if it is missing."
    )


def holds_symbols(part: pd.Series) -> bool:
    """Whether this part alone keeps its column from being one of numbers."""
    return isinstance(part.dtype, pd.CategoricalDtype) or not _holds_numbers(part)


def distinct_cells(
    parts: list[pd.Series], name: Hashable, locate: Locator
) -> tuple[list[pd.Series], Ints, Ints]:
    """Short parts from which `encode` makes the same column, and each cell's first step and its repeats."""
    cells = _join(parts, locate)
    codes, seen = _factorize(cells, locate)
    check_symbols(len(seen), name)
    _, steps, repeats = np.unique(codes, return_index=True, return_counts=True)
    declared = [part.iloc[:0] for part in parts if isinstance(part.dtype, pd.CategoricalDtype)]
    return [*declared, cells.iloc[steps]], steps, repeats


def _join(parts: list[pd.Series], locate: Locator) -> pd.Series:
    mixed = len({str(part.dtype) for part in parts}) > 1
    parts = [part.astype(object) for part in parts] if mixed else parts
    cells = parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)
    if cells.dtype.kind in "cmM":
        raise DataError(
            f"Found a value of type {cells.dtype} at {locate(0)}. Convert the column to real numbers."
        )
    return cells


def _is_number(cell: object) -> bool:
    return isinstance(cell, Number) and not isinstance(cell, bool | complex | np.timedelta64)


def _holds_numbers(cells: pd.Series) -> bool:
    if cells.dtype.kind in "fiu":
        return True
    present = cells.dropna()
    return all(map(_is_number, present)) if cells.dtype.kind == "O" else present.empty


def _numbers(cells: pd.Series) -> Floats:
    if cells.dtype.kind not in "fiu":
        cells = cells.astype(object).where(cells.notna(), np.nan)
        with np.errstate(over="ignore"):  # A 32-bit cell cannot hold the limit.
            cells = cells.mask(cells.abs() > sys.float_info.max, np.inf)  # Python's integers have no bound.
    return cells.to_numpy(np.float64, na_value=np.nan)


def _plain(symbol: Any) -> Any:
    return symbol.item() if isinstance(symbol, np.generic) else symbol


def _factorize(cells: pd.Series, locate: Locator) -> tuple[np.ndarray, list[Any]]:
    """Return a code per cell, -1 where it is missing, and the distinct cells in order of appearance."""
    try:
        codes, seen = pd.factorize(cells)
    except TypeError:
        step = next((t for t, cell in enumerate(cells) if not isinstance(cell, Hashable)), 0)
        raise DataError(
            f"Found a {type(cells.iloc[step]).__name__} at {locate(step)}, where one value belongs. "
            "Every step needs the same number of columns, with a number or a symbol in each."
        ) from None
    return codes, [_plain(symbol) for symbol in seen.tolist()]


def _first(codes: np.ndarray, marked: np.ndarray) -> int:
    """Return the first step whose symbol is marked."""
    return int(np.argmax(np.append(marked, False)[codes]))


def _refuse_numbers_among_text(
    codes: np.ndarray, seen: list[Any], locate: Locator, repeats: Ints | None
) -> None:
    """Keep a column of numbers with a stray word from being fitted as categories."""
    advice = "If the column does hold symbols, fit it with Categorical(), or make it a pandas Categorical."
    is_text = np.array([isinstance(symbol, str | bytes) for symbol in seen])
    text = pd.Series([symbol if isinstance(symbol, str) else None for symbol in seen], dtype="string")
    numeric = pd.to_numeric(text.str.replace(",", "."), errors="coerce").notna().to_numpy()
    counts = np.bincount(codes + 1, repeats, len(seen) + 1)[1:]
    if is_text.all() and 2 * counts[numeric].sum() < counts.sum():
        return
    if is_text.all() and numeric.all():
        if len(seen) <= _MOST_DIGIT_SYMBOLS and all(symbol.isdigit() for symbol in seen):
            return
        step = _first(codes, numeric)
        raise DataError(
            f"Found a number stored as text, {seen[codes[step]]!r}, at {locate(step)}. "
            f"Convert the column with pandas.to_numeric. {advice}"
        )
    stray = ~numeric if is_text.all() else np.array([not _is_number(symbol) for symbol in seen])
    step = _first(codes, stray)
    raise DataError(
        f"Found {seen[codes[step]]!r} at {locate(step)}, where a real number belongs. "
        f"Replace it with a number, or with NaN if it is missing. {advice}"
    )


def _recode(codes: np.ndarray, seen: list[Any], column: Column, locate: Locator) -> Floats:
    assert column.symbols is not None
    code_of = {symbol: code for code, symbol in enumerate(column.symbols)}
    lookup = np.array([code_of.get(symbol, np.nan) for symbol in seen], dtype=np.float64)
    if np.isnan(lookup).any():
        step = _first(codes, np.isnan(lookup))
        raise DataError(
            f"The symbol {seen[codes[step]]!r} at {locate(step)} is not one of the model's: "
            f"{listing(column.symbols)}. Declare every symbol before fitting, with "
            "Categorical(symbols=[...]) or a pandas Categorical, or mark this one as missing."
        )
    return np.append(lookup, np.nan)[codes]
