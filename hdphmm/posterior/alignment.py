"""Common labels for draws whose own labels are arbitrary."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from hdphmm.arrays import Floats, Ints, Labels
from hdphmm.compiled import kernel


@kernel
def overlap(runs: Labels, others: Labels) -> Floats:
    """The steps that each state of one run-length path shares with each of another's."""
    shared = np.zeros((runs[1].max() + 1, others[1].max() + 1))
    i = j = start = 0
    while i < runs.shape[1]:
        stop = min(runs[0, i], others[0, j])
        shared[runs[1, i], others[1, j]] += stop - start
        i, j, start = i + (runs[0, i] == stop), j + (others[0, j] == stop), stop
    return shared


def state_sizes(runs: Labels) -> Floats:
    """The steps in each state of a run-length path."""
    return overlap(runs, np.array([runs[0, -1:], [0]], np.int32))[:, 0]


def agreement(runs: Labels, others: Labels) -> float:
    """The share of steps on which two paths agree, under the best one-to-one matching of labels."""
    shared = overlap(runs, others)
    return float(shared[linear_sum_assignment(shared, maximize=True)].sum() / runs[0, -1])


def most_typical(paths: Sequence[Labels]) -> Labels:
    """The path that agrees best with the others, less a little for each state, so that fleeting ones lose."""
    scores = [np.mean([agreement(path, other) for other in paths]) - 0.002 * path[1].max() for path in paths]
    return paths[int(np.argmax(scores))]


def match_labels(runs: Labels, reference: Labels, pinned: int) -> Ints:
    """A distinct label for each state of a path: the reference's that it overlaps most, one to one.

    The first `pinned` states keep their labels. States with no partner follow the reference's, largest first.
    """
    shared = overlap(runs, reference)
    if pinned:
        shared[range(pinned), range(pinned)] += runs[0, -1]
    own, partners = linear_sum_assignment(shared, maximize=True)
    if len(own) == len(shared) and shared[own, partners].all():
        return partners
    labels = np.full(len(shared), -1)
    labels[own] = np.where(shared[own, partners] > 0, partners, -1)
    (left,) = (labels < 0).nonzero()
    labels[left[np.argsort(-shared[left].sum(axis=1), kind="stable")]] = shared.shape[1] + np.arange(
        len(left)
    )
    return labels


def order_of_appearance(states: Labels, labels: int, pinned: int) -> Ints:
    """A new number for each label: pinned ones, then those in `states` as they first appear, then the rest."""
    changes = states[np.flatnonzero(np.diff(states, prepend=-1))]
    appearance = np.arange(labels) + len(changes)
    np.minimum.at(appearance, changes, np.arange(len(changes)))
    appearance[:pinned] = -1
    appearance[-1] = len(changes) + labels  # The label of a state not yet seen stays last.
    return np.argsort(np.argsort(appearance, kind="stable"))
