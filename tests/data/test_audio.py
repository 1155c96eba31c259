"""Decoding, the frames' measurements, speech detection and the steps' features."""

import numpy as np
import pytest
import soundfile
import soxr

from hdphmm import DataError, HDPHMMError
from hdphmm.data.acoustics import measure_frames
from hdphmm.data.audio import RATE, audio_extra, read_audio, split_audio
from hdphmm.data.cepstra import voice_steps
from hdphmm.data.speech import detect_speech, runs_of
from hdphmm.diarization import synthesise_conversation


def tone(rate, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(round(rate * seconds)) / rate)


def whole(blocks):
    return np.concatenate(list(blocks))


def frames_of(samples):
    return measure_frames(split_audio(samples, RATE))


@pytest.fixture(scope="module")
def phrase():
    """Speech from 0.5 s to about 2 s."""
    return synthesise_conversation(1, 2, seed=3).samples


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels"),
    [
        ("a.wav", "PCM_U8", 8_000, 1),
        ("a.wav", "ULAW", 8_000, 2),
        ("a.wav", "PCM_24", 44_100, 2),
        ("a.wav", "DOUBLE", 96_000, 6),
        ("é b.flac", "PCM_16", 22_050, 1),
        ("a.aiff", "PCM_16", 11_025, 1),
        ("a.ogg", "VORBIS", 48_000, 2),
    ],
)
def test_every_format_gives_the_same_sound_on_the_same_clock(tmp_path, name, subtype, rate, channels):
    soundfile.write(tmp_path / name, np.tile(tone(rate)[:, None], channels), rate, subtype)
    np.testing.assert_allclose(whole(read_audio(tmp_path / name))[500:-500], tone(RATE)[500:-500], atol=0.03)


def test_opposed_channels_do_not_cancel():
    mixed = whole(split_audio(np.column_stack([tone(RATE), -tone(RATE)]), RATE))
    np.testing.assert_allclose(mixed, tone(RATE), atol=1e-6)


def test_unsigned_samples_are_centred():
    assert not whole(split_audio(np.full(RATE, 128, np.uint8), RATE)).any()


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.aiff"])
@pytest.mark.parametrize("share", [0.0, 0.001, 0.5])
def test_a_cut_off_file_is_refused(tmp_path, name, share):
    path = tmp_path / name
    soundfile.write(path, np.random.default_rng(0).normal(0, 0.1, RATE), RATE)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(DataError, match=f"{name} is damaged"):
        whole(read_audio(path))


def test_a_wav_written_to_a_pipe_is_not_damaged(tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, tone(RATE), RATE)
    content = path.read_bytes()
    path.write_bytes(content[:40] + b"\xff" * 4 + content[44:])
    assert len(whole(read_audio(path))) == RATE


@pytest.mark.parametrize(
    ("samples", "rate", "message"),
    [
        (np.where(np.arange(RATE) == 8_000, np.nan, 0), RATE, "at 0.500 s"),
        (np.zeros((2, RATE)), RATE, "Transpose"),
        (np.zeros(RATE), 16, "rate of 16"),
        (["a"], RATE, "must be numbers"),
    ],
)
def test_bad_arrays_are_refused(samples, rate, message):
    with pytest.raises(DataError, match=message):
        whole(split_audio(samples, rate))


def test_a_missing_library_names_the_extra():
    with pytest.raises(HDPHMMError, match=r"hdphmm\[audio\]"):
        audio_extra("hdphmm.absent")


def test_blocks_do_not_show(phrase):
    pieces = measure_frames(np.array_split(phrase.astype(np.float32), 7))
    for own, other in zip(pieces, frames_of(phrase), strict=True):
        assert len(own) == 200
        np.testing.assert_allclose(own, other, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("pitch", [80, 125, 200, 320])
def test_pitch_of_a_pulse_train(pitch):
    frames = frames_of((np.arange(RATE) % (RATE // pitch) == 0).astype(float))
    np.testing.assert_allclose(frames.pitch[10:-10], pitch, rtol=0.02)


@pytest.mark.parametrize("kind", ["zeros", "offset", "hiss", "rumble", "hum", "knocks", "padded hiss"])
def test_sounds_that_are_not_speech(kind):
    noise = np.random.default_rng(0).normal(0, 0.01, 4 * RATE)
    samples = {
        "zeros": 0 * noise,
        "offset": 0 * noise + 0.2,
        "hiss": noise,
        "rumble": np.cumsum(noise),
        "hum": noise + tone(RATE, 4),
        "knocks": noise * np.where(np.arange(len(noise)) % RATE < 400, 50, 1),
        "padded hiss": np.pad(noise, RATE),
    }[kind]
    assert not detect_speech(frames_of(samples)).any()


@pytest.mark.parametrize("gain", [1e-4, 1, 3e4])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_speech_is_found_at_any_level(phrase, gain, noise):
    samples = np.pad(phrase, RATE) + np.random.default_rng(0).normal(0, noise, 4 * RATE)
    np.testing.assert_allclose(runs_of(detect_speech(frames_of(gain * samples))), [[150, 300]], atol=15)


def test_a_whisper_is_speech():
    noise = np.random.default_rng(0).normal(size=4 * RATE) * np.repeat([0.01, 1, 1, 0.01], RATE)
    frames = frames_of(soxr.resample(soxr.resample(noise, RATE, 8_000), 8_000, RATE))
    speech = detect_speech(frames)
    np.testing.assert_allclose(runs_of(speech), [[100, 300]], atol=5)
    assert len(voice_steps(frames, speech)[0]) >= 8


def test_features_do_not_depend_on_the_level(phrase):
    speech = np.arange(200) >= 50
    spans, features = voice_steps(frames_of(phrase), speech)
    assert len(spans) >= 5 and spans.min() >= 0.5
    np.testing.assert_allclose(voice_steps(frames_of(phrase * 1024), speech)[1], features, atol=1e-3)
