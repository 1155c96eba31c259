"""Threads that share out work at any depth: chains, and the blocks within each."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, Self


def usable_cores() -> int:
    """The cores that this process may run on."""
    return os.process_cpu_count() or 1


class Team:
    """Keeps about `size` threads at work, the caller's among them.

    Whoever calls `map` does the work itself, and is joined by threads that are or become idle. So a busy
    team costs nothing, and the last chain of a round gets the help of those that have finished.
    """

    def __init__(self, size: int) -> None:
        self.size, self.idle, self._closed = size, size - 1, False
        # A thread that waits for its helpers lends its place to another, hence twice the size.
        self._pool, self._lock = ThreadPoolExecutor(2 * size), threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """End any work that an error left running, at its next `map`."""
        self._closed = True
        self._pool.shutdown()

    def map(
        self, function: Callable[[Any], Any], items: Iterable[Any], most: int | None = None
    ) -> Iterator[Any]:
        """The results in order, of which `most` at a time are worked on."""
        if self._closed:
            raise CancelledError
        pending = deque(enumerate(items))
        if self.size == 1 or len(pending) < 2:
            return (function(item) for _, item in pending)
        results: list[Any] = [None] * len(pending)
        helpers: list[Future[None]] = []

        # `help_out` is passed in, as a cycle of closures would keep the results until the next collection.
        def work(wanted: int, help_out: Any) -> None:
            try:
                for place, item in _drained(pending):
                    while pending and len(helpers) < wanted and self._take_place():
                        helpers.append(self._pool.submit(help_out))
                    results[place] = function(item)
            finally:
                pending.clear()

        def help_out() -> None:
            try:
                work(0, None)
            finally:
                self._add_places(1)

        work(min(len(pending), most or self.size) - 1, help_out)
        self._add_places(1)
        try:
            for helper in helpers:
                helper.result()
        finally:
            self._add_places(-1)
        return iter(results)

    def _take_place(self) -> bool:
        with self._lock:
            taken = self.idle > 0
            self.idle -= taken
        return taken

    def _add_places(self, count: int) -> None:
        with self._lock:
            self.idle += count


def _drained(pending: deque[Any]) -> Iterator[Any]:
    """The items that no other thread takes first."""
    while True:
        try:
            yield pending.popleft()
        except IndexError:
            return


ALONE = Team(1)
"""The team of just the caller."""
