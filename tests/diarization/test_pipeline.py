from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import soxr

from hdphmm import DataError, HDPHMMError, diarize
from hdphmm.diarization import synthesise_conversation

SHARED = Path(__file__).resolve().parents[3] / "shared" / "data"
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::hdphmm.FitWarning")


def run(*source, **options):
    return diarize(*source, progress=False, **options)


@pytest.fixture(scope="module")
def talk():
    return synthesise_conversation(3, 75, seed=1)


def meeting(speakers, seed=0):
    """Windows of 1.5 s every 0.25 s, each the mean of its six quarters, with turns of 10 s from 100 s on."""
    rng, who = np.random.default_rng(seed), np.arange(485) // 40 % speakers
    quarters = rng.normal(size=(speakers, 32))[who] + rng.normal(0, 2, (485, 32))
    table = pd.DataFrame(quarters).rolling(6).mean().dropna().add_prefix("e").reset_index(drop=True)
    starts, turns = 100 + np.arange(480) / 4, 100 + 10 * np.arange(12)
    truth = pd.DataFrame({"start": turns, "end": turns + 10, "speaker": np.arange(12) % speakers})
    return table.assign(start=starts, end=starts + 1.5), truth


def test_a_conversation(talk):
    result = run(talk.samples, talk.rate, name="$a$ b")
    assert result.n_speakers == result.count_probabilities.idxmax() == 3
    assert result.count_probabilities.sum() == pytest.approx(1)
    assert result.score(talk.turns).total < 0.05
    figure = result.plot(talk.turns)
    assert sum(len(lane.get_paths()) for lane in figure.axes[0].collections) == len(result.turns) + len(
        talk.turns
    )
    assert figure.axes[0].get_title("left") == r"\$a\$_b"
    plt.close(figure)


def test_telephone_sound_with_a_channel_for_each_side():
    samples, rate, truth = synthesise_conversation(2, 60, seed=2)
    narrow = (soxr.resample(samples, rate, 8_000) * 20_000).astype(np.int16)
    left = (
        truth.speaker.to_numpy()[np.searchsorted(truth.start[1:], np.arange(len(narrow)) / 8_000)]
        == "voice_0"
    )
    result = run(np.column_stack([narrow * left, narrow * ~left]), 8_000)
    assert result.n_speakers == 2 and result.score(truth).total < 0.05


def test_one_voice_is_one_speaker():
    assert run(*synthesise_conversation(1, 60, seed=4)[:2]).n_speakers == 1


@pytest.mark.parametrize(
    ("options", "count"),
    [({"speakers": 2}, 2), ({"speakers": 5}, 5), ({"max_speakers": 2}, 2), ({"max_speakers": 5}, 3)],
)
def test_known_and_greatest_counts(talk, options, count):
    result = run(talk.samples, talk.rate, **options)
    assert result.n_speakers == result.count_probabilities.idxmax() == count


def test_given_regions_and_the_shortest_turn(talk):
    result = run(talk.samples, talk.rate, speech=[(20, 99), (3, 4)], min_turn=4)
    assert (result.turns.end - result.turns.start).min() >= 4
    np.testing.assert_array_equal(result.turns.start, [20, *result.turns.end[:-1]])
    assert result.turns.end.max() == 75


@pytest.mark.parametrize("options", [{}, {"speakers": 2}, {"speech": []}])
def test_silence_has_no_turns(options):
    result = run(np.zeros(48_000), 16_000, **options)
    assert result.turns.empty and result.count_probabilities.to_dict() == {0: 1.0}


def test_a_word_is_one_speaker(talk):
    result = run(talk.samples[:24_000], talk.rate)
    assert result.n_speakers == 1 and "too little speech" in str(result)
    with pytest.raises(DataError, match="too little speech"):
        run(talk.samples[:24_000], talk.rate, speakers=2)


@pytest.mark.parametrize("signal", [np.zeros(80_000), np.arange(80_000) % 100 == 0])
def test_given_regions_with_no_variety_are_one_speaker(signal):
    assert run(signal.astype(float), 16_000, speech=[(1, 4)]).turns.to_numpy().tolist() == [
        [1, 4, "speaker_0"]
    ]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ((np.zeros(0), 16_000), {}, "too short"),
        ((np.zeros(8_000), 16_000), {}, "too short: it lasts 0.50 s"),
        ((np.zeros(32_000),), {}, "needs its rate"),
        ((np.zeros(32_000), 16_000), {"speech": [(500, 900)]}, "starts at 500 s"),
        (("absent.wav",), {}, "Cannot read absent.wav"),
        (("a.wav",), {"speakers": 0}, "speakers must"),
        (("a.wav",), {"speakers": 2, "max_speakers": 3}, "not both"),
        (("a.wav",), {"min_turn": -1}, "min_turn"),
        (("a.wav",), {"columns": ["x"]}, "this is audio"),
        ((pd.DataFrame({"x0": [1]}),), {}, "'start'"),
        ((pd.DataFrame({"start": [0], "end": [1], "a": [1]}),), {}, "--columns"),
        ((pd.DataFrame({"start": [0, 1], "end": [1, 2], "x0": [1, None]}),), {}, "'x0' .* row 2"),
        ((pd.DataFrame({"start": [3], "end": [1], "x0": [1]}),), {}, "row 1 runs from 3"),
    ],
)
def test_bad_input_is_refused(source, options, message):
    with pytest.raises(HDPHMMError, match=message):
        run(*source, **options)


@pytest.mark.parametrize("speakers", [1, 4])
def test_embeddings(speakers):
    table, truth = meeting(speakers)
    result = run(table)
    assert result.n_speakers == speakers and result.score(truth).confusion < 0.04
    assert result.posterior.likelihood_weight == pytest.approx(1 / 6, rel=0.02)
    assert (result.turns.start.min(), result.turns.end.max()) == (100, 221.25)


def test_other_columns_and_the_order_of_rows_change_nothing(tmp_path):
    table, _ = meeting(2)
    extras = {"label": np.arange(480) // 100 * 50, "mic1": np.arange(480) % 7 * 99.5, "file": "a"}
    table.assign(**extras).sample(frac=1, random_state=0).to_csv(tmp_path / "a.csv")
    pd.testing.assert_frame_equal(run(tmp_path / "a.csv").turns, run(table).turns)


def test_an_embedding_for_each_turn():
    rng, who = np.random.default_rng(0), np.arange(60) % 2
    table = pd.DataFrame(rng.normal(size=(2, 64))[who] + rng.normal(0, 0.5, (60, 64)))
    result = run(table.assign(start=5 * np.arange(60), end=5 * np.arange(60) + 4))
    assert result.turns.speaker.tolist() == [f"speaker_{own}" for own in who]


@pytest.mark.skipif(not SHARED.is_dir(), reason="the real recordings are not beside the checkout")
@pytest.mark.parametrize(
    ("source", "reference", "speakers", "most"),
    [
        ("ami_xvectors/ES2005a_lda128.csv", "ami_xvectors/reference.rttm", 4, 0.04),
        ("pyannote_sample/sample.wav", "pyannote_sample/sample.rttm", 2, 0.15),
    ],
)
def test_real_recordings(source, reference, speakers, most):
    result = run(SHARED / source)
    assert result.n_speakers == speakers and result.score(SHARED / reference).total <= most
