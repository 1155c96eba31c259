"""What is measured in each 10 ms frame of sound: mel band powers, pitch and periodicity."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from hdphmm.data.audio import RATE, Samples, audio_extra

FRAME = 0.01
"""Seconds between frames. Frame i stands for the time from i × FRAME to (i + 1) × FRAME."""
BANDS, LOWEST, HIGHEST = 40, 60, 7_600
"""The number of mel bands, and the frequencies that they span."""

_PITCH_RATE = 4_000
_PITCH_WINDOW = 200  # 50 ms, or three periods of the lowest voice.
_LOWEST_PITCH, _HIGHEST_PITCH = 60, 450
_PITCH_BLOCK = 4_096


class Frames(NamedTuple):
    """A row per frame.

    powers : (n, BANDS) in mel bands. pitch : (n,) in hertz. periodicity : (n,) near 1 where the pitch is clear.
    """

    powers: Samples
    pitch: Samples
    periodicity: Samples


def measure_frames(blocks: Iterable[Samples]) -> Frames:
    """Analyse a stream of mono blocks at `RATE`."""
    kaldi = audio_extra("kaldi_native_fbank")
    options = kaldi.FbankOptions()
    options.frame_opts.dither = 0.0
    options.frame_opts.snip_edges = False
    options.mel_opts.num_bins, options.mel_opts.low_freq, options.mel_opts.high_freq = BANDS, LOWEST, HIGHEST
    options.use_log_fbank = False
    bank, resampler = kaldi.OnlineFbank(options), audio_extra("soxr").ResampleStream(RATE, _PITCH_RATE, 1)
    powers, low, done = [], [], 0

    def collect() -> int:
        ready = bank.num_frames_ready
        powers.append(
            np.array([bank.get_frame(i) for i in range(done, ready)], np.float32).reshape(-1, BANDS)
        )
        bank.pop(ready - done)
        return int(ready)

    for block in blocks:
        bank.accept_waveform(RATE, block.tolist())
        low.append(resampler.resample_chunk(block))
        done = collect()
    bank.input_finished()
    low.append(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
    done = collect()
    return Frames(np.concatenate(powers), *_track_pitch(np.concatenate(low), done))


def _track_pitch(signal: Samples, frames: int) -> tuple[Samples, Samples]:
    """The pitch and periodicity of each frame of a signal at `_PITCH_RATE`."""
    hop = round(FRAME * _PITCH_RATE)
    windows = sliding_window_view(np.pad(signal, ((_PITCH_WINDOW - hop) // 2, _PITCH_WINDOW)), _PITCH_WINDOW)
    windows, result = windows[::hop][:frames], np.empty((2, frames), np.float32)
    for start in range(0, frames, _PITCH_BLOCK):
        result[:, start : start + _PITCH_BLOCK] = _best_period(windows[start : start + _PITCH_BLOCK])
    return result[0], result[1]


def _best_period(windows: Samples) -> tuple[Samples, Samples]:
    """The frequency and height of the highest peak in each window's autocorrelation."""
    size, finer = 320, 4
    # Magnitudes, not powers: one harmonic on a formant then cannot pass for the pitch.
    spectra = np.abs(fft.rfft(windows * np.hanning(_PITCH_WINDOW).astype(np.float32), size))
    spectra[:, : _LOWEST_PITCH * size // _PITCH_RATE] = 0
    products = fft.irfft(spectra, size * finer)
    lags = np.arange(finer * _PITCH_RATE // _HIGHEST_PITCH, finer * _PITCH_RATE // _LOWEST_PITCH)
    peaks = (products[:, lags] > products[:, lags - 1]) & (products[:, lags] >= products[:, lags + 1])
    heights = peaks * products[:, lags] / np.maximum(products[:, :1], np.finfo(np.float32).tiny)
    pitches = finer * _PITCH_RATE / lags[heights.argmax(axis=1)]
    return pitches.astype(np.float32), heights.max(axis=1).astype(np.float32)
