"""New data, read the way the training data were, and joined to their end if they continue them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats, Ints
from hdphmm.data import Sequences, conform
from hdphmm.data.ordering import offsets_of
from hdphmm.data.sequences import listing, show
from hdphmm.errors import DataError, ModelError
from hdphmm.models.emissions.family import Family
from hdphmm.posterior.decoding import Beliefs, Decoder, Passes
from hdphmm.posterior.labelled import LabelledDraws
from hdphmm.samplers.paths import first_steps


@dataclass(frozen=True, eq=False)
class Training:
    """The training data, as what new data are read like and continue from."""

    labelled: LabelledDraws

    @cached_property
    def data(self) -> Sequences:
        """The data in the family's columns, whose symbol codes simulated and new values have too."""
        problem = self.labelled.run.problem
        return conform(problem.data, problem.family.columns)

    @cached_property
    def ends(self) -> Beliefs:
        """The filter at the last step of each sequence."""
        return self.labelled.passes.ends()

    def read(self, new: Any, reading: dict[str, Any]) -> Sequences:
        """Convert new data. The training data's sequence and time columns are used where they have them."""
        times = self.data.containers[0].times
        levels = new.index.names if isinstance(new, pd.DataFrame | pd.Series) else ()
        labels = [*getattr(new, "columns", ()), *getattr(new, "coords", ()), *levels]
        usual = {"sequence": self.data.sequence_name, "time": None if times is None else times.name}
        if "lengths" in reading:
            del usual["sequence"]
        usual = {keyword: name for keyword, name in usual.items() if name is not None and name in labels}
        return conform(new, self.data.columns, **usual | reading)

    def positions(self, names: Sequence[Hashable]) -> Ints:
        """Where these sequences are among the training data's."""
        position = {name: i for i, name in enumerate(self.data.names)}
        if absent := [name for name in names if name not in position]:
            raise DataError(
                f"The training data have no sequence {listing(absent)}. Theirs are {listing(self.data.names)}."
            )
        return np.array([position[name] for name in names])

    def continued_by(self, new: Sequences) -> Ints:
        """The training sequence that each new one continues: the one of its name, or else of its position."""
        named = new.grouping == "dict" or new.sequence_name is not None
        if new.n_sequences == self.data.n_sequences and (new.n_sequences == 1 or not named):
            owners = np.arange(new.n_sequences)
        elif named:
            owners = self.positions(new.names)
        else:
            raise DataError(
                f"{new.n_sequences} unnamed sequences cannot continue the {self.data.n_sequences} of the training "
                f"data. Pass a dict whose keys are among {listing(self.data.names)}."
            )
        for i, owner in enumerate(owners if isinstance(new.containers[0].clock, pd.DatetimeIndex) else ()):
            start, end = new.index(i)[0], self.data.index(int(owner))[-1]
            if isinstance(end, pd.Timestamp) and (start.tz is None) == (end.tz is None) and start <= end:
                raise DataError(
                    f"The new data start at {new.locate(int(new.offsets[i]))}, but the training data run to "
                    f"{show(end)}. To continue them, pass only later rows."
                )
        return owners

    def passes(self, new: Sequences, continues: bool, decoder: Decoder) -> Passes:
        """Message passing over new data, from a fresh start or from the end of the training data."""
        if not isinstance(continues, bool | np.bool_):
            raise ModelError(f"continues must be True or False, not {continues!r}.")
        family, first = decoder.family, first_steps(new.offsets)
        rows = family.encode(new)
        if not continues:
            return Passes(decoder, rows, first)
        owners = self.continued_by(new)
        if family.lags:
            # A missing lag may draw on the steps on either side, so whole sequences are encoded again.
            joined, own = join(self.data, owners, new, context_steps(family))
            rows = family.encode(joined)[own]
        return Passes(decoder, rows, first, before=tuple(ends[owners] for ends in self.ends))

    def smoothing(self, new: Any, continues: bool, reading: dict[str, Any]) -> tuple[Sequences, Passes]:
        """New data and their passes. The training data themselves get the fit's cuts, order and known states."""
        data = self.read(new, reading)
        if not continues and len(data) == len(self.data):
            uncut = not reading and data.n_sequences == 1 and data.grouping == self.data.grouping == "one"
            if uncut and np.array_equal(_as_given(data), _as_given(self.data), equal_nan=True):
                data = replace(self.data, containers=data.containers)
            same_cuts = np.array_equal(data.offsets, self.data.offsets)
            if same_cuts and np.array_equal(data.values, self.data.values, equal_nan=True):
                return data, self.labelled.passes
        return data, self.passes(data, continues, self.labelled.decoder)


def by_state(data: Sequences, probabilities: Floats, name: str = "state") -> Any:
    """Step × state probabilities in the user's container."""
    return data.wrap(probabilities, columns=pd.RangeIndex(probabilities.shape[1], name=name))


def context_steps(family: Family) -> int:
    """How many earlier steps are kept to encode a step: its lags, and some more for when those are missing."""
    return family.lags + 32 if family.lags else 0


def last_steps(data: Sequences, owner: int, steps: int) -> Floats:
    """The values of up to `steps` steps at the end of one sequence."""
    start, stop = data.offsets[owner : owner + 2]
    return data.values[max(start, stop - steps) : stop]


def join(earlier: Sequences, owners: Ints, later: Sequences, steps: int) -> tuple[Sequences, Ints]:
    """Each later sequence behind the last `steps` of its owner, and where the later steps are in the result."""
    stops, sizes = earlier.offsets[owners + 1], np.diff(later.offsets)
    lengths = np.minimum(stops - earlier.offsets[owners], steps)
    added = offsets_of(lengths)
    tails = earlier.values[np.arange(added[-1]) + np.repeat(stops - added[1:], lengths)]
    values = np.insert(later.values, np.repeat(later.offsets[:-1], lengths), tails, 0)
    joined = Sequences(values, later.offsets + added, later.columns, later.names)
    return joined, np.arange(len(later)) + np.repeat(added[1:], sizes)


def _as_given(data: Sequences) -> Floats:
    return data.values if data.order is None else data.values[np.argsort(data.order)]
