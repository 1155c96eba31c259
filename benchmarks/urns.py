"""How fast the urn processes draw, and how long the exact hierarchical probability takes.

Run `python -m benchmarks.urns`. Times are CPU times, the best of a few runs after compilation.
"""

import time
from functools import partial

import numpy as np
from scipy import stats

from hdphmm import urns

STEPS = 1_000_000
TARGET = 30

STICKY = urns.HierarchicalHoppeRUP(5.0, 3.0, 50.0)
LIFETIMES = urns.BetaStacy.centred(stats.weibull_min(1.5, scale=20), weight=5.0)
PROCESSES = {
    "Pólya urn, 2 colours": urns.PolyaUrn([1, 2]),
    "Pólya urn, 1,000 colours": urns.PolyaUrn(np.ones(1000)),
    "stick-breaking": urns.StickBreaking(5.0),
    "a Dirichlet-process draw": urns.DirichletProcess(5.0, stats.norm()).sample(seed=0),
    "Hoppe's urn, alpha 5": urns.HoppeUrn(5.0),
    "Hoppe's urn, alpha 100,000": urns.HoppeUrn(1e5),
    "coloured Hoppe urn, normal": urns.ColouredHoppeUrn(5.0, stats.norm()),
    "coloured Hoppe urn, Poisson": urns.ColouredHoppeUrn(5.0, stats.poisson(10)),
    "RUP on a ring of 100": urns.RUP({-1: 5, 1: 5}, lambda state, step: (state + step) % 100),
    "beta-Stacy, lives": LIFETIMES,
    "beta-Stacy, balls": LIFETIMES.walk,
    "Hoppe RUP, one Poisson for all": urns.HoppeRUP(5.0, stats.poisson(10)),
    "Hoppe RUP, 50 distributions": urns.HoppeRUP(5.0, np.random.default_rng(0).random((50, 50)), start=0),
    "hierarchical, labels": urns.HierarchicalHoppeRUP(5.0, 3.0),
    "hierarchical, sticky": STICKY,
    "hierarchical, alpha and gamma 100": urns.HierarchicalHoppeRUP(100.0, 100.0),
    "hierarchical, known colours": urns.HierarchicalHoppeRUP(5.0, 3.0, colours=stats.poisson(10)),
    "hierarchical, unknown colours": urns.HierarchicalHoppeRUP(5.0, 3.0, colours=stats.norm()),
    "a Markov chain from the sticky limit": STICKY.sample_limit(seed=0),
    "Indian buffet, alpha 3": urns.IndianBuffet(3.0),
}
# Here the cost lies in the number of urns, states or dishes rather than in the number of steps.
CROWDED = {
    "RUP on a ring of 1,000": urns.RUP({-1: 400, 1: 600}, lambda state, step: (state + step) % 1000),
    "Hoppe RUP, geometric with mean 10,000": urns.HoppeRUP(5.0, stats.geom(1e-4)),
    "hierarchical, alpha and gamma 1e6": urns.HierarchicalHoppeRUP(1e6, 1e6),
    "Indian buffet, alpha 10": urns.IndianBuffet(10.0),
}


def best_time(call, repeats=5):
    call()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def drawing_time(process, steps):
    """The median over seeds, since a seed decides how many states there are."""
    return np.median([best_time(partial(process.sample, steps, seed=seed), 2) for seed in range(3)])


def print_drawing():
    uniform = best_time(partial(np.random.default_rng(0).random, STEPS), 20)
    print(
        f"NumPy draws {STEPS:,} uniforms in {1e3 * uniform:.1f} ms. The target is at most {TARGET}× that.\n"
    )
    print("| process | a million steps, ms | × uniforms | time for 4 million / for 1 million |")
    print("| --- | --- | --- | --- |")
    for name, process in (PROCESSES | CROWDED).items():
        one, four = drawing_time(process, STEPS), drawing_time(process, 4 * STEPS)
        print(f"| {name} | {1e3 * one:.0f} | {one / uniform:.1f} | {four / one:.1f} |")


def print_log_prob():
    many = urns.HierarchicalHoppeRUP(200.0, 200.0, 20.0)
    cases = {
        "sticky, simulated": (STICKY, STICKY.sample(5000, seed=0)),
        "many states, simulated": (many, many.sample(5000, seed=0)),
        "one state, kappa 1e6": (urns.HierarchicalHoppeRUP(5.0, 3.0, 1e6), np.zeros(5000, dtype=int)),
        "two states, alpha 1e6": (urns.HierarchicalHoppeRUP(1e6, 3.0, 50.0), np.arange(5000) // 10 % 2),
        "every state new": (STICKY, np.arange(5000)),
        "every state twice": (STICKY, np.arange(5000) // 2),
        "sticky, long": (STICKY, STICKY.sample(STEPS, seed=0)),
    }
    print("\n| hierarchical path | steps | states | log_prob | log_prob, ms | predict, ms |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, (process, path) in cases.items():
        times = [1e3 * best_time(partial(method, path), 2) for method in (process.log_prob, process.predict)]
        sizes = f"{len(path):,} | {len(set(path)):,}"
        print(f"| {name} | {sizes} | {process.log_prob(path):,.1f} | {times[0]:.0f} | {times[1]:.0f} |")


if __name__ == "__main__":
    print_drawing()
    print_log_prob()
