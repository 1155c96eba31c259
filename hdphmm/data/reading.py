"""Read table files into sequences, and say which columns were used."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hdphmm.data.containers import Container
from hdphmm.data.convert import as_sequences, conform
from hdphmm.data.options import ReadOptions
from hdphmm.data.ordering import RepeatedTimeError
from hdphmm.data.sequences import Column, Sequences, listing, show
from hdphmm.data.sheets import load
from hdphmm.data.source import Source
from hdphmm.errors import DataError

FilePath = str | PathLike[str]


class Reading(NamedTuple):
    """The sequences in some files, and sentences that say how they were understood."""

    data: Sequences
    notes: tuple[str, ...]


def read_tables(
    paths: FilePath | Iterable[FilePath],
    options: ReadOptions | None = None,
    *,
    like: tuple[Column, ...] | None = None,
    **choices: Any,
) -> Reading:
    """Read CSV, TSV, Parquet, Excel or ``.npy`` files. Each file is a sequence, or holds several.

    Parameters
    ----------
    paths : path or list of paths
    options : ReadOptions, optional
    like : tuple of Column, optional
        The columns of a fitted model, which the files are then made to match.
    **choices
        Fields of `ReadOptions`, such as ``columns=``, ``time=`` and ``sequence=``.

    Returns
    -------
    Reading
        Its data give results back as pandas objects, in the files' row order, indexed by sequence
        and time where the files have them.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = pathlib.Path(folder.name, "flow.csv")
    >>> _ = path.write_text("year;flow\\n1871;11,5\\n1872;9,25\\n")
    >>> data, notes = read_tables(path)
    >>> data.values.ravel(), notes
    (array([11.5 ,  9.25]), ("Features: 'flow'.", "Time: 'year'."))
    >>> folder.cleanup()
    """
    options = replace(options or ReadOptions(), **choices)
    files = [Path(paths)] if isinstance(paths, str | PathLike) else [Path(path) for path in paths]
    if not files or len({file.resolve() for file in files}) < len(files):
        raise DataError("Give at least one file, and each file once.")
    source = Source([sheet for file in files for sheet in load(file, options)], options, like)
    time_names, times = source.times()
    features, left_out = source.features(time_names)
    frame = pd.DataFrame({name: source.feature(name) for name in features})
    data = _convert(source, frame, source.groups(), times, like)
    notes = [f"Features: {listing(features)}."]
    if times is not None:
        notes.append(f"Time: {listing(time_names)}.")
    if data.n_sequences > 1:
        notes.append(f"Sequences: {data.n_sequences:,}, one for each {data.sequence_name!r}.")
    if data.order is not None and (np.delete(np.diff(data.order), data.offsets[1:-1] - 1) < 0).any():
        notes.append("The rows were not in time order, so they were sorted; results keep the file's order.")
    notes += [f"Left out {listing(names)}: {reason}." for reason, names in left_out.items()]
    if left_out and options.columns is None and like is None:
        notes.append("Choose other features with --columns.")
    for sheet in source.sheets:
        notes += [note if len(source.sheets) == 1 else f"{sheet.name}: {note}" for note in sheet.notes]
    return Reading(data, tuple(notes))


def _convert(
    source: Source,
    frame: pd.DataFrame,
    groups: pd.Index | None,
    times: pd.Index | None,
    like: tuple[Column, ...] | None,
) -> Sequences:
    """Convert the features, labelling rows by sequence and time."""
    if like is not None:
        frame = frame.set_axis([column.name for column in like], axis=1)
    # Keys that no column can have, since the file's own names may be shared between roles.
    keys = {"sequence": groups, "time": None if source.options.keep_order else times}
    roles_given: dict[str, Any] = {role: f"\0{role}" for role, labels in keys.items() if labels is not None}
    table = frame.assign(**{key: keys[role] for role, key in roles_given.items()})
    keywords = {"time": False, **roles_given}
    try:
        data = as_sequences(table, **keywords) if like is None else conform(table, like, **keywords)
    except RepeatedTimeError as error:
        assert times is not None
        first, second = error.rows
        raise DataError(
            f"The time {show(times[first])} occurs twice, at {source.place(first)} and "
            f"{source.place(second)}. Pass --sequence with the column that tells sequences apart, --time "
            "with a finer time column, or --keep-order to take the rows as they stand."
        ) from None
    if groups is None:
        return replace(data, containers=(Container("pandas", frame.index if times is None else times),))
    if times is None:
        codes = pd.Series(pd.factorize(groups)[0])
        times = pd.Index(codes.groupby(codes).cumcount(), name="step")
    container = Container("pandas", pd.MultiIndex.from_arrays([groups, times]), times)
    return replace(data, containers=(container,), sequence_name=groups.name)
