import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyannote.database.util import load_rttm

from hdphmm import DataError
from hdphmm.data.rttm import as_regions, read_rttm, union, write_rttm

TURNS = pd.DataFrame({"start": [0.0004, 1.2346], "end": [1.2346, 4000.5], "speaker": ["Zoë A", "b"]})


@pytest.mark.parametrize(
    ("name", "written"),
    [("my talk\t2", "my_talk_2"), ('"a\nb', "_a_b"), (" ", "recording"), ("\udcffé", "é")],
)
def test_pyannote_reads_what_is_written(tmp_path, name, written):
    write_rttm(TURNS, tmp_path / "a.rttm", name)
    tracks = load_rttm(tmp_path / "a.rttm")[written].itertracks(yield_label=True)
    theirs = pd.DataFrame([(span.start, span.end, who) for span, _, who in tracks], columns=TURNS.columns)
    pd.testing.assert_frame_equal(theirs, TURNS.round(3).assign(speaker=["Zoë_A", "b"]))
    pd.testing.assert_frame_equal(read_rttm(tmp_path / "a.rttm"), theirs)


def test_one_of_several_recordings_is_picked_by_name(tmp_path):
    path = tmp_path / "a.rttm"
    path.write_text(";; note\nSPKR-INFO a 1\n\nSPEAKER a 1 0 1 - - x\nSPEAKER b_c 1 2 3 - - y\n")
    assert read_rttm(path, "b c").to_numpy().tolist() == [[2, 5, "y"]]
    with pytest.raises(DataError, match="'a', 'b_c'"):
        read_rttm(path, "d")


@pytest.mark.parametrize(
    "line", ["SPEAKER a 1 0", "SPEAKER a 1 0 -1 - - x", "SPEAKER a 1 nan 1 - - x", "start,end", "0 1 speech"]
)
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "a.rttm").write_text(f"SPEAKER a 1 0 1 - - x\n{line}\n")
    with pytest.raises(DataError, match="Line 2"):
        read_rttm(tmp_path / "a.rttm")


def test_regions_from_files_tables_and_pairs(tmp_path):
    write_rttm(TURNS, tmp_path / "a.rttm", "a")
    TURNS.to_csv(tmp_path / "a.csv", index=False)
    for speech in (tmp_path / "a.rttm", tmp_path / "a.csv", TURNS, [(5, 4000.5), (0, 7)]):
        np.testing.assert_allclose(as_regions(speech, "a"), [[0, 4000.5]], atol=1e-3)


@pytest.mark.parametrize("speech", [[(2, 1)], [(-1, 1)], [(0, np.nan)], [1, 2], [(1, 2, 3)], TURNS[["end"]]])
def test_bad_regions_are_refused(speech):
    with pytest.raises(DataError, match="speech regions"):
        as_regions(speech, "a")


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)).map(sorted), max_size=6))
def test_a_union_covers_the_same_time(spans):
    regions = union(np.array(spans, float).reshape(-1, 2))
    assert (np.diff(regions.ravel()) > 0).all()
    assert {t for a, b in regions.astype(int) for t in range(a, b)} == {
        t for a, b in spans for t in range(a, b)
    }
