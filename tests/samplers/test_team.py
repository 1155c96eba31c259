"""A team gives what `map` gives, at any depth, within its size."""

import gc
import threading
import weakref
from concurrent.futures import CancelledError

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdphmm.samplers.team import Team


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 4), st.lists(st.lists(st.integers(), max_size=6), max_size=6))
def test_nested_results_come_in_order_and_every_place_is_given_back(size, nested):
    with Team(size) as team:
        found = list(team.map(lambda inner: list(team.map(str, inner)), nested))
        assert team.idle == size - 1
    assert found == [list(map(str, inner)) for inner in nested]


def test_a_thread_that_has_finished_joins_the_work_of_another():
    """The inner items can only end in pairs, and at first no thread is idle."""
    pair = threading.Barrier(2, timeout=30)

    def chain(blocks):
        while blocks and team.idle < 1:
            pass
        return sorted(team.map(lambda _: pair.wait(), range(blocks)))

    for order in ([0, 2], [2, 0]):
        with Team(2) as team:
            assert sorted(team.map(chain, order)) == [[], [0, 1]]


def test_no_more_than_the_most_are_worked_on():
    with Team(4) as team:
        pair = threading.Barrier(2, timeout=30)
        threads = team.map(lambda _: (pair.wait(), threading.get_ident())[1], range(8), most=2)
        assert len(set(threads)) == 2


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_in_any_thread_reaches_the_caller_and_ends_the_work(failing):
    pair = threading.Barrier(2, timeout=30)

    def job(item):
        pair.wait()
        return 1 / (item - failing)

    with pytest.raises(ZeroDivisionError), Team(2) as team:
        team.map(job, range(2))
    with pytest.raises(CancelledError):
        team.map(str, range(2))


def test_results_are_freed_without_the_garbage_collector():
    gc.disable()
    try:
        with Team(2) as team:
            watched = [weakref.ref(result) for result in team.map(lambda _: set(), range(4))]
        assert [own() for own in watched] == [None] * 4
    finally:
        gc.enable()
