"""Columns of text, indexed by their lines in a file."""

import numpy as np
import pandas as pd

TEXT = pd.StringDtype("pyarrow")


def spread(cells: pd.Series, count: int = 1000) -> pd.Series:
    """Return about `count` cells from all along a column."""
    return cells.iloc[:: max(1, len(cells) // count)]


def place(cells: pd.Series, marked: pd.Series | np.ndarray) -> str:
    """Describe the first marked cell of a column."""
    at = int(np.argmax(marked))
    return f"column {cells.name!r} has {str(cells.iloc[at])[:60]!r} at {cells.index.name} {cells.index[at]}"
