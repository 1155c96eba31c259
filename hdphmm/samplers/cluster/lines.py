"""Calls that go straight to a worker, as the scheduler takes some milliseconds over each task.

A line is only a short cut. Whatever fails on it is done again as a task, which alone places values, finds
where they have gone and reports errors.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any

from distributed import Client, Worker, get_worker
from distributed.comm import Comm, connect
from distributed.core import send_recv
from distributed.protocol.pickle import dumps, loads

from hdphmm.samplers.cluster.residents import Call, Placement, Residents

_OPERATION = "hdphmm_call"
_CONNECT_SECONDS = 2.0
_QUIET_SECONDS = 10.0  # A scheduler that sees no tasks for long may close the cluster as idle.


class ResidentsOnLines(Residents):
    """Residents for many short calls. Each thread that calls has its own line to each value's worker."""

    def __init__(self, client: Client, placements: Sequence[Placement], addresses: Sequence[str]) -> None:
        super().__init__(client, placements, addresses)
        self._lines: dict[tuple[int, int], Comm] = {}
        self._unreachable: set[str] = set()
        self._task_due = 0.0

    def call(self, calls: Sequence[Call]) -> list[Any]:
        thread, replies = threading.get_ident(), [None] * len(calls)
        if time.monotonic() < self._task_due:
            requests = [self._request(thread, *call) for call in calls]
            replies = self._client.sync(_together, requests) if any(requests) else replies
        results = [reply and loads(reply) for reply in replies]
        if left := [place for place, reply in enumerate(replies) if reply is None]:
            self._task_due = time.monotonic() + _QUIET_SECONDS
            answers = super().call([(calls[i][0], partial(_answer_as_task, calls[i][1])) for i in left])
            for place, (address, result) in zip(left, answers, strict=True):
                results[place] = result
                self._open((thread, calls[place][0]), address)
        return results

    def close(self) -> None:
        super().close()
        while self._lines:
            self._drop(self._lines.popitem()[1])

    def _request(self, thread: int, number: int, function: Callable[[Any], Any]) -> Callable[[], Any] | None:
        line, future = self._lines.get((thread, number)), self._futures.get(number)
        return None if line is None or future is None else partial(_ask, line, future.key, dumps(function))

    def _open(self, name: tuple[int, int], address: str) -> None:
        if (line := self._lines.pop(name, None)) is not None:
            if line.peer_address == address and not line.closed():
                self._lines[name] = line
                return
            self._drop(line)
        if address not in self._unreachable and self._client.direct_to_workers is not False:
            try:
                self._lines[name] = self._client.sync(
                    connect, address, _CONNECT_SECONDS, **self._client.connection_args
                )
            except OSError:  # As behind a gateway, where no other worker will be reachable either.
                self._unreachable.update([address] if self._lines else self._client.nthreads())

    def _drop(self, line: Comm) -> None:
        if (loop := self._client.loop) is not None:
            with suppress(RuntimeError):  # The client's loop may have closed.
                loop.add_callback(line.abort)


async def _together(requests: list[Callable[[], Any] | None]) -> list[bytes | None]:
    return await asyncio.gather(*(asyncio.sleep(0) if request is None else request() for request in requests))


async def _ask(line: Comm, key: Any, function: bytes) -> bytes | None:
    try:
        return await send_recv(line, op=_OPERATION, key=key, function=function)
    except OSError:
        return None


def _answer_as_task(function: Callable[[Any], Any], value: Any) -> tuple[str, Any]:
    """The worker's address and the call's result. From now on the worker answers on lines too."""
    worker = get_worker()
    worker.handlers.setdefault(_OPERATION, MethodType(_answer, worker))
    return worker.address, function(value)


async def _answer(worker: Worker, key: Any, function: bytes) -> bytes | None:
    try:
        value = worker.data[key]
        return await worker.loop.run_in_executor(worker.executor, lambda: dumps(loads(function)(value)))
    except Exception:  # The task that follows will say what went wrong.
        return None
