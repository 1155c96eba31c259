"""`as_sequences` for data that a cluster's workers read.

Each takes apart and encodes a batch of tables. The driver sees their names, times and distinct symbols, and
decides from those, by the functions of a local conversion, what the batches must agree on.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats, Ints
from hdphmm.data import assembly
from hdphmm.data.containers import Container, Grouping
from hdphmm.data.convert import as_sequences
from hdphmm.data.encode import distinct_cells, encode, holds_symbols
from hdphmm.data.ordering import offsets_of
from hdphmm.data.remote import RemoteSequences, Sources, mark, placing_errors, results
from hdphmm.data.sequences import Column, Extract, Sequences
from hdphmm.data.tables import Table, is_partitioned
from hdphmm.errors import DataError

_LEAST_BATCHES, _BATCHES_A_THREAD = 64, 8


def read_sequences(data: Any, client: Any, **reading: Any) -> Sequences:
    """`as_sequences`, by the workers if the data or their sequences are Dask's."""
    if client is not None and is_partitioned(type(data)) and data.ndim <= 3:
        if data.ndim == 3:
            return _read(client, "stack", dict(enumerate(data)), **reading)
        whole_rows = data.rechunk({1: -1}) if hasattr(data, "rechunk") and data.ndim == 2 else data
        parts = whole_rows.to_delayed()
        return _read(client, "one", dict(enumerate(getattr(parts, "flat", parts))), **reading)
    many = data.values() if isinstance(data, Mapping) else data if isinstance(data, list | tuple) else ()
    kinds = set(map(type, many or [data]))
    if not any(map(_is_deferred, kinds)):
        if client is None or not many or not any(map(is_partitioned, kinds)):
            return as_sequences(data, **reading)
    elif client is None:
        raise DataError(
            "These data are Dask's delayed objects or futures. Pass client=, or compute them first."
        )
    if isinstance(data, Mapping):
        return _read(client, "dict", dict(data), **reading)
    if many:
        return _read(client, "list", dict(enumerate(data)), **reading)
    (whole,) = _compute(client, [(partial(as_sequences, **reading), data)])
    values, bare = (client.submit(own, whole, pure=False) for own in (attrgetter("values"), _without_values))
    (layout,) = results(client, [bare])
    return RemoteSequences.of(layout, Sources(client, [values], layout.offsets[[0, -1]], None))


def _is_deferred(kind: type) -> bool:
    return any(own.__module__ in ("dask.delayed", "distributed.client") for own in kind.__mro__)


def _in_one_piece(item: Any) -> Any:
    """A Dask frame as a delayed object, as some releases of Dask cannot pass one to a delayed function."""
    is_frame = is_partitioned(type(item)) and hasattr(item, "repartition")
    return item.repartition(npartitions=1).to_delayed()[0] if is_frame else item


def _compute(client: Any, calls: list[tuple[Callable[[Any], Any], Any]]) -> list[Any]:
    import dask

    return client.compute([dask.delayed(function, pure=False)(given) for function, given in calls])


