"""Simulation-based calibration of `HDPHMM.fit` (Talts and others 2018).

Run `python -m benchmarks.calibration [data sets] [picture]`. Each data set is drawn from the prior and fitted
with the search and warm-up as usual. If the draws follow the posterior, the true value's rank among them is
uniform. The last row of the picture is a control, fitted with a likelihood weight of 0.7, which must fail.
"""

import sys
import time
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from hdphmm import HDPHMM, Gamma, Gaussian, LogNormal
from hdphmm.samplers.paths import expand_runs

MODEL = HDPHMM(
    Gaussian(mean=0.0, mean_weight=0.1, dof=6.0, scale=4.0),
    alpha=Gamma(4.0, 1.0),
    gamma=Gamma(4.0, 2.0),
    kappa=LogNormal(15.0, 1.0),
    likelihood_weight=1.0,
)
FITS = {
    "beam": (MODEL, "beam"),
    "direct": (MODEL, "direct"),
    "control": (replace(MODEL, likelihood_weight=0.7), "beam"),
}
STEPS, DRAWS, THIN, BINS = 60, 39, 15, 10


def quantities(series, path, named):
    """What is ranked. None depends on the labels."""
    means, deviations = named["mean"][path], named["sd"][path]
    return {
        "states": len(set(path)),
        "switches": np.count_nonzero(np.diff(path)),
        "alpha": named["alpha"],
        "gamma": named["gamma"],
        "kappa": named["kappa"],
        "first mean": means[0],
        "last sd": deviations[-1],
        "log likelihood": -(np.log(deviations) + 0.5 * ((series - means) / deviations) ** 2).sum(),
    }


def ranks(model, sampler, rng):
    """The rank of each true quantity among one fit's draws, from 0 to `DRAWS`, with ties broken at random."""
    series, path, named = MODEL.simulate(STEPS, rng)
    run = model.fit(
        series, sampler, chains=1, warmup=100, draws=DRAWS, thin=THIN, seed=rng, progress=False
    ).run
    drawn = []
    for number, draw in enumerate(run.chains[0].stored):
        concentrations = {name: run.traced(name)[0, number] for name in ("alpha", "gamma", "kappa")}
        parameters = run.problem.family.describe(draw.parameters)
        drawn.append(list(quantities(series, expand_runs(draw.runs), parameters | concentrations).values()))
    truth = quantities(series, path, named)
    differences = np.array(drawn) - list(truth.values())
    found = (differences < 0).sum(axis=0) + rng.integers((differences == 0).sum(axis=0) + 1)
    return dict(zip(truth, found, strict=True))


def histograms(model, sampler, count, rng):
    """{quantity: how many of `count` ranks fall in each bin}."""
    rows = [ranks(model, sampler, rng) for _ in range(count)]
    return {
        name: np.bincount([row[name] * BINS // (DRAWS + 1) for row in rows], minlength=BINS)
        for name in rows[0]
    }


def plot(results, count, file):
    """A histogram per fit and quantity, over the band that holds 99% of uniform bars."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    axes = figure.subplots(len(results), len(results["beam"]), sharex=True, sharey="row")
    for row, (label, found) in zip(axes, results.items(), strict=True):
        row[0].set_ylabel(label)
        for axis, top, (name, counts) in zip(row, axes[0], found.items(), strict=True):
            axis.axhspan(*stats.binom.interval(0.99, count, 1 / BINS), color="0.85", linewidth=0)
            axis.bar(range(BINS), counts, color="C3" if label == "control" else "C0", alpha=0.8)
            axis.set_xticks([])
            top.set_title(name, fontsize=10)
    figure.supxlabel(f"rank of the true value among {DRAWS} draws, in {count} data sets", fontsize=10)
    figure.savefig(file, dpi=85)


def main(count=500, picture="docs/images/calibration.png"):
    results = {}
    for seed, (label, fit) in enumerate(FITS.items()):
        began = time.process_time()
        results[label] = found = histograms(*fit, int(count), np.random.default_rng(seed))
        if seed == 0:
            print(f"p-values of chi-squared tests of uniform ranks, {count} data sets of {STEPS} steps\n")
            print(f"| fit | {' | '.join(found)} | CPU seconds |\n|{' --- |' * (len(found) + 2)}")
        values = " | ".join(f"{stats.chisquare(counts).pvalue:.2g}" for counts in found.values())
        print(f"| {label} | {values} | {time.process_time() - began:.0f} |", flush=True)
    plot(results, int(count), picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
