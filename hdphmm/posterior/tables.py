"""The posterior as tables."""

from numbers import Real

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats, Labels
from hdphmm.data import Sequences
from hdphmm.errors import ModelError
from hdphmm.posterior.alignment import overlap, state_sizes
from hdphmm.posterior.labelled import LabelledDraws, evenly_spaced
from hdphmm.samplers.paths import visit_stops

_MOST_DRAWS = 1_000
_MOST_CELLS = 2**24


def segment_table(data: Sequences, states: Labels) -> pd.DataFrame:
    """A row per run of one state within one sequence."""
    stops = visit_stops(states, data.offsets)
    starts = np.append(0, stops[:-1])
    owners = np.searchsorted(data.offsets, starts, side="right") - 1
    index = data.joined_index()
    table = pd.DataFrame(
        {
            "state": states[starts],
            "start": list(index[starts]),
            "end": list(index[stops - 1]),
            "steps": stops - starts,
        }
    )
    if data.n_sequences > 1:
        table.insert(0, "sequence", [data.names[owner] for owner in owners])
    return table


def state_table(labelled: LabelledDraws, level: float) -> pd.DataFrame:
    """A row per regime: the median and a central interval of its occupancy, dwell time and parameters."""
    problem, chosen = labelled.run.problem, evenly_spaced(len(labelled.draws), _MOST_DRAWS)
    draws, each = zip(*map(labelled.by_regime, chosen), strict=True)
    labels, steps = np.concatenate(each), np.concatenate([state_sizes(draw.runs) for draw in draws])
    leaving = 1.0 - np.concatenate([draw.transitions.diagonal()[:-1] for draw in draws])
    quantities = {"occupancy": steps / len(problem.data), "dwell": 1.0 / np.maximum(leaving, 1e-16)}
    quantities |= problem.family.describe(np.concatenate([draw.parameters for draw in draws]))
    values = np.column_stack(list(quantities.values()))
    angles = [name.partition("[")[0] in problem.family.angles for name in quantities]
    rows = [interval(_unwrapped(values[labels == own], angles), level).T.ravel() for own in labelled.regimes]
    columns = [name + suffix for name in quantities for suffix in ("", " low", " high")]
    table = pd.DataFrame(np.array(rows), pd.Index(labelled.regimes, name="state"), columns)
    presence = np.bincount(labels, minlength=labelled.decoder.labels)[labelled.regimes] / len(chosen)
    table = pd.concat([table, pd.Series(presence, table.index, name="presence")], axis=1)
    if problem.known_names:
        table.insert(0, "known as", pd.Series(problem.known_names, dtype=object))
    return table


def _unwrapped(values: Floats, angles: list[bool]) -> Floats:
    """Draws (n, quantities) with each angle within half a turn of a central draw, so that its interval is an arc."""
    for column in np.flatnonzero(angles) if len(values) else ():
        turns = np.exp(1j * values[:, column])
        centre = np.argmax((turns * turns.sum().conj()).real)
        values[:, column] = values[centre, column] + np.angle(turns / turns[centre])
    return values


def transition_table(labelled: LabelledDraws, level: float) -> pd.DataFrame:
    """A row per pair of regimes: the mean and a central interval of the probability of that move.

    A draw without the first state is left out, and one without the second counts as 0.
    """
    regimes, chosen = labelled.regimes, evenly_spaced(len(labelled.draws), _MOST_DRAWS)
    rows: dict[int, list[Floats]] = {regime: [] for regime in regimes.tolist()}
    for draw, labels in map(labelled.by_regime, chosen):
        moves = np.zeros((len(labels), labelled.decoder.labels))
        moves[:, labels] = draw.transitions[:-1, :-1]
        for label, row in zip(labels.tolist(), moves[:, regimes], strict=True):
            rows.get(label, []).append(row)
    parts = [_mean_and_interval(np.reshape(own, (-1, len(regimes))), level) for own in rows.values()]
    index = pd.MultiIndex.from_product([regimes, regimes], names=["from", "to"])
    return pd.DataFrame(np.concatenate(parts), index, ["probability", "low", "high"])


def usage_table(labelled: LabelledDraws, level: float) -> pd.DataFrame:
    """A row per sequence and regime: the mean and a central interval of its share of the sequence's steps."""
    data, regimes = labelled.run.problem.data, labelled.regimes
    cells = data.n_sequences * len(regimes)
    chosen = evenly_spaced(len(labelled.draws), int(np.clip(_MOST_CELLS // cells, 40, _MOST_DRAWS)))
    sequences = np.array([data.offsets[1:], np.arange(data.n_sequences)], np.int32)
    shares = np.empty((len(chosen), cells))
    for own, (draw, labels) in zip(shares, map(labelled.by_regime, chosen), strict=True):
        steps = np.zeros((labelled.decoder.labels, data.n_sequences))
        steps[labels] = overlap(draw.runs, sequences)
        own[:] = (steps[regimes] / np.diff(data.offsets)).T.ravel()
    names = pd.Index(data.names, tupleize_cols=False).repeat(len(regimes))
    index = pd.MultiIndex.from_arrays(
        [names, np.tile(regimes, data.n_sequences)], names=["sequence", "state"]
    )
    table = pd.DataFrame(_mean_and_interval(shares, level), index, ["share", "low", "high"])
    return table.assign(presence=(shares > 0).mean(axis=0))


def _mean_and_interval(values: Floats, level: float) -> Floats:
    """(draws, n) values as n rows of mean, lower and upper end. Means, unlike medians, add up."""
    ends = interval(values, level)
    if len(values):
        ends[0] = values.mean(axis=0)
    return ends.T


def interval(values: Floats, level: float, drawn: bool = False) -> Floats:
    """The median, lower and upper end along the first axis, (3, ...); NaN if there are no values.

    With `drawn`, each is one of the values, so that counts stay whole.
    """
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ModelError(f"level must be between 0 and 1, such as 0.9, not {level!r}.")
    if len(values) == 0:
        return np.full((3, *values.shape[1:]), np.nan)
    return np.quantile(
        values, [0.5, 0.5 - level / 2, 0.5 + level / 2], axis=0, method="inverted_cdf" if drawn else "linear"
    )
