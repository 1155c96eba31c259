import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hdphmm import simd
from hdphmm.simd import LANES, load, store


@numba.njit
def operate(values):
    """Every operation on two vectors that start off their rows' alignment, a result per row."""
    a, b, results = load(values, 0, 1), load(values, 1, 3), np.zeros((9, LANES + 2))
    store(results, 0, 1, a + b)
    store(results, 1, 1, a - b)
    store(results, 2, 1, a * b)
    store(results, 3, 1, a / b)
    store(results, 4, 1, simd.maximum(a, b))
    store(results, 5, 1, simd.where_above(a, b, simd.splat(1.0), b))
    store(results, 6, 1, simd.spread(values, 1, 2))
    store(results, 7, 1, simd.splat(simd.largest(a)))
    store(results, 8, 1, simd.splat(simd.total(a)))
    return results


@numba.njit
def exponentials(values):
    for row in range(len(values)):
        store(values, row, 0, simd.exp(load(values, row, 0)))
    return values.ravel()


@numba.njit
def align(matrix):
    return simd.aligned(matrix)


@numba.njit
def logarithms(values):
    for row in range(len(values)):
        store(values, row, 0, simd.log(load(values, row, 0)))
    return values.ravel()


@settings(derandomize=True, deadline=None)
@given(arrays(float, (2, LANES + 3), elements=st.integers(-99, 99).map(lambda n: n / 4), fill=st.nothing()))
def test_operations_match_numpy_and_write_only_their_lanes(values):
    a, b, results = values[0, 1:-2], values[1, 3:], operate(values)
    with np.errstate(all="ignore"):
        expected = [a + b, a - b, a * b, a / b, np.maximum(a, b), np.where(a > b, 1.0, b)]
    expected += [np.full(LANES, value) for value in (values[1, 2], a.max(), a.sum())]
    np.testing.assert_array_equal(results[:, 1:-1], expected)
    assert not results[:, [0, -1]].any()


def test_exp_is_precise_over_its_range():
    values = -np.concatenate([np.linspace(0, 299.9, 80_000), np.logspace(-300, 2, 800)])
    np.testing.assert_allclose(exponentials(values.reshape(-1, LANES).copy()), np.exp(values), rtol=1e-15)


def test_exp_gives_zero_for_what_it_cannot_hold():
    values = np.array([[0.0, -0.0, -300.1, -746.0, -1e308, -np.inf, np.nan, -1e18]])
    assert exponentials(values).tolist() == [1, 1, 0, 0, 0, 0, 0, 0]


def test_log_is_precise_over_its_range():
    near_one = 1 + np.outer([-1, 1], np.logspace(-16, -1, 400)).ravel()
    values = np.concatenate([np.logspace(-307, 307, 8_000), np.linspace(0.25, 4, 80_000), near_one])
    np.testing.assert_allclose(logarithms(values.reshape(-1, LANES).copy()), np.log(values), rtol=1e-15)


def test_log_stays_finite_outside_its_range_and_keeps_nan():
    values = np.array([[0.0, -1.0, 1e-320, 1e308, np.inf, np.nan, 1.0, 2.0]])
    expected = np.log(np.clip(values[0], 1e-307, 1e307))
    np.testing.assert_allclose(logarithms(values), expected, rtol=1e-15)


@pytest.mark.parametrize("values", [np.ones((2, 16), np.float32), np.ones((2, 32))[:, ::2], np.ones(16)])
def test_unchecked_loads_refuse_other_layouts(values):
    with pytest.raises(numba.TypingError):
        operate(values)


def test_padding_rounds_up_to_whole_vectors():
    assert [simd.padded(size) for size in (0, 1, LANES, LANES + 1)] == [0, LANES, LANES, 2 * LANES]


@pytest.mark.parametrize("rows", [0, 1, 3, 100])
def test_an_aligned_copy_starts_a_cache_line(rows):
    matrix = np.arange(2.0 * LANES * rows).reshape(rows, 2 * LANES)
    copy = align(matrix)
    np.testing.assert_array_equal(copy, matrix)
    assert not np.shares_memory(copy, matrix) and (rows == 0 or copy.ctypes.data % 64 == 0)
