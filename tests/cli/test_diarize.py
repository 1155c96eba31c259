import matplotlib.pyplot as plt
import numpy as np
import pytest
import soundfile
from pyannote.database.util import load_rttm

from hdphmm.cli import main
from hdphmm.diarization import synthesise_conversation, write_rttm


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("silence.wav", np.zeros(32_000), 16_000)


def test_from_a_file_with_spaces_to_a_scored_rttm(capsys):
    samples, rate, truth = synthesise_conversation(2, 40, seed=0)
    soundfile.write("my talk.flac", samples, rate)
    write_rttm(truth, "truth.rttm", "my talk")
    assert main(["diarize", "my talk.flac", "--out", "new/my talk.rttm", "--reference", "truth.rttm"]) == 0
    assert load_rttm("new/my talk.rttm")["my_talk"].labels() == ["speaker_0", "speaker_1"]
    assert plt.imread("new/my talk.timeline.png").std() > 0.01
    printed = capsys.readouterr().out
    assert all(
        part in printed for part in ("2 speakers", "Posterior number", "miss", "false alarm", "confusion")
    )


def test_silence_gives_an_empty_rttm(tmp_path):
    assert main(["diarize", "silence.wav"]) == 0
    assert (tmp_path / "silence.rttm").read_bytes() == b""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["broken.wav"], "broken.wav is damaged"),
        (["silence.wav", "--out", "silence.wav"], "already in use"),
        (["silence.wav", "--reference", "silence.rttm"], "already in use"),
        (["silence.wav", "--reference", "absent.rttm"], "Cannot read absent.rttm"),
        (["silence.wav", "--plot", "a.doc"], "--plot must end"),
    ],
)
def test_a_refusal_is_one_line_and_changes_no_file(tmp_path, capsys, arguments, message):
    (tmp_path / "broken.wav").write_text("not sound")
    (tmp_path / "silence.rttm").write_text("SPEAKER a 1 0 1 - - x")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["diarize", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
