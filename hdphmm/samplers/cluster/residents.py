"""Values that stay on a cluster's workers, and calls on them that outlive any worker.

No call changes a value, so one that was lost with its worker can simply be made again.
"""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, Future, KilledWorker

from hdphmm.data import Sequences
from hdphmm.data.remote import RemoteSequences, preferring
from hdphmm.errors import ModelError

Placement = Callable[[Client, str], Future]
"""Puts a value on the worker of this address."""

Call = tuple[int, Callable[[Any], Any]]
"""The number of a value, and a function of it."""

_ATTEMPTS = 5
_WAIT_SECONDS = 600  # A batch queue can take minutes to start or replace a worker.


def thread_addresses(client: Client) -> list[str]:
    """The address of each worker thread, taking the workers in turn. Waits until there is one."""
    try:
        while not (threads := client.nthreads()):
            client.wait_for_workers(1, timeout=_WAIT_SECONDS)
    except TimeoutError as error:
        raise ModelError(
            f"The cluster has had no workers for {_WAIT_SECONDS} seconds. Start some, and fit again."
        ) from error
    return [own for turn in range(max(threads.values())) for own in sorted(threads) if turn < threads[own]]


def sent(value: Any) -> Placement:
    """The placement of a value that is here."""
    return lambda client, address: client.scatter([value], workers=[address], hash=False)[0]


def derived(function: Callable[[Sequences], Any], data: RemoteSequences, steps: range) -> Placement:
    """The placement of a function of some steps of data that the workers have."""
    return lambda _, address: data.submit(function, [steps], address)[0]


class Residents:
    """Some values, each put on its own worker when it is first needed. Threads may share this."""

    def __init__(self, client: Client, placements: Sequence[Placement], addresses: Sequence[str]) -> None:
        self._client, self._placements, self._addresses = client, placements, list(addresses)
        self._futures: dict[int, Future] = {}
        self._running: set[Future] = set()
        self._lock, self._closed = threading.Lock(), False

    def __len__(self) -> int:
        return len(self._placements)

    def call(self, calls: Sequence[Call]) -> list[Any]:
        """The results of some calls, which run side by side."""
        for attempt in range(_ATTEMPTS):
            futures = self._submit(calls, check=attempt > 0)
            try:
                return self._client.gather(futures)
            except (CancelledError, KilledWorker) as error:
                cause = error
            finally:
                with self._lock:
                    self._running.difference_update(futures)
        raise ModelError(
            f"The cluster lost the same step of the fit {_ATTEMPTS} times. Its workers may be short of memory, "
            "or the data's futures gone: see the workers' logs. With checkpoint=, the same call continues the fit."
        ) from cause

    def close(self) -> None:
        """Cancel what is running, and free the workers' memory."""
        with self._lock:
            self._closed, futures = True, [*self._running, *self._futures.values()]
            self._futures.clear()
        if self._client.status == "running":
            self._client.cancel(futures)

    def _submit(self, calls: Sequence[Call], check: bool) -> list[Future]:
        with self._lock:
            if self._closed:
                raise CancelledError
            if check:
                self._forget_lost()
            futures = [
                # Naming the worker keeps the scheduler from taking the value to whichever is idle.
                self._client.submit(
                    function, self._placed(number), pure=False, **preferring([self._addresses[number]])
                )
                for number, function in calls
            ]
            self._running.update(futures)
            return futures

    def _forget_lost(self) -> None:
        held = {key for keys in self._client.has_what().values() for key in keys}
        self._futures = {number: own for number, own in self._futures.items() if own.key in held}

    def _placed(self, number: int) -> Future:
        failures = 0
        while number not in self._futures:
            free = Counter(thread_addresses(self._client))
            if self._addresses[number] not in free:
                free.subtract(address for address in self._addresses if address in free)
                self._addresses[number] = free.most_common(1)[0][0]
            try:
                self._futures[number] = self._placements[number](self._client, self._addresses[number])
            except KeyError, OSError:  # How the scheduler says that the worker has just gone.
                if (failures := failures + 1) == _ATTEMPTS:
                    raise
        return self._futures[number]
