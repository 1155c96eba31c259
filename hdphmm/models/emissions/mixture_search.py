"""What warm-up needs of mixtures: merging two states' components, and dividing a state's rows afresh.

None of this is exact. Layouts are those of `MixtureFamily`.
"""

from typing import TYPE_CHECKING

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaln

from hdphmm.arrays import Floats, Labels
from hdphmm.models.emissions.family import Statistics

if TYPE_CHECKING:
    from hdphmm.models.emissions.mixture import MixtureFamily

_REFINEMENTS = 3


def _scores(family: MixtureFamily, components: Statistics, prior: Floats) -> Floats:
    """What each component's statistics (n, any) add to their state's log marginal, but for the surprise."""
    counts, base = components[:, 0].astype(float), np.ascontiguousarray(components[:, 2:])
    return family.base.log_marginal(base, prior) + gammaln(counts + family.share) - gammaln(family.share)


def _joining_gains(family: MixtureFamily, first: Statistics, second: Statistics, prior: Floats) -> Floats:
    """The gain (C, C) from joining each component of one state to each of another; 0 if either is empty."""
    one, other = (np.flatnonzero(part[:, 0] > 0) for part in (first, second))
    joined = (first[one, None] + second[other]).reshape(-1, first.shape[1])
    scores = _scores(family, np.concatenate([first[one], second[other], joined]), prior)
    left, right, both = np.split(scores, [len(one), len(one) + len(other)])
    gains = np.zeros((len(first), len(second)))
    gains[np.ix_(one, other)] = both.reshape(len(one), len(other)) - left[:, None] - right
    return gains


def pool(family: MixtureFamily, first: Statistics, second: Statistics, prior: Floats) -> Statistics:
    """Each pair's better merger: their components matched one to one, or all joined in one.

    A component that is matched with an empty one stays as it is, so two Gaussians can become one mixture.
    """
    shape = (len(first), family.components, -1)
    matched, joined = first.reshape(shape).copy(), (0 * first).reshape(shape)
    for own, other in zip(matched, second.reshape(shape), strict=True):
        own += other[linear_sum_assignment(_joining_gains(family, own, other, prior), maximize=True)[1]]
    joined[:, 0] = matched.sum(axis=1)
    joined[:, 0, 1] = 0.0  # With one component, no assignment is a surprise.
    apart, whole = matched.reshape(len(first), -1), joined.reshape(len(first), -1)
    better = family.log_marginal(whole, prior) > family.log_marginal(apart, prior)
    return np.where(better[:, None], whole, apart)


def regroup(
    family: MixtureFamily, rows: Floats, path: Labels, prior: Floats, rng: np.random.Generator
) -> None:
    """In every state, try joining the two closest components, and then cutting some in two.

    Sweeps alone are slow to empty a component, and in many dimensions never fill one.
    """
    states = int(path.max()) + 1
    statistics = family.statistics(rows, path, states)
    for change in (_join_closest, _cut_some):
        trial = rows.copy()
        for state, components in enumerate(statistics.reshape(states, family.components, -1)):
            steps = np.flatnonzero((path == state) & (rows[:, -1] >= 0))
            trial[steps, -1] = change(family, rows[steps], components, prior, rng)
        for _ in range(_REFINEMENTS):
            family.augment(trial, path, family.estimate(family.statistics(trial, path, states), prior), rng)
        family.adopt_where_better(rows, trial, path, statistics, prior)


def _join_closest(
    family: MixtureFamily, rows: Floats, components: Statistics, prior: Floats, rng: np.random.Generator
) -> Floats:
    """One state's assignments with two components joined: those that lose least for each of their rows."""
    counts = components[:, 0].astype(float)
    pairs = np.argwhere(np.triu(np.outer(counts, counts), 1))
    if len(pairs) == 0:
        return rows[:, -1]
    gains = _joining_gains(family, components, components, prior)[tuple(pairs.T)]
    one, other = pairs[np.argmax(gains / counts[pairs].min(axis=1))]
    return np.where(rows[:, -1] == other, one, rows[:, -1])


def _cut_some(
    family: MixtureFamily, rows: Floats, components: Statistics, prior: Floats, rng: np.random.Generator
) -> Floats:
    """One state's assignments with some large components cut across their longest axis, into empty ones."""
    counts, assigned = components[:, 0].astype(float), rows[:, -1].copy()
    largest = np.argsort(-counts * rng.random(len(counts)))[: rng.integers(1, len(counts) + 1)]
    points = family.base.points(np.ascontiguousarray(rows[:, :-2]))
    for source, target in zip(largest[counts[largest] > 1], np.flatnonzero(counts == 0), strict=False):
        steps = np.flatnonzero(assigned == source)
        centred = points[steps] - points[steps].mean(axis=0)
        assigned[steps[centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1] > 0]] = target
    return assigned
