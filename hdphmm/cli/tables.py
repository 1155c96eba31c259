"""Numbers and tables as text, for the terminal and the report."""

from typing import Any

import numpy as np
import pandas as pd

from hdphmm.data.limits import MAX_STEPS
from hdphmm.data.sequences import show
from hdphmm.posterior.display import count, dwell_text


def number(value: Any, spread: float = np.inf) -> str:
    """A number with three digits, and more where it takes more to show differences as large as `spread`.

    Examples
    --------
    >>> number(0.012345), number(12345.6), number(1000.0123, spread=0.02), number(2.5e-9)
    ('0.0123', '12,346', '1,000.012', '2.5e-09')
    """
    if not np.isfinite(value):
        return "–" if np.isnan(value) else str(value)
    if value == 0:
        return "0"
    size = int(np.floor(np.log10(abs(value))))
    digits = int(np.clip(size - np.floor(np.log10(spread)) + 2, 3, 15)) if 0 < spread < np.inf else 3
    return f"{value:,.{max(digits - 1 - size, 0)}f}" if -5 < size < 12 else f"{value:.{digits}g}"


def readable_summary(summary: pd.DataFrame, intervals: bool) -> pd.DataFrame:
    """`Posterior.summary` as text: a column per quantity, with its interval on a second line if wanted."""
    table = {}
    for name in (name for name in summary if f"{name} low" in summary and f"{name} high" in summary):
        cells = []
        for median, low, high in summary[[name, f"{name} low", f"{name} high"]].to_numpy(float):
            texts = [_quantity(name, own, high - low) for own in (median, low, high)]
            cells.append("{}\n{} to {}".format(*texts) if intervals else texts[0])
        table[name] = cells
    result = pd.DataFrame(table, summary.index)
    if "known as" in summary:
        result.insert(0, "known as", summary["known as"].map(show, na_action="ignore").fillna(""))
    return result.reset_index()


def _quantity(name: object, value: float, spread: float) -> str:
    if name == "dwell" and value > MAX_STEPS:
        return dwell_text(value)
    return f"{value:.1%}" if name == "occupancy" else number(value, spread)


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """A table with every cell as text."""
    return table.astype(object).map(_cell)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return (
            f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}".replace("nan", "–")
        )
    return show(value)


def as_text(table: pd.DataFrame, rows: int, columns: int = 9) -> str:
    """The top left of a table, for a terminal."""
    text = readable(table.iloc[:rows, :columns]).to_string(index=False, col_space=7)
    beyond = [
        count(extra, f"more {noun}")
        for noun, extra in (("row", len(table) - rows), ("column", table.shape[1] - columns))
        if extra > 0
    ]
    return f"{text}\n... and {' and '.join(beyond)}" if beyond else text


def segment_text(segments: pd.DataFrame) -> str:
    """The first segments, for a terminal."""
    return f"{count(len(segments), 'segment')}:\n{as_text(segments, 12)}"
