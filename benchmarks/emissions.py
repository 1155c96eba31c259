"""The CPU time of a sweep for each emission family, with and without missing cells.

python -m benchmarks.emissions
"""

import time

import numpy as np

from benchmarks.workloads import hamming_error, sticky_workload, workload
from hdphmm import HDPHMM, AutoRegressive, Gaussian, Mixture, StudentT

FAMILIES = {
    "Gaussian()": Gaussian(),
    'Gaussian(covariance="shared")': Gaussian(covariance="shared"),
    "AutoRegressive()": AutoRegressive(),
    "StudentT()": StudentT(),
    "Mixture()": Mixture(),
    'Mixture(covariance="diagonal")': Mixture(covariance="diagonal"),
}


def with_gaps(data, share=0.2):
    """The data with a share of their cells missing at random."""
    return np.where(np.random.default_rng(0).random(data.shape) < share, np.nan, data)


def with_outliers(data, share=0.01):
    """The data with a share of their steps replaced by noise 50 times as wide as a state."""
    rng = np.random.default_rng(0)
    return np.where(rng.random((len(data), 1)) < share, rng.normal(0, 50, data.shape), data)


def sweeper(emission, data, path, weight):
    """A function that makes sweeps of a chain started at the true path."""
    settings = {"chains": 1, "warmup": 2, "draws": 1, "seed": 0, "progress": False, "workers": 1}
    run = HDPHMM(emission, likelihood_weight=weight).fit(data, init=path, **settings).run
    shard, rng = run.problem.shard(run.chains[0].rows), np.random.default_rng(0)
    state = run.problem.sampler.start(shard, path.astype(np.int32), rng)

    def sweep(count):
        nonlocal state
        for _ in range(count):
            state = run.problem.sampler.sweep(state, shard, rng)

    return sweep


def sweep_time(emission, data, path, weight, sweeps):
    """Milliseconds of CPU time per sweep."""
    sweep, began = sweeper(emission, data, path, weight), time.process_time()
    sweep(sweeps)
    return 1e3 * (time.process_time() - began) / sweeps


def main():
    cases = {
        "M": (workload("M", 0), 20),
        "20,000 × 20": (sticky_workload(20_000, 20, 8, 1.0, np.random.default_rng(0)), 3),
    }
    print("| emission | data | complete (ms) | 20% of cells missing (ms) | the same at weight 0.3 (ms) |")
    print("| --- | --- | --- | --- | --- |")
    for size, (case, sweeps) in cases.items():
        for name, emission in FAMILIES.items():
            runs = ((case.data, 1.0), (with_gaps(case.data), 1.0), (with_gaps(case.data), 0.3))
            times = [f"{sweep_time(emission, data, case.path, weight, sweeps):.1f}" for data, weight in runs]
            print(f"| `{name}` | {size} | {' | '.join(times)} |", flush=True)
    case = cases["M"][0]
    print("\n| data | emission | states | Hamming error |\n| --- | --- | --- | --- |")
    for label, data, name in (
        ("M, 20% of cells missing", with_gaps(case.data), "Gaussian()"),
        ("M, 1% wild outliers", with_outliers(case.data), "StudentT()"),
    ):
        states = HDPHMM(FAMILIES[name]).fit(data, seed=0, progress=False).states
        print(f"| {label} | `{name}` | {len(np.unique(states))} | {hamming_error(case.path, states):.3f} |")


if __name__ == "__main__":
    main()
