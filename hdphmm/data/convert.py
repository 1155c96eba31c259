"""The one conversion from whatever the user has to `Sequences`."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from hdphmm.data.assembly import (
    Symbolic,
    arrange,
    as_names,
    fill_in,
    for_each,
    lay_out,
    like_first,
    match,
    refuse_empty_columns,
    require_one_cut,
    whole_table,
)
from hdphmm.data.containers import Grouping
from hdphmm.data.encode import encode_like
from hdphmm.data.sequences import Column, Sequences
from hdphmm.data.tables import Table, as_array, computed, library_of, time_dimensions
from hdphmm.errors import DataError

# Plain lists of one length look like the rows of a table when there are this many, and this many times
# more lists than values in each.
_MANY_LISTS, _TALL = 20, 4


def as_sequences(
    data: Any,
    *,
    lengths: Any = None,
    sequence: Hashable = None,
    time: Hashable = None,
    columns: Any = None,
    symbolic: Symbolic | None = None,
) -> Sequences:
    """Convert data to the internal form.

    Parameters
    ----------
    data : array, list, dict, or a pandas, Polars or xarray object
        One dimension is one column; in two, rows are steps; three are (sequence, step, column).
        A list of scalars is one sequence. A list or dict of anything else, lists included, is many.
    lengths : list of int, optional
        Cuts the rows into consecutive sequences of these lengths.
    sequence : hashable, optional
        The column, index level or dimension that says which sequence a row belongs to.
    time : hashable or False, optional
        The column, index level or dimension to order the rows by. By default, dates in the index or in a
        column. False takes the rows in the order given.
    columns : list, optional
        The features. By default, every column but dates, `sequence` and `time`.
    symbolic : function, optional
        Whether the column of a given name may hold symbols that look like numbers, such as "10".

    Examples
    --------
    >>> data = as_sequences([["b", "a", None], ["c"]])
    >>> data.values.ravel(), data.offsets, data.columns[0].symbols
    (array([ 1.,  0., nan,  2.]), array([0, 3, 4]), ('a', 'b', 'c'))
    """
    result = _convert(data, None, lengths, sequence, time, columns, symbolic)
    if result is not data:
        refuse_empty_columns(result.values, result.columns)
    return result


def conform(
    new: Any,
    like: tuple[Column, ...],
    *,
    lengths: Any = None,
    sequence: Hashable = None,
    time: Hashable = None,
    columns: Any = None,
) -> Sequences:
    """Convert new data to the columns and symbol codes of the training data.

    Named columns match by name, and others are ignored; unnamed ones match by position. Unlike training
    data, new data may be wholly missing, or a single row: a scalar, a value per column, a dict of
    scalars, or a row of a DataFrame. The keywords are those of `as_sequences`.

    Examples
    --------
    >>> like = (Column("load"), Column("sky", ("clear", "rain")))
    >>> conform({"sky": "rain", "load": 2.5}, like).values
    array([[2.5, 1. ]])
    """
    if isinstance(new, Sequences):
        if new.columns != like:
            return replace(new, values=_reencode(new, like), columns=like)
    else:
        new = _as_rows(computed(new), like)
    return _convert(new, like, lengths, sequence, time, columns)


def _convert(
    data: Any,
    like: tuple[Column, ...] | None,
    lengths: Any,
    sequence: Hashable,
    time: Hashable,
    columns: Any,
    symbolic: Symbolic | None = None,
) -> Sequences:
    columns = as_names(columns)
    if isinstance(data, Sequences):
        if lengths is not None or sequence is not None or time is not None:
            raise DataError("These data are already cut and ordered. Drop lengths=, sequence= and time=.")
        return data if columns is None or like is not None else data.select(columns)
    grouping, items, dimension = _split(data, sequence, time, flat=lengths is not None)
    require_one_cut(grouping, lengths, sequence, dimension)
    tables = _tables(items, like, grouping, sequence if grouping == "one" else None, time, columns)
    result = lay_out(tables, grouping, list(items), like, dimension)
    result = arrange(fill_in(result, tables, like is not None, symbolic), tables, lengths, sequence)
    return result if result.order is None else replace(result, values=result.values[result.order])


def _is_scalar(item: object) -> bool:
    return isinstance(item, str | bytes) or not hasattr(item, "__len__") or getattr(item, "ndim", None) == 0


def _split(data: Any, sequence: Hashable, time: Hashable, flat: bool) -> tuple[Grouping, dict, Hashable]:
    """Return the user's objects by name, how they were held, and the dimension they lay along."""
    if isinstance(data, str | bytes | PathLike):
        raise DataError(
            "The data are a single piece of text. Read a file first, with pandas.read_csv for example; "
            "to model characters, pass list(text)."
        )
    if library_of(data) == "xarray":
        if sequence is None and getattr(data, "ndim", 0) == 3:
            sequence = next(dim for dim in data.dims if dim not in time_dimensions(data, time)[:1])
        if sequence in data.dims and len(data.dims) > 1:
            names = data.get_index(sequence)
            if names.has_duplicates:
                raise DataError(f"The labels of dimension {sequence!r} repeat. Give each its own.")
            items = {name: data.isel({sequence: i}, drop=True) for i, name in enumerate(names.tolist())}
            return "stack", items, sequence
    elif isinstance(data, Mapping):
        return "dict", dict(data), None
    elif getattr(data, "ndim", 0) == 3:
        return "stack", dict(enumerate(data)), None
    elif isinstance(data, Sequence | Iterator) or _is_ragged(data):
        data = list(data)
        if data and not _is_scalar(data[0]) and not flat:
            _refuse_rows(data)
            return "list", dict(enumerate(data)), None
    return "one", {0: data}, None


