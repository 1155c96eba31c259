"""Labelled real series, and their scores."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def labelled(path):
    """A recording's features and its labels."""
    table = pd.read_csv(path)
    return table.drop(columns="label"), table["label"].to_numpy()


def recordings(folder):
    """Each recording of a folder, by name."""
    return {path.stem: labelled(path) for path in sorted((DATA / folder).glob("*.csv"))}


def change_point_series():
    """The 25 real, complete, univariate series of the Turing Change Point Dataset, with each person's marks."""
    marks = json.loads((DATA / "tcpd" / "annotations.json").read_text())
    left_out = ("quality_control", "uk_coal_employ", "run_log")
    paths = [path for path in sorted((DATA / "tcpd").glob("*.csv")) if not path.stem.startswith(left_out)]
    return {path.stem: (pd.read_csv(path), list(marks[path.stem].values())) for path in paths}


def covering(marks, states):
    """How well the runs of `states` cover each person's segments (van den Burg and Williams 2020), on average."""
    steps = len(states)
    found = np.union1d(np.flatnonzero(np.diff(states)) + 1, [0, steps])
    scores = []
    for changes in marks:
        true = np.union1d(changes, [0, steps])
        shared = np.minimum.outer(true[1:], found[1:]) - np.maximum.outer(true[:-1], found[:-1])
        joined = np.add.outer(np.diff(true), np.diff(found)) - shared
        scores.append(np.diff(true) @ (shared / joined).max(axis=1) / steps)
    return float(np.mean(scores))
