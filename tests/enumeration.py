"""The exact posterior over the partitions of a few steps. Nothing here uses the package.

A partition is a tuple of labels, numbered as they first appear in the sequences laid end to end.
"""

import math
from collections import defaultdict
from functools import cache
from itertools import combinations, pairwise

import numpy as np
from scipy.special import gammaln, multigammaln, softmax


def next_draws(path, oracle, starts, alpha, gamma, kappa, truncation):
    """Each way to draw the next step, as (state, the oracle's counts afterwards, probability)."""
    black = 1.0
    if len(path) not in starts:
        here = path[-1]
        earlier = [to for t, (at, to) in enumerate(pairwise(path), 1) if at == here and t not in starts]
        balls = len(earlier) + alpha + kappa
        for state in range(len(oracle)):
            if coloured := earlier.count(state) + kappa * (state == here):
                yield state, oracle, coloured / balls
        black = alpha / balls
    balls = sum(oracle) + gamma
    for state, count in enumerate(oracle):
        more = (*oracle[:state], count + 1, *oracle[state + 1 :])
        yield state, more, black * (count + gamma / truncation) / balls
    if len(oracle) < truncation:
        yield len(oracle), (*oracle, 1), black * gamma * (1 - len(oracle) / truncation) / balls


@cache
def exact_prior(lengths, alpha, gamma, kappa, truncation=math.inf):
    """{partition: probability} for sequences of these lengths (a tuple), by following every ball drawn."""
    starts, histories = set(np.cumsum((0, *lengths)).tolist()), {((), ()): 1.0}
    for _ in range(sum(lengths)):
        longer = defaultdict(float)
        for (path, oracle), mass in histories.items():
            for state, counts, chance in next_draws(path, oracle, starts, alpha, gamma, kappa, truncation):
                longer[(*path, state), counts] += mass * chance
        histories = longer
    prior = defaultdict(float)
    for (path, _), mass in histories.items():
        prior[path] += mass
    return dict(prior)


def exact_posterior(lengths, log_marginal, alpha, gamma, kappa, truncation=math.inf, known=None):
    """{partition: probability}.

    log_marginal : gives the log marginal likelihood of a list of steps that share a state.
    known : a label per step or -1. Equal labels share a state, and different ones do not.
    """
    given = [step for step, label in enumerate(() if known is None else known) if label >= 0]
    block, logs = cache(lambda steps: log_marginal(list(steps))), {}
    for path, mass in exact_prior(tuple(lengths), alpha, gamma, kappa, truncation).items():
        if all((path[i] == path[j]) == (known[i] == known[j]) for i, j in combinations(given, 2)):
            blocks = [tuple(t for t, own in enumerate(path) if own == state) for state in set(path)]
            logs[path] = math.log(mass) + sum(map(block, blocks))
    return dict(zip(logs, softmax(list(logs.values())), strict=True))


def _observed(values, steps):
    rows = np.array(values, float).reshape(len(values), -1)[steps]
    return rows[~np.isnan(rows).all(axis=1)]


def categorical_marginal(values, symbols, concentration, weight=1.0):
    """The `log_marginal` of symbols 0, 1, ... under a symmetric Dirichlet prior."""

    def log_beta(counts):
        return gammaln(counts + concentration).sum() - gammaln((counts + concentration).sum())

    def log_marginal(steps):
        counts = np.bincount(_observed(values, steps)[:, 0].astype(int), minlength=symbols)
        return log_beta(weight * counts) - log_beta(0 * counts)

    return log_marginal


def poisson_marginal(values, shape, rate, weight=1.0):
    """The `log_marginal` of one column of counts under a gamma prior."""

    def log_marginal(steps):
        counts = _observed(values, steps)
        after = shape + weight * counts.sum()
        total = gammaln(after) - after * math.log(rate + weight * len(counts))
        return total - gammaln(shape) + shape * math.log(rate) - weight * gammaln(counts + 1).sum()

    return log_marginal


def gaussian_marginal(values, mean, mean_weight, dof, scale, weight=1.0, blur=0.0):
    """The `log_marginal` of rows under a normal inverse-Wishart prior, with a full covariance.

    blur : each log density is averaged over an error of this standard deviation in each column.
    """

    def log_normaliser(count, dof, scale):
        size = len(scale)
        return multigammaln(dof / 2, size) - dof / 2 * np.linalg.slogdet(scale)[1] - size / 2 * np.log(count)

    def log_marginal(steps):
        rows = _observed(values, steps)
        if not len(rows):
            return 0.0
        count, identity, centre = weight * len(rows), np.eye(rows.shape[1]), rows.mean(axis=0)
        before = scale if np.ndim(scale) == 2 else identity * scale
        after = before + weight * (rows - centre).T @ (rows - centre) + count * identity * np.square(blur)
        after = after + mean_weight * count / (mean_weight + count) * np.outer(centre - mean, centre - mean)
        total = log_normaliser(mean_weight + count, dof + count, after)
        return total - log_normaliser(mean_weight, dof, before) - count * len(identity) / 2 * np.log(np.pi)

    return log_marginal
