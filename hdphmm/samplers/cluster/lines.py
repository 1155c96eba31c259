"""Calls that go straight to a worker, as the scheduler takes some milliseconds over each task.

A line is only a short cut. Whatever fails on it is done again as a task, which alone places values, finds
where they have gone and reports errors. Lines are the client's own connections, so they have its security.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from types import MethodType
from typing import Any

from distributed import Client, Worker, get_worker
from distributed.core import send_recv
from distributed.protocol.pickle import dumps, loads

from hdphmm.samplers.cluster.residents import Call, Placement, Residents

_OPERATION = "hdphmm_call"
_CONNECT_SECONDS = 2.0
_QUIET_SECONDS = 10.0  # A scheduler that sees no tasks for long may close the cluster as idle.
_SILENT_SECONDS = 10.0  # A frozen worker closes no connection, so only the scheduler can say that it is lost.


class ResidentsOnLines(Residents):
    """Residents for many short calls, which go to the worker that ran the value's last task."""

    def __init__(self, client: Client, placements: Sequence[Placement], addresses: Sequence[str]) -> None:
        super().__init__(client, placements, addresses)
        self._found: dict[int, str] = {}
        self._unreachable: set[str] = set()
        self._task_due = 0.0
        unpickles = "pickle" in (client.rpc.deserializers or ["pickle"])
        self._allowed = unpickles and client.direct_to_workers is not False

    def call(self, calls: Sequence[Call]) -> list[Any]:
        replies = self._replies(calls)
        results = {place: loads(reply) for place, reply in replies.items() if reply is not None}
        if left := [place for place in range(len(calls)) if place not in results]:
            self._task_due = time.monotonic() + _QUIET_SECONDS
            answers = super().call([(calls[i][0], partial(_answer_as_task, calls[i][1])) for i in left])
            for place, answer in zip(left, answers, strict=True):
                self._found[calls[place][0]], results[place] = answer
        return [results[place] for place in range(len(calls))]

    def _replies(self, calls: Sequence[Call]) -> dict[int, bytes | None]:
        """By their places, the replies to those calls that have a line."""
        if not self._allowed or time.monotonic() >= self._task_due:
            return {}
        requests = {
            place: (address, future.key, dumps(function))
            for place, (number, function) in enumerate(calls)
            if (future := self._futures.get(number)) is not None
            and (address := self._found.get(number)) is not None
            and address not in self._unreachable
        }

        async def together() -> list[bytes | None]:
            return await asyncio.gather(*(self._ask(*request) for request in requests.values()))

        return dict(zip(requests, self._client.sync(together), strict=True)) if requests else {}

    async def _ask(self, address: str, key: Any, function: bytes) -> bytes | None:
        try:
            line = await self._client.rpc.connect(address, _CONNECT_SECONDS)
            try:
                reply = asyncio.ensure_future(send_recv(line, op=_OPERATION, key=key, function=function))
                while not (await asyncio.wait([reply], timeout=_SILENT_SECONDS))[0]:
                    if address not in await self._client.nthreads():
                        line.abort()
                return reply.result()
            except BaseException:
                line.abort()  # Or a late reply would answer its next call.
                raise
            finally:
                self._client.rpc.reuse(address, line)
        except Exception:  # The worker is lost, behind a gateway, or barred by the client's security.
            self._unreachable.add(address)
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
