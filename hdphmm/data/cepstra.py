"""The features of a voice: mean cepstra and pitch, over steps of about a syllable."""

import numpy as np
from scipy import fft, ndimage

from hdphmm.arrays import Flags, Floats, Ints
from hdphmm.data.acoustics import BANDS, FRAME, HIGHEST, LOWEST, Frames
from hdphmm.data.audio import Samples
from hdphmm.data.speech import VOICED, loudness, noise_floor

STEP_FRAMES = 15

_WIDE_BANDS = 24
_KNEE = 700  # The mel scale is even below about this frequency, and logarithmic above it.
_PITCH_GRID = 30
_SECOND = 101


def voice_steps(frames: Frames, speech: Flags) -> tuple[Floats, Floats]:
    """The span of each step in seconds (n, 2), and its features (n, 24): 23 cepstra, and then log pitch.

    A step is about `STEP_FRAMES` of the frames that say most about the voice. None reaches across a pause.
    """
    level = np.where(speech, loudness(frames), -np.inf)
    periodicity = np.where(speech, frames.periodicity, 0)
    # Both tests are relative to the second around the frame, so a quiet or whispering speaker keeps as many.
    loud = level > ndimage.maximum_filter1d(level, _SECOND) - 25
    clear = periodicity > 0.5 * ndimage.maximum_filter1d(periodicity, _SECOND)
    (used,) = np.nonzero(loud & clear)
    phrases = np.split(used, np.flatnonzero(np.diff(used) > STEP_FRAMES) + 1)
    steps = [
        step
        for own in phrases
        if (count := round(len(own) / STEP_FRAMES))
        for step in np.array_split(own, count)
    ]
    if not steps:
        return np.empty((0, 2)), np.empty((0, _WIDE_BANDS))
    used, sizes = np.concatenate(steps), np.array([len(step) for step in steps])
    pitch = _log_pitch(frames, used)
    features = np.column_stack([_cepstra(frames.powers[used], noise_floor(frames), pitch), pitch])
    spans = FRAME * np.array([(step[0], step[-1] + 1) for step in steps])
    return spans, np.add.reduceat(features, np.cumsum(sizes) - sizes) / sizes[:, None]


def _cepstra(powers: Samples, noise: Floats, log_pitch: Floats) -> Floats:
    """Cepstra that do not depend on loudness, as the one that measures it is left out."""
    # Noise fills the weak bands of quiet speech, which would then pass for another voice. So louder speech is
    # given as much noise, in proportion, as the quietest twentieth has.
    gains = ndimage.uniform_filter1d(powers.sum(axis=1, dtype=float), 51)
    masked = powers + np.maximum(gains / np.quantile(gains, 0.05) - 1, 0)[:, None] * 1.3 * noise
    wide, pitches = np.empty((len(powers), _WIDE_BANDS)), (log_pitch * _PITCH_GRID).round()
    for pitch in np.unique(pitches):
        wide[pitches == pitch] = masked[pitches == pitch] @ _widening(np.exp(pitch / _PITCH_GRID))
    # The floor keeps bands that the channel does not carry from adding variance.
    logs = np.log(wide + 1e-3 * wide.mean(axis=1, keepdims=True) + 1e-30)
    return np.asarray(fft.dct(logs, norm="ortho")[:, 1:])


def _widening(pitch: float) -> Floats:
    """Weights (BANDS, wide bands) that pool the mel bands into ones that cannot see the harmonics of a pitch.

    A triangle that reaches one harmonic's spacing to each side takes in the same power wherever they lie.
    """
    hertz = np.arange(LOWEST, HIGHEST, 5.0)
    corners = np.geomspace(_KNEE + LOWEST, _KNEE + HIGHEST, BANDS + 2) - _KNEE
    mel = np.array([np.interp(hertz, corners[i : i + 3], [0, 1, 0]) for i in range(BANDS)])
    centres = np.geomspace(_KNEE, _KNEE + HIGHEST, _WIDE_BANDS + 1) - _KNEE
    centres, spacings = np.maximum(centres[:-1], pitch), np.diff(centres)
    widths = np.maximum(spacings, pitch)
    wide = np.maximum(1 - np.abs(hertz[:, None] - centres) / widths, 0) * spacings / widths
    return np.asarray(mel / mel.sum(axis=1, keepdims=True) @ wide)


def _log_pitch(frames: Frames, used: Ints) -> Floats:
    """The log pitch of some frames, from the voiced ones around them. A median removes slips of an octave."""
    voiced = used[frames.periodicity[used] > VOICED]
    if len(voiced) < len(used) / 10:
        return np.zeros(len(used))
    return np.interp(used, voiced, ndimage.median_filter(np.log(frames.pitch[voiced]), 9))
