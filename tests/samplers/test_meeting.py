"""Jobs that meet to share calls. No device is needed: the calls here only note who came."""

import signal
import threading
from functools import partial
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdphmm.samplers.meeting import Meeting, Request, share


def doubled(works):
    return [2 * work for work in works]


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    jobs=st.lists(st.lists(st.sampled_from([1, 2, 8]), max_size=5), min_size=1, max_size=7),
    at_once=st.integers(1, 7),
    workers=st.integers(1, 3),
)
def test_any_jobs_end_with_their_own_results_within_the_limits(jobs, at_once, workers):
    host = threading.Semaphore(workers)

    def serve(works):
        assert len(works) <= min(at_once, *(most for _, most in works))
        return works

    def job(number):
        for most in jobs[number]:
            assert host.acquire(blocking=False)
            threading.Event().wait(1e-4)
            host.release()
            assert share(Request(serve, (number, most), most)) == (number, most)
        return number

    assert Meeting(len(jobs), at_once, workers).run(job, range(len(jobs))) == tuple(range(len(jobs)))


@pytest.mark.parametrize("workers", [1, 4])
def test_every_job_at_work_joins_each_call(workers):
    calls = []

    def serve(works):
        calls.append(sorted(works))
        return works

    Meeting(3, 3, workers).run(lambda own: [share(Request(serve, own, 4)) for _ in range(own)], [1, 4, 2])
    assert calls == [[1, 2, 4], [2, 4], [4], [4]]


def test_a_request_outside_a_meeting_is_served_at_once():
    assert share(Request(doubled, 4, 8)) == 8


@pytest.mark.parametrize("where", ["job", "call", "keyboard"])
def test_an_error_ends_jobs_that_would_go_on_for_ever(where, request):
    # A process that was started in the background ignores the signal.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def serve(works):
        if where == "call" and 3 in works:
            raise ZeroDivisionError
        return works

    def job(number):
        for turn in count():
            share(Request(serve, turn, 8))
            if (turn, number, where) == (3, 0, "job"):
                raise ZeroDivisionError
            if (turn % 5_000, number, where) == (3, 0, "keyboard"):  # One just before a wait goes unseen.
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt if where == "keyboard" else ZeroDivisionError):
        Meeting(5, 3, 1).run(job, range(5))