def _is_ragged(data: Any) -> bool:
    is_objects = isinstance(data, np.ndarray) and data.dtype == object and data.ndim == 1
    return is_objects and len(data) > 0 and not _is_scalar(data[0])


def _row_width(items: Sequence[Any]) -> int | None:
    """Return the length shared by plain lists of scalars, if that is what the items are."""
    if not all(isinstance(item, list | tuple) and item and _is_scalar(item[0]) for item in items):
        return None
    widths = {len(item) for item in items}
    return widths.pop() if len(widths) == 1 else None


def _refuse_rows(items: list[Any]) -> None:
    width = _row_width(items)
    if width is not None and len(items) >= max(_MANY_LISTS, _TALL * width):
        raise DataError(
            f"A list of lists means a list of sequences, here {len(items):,} of length {width}, but these "
            "look like the rows of one table. For rows pass numpy.array(data); for sequences pass "
            "dict(enumerate(data))."
        )


def _tables(items: dict, like: tuple[Column, ...] | None, grouping: Grouping, *keywords: Any) -> list[Table]:
    """Take every object apart, with its columns in the order of `like` or else of the first object."""
    if not items:
        raise DataError("The data are empty: there are no sequences.")
    tables = for_each(grouping, items, lambda item: whole_table(item, *keywords), items.values())
    if like is None:
        return for_each(grouping, items, partial(like_first, tables[0].names), tables)
    names = [column.name for column in like]
    return for_each(grouping, items, lambda table: match(table, names, "the model has"), tables)


def _as_rows(new: Any, like: tuple[Column, ...]) -> Any:
    """Turn a single row, or plain lists that can only be rows, into a table."""
    width = len(like)
    if isinstance(new, Mapping):
        return pd.DataFrame([new]) if new and all(map(_is_scalar, new.values())) else new
    if isinstance(new, pd.Series):
        names = [column.name for column in like]
        named = new.index.inferred_type != "integer" and all(name in new.index for name in names)
        if named or (width > 1 and len(new) == width):
            return pd.DataFrame([new.tolist()], columns=new.index, index=[new.name or 0])
    elif isinstance(new, list | tuple):
        if width > 1 and len(new) == width and all(map(_is_scalar, new)):
            return as_array([new])
        if width > 1 and _row_width(new) == width:
            return as_array(new)
    elif isinstance(new, Iterator):
        return _as_rows(list(new), like)
    elif hasattr(new, "shape"):
        if new.shape == () or (width > 1 and new.shape == (width,)):
            return np.asanyarray(new).reshape(1, -1)
    elif new is None or pd.api.types.is_scalar(new):
        return [new]
    return new


def _reencode(data: Sequences, like: tuple[Column, ...]) -> np.ndarray:
    """Return the values of converted data in other columns and symbol codes."""
    data = data.select([column.name for column in like])
    values = np.empty_like(data.values)
    for j, (old, new) in enumerate(zip(data.columns, like, strict=True)):
        cells = pd.Series(data.values[:, j])
        if old.symbols is not None:
            cells = cells.map(dict(enumerate(old.symbols)))
        values[:, j] = encode_like([cells], new, partial(data.locate, column=j))
    return values
