"""Find the speech in a recording. Every level is relative to the recording's own noise and peaks."""

import numpy as np
from scipy import ndimage

from hdphmm.arrays import Flags, Floats, Ints
from hdphmm.data.acoustics import Frames

VOICED = 0.3
"""The periodicity above which a frame is voiced. White noise is near 0.1, and a steady vowel near 0.6."""

_BANDS = slice(1, 31)  # About 100 Hz to 4 kHz, which every channel carries.
_ABOVE_NOISE = 6.0
_SYLLABLE = 5
_WHISPER = 101
_CONSONANTS = 30
_PAUSE = 30


def runs_of(flags: Flags) -> Ints:
    """The start and stop of each run of true flags, (runs, 2)."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def loudness(frames: Frames) -> Floats:
    """Each frame's power in decibels."""
    return _decibels(frames.powers[:, _BANDS].sum(axis=1))


def detect_speech(frames: Frames) -> Flags:
    """The frames of speech, with pauses of less than 0.3 s filled in.

    Speech is sound that stands above the noise, within 0.3 s of a core. A core is 50 ms of voicing, or a second
    that is mostly about as loud as the loudest sounds, as a whisper is. Knocks and breaths have none.
    """
    level = loudness(frames)
    audible = _above_noise(frames) > _ABOVE_NOISE
    if not audible.any():
        return audible
    peak = np.quantile(level[audible], 0.95)
    audible &= level > peak - 40
    voiced = audible & (frames.periodicity > VOICED) & (level > peak - 30)
    sustained = ndimage.uniform_filter1d(
        audible & (level > peak - 12), _WHISPER, output=float, mode="constant"
    )
    cores = ndimage.binary_opening(voiced, np.ones(_SYLLABLE, bool)) | (sustained > 0.4)
    speech = audible & ndimage.maximum_filter1d(cores, 2 * _CONSONANTS + 1)
    return np.asarray(speech | ndimage.binary_closing(speech, np.ones(_PAUSE, bool)))


def noise_floor(frames: Frames) -> Floats:
    """Each band's power in its quietest twentieth, (BANDS,). It is positive, and at most 70 dB below the mean."""
    (sounding,) = np.nonzero(frames.powers.any(axis=1))
    if len(sounding) == 0:
        return np.ones(frames.powers.shape[1])
    # Zeros that pad the ends say nothing about the noise.
    smooth = ndimage.uniform_filter1d(frames.powers[sounding[0] : sounding[-1] + 1], 9, axis=0)
    return np.maximum(np.quantile(smooth, 0.05, axis=0), 1e-7 * smooth.mean(dtype=float))


def _above_noise(frames: Frames) -> Floats:
    """The mean over bands of power over the band's noise floor, in decibels. Steady noise or hum is near 2."""
    ratios = frames.powers[:, _BANDS] / noise_floor(frames)[_BANDS]
    return _decibels(ndimage.uniform_filter1d(ratios.mean(axis=1), 3))


def _decibels(power: np.ndarray) -> Floats:
    return 10 * np.log10(np.maximum(power, 1e-30, dtype=np.float64))
