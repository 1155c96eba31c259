"""Coordinates in which one speaker's steps have unit variance, found from the recording alone.

Steps that are close in time nearly always have the same speaker, so their differences show how one speaker
varies, with no need for labels or pretrained weights.
"""

import numpy as np
from scipy import linalg
from scipy.spatial import KDTree

from hdphmm.arrays import Floats

_TRIMMINGS = 4
_INTONATION, _LEAST_INTONATION = 3.0, 0.15
_USUAL_COMPONENTS, _MOST_COMPONENTS = 8, 32


def project_voices(features: Floats) -> Floats:
    """Whiten the features of `voice_steps`, and discount what follows the pitch."""
    centred = features - features.mean(axis=0)
    # Neighbouring steps often share a vowel, and the next but one does not.
    changes = (centred[2:] - centred[:-2]) / np.sqrt(2)
    within = _without_speaker_changes(changes, centred)
    # Intonation moves more slowly than these differences can see, and takes the spectrum with it.
    sizes = np.abs(changes[:, -1])
    usual = changes[sizes <= np.quantile(sizes, 0.8)]
    slopes = linalg.lstsq(usual[:, -1:], usual)[0]
    within += np.maximum(_INTONATION * _deviation(sizes), _LEAST_INTONATION) ** 2 * slopes.T @ slopes
    return np.asarray(centred @ _directions(centred, within)[1])


def project_embeddings(vectors: Floats, lag: int, whole_turns: bool) -> Floats:
    """Whiten the leading principal components of embeddings. Windows `lag` rows apart do not overlap.

    Eight are kept: fewer in a short table, and more if over six of them tell speakers apart. If rows
    are `whole_turns`, the next one is another speaker, so each is compared with the most similar instead.
    """
    left, sizes, _ = linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    most = max(1, min(_MOST_COMPONENTS, len(vectors) // (10 * lag)))
    components = (left * sizes)[:, :most]
    if whole_turns:
        nearest = np.asarray(KDTree(components).query(components, 2)[1])[:, 1]
        changes = (components - components[nearest]) / np.sqrt(2)
    else:
        changes = (components[lag:] - components[:-lag]) / np.sqrt(2)
    lasting = np.count_nonzero(components.var(axis=0) > 3 * _deviation(changes) ** 2)
    kept = slice(max(_USUAL_COMPONENTS, lasting + 2))
    within = _without_speaker_changes(changes[:, kept], components[:, kept])
    return np.asarray(components[:, kept] @ _directions(components[:, kept], within)[1])


def _without_speaker_changes(changes: Floats, centred: Floats) -> Floats:
    """The covariance of the changes, less those that leap along a direction in which speakers differ."""
    within = _covariance(changes)
    for _ in range(_TRIMMINGS):
        ratios, directions = _directions(centred, within)
        leaps = np.abs(changes @ directions[:, :6][:, ratios[:6] > 1.5])
        within = _covariance(changes[(leaps <= 2.5 * _deviation(leaps)).all(axis=1)])
    return within


def _covariance(changes: Floats) -> Floats:
    """The second moments, shrunk towards their diagonal as if by one more row for each column."""
    (count, size), products = changes.shape, changes.T @ changes
    return np.asarray(
        (count * products + size * np.diag(products.diagonal())) / ((count + size) * max(count, 1))
    )


def _directions(centred: Floats, within: Floats) -> tuple[Floats, Floats]:
    """The ratios of total variance to that within a speaker, largest first, and their directions as columns."""
    total = centred.T @ centred / len(centred)
    # A feature that never changes within a speaker must not be stretched without limit.
    least = 1e-4 * total.diagonal() + 1e-12 * (total.trace() or 1.0)
    ratios, directions = linalg.eigh(total, within + np.diag(least))
    return ratios[::-1], directions[:, ::-1]


def _deviation(changes: Floats) -> Floats:
    """Each column's standard deviation about 0, as a median estimates it."""
    return np.asarray(1.48 * np.median(np.abs(changes), axis=0))
