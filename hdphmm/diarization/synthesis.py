"""Conversations between made-up voices, from a source–filter model of speech."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats, Seed
from hdphmm.data.audio import RATE
from hdphmm.errors import ModelError
from hdphmm.options import require_count

# Round figures for the first three formants of an adult man's vowels, in hertz. Two higher ones are fixed.
_VOWELS = np.array(
    [
        [280, 2250, 2900],
        [400, 1950, 2550],
        [540, 1800, 2500],
        [680, 1650, 2400],
        [720, 1100, 2450],
        [570, 850, 2400],
        [440, 1030, 2250],
        [310, 880, 2250],
        [620, 1200, 2400],
        [490, 1350, 1700],
    ]
)
_BANDWIDTHS = np.array([80, 100, 140, 200, 260])


class Voice(NamedTuple):
    """pitch : hertz. tract : a factor on the formants. tilt : the pole that dulls the source. breath : noise."""

    pitch: float
    tract: float
    tilt: float
    breath: float


class Conversation(NamedTuple):
    """Mono samples, their rate, and the true turns with the columns `start`, `end` and `speaker`."""

    samples: Floats
    rate: int
    turns: pd.DataFrame


def synthesise_conversation(speakers: int = 3, seconds: float = 60.0, seed: Seed = None) -> Conversation:
    """Made-up voices that take turns of 1 to 10 seconds, over faint noise.

    All say the same vowels and fricatives, with an intonation and loudness that wander. They differ in pitch
    (90 to 250 Hz), the length of the vocal tract, and voice quality.

    Examples
    --------
    >>> samples, rate, turns = synthesise_conversation(2, seconds=20, seed=0)
    >>> len(samples) / rate, turns.speaker.nunique()
    (20.0, 2)
    """
    require_count(1, 20, speakers=speakers)
    if not 2 <= seconds <= 7_200:
        raise ModelError(f"seconds must be from 2 to 7,200, not {seconds!r}.")
    rng = np.random.default_rng(seed)
    voices, waiting = _voices(speakers, rng), rng.permutation(speakers).tolist()
    samples = rng.normal(0, 0.001, round(seconds * RATE))
    turns, start, speaker = [], 0.5, 0
    while start < seconds - 1:
        others = [other for other in range(speakers) if other != speaker] or [speaker]
        speaker = waiting.pop() if waiting else int(rng.choice(others))
        length = min(np.clip(rng.lognormal(1.2, 0.6), 1, 10), seconds - start)
        first, count = int(start * RATE), int(length * RATE)
        samples[first : first + count] += _utterance(voices[speaker], count, rng)
        turns.append((start, start + length, f"voice_{speaker}"))
        start += length + rng.exponential(0.5)
    return Conversation(samples, RATE, pd.DataFrame(turns, columns=["start", "end", "speaker"]))


def _voices(count: int, rng: np.random.Generator) -> list[Voice]:
    """A Latin hypercube: each trait's range is cut into as many parts as there are voices."""
    pitch, tract, tilt, breath = (
        (rng.permutation(count) + rng.uniform(0.3, 0.7, count)) / count for _ in range(4)
    )
    traits = (90 * (250 / 90) ** pitch, 0.88 + 0.36 * tract, 0.86 + 0.11 * tilt, 0.01 + 0.05 * breath)
    return [Voice(*own) for own in zip(*traits, strict=True)]


def _utterance(voice: Voice, count: int, rng: np.random.Generator) -> Floats:
    sounds: list[Floats] = []
    pitch, done = voice.pitch * rng.lognormal(0, 0.03), 0
    while done < count:
        syllable = [_fricative(voice, rng)] if rng.random() < 0.4 else []
        falling = 1.05 - 0.1 * done / count
        syllable += [_vowel(voice, pitch * falling, rng), np.zeros(int(rng.exponential(0.03) * RATE))]
        sounds += syllable
        done += sum(map(len, syllable))
    return np.concatenate(sounds)[:count] * 0.06 * rng.lognormal(0, 0.25)


def _vowel(voice: Voice, pitch: float, rng: np.random.Generator) -> Floats:
    count = int(rng.uniform(0.09, 0.25) * RATE)
    first, last = pitch * rng.lognormal(0, 0.06, 2)
    cycles = np.cumsum(np.geomspace(first, last, count)) / RATE
    pulses = np.diff(np.floor(cycles), prepend=0) + rng.normal(0, 0.3 * voice.breath, count)
    sound = _all_pole(pulses - pulses.mean(), -voice.tilt)
    formants = np.append(rng.choice(_VOWELS), [3500, 4500]) * voice.tract * rng.lognormal(0, 0.03, 5)
    for formant, bandwidth in zip(formants, _BANDWIDTHS, strict=True):
        sound = _resonate(sound, formant, bandwidth)
    return _shaped(sound, rng.lognormal(0, 0.3))


def _fricative(voice: Voice, rng: np.random.Generator) -> Floats:
    noise = rng.normal(size=int(rng.uniform(0.04, 0.11) * RATE))
    return _shaped(_resonate(noise, rng.choice([2600, 4200, 5500]) * voice.tract, 900), 0.2)


def _resonate(sound: Floats, frequency: float, bandwidth: float) -> Floats:
    radius = np.exp(-np.pi * bandwidth / RATE)
    return _all_pole(sound, -2 * radius * np.cos(2 * np.pi * frequency / RATE), radius**2)


def _all_pole(sound: Floats, *coefficients: float) -> Floats:
    from scipy.signal import lfilter  # Slow to import, and nothing else in the package needs it.

    return np.asarray(lfilter([1], [1, *coefficients], sound))


def _shaped(sound: Floats, level: float) -> Floats:
    return np.asarray(sound * (level / sound.std()) * np.sqrt(np.hanning(len(sound))))
