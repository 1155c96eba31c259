"""Many recordings share one set of behaviours, each an autoregression, and use them to different degrees.

Usage: python examples/many_recordings.py [PICTURE.png [RECORDING.csv ...]]

Each file has a row per step; a column named label is left out. Without files, movements are simulated.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import hdphmm


def simulate(periods, rng):
    """Noisy circling in a plane, at each of these periods in turn."""
    turns = np.repeat(0.95 * np.exp(2j * np.pi / np.array(periods)), rng.integers(60, 140, len(periods)))
    places = rng.normal(0, 0.3, len(turns)) + 1j * rng.normal(0, 0.3, len(turns))
    for step in range(1, len(turns)):
        places[step] += turns[step] * places[step - 1]
    return pd.DataFrame({"x": places.real, "y": places.imag})


if len(sys.argv) > 2:
    files = map(Path, sys.argv[2:])
    recordings = {file.stem: pd.read_csv(file).drop(columns="label", errors="ignore") for file in files}
else:
    rng = np.random.default_rng(0)
    plans = {"first": [40, 8, 40], "second": [8, -15, 8], "third": [-15, 40, -15, 8], "fourth": [40, 4]}
    recordings = {name: simulate(periods, rng) for name, periods in plans.items()}

post = hdphmm.HDPHMM(hdphmm.AutoRegressive(order=1)).fit(recordings, seed=0, progress=False)
print(post.usage()["share"].unstack().round(2))
print(post.transitions()["probability"].unstack().round(3))

figure = post.plot()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "many_recordings.png", dpi=90)
