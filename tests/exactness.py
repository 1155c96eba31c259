"""Tests a sampler on a tiny case against the enumerated posterior over partitions.

    case = Case([[1, 0, 7], [None, 2]], Poisson(shape=2, rate=0.5), alpha=2.0, gamma=1.0, kappa=3.0)
    exact = case.posterior(poisson_marginal(case.values, 2, 0.5))
    assert_exact(sample_paths(case.problem("beam")), exact)

`tests.enumeration` has the enumerator, and `tests.geweke` the test for cases that it cannot reach.
"""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats

from hdphmm.data import as_sequences
from hdphmm.models.transitions import TransitionPrior
from hdphmm.samplers.run import Problem
from hdphmm.samplers.shard import BLOCK
from hdphmm.samplers.sweep import Sampler
from tests.enumeration import exact_posterior

LEVEL = 1e-4
"""The chance that one test fails an exact sampler."""

_BATCHES = 100


class InexactError(AssertionError):
    """The draws differ from their target by more than Monte Carlo error. Planted errors must raise this."""


def make_sampler(name, prior, cap=0.01, rate=0.5):
    """A kernel with this slice cap, if it has slices, and this many split–merge proposals per sweep."""
    return Sampler(name, prior, 0.0 if name == "weak-limit" else cap, rate)


@dataclass(frozen=True)
class Case:
    """A list of sequences, up to 7 steps in all, and a model with fixed concentrations.

    known : labels 0, 1, ... or -1, one per step. truncation : finite for the weak limit.
    """

    sequences: Any
    emission: Any
    alpha: float = 1.5
    gamma: float = 2.0
    kappa: float = 1.0
    weight: float = 1.0
    known: Any = None
    truncation: float = math.inf

    @property
    def values(self):
        """The sequences end to end, NaN where missing."""
        return np.concatenate([np.array(sequence, float) for sequence in self.sequences])

    def posterior(self, log_marginal):
        """{partition: probability}, given the log marginal likelihood of a list of steps, with its weight."""
        concentrations = (self.alpha, self.gamma, self.kappa)
        lengths = map(len, self.sequences)
        return exact_posterior(lengths, log_marginal, *concentrations, self.truncation, self.known)

    def problem(self, name="beam", cap=0.01, rate=0.5, block=BLOCK):
        """What `sample_paths` runs."""
        data = as_sequences([np.array(sequence, float) for sequence in self.sequences])
        prior = TransitionPrior(self.alpha, self.gamma, self.kappa, truncation=float(self.truncation))
        known = None if self.known is None else np.array(self.known, np.int32)
        family = self.emission.bind(data).weighted(self.weight)
        return Problem(data, family, make_sampler(name, prior, cap, rate), known, block=block)


def sample_paths(problem, draws=10_000, seed=0, sweep=None, shard=None):
    """One chain's paths, (draws, steps).

    sweep : (state, shard, rng) -> state, in place of the sampler's; `problem.sampler.update_rest` leaves
        the path to split–merge alone. shard : in place of the problem's own.
    """
    rng, sweep = np.random.default_rng(seed), sweep or problem.sampler.sweep
    shard = problem.shard() if shard is None else shard
    start = np.zeros(len(shard), np.int32) if problem.known is None else np.maximum(problem.known, 0)
    state, paths = problem.sampler.start(shard, start, rng), np.empty((draws, len(shard)), np.int32)
    for draw in range(-100, draws):
        state = sweep(state, shard, rng)
        paths[max(draw, 0)] = shard.path
    return paths


def partition_of(path):
    """Labels renumbered in order of first appearance."""
    labels = {}
    return tuple(labels.setdefault(label, len(labels)) for label in path)


def _features(exact):
    """Functions of a partition, {name: a value per partition}.

    An error in a sampler tilts many partitions a little in one direction. Sums such as the number of states
    see that far sooner than the total variation does, which mostly adds up the noise of rare partitions.
    """
    paths, chances = np.array(list(exact)), np.array(list(exact.values()))
    states, switches = paths.max(axis=1) + 1, (np.diff(paths) != 0).sum(axis=1)
    features = {"states": states, "switches": switches, "log posterior": np.log(chances + 1e-12)}
    features["returns"] = switches - states
    for i, j in combinations(range(paths.shape[1]), 2):
        features[f"steps {i} and {j} together"] = paths[:, i] == paths[:, j]
    features |= {f"{count} states": states == count for count in np.unique(states)}
    return features | {f"partition {path}": row for path, row in zip(exact, np.eye(len(exact)), strict=True)}


def assert_exact(paths, exact, least_effective=300):
    """Raise `InexactError` unless the paths (..., steps) follow `exact`. Gives the total variation.

    Each feature's mean is held to its exact value. The standard error comes from the means of 100 batches,
    so it includes the autocorrelation, and the threshold is corrected for the number of features.
    A chain that mixes too slowly to show an error fails too, with a plain AssertionError.
    """
    distinct, drawn = np.unique(np.reshape(paths, (-1, np.shape(paths)[-1])), axis=0, return_inverse=True)
    found, position = list(map(partition_of, distinct.tolist())), {path: i for i, path in enumerate(exact)}
    if impossible := set(found) - set(exact):
        raise InexactError(f"impossible partitions were drawn: {impossible}")
    drawn = np.array([position[path] for path in found])[drawn.ravel()]
    batches = np.array_split(drawn, _BATCHES)
    shares = np.array([np.bincount(batch, minlength=len(exact)) / len(batch) for batch in batches])

    chances, features = np.array(list(exact.values())), _features(exact)
    table = np.array(list(features.values()), float)
    table -= table @ chances[:, None]
    independent, means = table**2 @ chances / len(drawn), shares @ table.T
    # A rare feature that happened to be drawn too seldom also varies too little: scale up to its exact variance.
    seen = (table**2 @ shares.mean(axis=0) - means.mean(axis=0) ** 2) / len(drawn)
    variances = means.var(axis=0, ddof=1) / _BATCHES * np.maximum(independent / seen.clip(1e-30), 1.0)
    # One that was never drawn says nothing of its autocorrelation, so it gets that of the log posterior.
    slowness = max(variances[2] / (independent[2] + 1e-300), 1.0)
    variances = np.maximum(variances, independent * np.where(seen < 0.5 * independent, slowness, 1.0))
    effective = len(drawn) * independent / (variances + 1e-300)
    # The normal approximation needs some 30 independent visits to a feature's rarer side.
    tested = effective * independent * len(drawn) > 30
    scores = np.where(tested, means.mean(axis=0), 0.0) / np.sqrt(variances + 1e-300)
    worst, limit = np.abs(scores).argmax(), stats.t.isf(LEVEL / 2 / max(tested.sum(), 1), _BATCHES - 1)
    if abs(scores[worst]) > limit:
        name = list(features)[worst]
        raise InexactError(f"'{name}' is {scores[worst]:+.1f} standard errors off; the limit is {limit:.1f}")
    assert tested[:3].any(), "the posterior is too concentrated, or the chain too slow, to test"
    assert (least := effective[:3][tested[:3]].min()) >= least_effective, f"only {least:.0f} effective draws"
    return np.abs(shares.mean(axis=0) - chances).sum() / 2
