"""Data whose values stay on the workers of a Dask cluster, each of which has some."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import psutil

from hdphmm.arrays import Floats, Ints
from hdphmm.data.sequences import Extract, Sequences, Steps, as_indices
from hdphmm.errors import DataError

_MARK = re.compile(r"\x00(\d+)\x00")


@contextmanager
def _explaining_loss() -> Iterator[None]:
    try:
        yield
    except CancelledError as error:
        raise DataError(
            "The cluster has lost the data, and cannot read them again. Give them as dask.delayed objects or "
            "as futures from client.submit, not from client.scatter."
        ) from error


class Sources(NamedTuple):
    """Futures of consecutive rows of values.

    edges : (futures + 1,) the first row of each, and the end. rows : the row of each step, if they differ.
    """

    client: Any
    futures: Sequence[Any]
    edges: Ints
    rows: Ints | None


class RemoteSequences(Sequences):
    """Sequences whose values stay on the workers until something here asks for `values`.

    A copy that `dataclasses.replace` made has its values, and no sources.
    """

    sources: Sources

    @classmethod
    def of(cls, layout: Sequences, sources: Sources) -> RemoteSequences:
        """Sequences like `layout` in all but their values."""
        data = object.__new__(cls)
        vars(data).update(vars(layout), sources=sources)
        del vars(data)["values"]
        return data

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __getattr__(self, name: str) -> Any:
        if name != "values":
            raise AttributeError(name)
        if (size := 8 * len(self) * len(self.columns)) > (free := psutil.virtual_memory().available):
            raise DataError(
                f"This needs all the data's values here, {size / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. "
                "states, summary(), segments() and diagnose() need none; saving and checkpoints do."
            )
        values = np.empty((len(self), len(self.columns)))
        for window in self.windows:
            values[window.start : window.stop] = self.apply(lambda own: own.values, [window])[0]
        vars(self)["values"] = values
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return Sequences, tuple(getattr(self, field.name) for field in fields(self))

    def apply[Result](
        self, function: Callable[[Sequences], Result], selections: Iterable[Steps]
    ) -> list[Result]:
        if not is_remote(self):
            return super().apply(function, selections)
        with placing_errors(self):
            return results(self.sources.client, self.submit(function, selections))

    @_explaining_loss()
    def submit(
        self, function: Callable[[Sequences], Any], selections: Iterable[Steps], worker: str | None = None
    ) -> list[Any]:
        """The futures of `apply`, on this worker or else on one that has some of the steps.

        Rows are picked out where they are, so that no others move.
        """
        client, sources, edges, rows = self.sources
        if client.status != "running":
            raise DataError(
                "This needs the data's values, which stayed on a cluster whose client is now closed. "
                "Call it, or post.save(path), while the client is open."
            )
        holders, futures = client.who_has(list(sources)), []

        def beside(number: int, task: Callable[[Floats], Any]) -> Any:
            workers = list(holders.get(sources[number].key, ())) or None
            return client.submit(task, sources[number], pure=False, **preferring(workers))

        for steps in selections:
            blank = Extract(
                np.empty((0, 0)), self.offsets_within(steps), self.columns, place=partial(mark, steps)
            )
            picks, order = _picks(as_indices(steps) if rows is None else rows[as_indices(steps)], edges)
            task = partial(_of_parts, function, blank, order)
            if len(picks) == 1 and worker is None:
                futures.append(beside(picks[0][0], partial(_of_rows, task, picks[0][1])))
            else:
                parts = [beside(number, itemgetter(own)) for number, own in picks]
                futures.append(client.submit(task, *parts, pure=False, **preferring(worker and [worker])))
        return futures


def is_remote(data: Sequences) -> TypeGuard[RemoteSequences]:
    """Whether only the workers have the values."""
    return "values" not in vars(data)


def held_by(client: Any, data: Sequences) -> RemoteSequences | None:
    """The data if only this client's workers have their values, and otherwise None."""
    return data if is_remote(data) and data.sources.client is client else None


def preferring(workers: Any) -> dict[str, Any]:
    """The keywords that send a task to these workers, if there are any, for as long as one of them lives."""
    return {"workers": workers, "allow_other_workers": True} if workers else {}


def mark(steps: Steps, step: int) -> str:
    """Stands for a step's place in a worker's error, as only the driver has the names and times."""
    return f"\0{steps[step]}\0"


@contextmanager
def placing_errors(data: Sequences) -> Iterator[None]:
    """Replace each `mark` in an error from the workers with that step's place in the data."""
    try:
        yield
    except DataError as error:
        error.args = (_MARK.sub(lambda found: data.locate(int(found[1])), str(error)),)
        raise


@_explaining_loss()
def results(client: Any, futures: list[Any]) -> list[Any]:
    """The futures' results, or the error of the first in order that failed."""
    with suppress(DataError):
        return client.gather(futures)
    return [future.result() for future in futures]


def _picks(rows: Ints, edges: Ints) -> tuple[list[tuple[int, slice | Ints]], Ints | None]:
    """The number of each source that has some of the rows, with its own, and the order to put them back in."""
    order = None if np.all(rows[1:] > rows[:-1]) else np.argsort(np.argsort(rows))
    rising = rows if order is None else np.sort(rows)
    picks: list[tuple[int, slice | Ints]] = []
    for number, own in enumerate(np.split(rising, np.searchsorted(rising, edges[1:-1]))):
        if len(own):
            low, high = int(own[0] - edges[number]), int(own[-1] - edges[number]) + 1
            picks.append((number, slice(low, high) if high - low == len(own) else own - edges[number]))
    return picks, order


def _of_rows[Result](task: Callable[[Floats], Result], rows: slice | Ints, values: Floats) -> Result:
    return task(values[rows])


def _of_parts[Result](
    function: Callable[[Sequences], Result], blank: Extract, order: Ints | None, *parts: Floats
) -> Result:
    values = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return function(replace(blank, values=values if order is None else values[order]))
