"""Test conversations of four kinds of voice, for benchmarks/diarization.py.

"formant" needs only the package. The others need Debian packages: "espeak" espeak-ng, "flite" flite, and
"prompts", which are studio recordings of real people, asterisk-core-sounds-{en,fr,it,ru}-wav.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pandas as pd
import soundfile
import soxr

from hdphmm.diarization.synthesis import Conversation, synthesise_conversation

RATE = 16_000
WORDS = [word for word in " ".join(topics.values()).split() if word.isalpha()]
ESPEAK = ["m1", "m2", "m3", "m4", "m5", "m6", "m7", "f1", "f2", "f3", "f4", "f5"]
FLITE = ["kal16", "awb", "rms", "slt"]
PROMPTS = sorted(Path("/usr/share/asterisk/sounds").glob("??_??_?_*"))


def voices(kind):
    """The voices of this kind that are installed."""
    return {
        "formant": list(range(6)),
        "espeak": ESPEAK if shutil.which("espeak-ng") else [],
        "flite": FLITE if shutil.which("flite") else [],
        "prompts": PROMPTS,
    }[kind]


def load(path):
    """A recording at `RATE`, without the silence at its ends, and of unit power."""
    samples = soxr.resample(*soundfile.read(path), RATE)
    loud = np.flatnonzero(np.abs(samples) > 0.02 * np.abs(samples).max())
    return samples[loud[0] : loud[-1]] / samples[loud[0] : loud[-1]].std()


def say(kind, voice, seconds, rng):
    if kind == "prompts":
        # Leaves out the tones, the jokes, and prompts that are not about 1.5 to 12 seconds long.
        files = sorted(path for path in voice.glob("*.wav") if 25_000 < path.stat().st_size < 200_000)
        spoken = [path for path in files if "tone" not in path.name and not path.name.startswith("tt-")]
        return load(spoken[rng.integers(len(spoken))])
    first = rng.integers(len(WORDS) - 40)
    text = " ".join(WORDS[first : first + round(2.7 * seconds)])
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        espeak = ["espeak-ng", "-v", f"en-us+{voice}", "-w", file.name, text]
        flite = ["flite", "-voice", str(voice), "-t", text, "-o", file.name]
        subprocess.run(espeak if kind == "espeak" else flite, check=True)
        return load(file.name)


def conversation(kind, speakers, seconds, seed):
    """Voices chosen at random take turns, at levels that vary by turn, 35 dB above white noise."""
    if kind == "formant":
        return synthesise_conversation(speakers, seconds, seed)
    rng, available = np.random.default_rng(seed), voices(kind)
    chosen = [available[i] for i in rng.permutation(len(available))[:speakers]]
    samples, turns, start, speaker = rng.normal(0, 0.001, seconds * RATE), [], 0.5, 0
    while start < seconds - 1:
        speaker = (speaker + rng.integers(1, max(speakers, 2))) % speakers
        first, length = int(start * RATE), np.clip(rng.lognormal(1.2, 0.6), 1, 10)
        sound = say(kind, chosen[speaker], length, rng)[: len(samples) - first]
        samples[first : first + len(sound)] += 0.06 * rng.lognormal(0, 0.25) * sound
        turns.append((start, start + len(sound) / RATE, f"voice_{speaker}"))
        start = turns[-1][1] + rng.exponential(0.5)
    return Conversation(samples, RATE, pd.DataFrame(turns, columns=["start", "end", "speaker"]))
