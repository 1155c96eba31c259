"""An emission model of your own: Gamma step lengths and von Mises turns, for a simulated animal track.

Usage: python examples/custom_emission.py [PICTURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import hdphmm


def movement(y):
    """One step of one state."""
    step, angle = y
    mean = numpyro.sample("mean", dist.LogNormal(0.0, 1.5))
    shape = numpyro.sample("shape", dist.LogNormal(0.0, 0.5))
    turn = numpyro.sample("turn", dist.Uniform(-np.pi, np.pi))
    concentration = numpyro.sample("concentration", dist.LogNormal(0.0, 1.0))
    numpyro.sample("step", dist.Gamma(shape, shape / mean), obs=step)
    numpyro.sample("angle", dist.VonMises(turn, concentration), obs=angle)


rng = np.random.default_rng(0)
travelling = np.repeat(np.arange(12) % 2, rng.integers(15, 50, 12))
steps = rng.gamma(2.0, np.where(travelling, 1.0, 0.2))
angles = rng.vonmises(np.where(travelling, 0.0, np.pi), np.where(travelling, 3.0, 0.7))
track = np.column_stack([steps, np.where(rng.random(len(steps)) < 0.05, np.nan, angles)])

model = hdphmm.HDPHMM(hdphmm.NumPyroEmission(movement))
post = model.fit(track, chains=2, warmup=100, draws=200, seed=0, progress=False)
print(post.summary()[["occupancy", "dwell", "mean", "shape", "turn", "concentration"]].round(2))
print(f"Steps labelled correctly: {np.mean(post.states == travelling):.1%}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
places = np.cumsum(steps * np.exp(1j * np.cumsum(angles)))
left.plot(places.real, places.imag, color="0.8", linewidth=0.8, zorder=0)
for state in np.unique(post.states):
    own = post.states == state
    left.scatter(places[own].real, places[own].imag, s=8)
    right.scatter(track[own, 1], track[own, 0], s=8, label=f"state {state}")
left.set(xlabel="east", ylabel="north")
left.set_aspect("equal", adjustable="datalim")
right.set(xlabel="turning angle", ylabel="step length", yscale="log")
figure.legend(loc="outside right upper", frameon=False)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "custom_emission.png", dpi=90)
