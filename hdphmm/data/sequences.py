"""The one internal form of the data: sequences laid end to end in one array."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats, Ints
from hdphmm.data.containers import Container, Grouping, gather
from hdphmm.data.future import continue_index
from hdphmm.errors import DataError

Steps = range | Ints
"""Some steps, in rising order."""

WINDOW, _WINDOW_CELLS, _LEAST_WINDOW = 2**18, 2**22, 2**14


@dataclass(frozen=True)
class Column:
    """One observed variable.

    Attributes
    ----------
    name : hashable
        The user's name for it, or its position when it had none.
    symbols : tuple, optional
        For text, booleans and categoricals: the symbol that each code 0, 1, ... stands for.
    """

    name: Hashable
    symbols: tuple[Any, ...] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Sequences:
    """Sequences laid end to end, each in time order. Made by `as_sequences`.

    Attributes
    ----------
    values : (steps, columns) float64 array
        NaN is missing. It may be the user's own array, so nothing writes to it. It is C-contiguous unless
        it is longer than one of its `windows`.
    offsets : (sequences + 1,) int64 array
        Sequence ``i`` is ``values[offsets[i]:offsets[i + 1]]``.
    columns : tuple of Column
    names : tuple
        A name per sequence: dict keys, the values of a sequence column, or positions.
    grouping : {"one", "list", "dict", "stack"}
        Whether the user gave one object (which may hold many sequences), or an object per sequence.
    containers : tuple of Container
        One for each such object.
    order : (steps,) int64 array, optional
        The user's row that each step came from, when rows had to be regrouped or sorted by time.
    sequence_name : hashable, optional
        The column or dimension that told the sequences apart.

    Examples
    --------
    >>> from hdphmm.data import as_sequences
    >>> data = as_sequences({"a": [0.5, None, 2.0], "b": [1.0]})
    >>> len(data), data.offsets
    (4, array([0, 3, 4]))
    >>> data.wrap(np.arange(4))
    {'a': array([0, 1, 2]), 'b': array([3])}
    """

    values: Floats
    offsets: Ints
    columns: tuple[Column, ...]
    names: tuple[Hashable, ...] = (0,)
    grouping: Grouping = "one"
    containers: tuple[Container, ...] = (Container(),)
    order: Ints | None = None
    sequence_name: Hashable = None

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return f"Sequences(steps={len(self)}, columns={len(self.columns)}, sequences={self.n_sequences})"

    @property
    def n_sequences(self) -> int:
        """The number of sequences."""
        return len(self.offsets) - 1

    def index(self, i: int) -> pd.Index:
        """Return the time index of sequence `i`, in time order; a range if the user gave none."""
        i = range(self.n_sequences)[i]
        start, stop = int(self.offsets[i]), int(self.offsets[i + 1])
        container, first = self._container(i)
        clock = container.clock
        if clock is None:
            return pd.RangeIndex(stop - start)
        if self.order is None:
            return clock[start - first : stop - first]
        return clock[self.order[start:stop] - first]

    def joined_index(self) -> pd.Index:
        """Return every sequence's `index`, end to end."""
        clocks = [container.clock for container in self.containers]
        if all(clock is None for clock in clocks):
            return pd.Index(np.arange(len(self)) - self.offsets[:-1].repeat(np.diff(self.offsets)))
        if self.grouping == "one" and (clock := clocks[0]) is not None:
            return clock if self.order is None else clock[self.order]
        return self.index(0).append([self.index(i) for i in range(1, self.n_sequences)])

    def future_index(self, i: int, steps: int) -> pd.Index:
        """Return the `steps` time labels that follow sequence `i`, or positions if its labels do not rise."""
        return continue_index(self.index(i), steps)

    def future(self, steps: int, i: int | None = None) -> Sequences:
        """Return `steps` missing steps after each sequence, or after sequence `i` alone.

        Its `wrap` gives a forecast back in the user's kind of container, under the continued index.
        A long pandas table gets an index of (sequence, time).
        """
        if i is not None or self.grouping != "one" or self.n_sequences == 1:
            chosen = range(self.n_sequences) if i is None else [i]
            libraries = [self._container(k)[0].library for k in chosen]
            indexes = [self.future_index(k, steps) for k in chosen]
            containers = tuple(map(Container, libraries, indexes, strict=True))
        else:
            indexes = [self.future_index(k, steps) for k in range(self.n_sequences)]
            times = indexes[0].append(indexes[1:])
            names = pd.Index(self.names, name=self.sequence_name, tupleize_cols=False).repeat(steps)
            library = self.containers[0].library
            rows = pd.MultiIndex.from_arrays([names, times]) if library == "pandas" else times
            containers = (Container(library, rows, times),)
        return replace(
            self,
            values=np.full((len(indexes) * steps, len(self.columns)), np.nan),
            offsets=np.arange(len(indexes) + 1, dtype=np.int64) * steps,
            names=self.names if i is None else (self.names[i],),
            grouping=self.grouping if i is None else "one",
            containers=containers,
            order=None,
        )

    def locate(self, step: int, column: int | None = None) -> str:
        """Say where a step, and a column given by position, are in the user's data. Rows count from 0."""
        place = self._place(step)
        return place if column is None else f"{place}, column {self.columns[column].name!r}"

    def _place(self, step: int) -> str:
        i = int(np.searchsorted(self.offsets, step, side="right")) - 1
        container, first = self._container(i)
        row = int(step if self.order is None else self.order[step]) - first
        place = f"row {row}"
        clock = container.clock
        if clock is not None and (label := show(clock[row])) != str(row):
            place += f" ({label})"
        if self.n_sequences > 1 or self.grouping == "dict":
            place = f"sequence {self.names[i]!r}, {place}"
        return place

    def wrap(self, array: np.ndarray, name: Hashable = None, columns: Any = None) -> Any:
        """Give a (steps,) or (steps, m) array back in the user's container and row order.

        `name` names a one-dimensional result, and `columns` labels the m columns of another.
        """
        if len(array) != len(self):
            raise DataError(f"Expected a row for each of the {len(self)} steps, but got {len(array)}.")
        if self.order is not None:
            array, in_time_order = np.empty_like(array), array
            array[self.order] = in_time_order
        if self.grouping == "one":
            return self.containers[0].fill(array, name, columns)
        pieces = zip(self.containers, pairwise(self.offsets.tolist()), strict=True)
        parts = [container.fill(array[start:stop], name, columns) for container, (start, stop) in pieces]
        return gather(parts, self.grouping, self.names, self.sequence_name)

    def select(self, column_names: Sequence[Hashable]) -> Sequences:
        """Return the same steps with only these columns, in this order."""
        chosen = positions(column_names, [column.name for column in self.columns])
        if chosen == list(range(len(self.columns))):
            return self
        values = np.ascontiguousarray(self.values[:, chosen])
        return replace(self, values=values, columns=tuple(self.columns[j] for j in chosen))

    @property
    def whole(self) -> Sequences:
        """All the data, if these are a sample of them."""
        return self

    @property
    def windows(self) -> list[range]:
        """The steps in stretches that one process can always hold. Their length is a power of 2."""
        size = min(WINDOW, max(2 ** (_WINDOW_CELLS // len(self.columns)).bit_length() // 2, _LEAST_WINDOW))
        return [range(start, min(start + size, len(self))) for start in range(0, len(self), size)]

    def scan[Result](self, function: Callable[[Sequences], Result], margin: int = 0) -> list[Result]:
        """A function of each of the `windows` of all the data, widened by `margin` steps on both sides."""
        return self.apply(function, [self.around(window, margin) for window in self.windows])

    def around(self, steps: range, margin: int) -> range:
        """These steps, and up to `margin` more on both sides."""
        return range(max(steps.start - margin, 0), min(steps.stop + margin, len(self)))

    def apply[Result](
        self, function: Callable[[Sequences], Result], selections: Iterable[Steps]
    ) -> list[Result]:
        """A function of the `Extract` of each selection, computed where the values are."""
        return [function(self._extract(steps)) for steps in selections]

    def offsets_within(self, steps: Steps) -> Ints:
        """The offsets of an `Extract` of these steps."""
        if isinstance(steps, range):
            return np.unique(np.clip(self.offsets - steps.start, 0, len(steps)))
        return np.union1d(np.searchsorted(steps, self.offsets), np.flatnonzero(np.diff(steps) > 1) + 1)

    def placer(self, steps: Steps) -> Callable[[int], str]:
        """The `place` of an `Extract` of these steps."""
        return lambda step: self.locate(int(steps[step]))

    def _extract(self, steps: Steps) -> Sequences:
        if len(steps) == len(self):
            return self
        values = self.values[slice(steps.start, steps.stop) if isinstance(steps, range) else steps]
        return Extract(values, self.offsets_within(steps), self.columns, place=self.placer(steps))

    def _container(self, i: int) -> tuple[Container, int]:
        """Return the container that sequence `i` came in, and the step at which that container starts."""
        if self.grouping == "one":
            return self.containers[0], 0
        return self.containers[i], int(self.offsets[i])


@dataclass(frozen=True, eq=False, repr=False)
class Extract(Sequences):
    """Some steps of longer data, with a new sequence wherever they skip. `place` says where each came from."""

    place: Callable[[int], str] = field(kw_only=True)

    def _place(self, step: int) -> str:
        return self.place(step)


def as_indices(steps: Steps) -> Ints:
    """The steps as an array."""
    return np.arange(steps.start, steps.stop) if isinstance(steps, range) else steps


def positions(wanted: Sequence[Hashable], names: Sequence[Hashable]) -> list[int]:
    """Find columns by name."""
    position = {name: j for j, name in enumerate(names)}
    if absent := [name for name in wanted if name not in position]:
        raise DataError(f"The data have no column {listing(absent)}. Their columns are {listing(names)}.")
    return [position[name] for name in wanted]


def show(label: object) -> str:
    """Write an index label for a message, a date without its midnight."""
    return str(label).removesuffix(" 00:00:00")


def listing(names: Sequence[Any], most: int = 12) -> str:
    """Quote names for a message, cutting a long list short."""
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
