"""The steps from a user's tables to `Sequences`, which one process takes in turn and a cluster shares out."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats
from hdphmm.data.containers import Grouping
from hdphmm.data.encode import encode, encode_like
from hdphmm.data.limits import check_size
from hdphmm.data.ordering import cut, offsets_of, regroup, sort_by_time
from hdphmm.data.sequences import Column, Sequences, listing, positions
from hdphmm.data.tables import Table, as_table
from hdphmm.errors import DataError

Symbolic = Callable[[Hashable], bool]


def as_names(columns: Any) -> list[Hashable] | None:
    """The option `columns` as a list."""
    if columns is None:
        return None
    names = list(columns) if pd.api.types.is_list_like(columns) else [columns]
    if len(set(names)) < len(names):
        raise DataError(f"columns= names a column twice: {listing(names)}.")
    return names


def require_one_cut(grouping: Grouping, lengths: Any, sequence: Hashable, dimension: Hashable = None) -> None:
    """Refuse a second way of telling the sequences apart."""
    if lengths is not None and sequence is not None:
        raise DataError("Give either lengths= or sequence=, not both.")
    if grouping != "one" and (lengths is not None or sequence not in (None, dimension)):
        raise DataError("lengths= and sequence= cut one array or table, but these data are already many.")


def for_each(
    grouping: Grouping, names: Iterable[Hashable], function: Callable[[Any], Table], items: Iterable[Any]
) -> list[Table]:
    """A function of each item, whose errors name the sequence."""
    tables = []
    for name, item in zip(names, items, strict=True):
        try:
            tables.append(function(item))
        except DataError as error:
            if grouping == "one":
                raise
            raise DataError(f"In sequence {name!r}: {error}") from None
    return tables


def whole_table(item: Any, *keywords: Any) -> Table:
    """`as_table` of an object that must not be empty."""
    table = as_table(item, *keywords)
    if 0 in table.cells.shape:
        raise DataError(f"The data are empty: {len(table)} steps of {len(table.names)} features.")
    return table


def like_first(names: Sequence[Hashable], table: Table) -> Table:
    """The table with its columns in the order of the first sequence's."""
    return match(table, names, "the first sequence has", exactly=True)


def match(table: Table, names: Sequence[Hashable], owner: str, exactly: bool = False) -> Table:
    """The table with these columns, found by name or else by position."""
    if table.names == tuple(names):
        return table
    same_width = len(table.names) == len(names)
    positional = list(names) == list(range(len(names)))
    if set(names) <= set(table.names) and (same_width or not (exactly or positional)):
        return table.take(positions(names, table.names))
    if same_width and (positional or not table.named):
        return table
    if table.named and not positional:
        raise DataError(f"The columns are {listing(table.names)}, but {owner} {listing(names)}.")
    raise DataError(
        f"The data were understood as {len(table)} steps of {len(table.names)} columns, but {owner} "
        f"{len(names)}. Rows are steps, and one dimension is one column."
    )


def lay_out(
    tables: list[Table],
    grouping: Grouping,
    names: list[Hashable],
    like: tuple[Column, ...] | None = None,
    dimension: Hashable = None,
) -> Sequences:
    """The tables end to end, in the user's row order, and without values."""
    offsets = offsets_of([len(table) for table in tables])
    check_size(offsets[-1], len(tables[0].names))
    return Sequences(
        values=np.empty((offsets[-1], 0)),
        offsets=offsets,
        columns=like or tuple(Column(name) for name in tables[0].names),
        names=tuple(names),
        grouping=grouping,
        containers=tuple(table.container for table in tables),
        sequence_name=dimension,
    )


def fill_in(data: Sequences, tables: list[Table], fixed: bool, symbolic: Symbolic | None) -> Sequences:
    """Fill in the values, in the user's row order, and the symbols unless they are `fixed`."""
    columns = list(data.columns)
    arrays = [table.cells for table in tables if isinstance(table.cells, np.ndarray)]
    if len(arrays) == len(tables) and all(column.symbols is None for column in columns):
        # Numba compiles a kernel again for an array that is read-only or in another order, as a frame's is.
        # Only for long training data does a copy cost more than that.
        joined = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
        values = np.require(
            joined, np.float64, ["A"] if len(data.windows) > 1 and not fixed else ["C", "A", "W"]
        )
    else:
        values = np.empty((len(data), len(columns)))
        for j, column in enumerate(columns):
            parts, locate = [table.column(j) for table in tables], partial(data.locate, column=j)
            if fixed:
                values[:, j] = encode_like(parts, column, locate)
            else:
                values[:, j], columns[j] = encode(
                    parts, column.name, locate, bool(symbolic and symbolic(column.name))
                )
    if (infinite := np.isinf(values)).any():
        step, j = divmod(int(infinite.argmax()), len(columns))
        raise DataError(
            f"Found an infinite value at {data.locate(step, j)}. Correct it, or mark it as missing with NaN."
        )
    return replace(data, values=values, columns=tuple(columns))


def arrange(data: Sequences, tables: list[Table], lengths: Any, sequence: Hashable) -> Sequences:
    """Cut the rows into sequences and find their `order`, but leave the values as they lie."""
    if lengths is not None:
        data = cut(data, lengths)
    if tables[0].groups is not None:
        data = regroup(data, tables[0].groups, sequence)
    return sort_by_time(data, [table.clock for table in tables])


def refuse_empty_columns(values: Floats, columns: tuple[Column, ...]) -> None:
    """Refuse a column of which these rows have no value."""
    if (empty := np.flatnonzero(np.isnan(np.fmax.reduce(values)))).size:
        names = listing([columns[j].name for j in empty])
        advice = "" if empty.size == len(columns) else " Leave it out with columns=."
        raise DataError(f"Every value of column {names} is missing, so there is nothing to fit.{advice}")
