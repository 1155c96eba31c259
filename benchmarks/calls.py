"""The CPU time of every public call and command, for each family and sampler, on small, large and awkward data.

python -m benchmarks.calls                 every case, then the commands
python -m benchmarks.calls million Poisson only the cases whose names hold one of these words
"""

import contextlib
import gc
import io
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import hdphmm
from benchmarks.workloads import markov_path, sticky_matrix, sticky_workload
from hdphmm import HDPHMM, AutoRegressive, Categorical, Gaussian, Independent, Mixture, Poisson, StudentT
from hdphmm.cli import main as command
from hdphmm.posterior.checking import LEAST_DRAWS

DRAWS, REPLICATES, HORIZON = 10, 5, 10


def numbers(steps, dimensions=2, states=8, spread=3.0):
    return sticky_workload(steps, dimensions, states, spread, np.random.default_rng(0)).data


def counts(steps):
    rng = np.random.default_rng(0)
    return rng.poisson(np.array([1, 8, 25, 60])[markov_path(sticky_matrix(4, 0.98), steps, rng)])


def symbols(steps, alphabet):
    """Eight states, each with its own Zipf law over the alphabet."""
    rng = np.random.default_rng(0)
    path, law = markov_path(sticky_matrix(8, 0.98), steps, rng), 1 / np.arange(1, alphabet + 1)
    orders = np.array([rng.permutation(alphabet) for _ in range(8)])
    return orders[path, rng.choice(alphabet, steps, p=law / law.sum())]


def table(steps):
    return pd.DataFrame({"level": numbers(steps, 1, 4)[:, 0], "sign": symbols(steps, 5).astype(str)})


def gaps(data):
    """The data with a fifth of their cells missing at random."""
    return np.where(np.random.default_rng(0).random(data.shape) < 0.2, np.nan, data)


class Case(NamedTuple):
    """Data, made when needed, and how to fit them."""

    data: str
    make: Callable[[], Any]
    emission: hdphmm.models.emissions.Emission = Gaussian()
    sampler: str = "beam"
    weight: Any = "auto"

    @property
    def name(self):
        covariance = getattr(self.emission, "covariance", "full")
        family = type(self.emission).__name__ + f", {covariance}" * (covariance != "full")
        return f"{self.data} | {family} | {self.sampler}"


def every_family(data, steps):
    """A case for each family."""
    for emission in (Gaussian(), AutoRegressive(), StudentT(), Mixture()):
        yield Case(data, partial(numbers, steps), emission)
    yield Case(data, partial(counts, steps), Poisson())
    yield Case(data, partial(symbols, steps, 20), Categorical())
    yield Case(data, partial(table, steps), Independent())


CASES = [
    *every_family("200 steps", 200),
    *(Case("200 steps", partial(numbers, 200), sampler=name) for name in ("direct", "weak-limit")),
    *every_family("10,000 steps", 10_000),
    *(Case("10,000 steps", partial(numbers, 10_000), sampler=name) for name in ("direct", "weak-limit")),
    Case("a million steps", partial(numbers, 1_000_000)),
    *(
        Case("10,000 sequences of 10", lambda: np.split(numbers(100_000), 10_000), emission)
        for emission in (Gaussian(), AutoRegressive())
    ),
    Case("10,000 × 50", partial(numbers, 10_000, 50, spread=1.0)),
    Case("100 states, 30,000 × 5", partial(numbers, 30_000, 5, 100)),
    Case("1,000 symbols, 50,000 steps", partial(symbols, 50_000, 1_000), Categorical()),
    Case("400 values 24 times over", lambda: np.tile(numbers(400, 1, 4)[:, 0], 24)),
    *(
        Case("10,000 × 2, gaps", lambda: gaps(numbers(10_000)), own)
        for own in (Gaussian(), AutoRegressive(), StudentT(), Mixture())
    ),
    Case("10,000 × 2, gaps, weight 0.3", lambda: gaps(numbers(10_000)), weight=0.3),
    *(
        Case("10,000 × 20", partial(numbers, 10_000, 20, spread=1.0), Gaussian(covariance=own))
        for own in ("full", "diagonal", "shared")
    ),
    Case("10,000 × 20, gaps", lambda: gaps(numbers(10_000, 20, spread=1.0))),
]


