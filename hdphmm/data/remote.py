"""Data that the workers of a Dask cluster read, and keep."""

from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from dataclasses import fields
from functools import partial
from typing import Any, TypeGuard, TypeVar

from hdphmm.data.convert import as_sequences
from hdphmm.data.sequences import Sequences
from hdphmm.errors import DataError

Result = TypeVar("Result")


class RemoteSequences(Sequences):
    """Sequences whose values stay on a worker until something here asks for `values`.

    future : of the whole `Sequences`. A copy that `dataclasses.replace` made has its values, and no future.
    """

    future: Any = None

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __getattr__(self, name: str) -> Any:
        if name != "values":
            raise AttributeError(name)
        values = vars(self)["values"] = _on_worker(_values, self.future)
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return Sequences, tuple(getattr(self, field.name) for field in fields(self))


def is_remote(data: Sequences) -> TypeGuard[RemoteSequences]:
    """Whether only a worker has the values."""
    return "values" not in vars(data)


def future_on(client: Any, data: Sequences) -> Any:
    """The future of data that only this client's cluster has, or else None."""
    return data.future if is_remote(data) and data.future.client is client else None


def apply_to(data: Sequences, function: Callable[[Sequences], Result]) -> Result:
    """A function of the data, computed where their values are."""
    return _on_worker(function, data.future) if is_remote(data) else function(data)


def read_sequences(data: Any, client: Any, **reading: Any) -> Sequences:
    """`as_sequences`, on a worker if the data or their sequences are Dask's delayed objects or futures."""
    items = data.values() if isinstance(data, Mapping) else data if isinstance(data, list | tuple) else [data]
    if not any(_is_deferred(kind) for kind in set(map(type, items))):
        return as_sequences(data, **reading)
    if client is None:
        raise DataError(
            "These data are Dask's delayed objects or futures. Pass client=, or compute them first."
        )
    import dask

    future = client.compute(dask.delayed(partial(as_sequences, **reading), pure=False)(data))
    sequences = object.__new__(RemoteSequences)
    vars(sequences).update(_on_worker(_all_but_values, future), future=future)
    return sequences


def _is_deferred(kind: type) -> bool:
    return any(own.__module__ in ("dask.delayed", "distributed.client") for own in kind.__mro__)


def _on_worker(function: Callable[[Sequences], Result], future: Any) -> Result:
    if future.client.status != "running":
        raise DataError(
            "This needs the data's values, which stayed on a cluster whose client is now closed. "
            "Call it, or post.save(path), while the client is open."
        )
    try:
        return future.client.submit(function, future, pure=False).result()
    except CancelledError as error:
        raise DataError(
            "The cluster has lost the data, and cannot read them again. Give them as dask.delayed objects or "
            "as futures from client.submit, not from client.scatter."
        ) from error


def _values(data: Sequences) -> Any:
    return data.values


def _all_but_values(data: Sequences) -> dict[str, Any]:
    return {field.name: getattr(data, field.name) for field in fields(data) if field.name != "values"}
