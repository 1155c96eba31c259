"""How often 90% forecast intervals hold the value that follows, over simulated series.

Usage: python -m benchmarks.forecast_coverage [SERIES]
"""

import sys

import numpy as np
from scipy.signal import lfilter

import hdphmm
from benchmarks.workloads import markov_path, separated_means, sticky_matrix

STEPS, HORIZONS = 300, (1, 5, 20)
KINDS = ("Gaussian", "autoregressive")


def simulate(kind, rng):
    """A series of 2 to 4 states with random levels and stickiness, and the emission that suits it."""
    states, length = rng.integers(2, 5), STEPS + max(HORIZONS)
    path = markov_path(sticky_matrix(states, rng.uniform(0.9, 0.99)), length + 50, rng)
    series = rng.normal(separated_means(states, 1, 4.0, rng)[path, 0], rng.uniform(0.5, 1.5, states)[path])
    if kind == "Gaussian":
        return series[-length:], hdphmm.Gaussian()
    return lfilter([1], [1, -rng.uniform(0.3, 0.8)], series)[-length:], hdphmm.AutoRegressive()


def covered(kind, count, level=0.9):
    """Whether each series' interval holds the truth at each horizon, (count, horizons)."""
    result = []
    for seed in range(count):
        series, emission = simulate(kind, np.random.default_rng(seed))
        post = hdphmm.HDPHMM(emission).fit(
            series[:STEPS], chains=1, warmup=100, draws=200, seed=seed, progress=False
        )
        low, high = post.forecast(max(HORIZONS), draws=400, seed=seed).interval(level)
        result.append(((low <= series[STEPS:]) & (series[STEPS:] <= high))[np.array(HORIZONS) - 1])
    return np.array(result)


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    print("| series | count | " + " | ".join(f"{horizon} ahead" for horizon in HORIZONS) + " |")
    print("| --- " * (2 + len(HORIZONS)) + "|")
    for kind in KINDS:
        shares = covered(kind, count).mean(axis=0)
        print(f"| {kind} | {count} | " + " | ".join(f"{share:.1%}" for share in shares) + " |", flush=True)
