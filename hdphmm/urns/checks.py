"""Checks of the settings and histories that users give to the urns."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hdphmm.arrays import Floats
from hdphmm.errors import DataError, ModelError

Values = NDArray[Any]
Colour = Any  # Anything hashable. A vector is held as a tuple.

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


def is_whole(value: Any, least: float = 0, below: float = math.inf) -> bool:
    """Whether a value is a whole number, of any numeric type, in a range."""
    return isinstance(value, Real) and least <= float(value) < below and value % 1 == 0


def check_count(name: str, value: Any) -> int:
    """A number of draws."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not 0 <= int(value) <= LONGEST:
        raise ModelError(f"{name} is {value!r}. Give an integer from 0 to {LONGEST:,}.")
    return int(value)


def settle(model: object, **fields: Any) -> None:
    """Store checked fields on a frozen dataclass while it is being made."""
    for name, value in fields.items():
        object.__setattr__(model, name, value)


def as_colour(value: Any) -> Colour:
    """A value as a plain Python scalar, or as a tuple if it is a list or an array."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(map(as_colour, value)) if isinstance(value, list | tuple) else value


def is_colour(colour: Colour) -> bool:
    """Whether a value can name a colour or a state: it is hashable, and not missing."""
    if isinstance(colour, tuple):
        return all(map(is_colour, colour))
    # The comparison is False for NaN, and not a boolean for pandas' NA.
    return colour is not None and isinstance(colour, Hashable) and (colour == colour) is True


def as_array(colours: Iterable[Colour]) -> Values:
    """Colours as an array: a plain one if that changes none of them, and one of objects otherwise."""
    objects = np.fromiter(colours, dtype=object)
    listed = objects.tolist()
    try:
        plain = np.array(listed)
    except ValueError:
        return objects
    same = (plain.tolist() if plain.ndim == 1 else list(as_colour(plain))) == listed
    return plain if same else objects


def check_history(history: Any) -> list[Colour]:
    """One sequence of draws, with none missing."""
    if not np.iterable(history) or isinstance(history, Mapping | set):
        raise DataError(f"The history is {history!r}. Give a list or an array with an entry for each draw.")
    if hasattr(history, "__array__"):
        history = np.asarray(history)
    if isinstance(history, np.ndarray) and history.ndim == 1 and history.dtype.kind in "biuU":
        return history.tolist()
    draws = [as_colour(draw) for draw in history]
    for position, draw in enumerate(draws):
        if not is_colour(draw):
            raise DataError(f"Draw {position} is {draw!r}. Give every draw as a number, a string or a tuple.")
    return draws


def check_path(path: Any) -> list[Colour]:
    """One path, where a list of paths could be mistaken for a path over vectors."""
    if (
        isinstance(path, list | tuple)
        and path
        and np.iterable(path[0])
        and not isinstance(path[0], tuple | str)
    ):
        raise DataError(
            "This is a list of sequences. Give each path by itself, with any vector state as a tuple."
        )
    return check_history(path)


def by_name(setting: Any) -> Any:
    """A pandas Series as a dict, so that its index is not lost. Anything else is left as it is."""
    return setting.to_dict() if hasattr(setting, "to_dict") and setting.ndim == 1 else setting


def check_labels(history: Any) -> list[Colour]:
    """One sequence of labels, which are single values."""
    labels = check_history(history)
    for label in dict.fromkeys(labels):
        if isinstance(label, tuple):
            raise DataError(f"Draw {labels.index(label)} is {label!r}. Give one label for each draw.")
    return labels


def per_state(name: str, setting: Any) -> Callable[[Colour], Any]:
    """Read a setting that is a function of the state, a list or dict over states, or one number."""
    if callable(setting):
        return setting
    if not np.iterable(setting):
        return lambda state: setting
    setting = by_name(setting)
    table = dict(setting) if isinstance(setting, Mapping) else dict(enumerate(setting))

    def look_up(state: Colour) -> Any:
        if state not in table:
            raise ModelError(f"{name} has no entry for state {state!r}. Give one for every reachable state.")
        return table[state]

    return look_up
