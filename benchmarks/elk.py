"""Four elk tracks (Morales et al. 2004), with Gamma step lengths and von Mises turning angles.

Usage: python -m benchmarks.elk [--seeds N ...] [--folder PATH]

Every fit is at the defaults. A mean cosine is that of the turns that `states` gives a state: above 0 the
animal keeps its heading, and below 0 it turns back.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import hdphmm
from benchmarks.real_data import DATA
from benchmarks.speed import table


def movement(y):
    step, angle = y
    mean = numpyro.sample("mean", dist.LogNormal(0.0, 1.5))
    shape = numpyro.sample("shape", dist.LogNormal(0.0, 0.5))
    turn = numpyro.sample("turn", dist.Uniform(-np.pi, np.pi))
    concentration = numpyro.sample("concentration", dist.LogNormal(0.0, 1.0))
    numpyro.sample("step", dist.Gamma(shape, shape / mean), obs=step)
    numpyro.sample("angle", dist.VonMises(turn, concentration), obs=angle)


def read_tracks(folder):
    """A Gamma has no density at 0, so a step of no length counts as missing."""
    tracks = {path.stem: pd.read_csv(path)[["step_km", "angle"]] for path in sorted(folder.glob("*.csv"))}
    return {name: track.replace({"step_km": {0.0: np.nan}}) for name, track in tracks.items()}


def cells(post, tracks):
    """The fastest state's share, step and cosine, and the ranges of the last two over the other states."""
    steps = pd.concat(tracks).assign(cosine=lambda own: np.cos(own["angle"]), state=pd.concat(post.states))
    states = steps.groupby("state")[["step_km", "cosine"]].mean().sort_values("step_km")
    fast, slow = states.iloc[-1], states.iloc[:-1]
    return [
        len(states),
        f"{np.mean(steps['state'] == fast.name):.0%}",
        f"{fast['step_km']:.1f}",
        f"{fast['cosine']:+.2f}",
        f"{slow['step_km'].min():.2f} to {slow['step_km'].max():.2f}",
        f"{slow['cosine'].min():+.2f} to {slow['cosine'].max():+.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--folder", type=Path, default=DATA / "elk")
    options = parser.parse_args()
    if not (tracks := read_tracks(options.folder)):
        sys.exit(f"Skipped: the elk tracks are not in {options.folder}.")
    warnings.simplefilter("ignore", hdphmm.FitWarning)  # The table has the verdict.
    model = hdphmm.HDPHMM(hdphmm.NumPyroEmission(movement))
    fastest, others = ("fastest: share", "step, km", "mean cosine"), ("others: step, km", "mean cosine")
    table("seed", "weight", "states", *fastest, *others, "converged", "CPU, s")
    for seed in options.seeds:
        began = time.process_time()
        post = model.fit(tracks, seed=seed, workers=1, progress=False)
        seconds, verdict = round(time.process_time() - began), "yes" if post.diagnose().ok else "no"
        row = [seed, f"{post.likelihood_weight:.2f}", *cells(post, tracks), verdict, seconds]
        print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
