"""Tables of speaker embeddings: a row per window, with its `start` and `end` in seconds."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats
from hdphmm.data.options import ReadOptions
from hdphmm.data.rttm import as_spans
from hdphmm.data.sequences import listing
from hdphmm.data.sheets import WORKBOOKS, load
from hdphmm.data.source import Source
from hdphmm.errors import DataError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".npy", *WORKBOOKS)


class Embeddings(NamedTuple):
    """windows : (n, 2) seconds, in the order of their middles. vectors : (n, d). columns : their d names."""

    windows: Floats
    vectors: Floats
    columns: list[Any]


def read_embeddings(table: Any, columns: Sequence[Any] | None = None) -> Embeddings:
    """Read a file or a data frame. By default the embedding is the largest family of numbered columns.

    Examples
    --------
    >>> table = pd.DataFrame({"start": [0], "end": [1.5], "x0": [0.2], "x1": [0.7], "label": [3], "mic2": [1]})
    >>> read_embeddings(table).columns
    ['x0', 'x1']
    """
    if isinstance(table, Path):
        options = ReadOptions(keep_order=True)
        source = Source(load(table, options), options, None)
        place, names, column = str(table), source.names, source.feature
    else:
        place, names, column = "The table", list(table.columns), table.__getitem__
    times = [name for wanted in ("start", "end") for name in names if str(name).lower() == wanted]
    if [str(name).lower() for name in times] != ["start", "end"]:
        raise DataError(
            f"{place} needs one column 'start' and one 'end', in seconds, but has {listing(names)}."
        )
    chosen = _numbered(names) if columns is None else [columns] if isinstance(columns, str) else list(columns)
    if not chosen or not set(chosen) <= set(names) - set(times):
        raise DataError(
            f"{place} has the columns {listing(names)}. Number those of the embedding, as in x0, x1, ..., or name "
            "some of them other than start and end with --columns."
        )
    values = np.column_stack([_numbers(column(name), name, place) for name in (*times, *chosen)])
    windows = as_spans(values[:, :2], place)
    order = np.argsort(windows.sum(axis=1), kind="stable")
    return Embeddings(windows[order], values[order, 2:], chosen)


def _numbered(names: list[Any]) -> list[Any]:
    families: dict[str, list[Any]] = {}
    for name in names:
        if re.search(r"\d", str(name)):
            families.setdefault(re.sub(r"\d+", "0", str(name)), []).append(name)
    return max(families.values(), key=len, default=[])


def _numbers(column: Any, name: Any, place: str) -> Floats:
    values = pd.to_numeric(pd.Series(column.to_numpy()), errors="coerce").to_numpy(float, na_value=np.nan)
    if not np.isfinite(values).all():
        raise DataError(
            f"{place}: column {name!r} has no finite number in row {np.argmin(np.isfinite(values)) + 1} of the "
            "data. Drop that window, or choose the embedding's columns with --columns."
        )
    return values
