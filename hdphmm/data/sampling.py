"""A bounded sample of long data, from which emissions take their defaults wherever the values are."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints
from hdphmm.data.sequences import Extract, Sequences

_STRETCHES = 64
_SCARCE = 1 / 64
_GOLDEN = 0.6180339887498949  # Its multiples fall in step with no period that the data may have.


@dataclass(frozen=True, eq=False, repr=False)
class Sample(Extract):
    """Stretches from all along the data, and around each column's least value, its greatest and its first gap.

    Those three are therefore exact. A column that is nearly all missing adds steps at which it has values.
    For anything else that a sample could miss, `scan` reads all the data.
    """

    source: Sequences = field(kw_only=True)

    @property
    def whole(self) -> Sequences:
        return self.source

    def scan[Result](self, function: Callable[[Sequences], Result], margin: int = 0) -> list[Result]:
        names = [column.name for column in self.columns]
        return self.source.scan(partial(_of_columns, function, names), margin)


def from_sample[Result](data: Sequences, function: Callable[[Sequences], Result]) -> Result:
    """A function of the data if they fit in one window, and otherwise of a `Sample` about that long."""
    if len(data.windows) == 1:
        return data.scan(function)[0]
    steps = _sampled_steps(data)
    (values,) = data.apply(attrgetter("values"), [steps])
    place = data.placer(steps)
    return function(Sample(values, data.offsets_within(steps), data.columns, place=place, source=data))


def _sampled_steps(data: Sequences) -> Ints:
    size, turns = len(data.windows[0]), np.arange(_STRETCHES)
    length, spacing = max(size // _STRETCHES, 1), len(data) / _STRETCHES
    starts = (turns * spacing + (turns * _GOLDEN % 1) * max(spacing - length, 0)).astype(np.int64)
    lone = ((np.arange(length) + np.arange(length) * _GOLDEN % 1) * len(data) / length).astype(np.int64)
    # The notable and the scarce steps are each at most a sixteenth of the sample, so as not to skew it.
    notable, scarce = _rare_steps(data, size // 16)
    reach = max(size // (32 * len(notable)), 1)
    steps = [starts[:, None] + np.arange(length), lone, notable[:, None] + np.arange(-reach, reach), scarce]
    return np.unique(np.clip(np.concatenate(steps, axis=None), 0, len(data) - 1))


def _rare_steps(data: Sequences, most: int) -> tuple[Ints, Ints]:
    """The steps of the `_extremes` of all the data, and at most `most` of the `_scarce` ones."""
    origins = np.array([window.start for window in data.windows])
    scores, steps, scarce = zip(*data.scan(partial(_survey, most // len(origins))), strict=True)
    best = np.nan_to_num(scores, nan=-np.inf).argmax(axis=0)
    notable = (steps + origins[:, None])[best, np.arange(len(best))]
    return notable, np.concatenate([own + origin for own, origin in zip(scarce, origins, strict=True)])


def _survey(most: int, data: Sequences) -> tuple[Floats, Ints, Ints]:
    missing = np.isnan(data.values)
    return *_extremes(data.values, missing), _scarce(missing, most)


def _extremes(values: Floats, missing: Flags) -> tuple[Floats, Ints]:
    """For each column, how low it goes, how high, and whether it has a gap; and the first step of each."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    steps = [marks.argmax(axis=0) for marks in (values == low, values == high, missing)]
    return np.concatenate([-low, high, missing[steps[2], np.arange(len(low))]]), np.concatenate(steps)


def _scarce(missing: Flags, most: int) -> Ints:
    """The steps of the first values of columns that have few. Successive ones show how fast a column varies."""
    counts = len(missing) - missing.sum(axis=0)
    columns = np.flatnonzero((counts > 0) & (counts < _SCARCE * len(missing)))
    steps = [np.flatnonzero(~missing[:, column])[: most // len(columns)] for column in columns]
    return np.concatenate([np.empty(0, np.int64), *steps])


def _of_columns[Result](
    function: Callable[[Sequences], Result], names: list[Hashable], data: Sequences
) -> Result:
    return function(data.select(names))
