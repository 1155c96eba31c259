"""From a label per step to turns on the recording's clock."""

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats, Ints

_ROUNDING = 1e-6
_REACH = 0.3  # People take over in pauses, so a change that is found this near one belongs in it.


def make_turns(speech: Floats, spans: Floats, labels: Ints, pause: float, shortest: float) -> pd.DataFrame:
    """Share out all the speech among the steps' speakers, who are named in the order in which they first speak.

    Parameters
    ----------
    speech : (m, 2) sorted regions.
    spans, labels : (n, 2) and (n,), in the order of time.
    pause : a turn goes on across a gap of at most this many seconds.
    shortest : a shorter turn is given to a neighbour that is no further than `pause`, or else dropped.

    Examples
    --------
    >>> make_turns(np.array([[0.0, 4.0]]), np.array([[0.0, 2.0], [1.0, 4.0]]), np.array([5, 2]), 0.0, 0.0)
       start  end    speaker
    0    0.0  1.5  speaker_0
    1    1.5  4.0  speaker_1
    """
    (changes,) = np.nonzero(np.diff(labels))
    cuts = np.sort([_cut(speech, spans[i], spans[i + 1]) for i in changes]).round(3)
    owners = np.append(labels[changes], labels[-1] if len(labels) else 0)
    edges = np.union1d(speech.round(3), cuts)
    middles = (edges[:-1] + edges[1:]) / 2
    pieces = np.column_stack([edges[:-1], edges[1:], owners[np.searchsorted(cuts, middles)]])
    turns = _joined(pieces[np.searchsorted(speech.round(3).ravel(), middles) % 2 == 1], pause)
    while len(turns) and (lengths := turns[:, 1] - turns[:, 0]).min() < shortest - _ROUNDING:
        turns = _joined(_without(turns, int(lengths.argmin()), pause), pause)
    names = pd.array([f"speaker_{code}" for code in pd.factorize(turns[:, 2])[0]], dtype="str")
    return pd.DataFrame({"start": turns[:, 0], "end": turns[:, 1], "speaker": names})


def _cut(speech: Floats, before: Floats, after: Floats) -> float:
    """Where the speaker changes between two steps: in the longest pause nearby, or else halfway."""
    first = np.searchsorted(speech[1:, 0], before.mean() - _REACH)
    last = np.searchsorted(speech[:-1, 1], after.mean() + _REACH)
    if first < last:
        gap = first + np.argmax(speech[first + 1 : last + 1, 0] - speech[first:last, 1])
        return float(speech[gap, 1])
    return float(before[1] + after[0]) / 2


def _joined(turns: Floats, pause: float) -> Floats:
    """Rows of [start, end, speaker], with those joined that continue the one before."""
    if len(turns) == 0:
        return turns
    apart = (turns[1:, 2] != turns[:-1, 2]) | (turns[1:, 0] - turns[:-1, 1] > pause + _ROUNDING)
    result = turns[np.append(True, apart)]
    result[:, 1] = turns[np.append(apart, True), 1]
    return result


def _without(turns: Floats, short: int, pause: float) -> Floats:
    """The turns with one given to its nearer neighbour, or dropped if neither is within a pause."""
    gaps = np.concatenate([[np.inf], turns[1:, 0] - turns[:-1, 1], [np.inf]])[short : short + 2]
    if gaps.min() > pause + _ROUNDING:
        return np.delete(turns, short, axis=0)
    result = turns.copy()
    result[short, 2] = turns[short - 1 + 2 * gaps.argmin(), 2]
    return result
