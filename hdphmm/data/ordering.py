"""Cut rows into sequences and put each sequence in time order."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hdphmm.arrays import Ints
from hdphmm.data.sequences import Sequences
from hdphmm.errors import DataError


class RepeatedTimeError(DataError):
    """Two rows of one sequence have the same time. `rows` are their positions in the data."""

    rows: tuple[int, int]


def offsets_of(lengths: Any) -> Ints:
    """Return where each sequence starts, and where the last ends."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def cut(data: Sequences, lengths: Any) -> Sequences:
    """Cut one flat sequence into consecutive ones."""
    sizes = pd.Series(np.asarray(lengths, dtype=object).ravel()).infer_objects().to_numpy()
    if sizes.dtype.kind not in "iuf" or not np.all((sizes >= 1) & (sizes % 1 == 0)):
        raise DataError("lengths= must be a list of whole numbers, each at least 1.")
    if sizes.sum() != len(data):
        raise DataError(f"lengths= adds up to {sizes.sum():.0f}, but the data have {len(data)} rows.")
    return replace(data, offsets=offsets_of(sizes), names=tuple(range(len(sizes))))


def regroup(data: Sequences, groups: pd.Index, name: Hashable) -> Sequences:
    """Gather the rows of a long table by sequence, in order of first appearance."""
    codes, names = pd.factorize(groups)
    if codes.min() < 0:
        place = data.locate(int(codes.argmin()))
        raise DataError(f"The sequence column {name!r} is empty at {place}. Fill it in or drop the row.")
    order = None if np.all(codes[1:] >= codes[:-1]) else np.argsort(codes, kind="stable")
    offsets = offsets_of(np.bincount(codes))
    return replace(data, offsets=offsets, names=tuple(names.tolist()), order=order, sequence_name=name)


def sort_by_time(data: Sequences, clocks: list[pd.Index | None]) -> Sequences:
    """Set `order` so that time rises within each sequence. `clocks` has an entry per container."""
    if all(clock is None or _rises(clock) for clock in clocks):
        return data
    sizes = np.diff(data.offsets)
    counts = [len(data)] if data.grouping == "one" else sizes
    ranks = np.concatenate([_ranks(clock, count) for clock, count in zip(clocks, counts, strict=True)])
    order = np.arange(len(data)) if data.order is None else data.order
    if ranks.min() < 0:
        place = data.locate(int(ranks[order].argmin()))
        raise DataError(f"The time is missing at {place}. Fill it in or drop the row.")
    keys = np.repeat(np.arange(len(sizes)), sizes) * len(data) + ranks[order]
    if np.all(keys[1:] > keys[:-1]):
        return data
    by_time = np.argsort(keys, kind="stable")
    data = replace(data, order=order[by_time])
    if (repeats := np.flatnonzero(np.diff(keys[by_time]) == 0)).size:
        step = int(repeats[0])
        error = RepeatedTimeError(
            f"The same time occurs twice, at {data.locate(step)} and {data.locate(step + 1)}. If the rows "
            "belong to several sequences, name the column that tells them apart with sequence=. "
            "If they are in the right order as they stand, pass time=False."
        )
        error.rows = int(order[by_time[step]]), int(order[by_time[step + 1]])
        raise error
    return data


def _rises(clock: pd.Index) -> bool:
    _check_orderable(clock)
    return clock.is_monotonic_increasing and clock.is_unique and not clock.hasnans


def _check_orderable(clock: pd.Index) -> None:
    # Text would sort by the alphabet, which is the wrong order for most spellings of a date.
    if clock.inferred_type in ("string", "mixed", "mixed-integer") or (
        isinstance(clock.dtype, pd.CategoricalDtype) and not clock.dtype.ordered
    ):
        raise DataError(
            f"The time column {clock.name!r} holds text such as {clock[0]!r}. "
            "Convert it with pandas.to_datetime, or to numbers."
        )


def _ranks(clock: pd.Index | None, count: int) -> Ints:
    """Return the rank of each time, equal for equal times and -1 for a missing one."""
    if clock is None:
        return np.arange(count)
    _check_orderable(clock)
    return pd.factorize(clock, sort=True)[0].astype(np.int64)
