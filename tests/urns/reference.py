"""Slow, literal versions of the urn schemes, and the statistical checks that the tests share."""

from collections import Counter
from itertools import pairwise, product

import numpy as np
from hypothesis import settings
from scipy import stats

LEVEL = 1e-4  # A right sampler fails a check this often.
quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def partitions(n):
    """Every sequence of n labels that count up from 0 in order of first appearance."""
    sequences = product(*(range(step + 1) for step in range(n)))
    return [labels for labels in sequences if labels == canonical(labels)]


def canonical(values):
    numbers = {}
    return tuple(numbers.setdefault(value, len(numbers)) for value in values)


def follows(outcomes, law):
    """Pearson's test of outcomes against a dict of probabilities. Rare and unlisted outcomes are pooled."""
    counts, n = Counter(outcomes), len(outcomes)
    if any(law.get(outcome) == 0 for outcome in counts):
        return False
    cells = [(counts[outcome], n * p) for outcome, p in law.items() if n * p >= 10]
    observed, expected = np.array(cells).T
    left = n - observed.sum(), n - expected.sum()
    if left[1] >= 10:
        observed, expected = np.append(observed, left[0]), np.append(expected, left[1])
    elif stats.poisson.sf(left[0] - 1, max(left[1], 0)) < LEVEL:
        return False
    return stats.chi2.sf(((observed - expected) ** 2 / expected).sum(), len(expected) - 1) > LEVEL


def distributed_as(values, distribution):
    return stats.kstest(values, distribution.cdf).pvalue > LEVEL


def has_mean(values, mean):
    return stats.ttest_1samp(np.asarray(values, dtype=float), mean).pvalue > LEVEL


def oracle_histories(paths, alpha, gamma, kappa, shares=None):
    """The probability of the paths jointly with each final content of the oracle, ball by ball."""
    histories, urns = {(): 1.0}, {}
    for path in paths:
        for step, state in enumerate(path):
            coloured, black = 0.0, 1.0
            if step:
                urn = urns.setdefault(path[step - 1], Counter({path[step - 1]: kappa}))
                coloured, black = np.array([urn[state], alpha]) / (alpha + urn.total())
                urn[state] += 1
            following = Counter()
            for oracle, p in histories.items():
                share = (state not in oracle) if shares is None else shares[state]
                following[oracle] += p * coloured
                given = (oracle.count(state) + gamma * share) / (len(oracle) + gamma)
                following[tuple(sorted((*oracle, state)))] += p * black * given
            histories = {oracle: p for oracle, p in following.items() if p > 0}
    return histories


def polya_walk_probability(path, balls):
    """The probability of a path's transitions, where `balls(state)` maps next states to first weights."""
    urns, probability = {}, 1.0
    for source, target in pairwise(path):
        urn = urns.setdefault(source, Counter(balls(source)))
        probability *= urn[target] / urn.total()
        urn[target] += 1
    return probability
