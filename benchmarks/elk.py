"""Four elk tracks (Morales et al. 2004), with Gamma step lengths and von Mises turning angles.

Usage: python -m benchmarks.elk [--chains N] [--draws N] [--seed N] [--weight W]
"""

import argparse
import sys
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import hdphmm

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data" / "elk"


def movement(y):
    """`pull` points along the usual turn, so it is positive ahead and negative back; its length is kappa."""
    step, angle = y
    mean = numpyro.sample("mean", dist.LogNormal(0.0, 1.5))
    shape = numpyro.sample("shape", dist.LogNormal(0.0, 0.5))
    ahead, left = numpyro.sample("pull", dist.Normal(0.0, 1.0).expand([2]))
    numpyro.sample("step", dist.Gamma(shape, shape / mean), obs=step)
    numpyro.sample("angle", dist.VonMises(jnp.arctan2(left, ahead), jnp.hypot(left, ahead)), obs=angle)


def read_tracks():
    """A Gamma has no density at 0, so a step of no length counts as missing."""
    tracks = {path.stem: pd.read_csv(path)[["step_km", "angle"]] for path in sorted(FOLDER.glob("*.csv"))}
    return {name: track.replace({"step_km": {0.0: np.nan}}) for name, track in tracks.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("chains", 4), ("draws", 500), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--weight", type=float, help="the likelihood weight; automatic if left out")
    options = vars(parser.parse_args())
    if not FOLDER.is_dir():
        sys.exit(f"Skipped: the elk tracks are not in {FOLDER}.")
    tracks, began = read_tracks(), time.process_time()
    model = hdphmm.HDPHMM(hdphmm.NumPyroEmission(movement), likelihood_weight=options.pop("weight") or "auto")
    post = model.fit(tracks, **options, workers=1, progress=False)
    seconds, states = time.process_time() - began, pd.concat(post.states).to_numpy()
    cosines = np.cos(pd.concat(tracks)["angle"]).groupby(states).mean()

    print("| state | share of steps | mean step, km (90%) | pull ahead (90%) | mean cosine of its turns |")
    print("| --- | --- | --- | --- | --- |")
    for state, row in post.summary().sort_values("mean").iterrows():
        step, pull = (
            f"{row[name]:.2f} ({row[name + ' low']:.2f} to {row[name + ' high']:.2f})"
            for name in ("mean", "pull[0]")
        )
        print(f"| {state} | {np.mean(states == state):.2f} | {step} | {pull} | {cosines[state]:.2f} |")
    print(f"\nLikelihood weight {post.likelihood_weight:.2f}; {seconds:.0f} CPU seconds with compilation.\n")
    print(post.diagnose())


if __name__ == "__main__":
    main()
