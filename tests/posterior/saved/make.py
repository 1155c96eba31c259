"""Write a small saved fit in today's format, and what it answers, for later releases to be held to.

Run this after raising the format's version. The files of released versions stay as they are.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import hdphmm
from hdphmm.posterior.file_format import VERSION


def main():
    rng = np.random.default_rng(0)
    values = rng.normal(np.repeat([0.0, 6.0, 0.0], 15), size=(2, 45)).T
    values[7] = np.nan
    frame = pd.DataFrame(values, pd.date_range("2020-01-01", periods=45, name="day"), ["x", "y"])
    post = hdphmm.HDPHMM().fit(frame, chains=2, warmup=20, draws=5, seed=0, progress=False)
    path = Path(__file__).with_name(f"format-{VERSION}.nc")
    post.save(path, overwrite=True)
    answers = {
        "n_states": post.n_states.tolist(),
        "states": post.states.tolist(),
        "values": frame.tail(20).to_dict("list"),
        "score": post.score(frame.tail(20)),
        "means": post.summary()["mean[x]"].tolist(),
    }
    path.with_suffix(".json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
