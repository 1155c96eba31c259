"""A lossless round trip of `Sequences` through an xarray Dataset that netCDF can hold."""

from __future__ import annotations  # Or `inspect.signature` fails on names imported only for type checking.

import json
from typing import TYPE_CHECKING

import numpy as np

from hdphmm.data.containers import Container
from hdphmm.data.labels import IndexWriter, from_json, read_index, to_json
from hdphmm.data.sequences import Column, Sequences
from hdphmm.errors import DataError

if TYPE_CHECKING:
    import xarray as xr


def to_dataset(data: Sequences) -> xr.Dataset:
    """Return the data as plain numeric variables, with their names and labels in a JSON attribute.

    Examples
    --------
    >>> from hdphmm.data import as_sequences
    >>> from_dataset(to_dataset(as_sequences({"a": ["x", "y"]}))).columns
    (Column(name=0, symbols=('x', 'y')),)
    """
    import xarray as xr

    writer = IndexWriter()
    layout = {
        "columns": [to_json((column.name, column.symbols)) for column in data.columns],
        "names": to_json(data.names),
        "grouping": data.grouping,
        "sequence_name": to_json(data.sequence_name),
        "containers": [
            [container.library, writer.describe(container.rows), writer.describe(container.times)]
            for container in data.containers
        ],
    }
    variables = {"observations": (("step", "column"), data.values), "offsets": ("boundary", data.offsets)}
    if data.order is not None:
        variables["order"] = ("step", data.order)
    if len(pool := writer.pool()):
        variables["index_pool"] = ("index_entry", pool)
    return xr.Dataset(variables, attrs={"layout": json.dumps(layout)})


def from_dataset(dataset: xr.Dataset) -> Sequences:
    """Restore what `to_dataset` made."""
    try:
        layout = json.loads(dataset.attrs["layout"])
        pool = dataset["index_pool"].to_numpy() if "index_pool" in dataset else np.empty(0, np.int64)
        data = Sequences(
            values=np.require(dataset["observations"].to_numpy(), np.float64, ["C", "W"]),
            offsets=dataset["offsets"].to_numpy().astype(np.int64),
            columns=tuple(Column(*from_json(column)) for column in layout["columns"]),
            names=from_json(layout["names"]),
            grouping=layout["grouping"],
            containers=tuple(
                Container(library, read_index(rows, pool), read_index(times, pool))
                for library, rows, times in layout["containers"]
            ),
            order=dataset["order"].to_numpy().astype(np.int64) if "order" in dataset else None,
            sequence_name=from_json(layout["sequence_name"]),
        )
        # Kernels index by the offsets without bounds checks.
        cuts = data.offsets[0] == 0 and (np.diff(data.offsets) > 0).all()
        if not cuts or data.values.shape != (data.offsets[-1], len(data.columns)):
            raise ValueError("the offsets and columns do not match the values")
    except (LookupError, TypeError, ValueError) as error:
        raise DataError(f"The saved data are damaged, or were not written by hdphmm: {error!r}.") from error
    return data
