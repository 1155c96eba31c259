"""Paths as runs, on the host and on a device, against plain NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hdphmm.samplers.jax_paths import LABEL, encode_runs
from hdphmm.samplers.paths import expand_runs, repaint, run_lengths, steps_in

STATES = st.integers(0, 2)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(STATES, STATES), min_size=1, max_size=30))
def test_repainting_turns_one_path_into_the_other(pairs):
    path, other = np.array(pairs, np.int32).T.copy()
    repaint(path, run_lengths(path), run_lengths(other))
    np.testing.assert_array_equal(path, other)


@settings(derandomize=True, deadline=None)
@given(st.lists(STATES, min_size=1, max_size=30), STATES, STATES)
def test_runs_give_the_steps_of_two_states(labels, one, other):
    path = np.array(labels, np.int32)
    np.testing.assert_array_equal(
        steps_in(run_lengths(path), one, other), np.flatnonzero(np.isin(path, [one, other]))
    )


@settings(derandomize=True, deadline=None)
@given(st.lists(STATES, min_size=1, max_size=8))
def test_a_device_encodes_the_runs_of_a_padded_path(labels):
    padded = np.array(labels + [-1] * (8 - len(labels)), LABEL)
    (runs,) = np.asarray(encode_runs([padded], 8))
    np.testing.assert_array_equal(runs[:, runs[0] > 0], run_lengths(np.array(labels, np.int32)))
    np.testing.assert_array_equal(expand_runs(runs[:, runs[0] > 0].copy()), labels)
