"""Checks of the settings and data that priors and emission families share."""

from typing import Any

import numpy as np

from hdphmm.data import Sequences
from hdphmm.errors import DataError, ModelError


def require_numbers(data: Sequences, family: str) -> None:
    """Refuse a column of symbols."""
    for position, column in enumerate(data.columns):
        if column.symbols is not None:
            step = int(np.argmax(~np.isnan(data.values[:, position])))
            raise DataError(
                f"{family} needs numbers, but {data.locate(step, position)} holds "
                f"{column.symbols[int(data.values[step, position])]!r}. "
                "Use Categorical() for symbols, or Independent() for a mixed table."
            )


def require_positive(**settings: Any) -> None:
    """Refuse a setting that is given but is not finite and above 0."""
    for name, value in settings.items():
        array = np.asarray(1.0 if value is None else value)
        if array.dtype.kind not in "iuf" or not np.all(np.isfinite(array) & (array > 0)):
            raise ModelError(f"{name} must be a positive number, not {value!r}.")
