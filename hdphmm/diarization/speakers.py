"""Fit a recording, and turn the drawn states into speakers."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import cut_tree, ward
from scipy.spatial.distance import cdist

from hdphmm.arrays import Floats, Ints, Seed
from hdphmm.diarization.recording import Recording
from hdphmm.errors import DataError, FitWarning
from hdphmm.model import HDPHMM
from hdphmm.models.emissions import Mixture
from hdphmm.posterior.alignment import match_labels, most_typical
from hdphmm.posterior.labelled import evenly_spaced
from hdphmm.posterior.result import Posterior
from hdphmm.samplers.paths import run_lengths

_MOST_CHUNKS = 3_000


class Speakers(NamedTuple):
    """Each step's speaker, the number of speakers in each draw, and the fit, if one was needed."""

    labels: Ints
    counts: Ints
    posterior: Posterior | None


def find_speakers(
    recording: Recording, exactly: int | None, most: int | None, seed: Seed, progress: bool
) -> Speakers:
    """Label each step by a vote among the draws that have the commonest number of speakers."""
    points, least = recording.points, recording.least_run
    present = int(len(recording.speech) > 0)
    if present and (exactly or 1) > 1 and (points is None or len(points) < least * (exactly or 1)):
        raise DataError(
            f"There is too little speech to tell {exactly} speakers apart: each needs over a second."
        )
    if points is None:
        return Speakers(np.zeros(len(recording.spans), np.int64), np.array([present]), None)
    posterior = _fit(recording.model, points, seed=seed, progress=progress)
    paths = np.array([group_states(path, recording, exactly or most) for path in _paths(posterior)])
    counts = paths.max(axis=1) + 1
    if exactly is not None and np.bincount(counts).argmax() < exactly:
        posterior = _fit_exactly(recording.model, points, exactly, least, seed=seed, progress=progress)
        paths = _paths(posterior)
        counts = np.full(len(paths), exactly)
    usual = counts == np.bincount(counts).argmax()
    return Speakers(_vote(paths[usual]), counts if exactly is None else counts[usual], posterior)


def _fit(model: HDPHMM, points: Floats, **options: Any) -> Posterior:
    with warnings.catch_warnings():
        # Advice on sampling is of no use here: chains that disagree show in the number of speakers.
        warnings.filterwarnings("ignore", "(?!Interrupted)", FitWarning)
        return model.fit(points, chains=4, warmup=30, draws=25, thin=2, **options)


def _fit_exactly(model: HDPHMM, points: Floats, count: int, least: int, **options: Any) -> Posterior:
    """A fit of `count` states, started from Ward's clustering of short chunks.

    The most typical chunk of each cluster keeps its label, so that no state can empty.
    """
    chunks = np.arange(len(points)) * min(len(points) // least, _MOST_CHUNKS) // len(points)
    means = _means(points, chunks)
    clusters = cut_tree(ward(means), [count]).ravel()
    distances = cdist(means, _means(means, clusters))
    distances[clusters[:, None] != np.arange(count)] = np.inf
    known = np.where(np.isin(chunks, distances.argmin(axis=0)), clusters[chunks], -1)
    if isinstance(model.emission, Mixture):
        # One mixture could take over two similar voices, and leave the other state only its chunk.
        model = replace(model, emission=replace(model.emission, truncation=1))
    settings = {"sampler": "weak-limit", "truncation": count, "split_merge": False}
    return _fit(
        replace(model, gamma=float(count)), points, init=clusters[chunks], known=known, **settings, **options
    )


def _paths(posterior: Posterior) -> Ints:
    return np.concatenate(posterior.paths()).astype(np.int64)


def group_states(path: Ints, recording: Recording, most: int | None) -> Ints:
    """Join the states of one path into speakers, numbered from 0 with no gaps.

    A state that never lasts `least_run` steps is no speaker, and each of its steps goes to the nearest that is.
    Then states join that are too close to be different voices, and then by Ward's rule until `most` are left.
    """
    points = recording.points
    assert points is not None
    ends, states = run_lengths(path.astype(np.int32))
    lengths = np.diff(ends, prepend=0)
    lasting = np.unique(states[lengths >= min(recording.least_run, lengths.max())])
    kept = np.isin(path, lasting)
    path = np.where(kept, path, lasting[cdist(points, _means(points[kept], path[kept])).argmin(axis=1)])
    while True:
        path = np.unique(path, return_inverse=True)[1]
        sizes = np.bincount(path)
        noise = 1 / sizes + 1 / sizes[:, None]
        separations = [_separations(scaled, path, noise) for scaled in recording.yardsticks]
        costs = np.min(separations, axis=0)
        if costs.min() >= 1:
            if most is None or len(sizes) <= most:
                return path
            costs = separations[0] / noise
        one, other = np.unravel_index(costs.argmin(), costs.shape)
        path = np.where(path == one, other, path)


def _separations(points: Floats, path: Ints, noise: Floats) -> Floats:
    """The squared distances between states' means, less what chance alone adds. The diagonal is infinite."""
    means = _means(points, path)
    distances = cdist(means, means, "sqeuclidean") - noise * ((points - means[path]) ** 2).sum(axis=1).mean()
    return np.asarray(distances + np.diag(np.full(len(means), np.inf)))


def _means(points: Floats, labels: Ints) -> Floats:
    return pd.DataFrame(points).groupby(labels).mean().to_numpy()


def _vote(paths: Ints) -> Ints:
    """The commonest label of each step, once the paths are matched to a typical one."""
    runs = [run_lengths(path.astype(np.int32)) for path in paths]
    reference = most_typical([runs[i] for i in evenly_spaced(len(runs), 16)])
    steps, count = np.arange(paths.shape[1]), paths.max() + 1
    votes = np.zeros((len(steps), 2 * count))
    for path, own in zip(paths, runs, strict=True):
        votes[steps, match_labels(own, reference, 0)[path]] += 1
    return np.asarray(votes[:, :count].argmax(axis=1))
