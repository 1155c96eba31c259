"""Threads for work on a posterior. Results come in order, so no sum depends on their number."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from hdphmm.samplers.team import usable_cores

_LEAST_STEPS = 2_000  # On fewer, threads would only queue for the interpreter.


def thread_count(workers: int | None, steps: int, most: int) -> int:
    """The threads for jobs of so many steps each: `workers`, by default one per core, up to `most`."""
    return max(min(workers or (usable_cores() if steps >= _LEAST_STEPS else 1), most), 1)


def in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """`map` on threads. An item starts only once those over `threads` places before it have ended.

    Examples
    --------
    >>> list(in_order(abs, [-1, 2, -3, 4], 2))
    [1, 2, 3, 4]
    """
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