def fit(case, data):
    """The search, with the choice of the weight and the first two sweeps."""
    settings = {"chains": 1, "warmup": 1, "draws": 1, "seed": 0, "workers": 1, "progress": False}
    return HDPHMM(case.emission, likelihood_weight=case.weight).fit(data, case.sampler, **settings)


def calls(data, path):
    """Each call on a posterior, in an order in which none pays for what a later one shares."""
    return {
        "states": lambda post: post.states,
        "probabilities": lambda post: post.probabilities,
        "summary": lambda post: post.summary(),
        "segments": lambda post: post.segments(),
        "plot": lambda post: (post.plot().savefig(io.BytesIO(), format="png"), plt.close("all")),
        "diagnose": lambda post: post.diagnose(),
        "predict": lambda post: post.predict(data[:-1]),
        "filter": lambda post: post.filter(data),
        "score": lambda post: post.score(data),
        "forecast": lambda post: post.forecast(HORIZON, draws=100, seed=0),
        "replicate": lambda post: post.replicate(REPLICATES, seed=0),
        "check": lambda post: post.check(draws=LEAST_DRAWS),
        "impute": lambda post: post.impute(REPLICATES, seed=0),
        "save": lambda post: post.save(path),
        "load": lambda post: hdphmm.load(path),
    }


def timed(function, *arguments):
    """The function's result, and the milliseconds of CPU time that it took."""
    began = time.process_time()
    return function(*arguments), 1e3 * (time.process_time() - began)


def measure(case, data, folder):
    """The states found, then the milliseconds of the search, of a sweep, and of each call."""
    post, search = timed(fit, case, data)
    post, sweeps = timed(lambda: post.resume(DRAWS - 1, workers=1, progress=False))
    rest = [timed(call, post)[1] for call in calls(data, folder / "fit.nc").values()]
    return [int(np.median(post.n_states)), search, sweeps / (DRAWS - 1), *rest]


def commands(steps, folder):
    """The milliseconds of each command on a CSV file, within this process."""
    source, out = folder / "data.csv", folder / f"fit-{steps}"
    pd.DataFrame(numbers(steps), columns=["x", "y"]).to_csv(source, index=False, float_format="%.4f")
    fitting = f"fit {source} --chains 1 --warmup 1 --draws {DRAWS} --workers 1 --seed 0"
    lines = [
        f"{fitting} --out {out}-plain --no-report",
        f"{fitting} --out {out}",
        f"apply {out} {source} --out {out}-applied",
        f"forecast {out} --steps {HORIZON} --out {out}-ahead",
        f"resume {out}-plain --draws {DRAWS} --no-report",
    ]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        statuses, times = zip(*(timed(command, line.split()) for line in lines), strict=True)
    if any(statuses):
        raise RuntimeError(errors.getvalue())
    return times


def show(*cells):
    texts = [
        cell if isinstance(cell, str) else f"{cell:,.0f}" if cell >= 9.5 else f"{cell:.2g}" for cell in cells
    ]
    print(f"| {' | '.join(texts)} |", flush=True)


def heading(*names):
    print()
    show(*names)
    show(*["---"] * len(names))


def main(words, folder):
    print(
        f"Milliseconds of CPU time, with one chain of {DRAWS} draws and {REPLICATES} replicates or imputations. "
        f"`check` makes {LEAST_DRAWS} replicates, and `forecast` 100 paths of {HORIZON} steps. "
        "`probabilities` and `plot` reuse the smoothing that `states` pays for."
    )
    heading("data", "emission", "sampler", "states found", "search", "sweep", *calls(None, None))
    loaded = set()
    for case in CASES:
        if not words or any(word in case.name for word in words):
            data = case.make()
            kind = (repr(case.emission), case.sampler, case.weight, "gaps" in case.data)
            if kind not in loaded:  # Imports and kernels load at first use, which a short run takes out.
                loaded.add(kind)
                measure(case, data[:100], folder)
            gc.collect()
            gc.freeze()  # Or a collection of all that has been loaded would fall on some quick call.
            show(case.name, *measure(case, data, folder))
    if not words or "commands" in words:
        heading("rows", "fit --no-report", "fit", "apply", "forecast", "resume --no-report")
        commands(100, folder)
        for steps in (200, 1_000_000):
            show(steps, *commands(steps, folder))


if __name__ == "__main__":
    warnings.simplefilter("ignore", hdphmm.errors.FitWarning)
    with tempfile.TemporaryDirectory() as name:
        main(sys.argv[1:], Path(name))