def _read(
    client: Any,
    grouping: Grouping,
    items: dict[Hashable, Any],
    lengths: Any = None,
    sequence: Hashable = None,
    time: Hashable = None,
    columns: Any = None,
    symbolic: assembly.Symbolic | None = None,
) -> Sequences:
    """Read sequences or, if the `grouping` is "one", consecutive parts of one table."""
    assembly.require_one_cut(grouping, lengths, sequence)
    keywords, names = (sequence, time, assembly.as_names(columns)), list(items)
    count = min(len(names), max(_LEAST_BATCHES, _BATCHES_A_THREAD * sum(client.nthreads().values())))
    groups = [[names[i] for i in own] for own in np.array_split(range(len(names)), count)]
    items = {name: _in_one_piece(item) for name, item in items.items()}
    calls = [(partial(_tables, grouping, own, keywords), [items[name] for name in own]) for own in groups]
    batches = _compute(client, calls)  # type: ignore[arg-type]

    def each(function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [
            client.submit(partial(function, *own), batch, pure=False)
            for *own, batch in zip(*arguments, batches, strict=True)
        ]

    if grouping != "one":
        (first,) = results(client, [client.submit(_first_names, batches[0], pure=False)])
        batches = each(partial(_matched, grouping, first), groups)
    outlines, worded = zip(*results(client, each(_outline)), strict=True)
    edges = offsets_of([sum(map(len, own)) for own in outlines])
    tables = [table for own in outlines for table in own]
    if grouping == "one":
        tables, names = [_joined(tables)], [0]
    layout = assembly.lay_out(tables, grouping, names)
    rows = list(map(range, edges[:-1], edges[1:], strict=True))
    bound = list(layout.columns)
    with placing_errors(layout):
        for j in sorted(set().union(*worded)):
            found = results(client, each(partial(_distinct, j, bound[j].name), rows))
            bound[j] = _column(layout, j, found, bool(symbolic and symbolic(bound[j].name)))
        layout = replace(layout, columns=tuple(bound))
        values = each(partial(_values, layout.columns), rows)
        peaks = [client.submit(partial(np.fmax.reduce, initial=np.nan), own, pure=False) for own in values]
        assembly.refuse_empty_columns(np.array(results(client, peaks)), layout.columns)
    layout = assembly.arrange(layout, tables, lengths, sequence)
    return RemoteSequences.of(layout, Sources(client, values, edges, layout.order))


def _column(
    layout: Sequences, j: int, found: list[tuple[list[pd.Series], Ints, Ints]], symbolic: bool
) -> Column:
    """A column's symbols, from each batch's `distinct_cells`."""
    parts, (rows, repeats) = [part for own in found for part in own[0]], np.hstack([own[1:] for own in found])
    return encode(parts, layout.columns[j].name, lambda i: layout.locate(rows[i], j), symbolic, repeats)[1]


def _joined(parts: list[Table]) -> Table:
    """The outline of a table, from those of its consecutive parts."""

    def joined(name: str) -> pd.Index | None:
        indexes = list(map(attrgetter(name), parts))
        if len({index is None for index in indexes}) > 1:
            raise DataError(
                "Only some partitions have readable times. Convert them with dask.dataframe.to_datetime."
            )
        return None if indexes[0] is None else indexes[0].append(indexes[1:])

    if not parts:
        raise DataError("The data are empty: there are no steps.")
    container = Container(parts[0].container.library, joined("container.rows"), joined("container.times"))
    cells = np.empty((sum(map(len, parts)), 0))
    return replace(parts[0], cells=cells, container=container, clock=joined("clock"), groups=joined("groups"))


# The rest runs on the workers.


def _without_values(data: Sequences) -> Sequences:
    return replace(data, values=np.empty((len(data), 0)))


def _tables(grouping: Grouping, names: list[Hashable], keywords: tuple, items: list[Any]) -> list[Table]:
    if grouping == "one":
        return [assembly.whole_table(item, *keywords) for item in items if len(item)]
    return assembly.for_each(grouping, names, lambda item: assembly.whole_table(item, *keywords), items)


def _first_names(tables: list[Table]) -> tuple[Hashable, ...]:
    return tables[0].names


def _matched(
    grouping: Grouping, first: tuple[Hashable, ...], names: list[Hashable], tables: list[Table]
) -> list[Table]:
    return assembly.for_each(grouping, names, partial(assembly.like_first, first), tables)


def _outline(tables: list[Table]) -> tuple[list[Table], set[int]]:
    """The tables without their cells, and the columns in which any has symbols."""
    frames = [table for table in tables if not isinstance(table.cells, np.ndarray)]
    worded = {j for table in frames for j in range(len(table.names)) if holds_symbols(table.column(j))}
    return [replace(table, cells=np.empty((len(table), 0))) for table in tables], worded


def _distinct(j: int, name: Hashable, rows: range, tables: list[Table]) -> tuple[list[pd.Series], Ints, Ints]:
    if not tables:
        return [], np.empty(0, np.int64), np.empty(0, np.int64)
    parts, steps, repeats = distinct_cells(
        [table.column(j) for table in tables], name, lambda step: f"{mark(rows, step)}, column {name!r}"
    )
    return parts, rows.start + steps, repeats


def _values(columns: tuple[Column, ...], rows: range, tables: list[Table]) -> Floats:
    if not tables:
        return np.empty((0, len(columns)))
    blank = Extract(np.empty((len(rows), 0)), offsets_of([len(rows)]), columns, place=partial(mark, rows))
    return assembly.fill_in(blank, tables, True, None).values
