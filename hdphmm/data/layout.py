"""Find the table in a grid of text: its header, and the titles, notes and empty rows around it."""

import numpy as np
import pandas as pd

from hdphmm.data.cells import MISSING_SPELLINGS, is_value
from hdphmm.data.options import ReadOptions
from hdphmm.errors import DataError

# The delimiter and the header are judged from this many rows at the top.
SAMPLE_ROWS = 200

_COMMENT = r"#(?:$|[\s#])"


def find_table(
    grid: pd.DataFrame, options: ReadOptions
) -> tuple[pd.DataFrame, frozenset[str], tuple[str, ...]]:
    """Return the rows of data under their names, the names that were made up, and what was assumed."""
    filled = (grid != "").to_numpy(bool)
    if not filled.any():
        raise DataError("The file has no rows of data.")
    in_use = np.flatnonzero(filled.any(axis=0))
    grid, filled = grid.iloc[:, in_use], filled[:, in_use]
    occupied = np.flatnonzero(filled.any(axis=1))
    sample = grid.iloc[occupied[:SAMPLE_ROWS]]
    values, typed = _value_cells(sample)
    top, has_header = _find_top(sample, values, bool(typed.any()), options)
    unit, notes = grid.index.name, []
    if top:
        notes.append(f"Skipped the text above {unit} {sample.index[top]} as a title.")
    if not has_header:
        notes.append("Found no header, so the columns are named by position; --header says there is one.")
    rows = occupied[top + has_header :]
    if typed.any():
        rows = _without_remarks(grid, filled, rows, bool(typed[0]), notes)
    if not len(rows):
        raise DataError("The file has no rows of data.")
    used = np.asarray(filled[rows].any(axis=0))
    header = _names(sample.iloc[top], used) if has_header else [""] * len(used)
    kept = [j for j, name in enumerate(header) if name or used[j]]
    names = [header[j] or f"column_{k + 1}" for k, j in enumerate(kept)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise DataError(
            f"More than one column is named {repeated[0]!r}. Rename one or, if {unit} {sample.index[top]} "
            "is not the header, pass --no-header or --skip."
        )
    start = occupied[top] + has_header
    empty = np.flatnonzero(~filled[start : rows[-1]].any(axis=1)) + start
    rows = _with_empty_rows(grid.index, rows, empty, len(kept), options, notes)
    unnamed = frozenset(name for name, j in zip(names, kept, strict=True) if not header[j])
    body = grid.iloc[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] + 1 == len(rows) else grid.iloc[rows]
    return body.iloc[:, kept].set_axis(names, axis=1), unnamed, tuple(notes)


def _value_cells(sample: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Mark cells as values (1), words where values belong (-1) or neither, and the columns of values."""
    cells = sample.to_numpy(object)
    present = cells != ""
    values = present & np.vectorize(is_value, otypes=[bool])(cells)
    telling = ~np.isin(cells, MISSING_SPELLINGS)
    # The rows above the middle may be titles; they are consulted only where the rest are all missing.
    upper = slice(len(cells) // 2)
    telling[upper] &= ~telling[len(cells) // 2 :].any(axis=0)
    typed = 2 * (values & telling).sum(axis=0) >= np.maximum(telling.sum(axis=0), 1)
    if typed.any():
        return np.where(values, 1, -1) * (present & typed), typed
    # With only symbols, a header shows by not occurring again.
    recurs = np.column_stack([column.duplicated(keep=False) for _, column in sample.items()])
    return np.where(recurs, 1, -1) * present, typed


def _find_top(
    sample: pd.DataFrame, values: np.ndarray, typed: bool, options: ReadOptions
) -> tuple[int, bool]:
    """Return the position in the sample of the table's first row, and whether it is a header."""
    cells = sample.to_numpy(object)
    counts = (cells != "").sum(axis=1)
    width = np.median(counts[len(cells) // 2 :])
    is_data = np.asarray((values > 0).any(axis=1) & ~(values < 0).any(axis=1))
    # A lone date or year above a wider table is part of the title when a header follows it.
    is_data[:-1] &= ~((counts[:-1] == 1) & (counts[1:] > 1) & ((values[1:] < 0).sum(axis=1) > 1))
    first = int(is_data.argmax()) if is_data.any() else 1
    top = 0
    if options.skip is None:
        after_gap = np.flatnonzero(np.diff(sample.index[:first]) > 1)
        top = int(after_gap[-1]) + 1 if after_gap.size and (typed or after_gap[-1] < 3) else 0
        while top < first and _is_title(cells[top], width, last=top == first - 1):
            top += 1
    if top >= len(cells):
        raise DataError("The file has no rows of data.")
    if options.header is not None:
        return top, options.header
    place = f"{sample.index.name} {sample.index[top]}"
    if top == first:
        return top, _has_numbered_header(cells[top:], place)
    if typed and first - top > 1 and not (values[top + 1] > 0).any():
        raise DataError(
            f"Both {place} and the next hold text, {_show(cells[top])} and {_show(cells[top + 1])}, so the "
            f"header is unclear. Pass --skip {sample.index[first - 1] - 1} if the last line of text is the "
            "header, or --header if the first is."
        )
    return top, True


def _show(row: np.ndarray) -> str:
    return repr(" ".join(row).strip()[:40])


def _is_title(row: np.ndarray, width: float, last: bool) -> bool:
    """Whether a row above the data is too narrow for a header. The `last` one gets the benefit of doubt."""
    count = (row != "").sum()
    if row[0].startswith("sep="):  # Excel's hint at the separator
        return True
    if last:
        return width > 1 and count == 1 and row[0] != ""
    return (row[0].startswith("#") and row[0] != "#") or (count < width and count <= max(1, width / 2))


def _has_numbered_header(cells: np.ndarray, place: str) -> bool:
    """Whether a first row of consecutive numbers, such as years or the 0, 1, 2 of pandas, is a header."""
    first = [cell for cell in cells[0] if cell and is_value(cell)]
    if not first or not all(cell.isdecimal() and len(cell) < 5 for cell in first):
        return False
    numbers = [int(cell) for cell in first]
    if (np.diff(numbers) != 1).any() or (len(first) == 1 and numbers[0]):
        return False
    if cells[0][0] == "" and all(cells[1:, 0]):
        return True
    if len(first) < 3 and not any("." in cell or "," in cell for cell in cells.ravel()):
        return False
    raise DataError(
        f"The first row ({place}) is {', '.join(first[:5])}, which could be column numbers or values. "
        "Pass --header or --no-header."
    )


def _names(row: pd.Series, used: np.ndarray) -> list[str]:
    names = [" ".join(name.split()) for name in row]
    if names[0] == "#" and not used[-1]:  # NumPy's savetxt puts this mark before the names.
        names = [*names[1:], ""]
    names[0] = names[0].removeprefix("# ")
    last = max(j for j, name in enumerate(names) if name)
    if used[last + 1 :].any():
        raise DataError(
            f"Some rows have more cells than the header, {_show(row.to_numpy())}, has names. Name every "
            "column, and quote a value that holds the separator. If that is not the header, pass --skip "
            "or --no-header."
        )
    return names


def _without_remarks(
    grid: pd.DataFrame, filled: np.ndarray, rows: np.ndarray, starts_with_values: bool, notes: list[str]
) -> np.ndarray:
    """Drop comment lines, and lines of text that an empty row sets off below the table."""
    if not starts_with_values:
        return rows
    first = grid.iloc[:, 0]
    remark = first.str.startswith("#").to_numpy(bool)[rows]
    remark[remark] = first.iloc[rows[remark]].str.match(_COMMENT).to_numpy(bool)
    gaps = np.flatnonzero(np.diff(rows) > 1) + 1
    for start in gaps[len(rows) - gaps <= 10]:
        below = grid.iloc[rows[start:]].to_numpy(object)
        if not any(map(is_value, below[filled[rows[start:]]])):
            remark[start:] = True
    if remark.any():
        place = f"{grid.index.name} {grid.index[rows[remark][0]]}"
        notes.append(f"Skipped comments or footnotes ({remark.sum():,}), the first at {place}.")
    return rows[~remark]


def _with_empty_rows(
    lines: pd.Index, rows: np.ndarray, empty: np.ndarray, width: int, options: ReadOptions, notes: list[str]
) -> np.ndarray:
    """Add the empty rows to the rows of data if they are missing steps."""
    if options.empty_rows == "missing":
        return np.union1d(rows, empty)
    if empty.size and options.empty_rows is None:
        if width == 1 and (between := empty[empty > rows[0]]).size:
            raise DataError(
                f"The only column is empty at {lines.name} {lines[between[0]]}, which could be a missing "
                "step or just a blank line. Pass --empty-rows missing or --empty-rows skip."
            )
        notes.append(f"Skipped empty rows ({empty.size:,}), the first at {lines.name} {lines[empty[0]]}.")
    return rows
