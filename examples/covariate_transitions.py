"""Transitions that depend on a covariate: an animal is more likely to start moving when it is warm.

Usage: python examples/covariate_transitions.py [PICTURE.png]
"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

from hdphmm.numpyro import HiddenMarkov, smooth


def switching(intercept, slope, warmth):
    """The log odds of leaving each of the two states: (..., len(warmth), 2)."""
    return intercept[..., None, :] + slope[..., None, :] * warmth[:, None]


def chain(warmth, intercept, slope, log_speeds):
    logits = switching(intercept, slope, warmth[1:])[..., None] * (1 - jnp.eye(2))
    return HiddenMarkov(jnp.zeros(2), logits, dist.LogNormal(log_speeds, 0.6), steps=len(warmth), logits=True)


def model(warmth, speed):
    intercept = numpyro.sample("intercept", dist.Normal(-2, 2).expand([2]))
    slope = numpyro.sample("slope", dist.Normal(0, 2).expand([2]))
    ordered = dist.TransformedDistribution(dist.Normal().expand([2]), dist.transforms.OrderedTransform())
    log_speeds = numpyro.sample("log_speeds", ordered)
    numpyro.sample("speed", chain(warmth, intercept, slope, log_speeds), obs=speed)


warmth = np.sin(np.arange(1500) / 20)
truth = {"intercept": np.array([-3.0, -2.5]), "slope": np.array([2.0, -1.5])}
path, speed = chain(warmth, **truth, log_speeds=np.array([-1.0, 0.5])).simulate(jax.random.key(0))

mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=400, progress_bar=False)
mcmc.run(jax.random.key(1), warmth, speed)
mcmc.print_summary()
draws = mcmc.get_samples()
moving = smooth(model, draws, warmth, speed)[:, 1]
print(f"Steps labelled correctly: {np.mean((moving > 0.5) == path):.1%}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 2.8), width_ratios=(2, 1), layout="constrained")
dots = left.scatter(np.arange(400), speed[:400], c=moving[:400], s=8, cmap="cividis", vmin=0, vmax=1)
left.set(xlabel="step", ylabel="speed", yscale="log")
figure.colorbar(dots, label="P(moving)")
grid = np.linspace(-1, 1, 50)
bands = np.quantile(jax.nn.sigmoid(switching(draws["intercept"], draws["slope"], grid)), [0.05, 0.95], axis=0)
for state, label in enumerate(["starts moving, 90% band", "stops, 90% band"]):
    right.fill_between(grid, *bands[..., state], alpha=0.5, label=label)
right.plot(grid, jax.nn.sigmoid(switching(**truth, warmth=grid)), "k--", linewidth=1, label=["truth", "_"])
right.set(xlabel="warmth", ylabel="probability per step")
right.legend(frameon=False, fontsize=8)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "covariate_transitions.png", dpi=90)
