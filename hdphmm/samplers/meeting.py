"""Jobs, each in a thread of its own, that meet so that one call serves them all."""

import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, NamedTuple


class Request(NamedTuple):
    """One chain's part in a call.

    serve : takes a list of `work` and gives a result for each, which must not depend on the others.
    most : the most that one call may take, of requests like this one.
    """

    serve: Callable[[list[Any]], list[Any]]
    work: Any
    most: int


_Ticket = tuple[Request, Future[Any]]


class Meeting:
    """Gives each of some jobs a thread, and holds their requests until every job at work has made one or ended.

    at_once : the most jobs at work. workers : how many of them may use the host at a time.
    """

    def __init__(self, jobs: int, at_once: int, workers: int) -> None:
        self._left, self._at_once, self._closed = jobs, at_once, False
        self._waiting: list[_Ticket] = []
        self._lock, self._host = threading.Lock(), threading.Semaphore(workers)

    def run(self, function: Callable[[Any], Any], items: Iterable[Any]) -> tuple[Any, ...]:
        """The jobs' results. An error or Ctrl-C ends the jobs that are left, at their next request."""
        pool = ThreadPoolExecutor(self._at_once, initializer=_MEETING.set, initargs=(self,))
        try:
            return tuple(pool.map(lambda item: self._attend(function, item), items))
        finally:
            with self._lock:
                self._closed = True
                for _, future in self._waiting:
                    future.cancel()
                self._waiting = []
            pool.shutdown(cancel_futures=True)

    def wait_for(self, request: Request) -> Any:
        """The result of a request. The thread whose arrival or departure completes a batch makes its call."""
        future: Future[Any] = Future()
        with self._lock:
            if self._closed:
                raise CancelledError
            self._waiting.append((request, future))
            due = self._due(hurry=request.most == 1)
        self._host.release()
        try:
            _serve(due)
            return future.result()
        finally:
            self._host.acquire()

    def _attend(self, function: Callable[[Any], Any], item: Any) -> Any:
        try:
            with self._host:
                return function(item)
        finally:
            with self._lock:
                self._left -= 1
                due = self._due(hurry=False)
            _serve(due)

    def _due(self, hurry: bool) -> list[_Ticket]:
        if not hurry and len(self._waiting) < min(self._left, self._at_once):
            return []
        due, self._waiting = self._waiting, []
        return due


_MEETING: ContextVar[Meeting | None] = ContextVar("meeting", default=None)


def _serve(tickets: list[_Ticket]) -> None:
    """Make as few calls as will hold these. Each ticket gets its result, or its call's error."""
    groups: dict[Hashable, list[_Ticket]] = {}
    for ticket in tickets:
        groups.setdefault(ticket[0].serve, []).append(ticket)
    for group in groups.values():
        most = min(request.most for request, _ in group)
        for start in range(0, len(group), most):
            requests, futures = zip(*group[start : start + most], strict=True)
            try:
                results = requests[0].serve([request.work for request in requests])
            except BaseException as error:
                for future in futures:
                    future.set_exception(error)
            else:
                for future, result in zip(futures, results, strict=True):
                    future.set_result(result)


def share(request: Request) -> Any:
    """The result of a request, from a call that other chains join if this thread runs a job of a `Meeting`."""
    meeting = _MEETING.get()
    return request.serve([request.work])[0] if meeting is None else meeting.wait_for(request)
