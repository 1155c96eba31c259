"""Checks of the settings and histories that users give to the urns."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hdphmm.arrays import Floats, Ints
from hdphmm.errors import DataError, ModelError

Values = NDArray[Any]

LONGEST = 2**31 - 1  # Labels are 32-bit.


def check_weight(name: str, value: Any, *, zero: bool = False) -> float:
    """A number of balls: finite, and positive unless `zero` is allowed."""
    if not isinstance(value, Real) or not math.isfinite(value) or value < 0 or (value == 0 and not zero):
        least = "zero or more" if zero else "above zero"
        raise ModelError(f"{name} is {value!r}. It counts balls, so give a finite number {least}.")
    return float(value)


def check_weights(name: str, values: ArrayLike) -> Floats:
    """The balls of each colour, as a read-only copy: none negative, and not all zero."""
    try:
        weights = np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{name} is {values!r}. Give a list with a number for each colour.") from error
    if weights.ndim != 1:
        raise ModelError(f"{name} has shape {weights.shape}. Give a list with a number for each colour.")
    for position in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0))):
        check_weight(f"Entry {position} of {name}", weights[position].item(), zero=True)
    check_weight(f"The total of {name}", weights.sum().item())
    weights.flags.writeable = False
    return weights


def check_count(name: str, value: Any) -> int:
    """A number of draws."""
    if not isinstance(value, Integral) or not 0 <= int(value) <= LONGEST:
        raise ModelError(f"{name} is {value!r}. Give an integer from 0 to {LONGEST:,}.")
    return int(value)


def check_history(history: Any, shape: tuple[int, ...] = ()) -> Values:
    """One sequence of draws, each of the given `shape`, with none missing."""
    try:
        values = np.asarray(history)
    except ValueError as error:
        raise DataError("The draws differ in shape. Give one sequence, with an entry per draw.") from error
    if values.shape == (0,):
        return np.empty((0, *shape), dtype=np.int64)
    if values.ndim == 0 or values.shape[1:] != shape:
        raise DataError(f"The draws have shape {values.shape}. Give one sequence of draws of shape {shape}.")
    missing = (values != values) | (np.equal(values, np.array(None)) if values.dtype == object else False)
    if missing.any():
        raise DataError(f"Draw {np.argwhere(missing)[0, 0]} is missing. The urns need every draw observed.")
    return values


def check_paths(paths: Any, shape: tuple[int, ...] = ()) -> tuple[Values, Ints]:
    """One sequence or several, laid end to end, and the position at which each starts."""
    first: Any = next(iter(paths), None) if np.iterable(paths) else None
    several = np.ndim(first) > len(shape)
    sequences = [check_history(path, shape) for path in (paths if several else [paths])]
    sequences = [path for path in sequences if len(path)]
    if not sequences:
        return check_history((), shape), np.empty(0, dtype=np.int64)
    return np.concatenate(sequences), np.cumsum([0] + [len(path) for path in sequences[:-1]])


def relabel(values: Values) -> tuple[Values, Ints]:
    """The distinct values in order of first appearance, and each draw's position among them."""
    axis = 0 if values.ndim > 1 else None
    try:
        _, firsts, ranks = np.unique(values, return_index=True, return_inverse=True, axis=axis)
    except TypeError as error:
        raise DataError("The draws mix types. Give them all as numbers or all as strings.") from error
    order = np.argsort(firsts)
    return values[firsts[order]], np.argsort(order)[ranks.ravel()]
