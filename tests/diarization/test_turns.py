"""From states to speakers, from speakers to turns, and the turns' score."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdphmm import DataError
from hdphmm.data.rttm import union
from hdphmm.diarization import error_rate
from hdphmm.diarization.projection import project_voices
from hdphmm.diarization.speakers import group_states
from hdphmm.diarization.turns import make_turns


def table(*rows):
    return pd.DataFrame(rows, columns=["start", "end", "speaker"])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100)).map(sorted), min_size=1, max_size=5),
    st.lists(st.integers(0, 2), max_size=20),
    st.sampled_from([0.0, 0.7, 3.0]),
)
def test_turns_share_out_the_speech(regions, labels, shortest):
    speech = union(np.array(regions) / 10)
    labels = np.array(labels if len(speech) else [], int)
    spans = np.arange(len(labels))[:, None] / 2 + [0, 0.8]
    times = make_turns(speech, spans, labels, 0.0, shortest)[["start", "end"]].to_numpy()
    assert (np.diff(times.ravel()) >= 0).all() and (np.diff(times) >= shortest - 1e-6).all()
    np.testing.assert_allclose(union(times), speech[np.diff(speech)[:, 0] >= shortest - 1e-6])


def test_a_change_falls_in_the_pause_and_a_turn_bridges_its_own():
    speech = np.array([[0, 1], [1.5, 3.8], [4.2, 6], [9, 10]])
    spans = np.array([[0, 1], [2, 2.5], [4.3, 5], [9, 10]])
    turns = make_turns(speech, spans, np.array([1, 1, 0, 0]), 0.8, 0.0)
    assert turns.to_numpy().tolist() == [[0, 3.8, "speaker_0"], [4.2, 6, "speaker_1"], [9, 10, "speaker_1"]]


def test_states_become_speakers():
    sizes = [50, 50, 2, 50, 50]
    points = np.repeat([0, 1, 7.0, 10, 30], sizes)[:, None]
    recording = SimpleNamespace(points=points, least_run=5, yardsticks=(points / 2,))
    path = np.repeat(np.arange(5), sizes)
    np.testing.assert_array_equal(group_states(path, recording, None), np.repeat([0, 0, 1, 1, 2], sizes))
    np.testing.assert_array_equal(group_states(path, recording, 2), np.repeat([0, 0, 0, 0, 1], sizes))


def test_frequent_changes_of_speaker_do_not_count_as_a_speakers_own_variance():
    rng, speaker = np.random.default_rng(0), np.arange(2_000) // 10 % 2
    features = rng.normal(size=(2_000, 6)) + 12 * speaker[:, None] * np.eye(6)[0]
    points = project_voices(features)
    # Untrimmed differences would put the speakers 3 apart.
    assert abs(points[speaker == 0, 0].mean() - points[speaker == 1, 0].mean()) == pytest.approx(12, rel=0.15)


def test_the_collar_is_on_each_side():
    reference = table((0, 5, "a"), (5, 10, "b"))
    assert error_rate(reference, table((0, 5.25, "x"), (5.25, 10, "y"))).total == 0
    assert error_rate(reference, table((0, 5.7, "x"), (5.7, 11.15, "y"))) == pytest.approx(
        (0.15, 0, 0.1, 0.05, 9)
    )


def test_overlap_is_scored_only_on_request():
    reference, turns = table((0, 8, "a"), (2, 4, "b")), table((0, 8, "x"))
    assert error_rate(reference, turns, 0).total == 0
    assert error_rate(reference, turns, 0, overlap=True).miss == pytest.approx(0.2)


def test_empty_tables():
    assert error_rate(table(), table()).total == 0
    assert error_rate(table((0, 8, "a")), table()).miss == 1
    with pytest.raises(DataError, match="no speech"):
        error_rate(table(), table((0, 8, "a")))
