"""The statistics that a posterior predictive check compares. They know nothing of emission families."""

import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from hdphmm.arrays import Flags, Floats, Labels
from hdphmm.compiled import inner, kernel
from hdphmm.data import Sequences
from hdphmm.posterior.alignment import state_sizes
from hdphmm.samplers.paths import expand_runs, run_lengths, visit_stops

_LAGS = (1, 5, 20)
_LEAST_STEPS = 10  # A state with fewer has no shape to speak of.
_LEAST_VISITS = 5
_FLEETING = 3  # The mean steps per visit below which a state is no regime.
_SYMBOLS = 8
_SERIAL = ("autocorrelation", "autocorrelation of squares")
_OUTLIERS = ("outliers", "kurtosis within lasting states")


class Statistic(NamedTuple):
    """What a number measures: its aspect of the data, its name, and its column, or "" for none."""

    aspect: str
    name: str
    column: Hashable = ""


Measured = Iterator[tuple[Statistic, float]]


class Statistics:
    """Measures series that are shaped like the data, and lack the cells that the data lack. NaN is undefined."""

    def __init__(self, like: Sequences, modelled: Flags) -> None:
        self.offsets = like.offsets
        self.columns = {int(place): like.columns[place] for place in np.flatnonzero(modelled)}
        self.sequences = np.array([like.offsets[1:], np.zeros(like.n_sequences)], np.int32)
        self.numbers = [place for place, column in self.columns.items() if column.symbols is None]
        self.commonest = {
            place: np.argsort(-np.bincount(codes[codes >= 0].astype(int)), kind="stable")
            for place, codes in enumerate(like.values.T)
            if like.columns[place].symbols is not None
        }

    def of_values(self, values: Floats) -> Measured:
        """Statistics of the values alone."""
        for place, column in self.columns.items():
            own = values[:, place].copy()
            measured = self._numbers(own) if column.symbols is None else self._symbols(own, place)
            for aspect, name, value in measured:
                yield Statistic(aspect, name, column.name), value

    def along_path(self, values: Floats, path: Labels) -> Measured:
        """Statistics of the values together with their states, none of which is taken for an outlier state."""
        visits, residuals = self._visits(path), np.empty((len(self.numbers), len(path)))
        for place, scores in zip(self.numbers, residuals, strict=True):
            scores[:], name = values[:, place], self.columns[place].name
            groups, _, kurtosis = _standardise(scores, visits, _LEAST_STEPS)
            yield Statistic("tails", "kurtosis within states", name), kurtosis
            yield Statistic(*_OUTLIERS, name), kurtosis
            for aspect, value in zip(_SERIAL, _correlations(scores, groups, 1), strict=True):
                yield Statistic(aspect, "lag 1 within states", name), value
        if len(residuals) > 1:
            products = residuals @ residuals.T
            correlations = products / np.sqrt(np.outer(np.diag(products), np.diag(products)))
            strength = np.sqrt(np.mean(correlations[np.triu_indices(len(residuals), 1)] ** 2))
            yield Statistic("between columns", "correlation within states"), strength
        yield from _dwell_times(visits)

    def without_outlier_states(self, values: Floats, path: Labels) -> Labels:
        """The path with each visit to an outlier state given to the state before it.

        An HDP-HMM imitates heavy tails with such states: they last a step or two, and either spread widely
        around the larger state that they interrupt, or hold a mere handful of the steps of a lasting one.
        """
        ends, states = runs = run_lengths(path)
        sizes = state_sizes(runs)
        lasting = sizes / np.bincount(states)
        if not self.numbers or lasting.min() >= _FLEETING:
            return path
        neighbours = np.zeros((len(sizes), len(sizes)))
        np.add.at(neighbours, (states[1:], states[:-1]), 1)
        hosts = ((neighbours + neighbours.T) * (sizes > sizes[:, None])).argmax(axis=1)
        moments = [_moments(values[:, place].copy(), runs)[1:] for place in self.numbers]
        means, variances = np.array(moments).transpose(1, 0, 2)
        around = ((means - means[:, hosts]) ** 2 / variances).mean(axis=0) < 1
        wide = np.log(variances / variances[:, hosts]).mean(axis=0) > np.log(2)
        handful = (sizes < _LEAST_STEPS) & (lasting[hosts] >= _LEAST_STEPS)
        outlying = ((lasting < _FLEETING) & (sizes < sizes[hosts]) & ((around & wide) | handful))[states]
        kept = np.maximum.accumulate(np.where(outlying, outlying.argmin(), np.arange(len(states))))
        return expand_runs(np.array([ends, states[kept]]))

    def outliers(self, values: Floats, path: Labels) -> Measured:
        """The tails along a path from `without_outlier_states`."""
        visits = self._visits(path)
        for place in self.numbers:
            kurtosis = _standardise(values[:, place].copy(), visits, _LEAST_STEPS)[2]
            yield Statistic(*_OUTLIERS, self.columns[place].name), kurtosis

    def _visits(self, path: Labels) -> Labels:
        """The path as `run_lengths` has it, but with no run that crosses between sequences."""
        stops = visit_stops(path, self.offsets)
        return np.array([stops, path[stops - 1]], np.int32)

    def _numbers(self, values: Floats) -> Iterator[tuple[str, str, float]]:
        (size,), (mean,), (variance,) = _moments(values, self.sequences)
        ordered = np.sort(values)  # Missing values go last.
        groups, skewness, kurtosis = _standardise(values, self.sequences, 1)
        yield "marginal", "mean", mean
        yield "marginal", "standard deviation", np.sqrt(variance)
        yield "marginal", "skewness", skewness
        for share in (0.1, 0.5, 0.9):
            yield "marginal", f"{share:.0%} quantile", ordered[int(share * size)]
        yield "tails", "minimum", ordered[0]
        yield "tails", "maximum", ordered[int(size) - 1]
        yield "tails", "kurtosis", kurtosis
        for lag in _LAGS:
            for aspect, value in zip(_SERIAL, _correlations(values, groups, lag), strict=True):
                yield aspect, f"lag {lag}", value

    def _symbols(self, values: Floats, place: int) -> Iterator[tuple[str, str, float]]:
        seen, symbols = ~np.isnan(values), self.columns[place].symbols or ()
        codes = np.where(seen, values, 0).astype(np.int64)
        owners = np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))
        shares = np.bincount(codes[seen], minlength=len(symbols)) / seen.sum()
        for code in self.commonest[place][: min(_SYMBOLS, len(symbols) - 1)]:
            yield "marginal", f"share of {symbols[code]!r}", shares[code]
        yield "tails", "entropy", entr(shares).sum()
        for lag in _LAGS:
            pairs = (owners[lag:] == owners[:-lag]) & seen[lag:] & seen[:-lag]
            earlier, later = codes[:-lag][pairs], codes[lag:][pairs]
            information = _entropy(earlier) + _entropy(later) - _entropy(earlier * len(symbols) + later)
            yield "autocorrelation", f"repeats at lag {lag}", (earlier == later).sum() / pairs.sum()
            yield "autocorrelation", f"information at lag {lag}", information if len(later) else np.nan


def _dwell_times(visits: Labels) -> Measured:
    lengths, states = np.diff(visits[0], prepend=0), visits[1]
    yield Statistic("dwell", "mean"), lengths.mean()
    yield Statistic("dwell", "share of one-step visits"), np.mean(lengths == 1)
    # Each state has its own mean, and a Markov chain's visits vary about as much as that mean.
    count = np.bincount(states)[states]
    relative = (lengths * count / np.bincount(states, lengths)[states])[count >= _LEAST_VISITS]
    yield Statistic("dwell", "variation within states"), relative.std() if len(relative) else np.nan


@inner
def _steps(runs: Labels, run: int) -> range:
    return range(np.uint64(runs[0, run - 1] if run else 0), np.uint64(runs[0, run]))


@kernel
def _moments(values: Floats, runs: Labels) -> tuple[Floats, Floats, Floats]:
    """Each state's number of values that are not NaN, their mean and their variance."""
    states = runs[1].max() + 1
    sizes, means, variances = np.zeros(states), np.zeros(states), np.zeros(states)
    for run, state in enumerate(runs[1]):
        size, total = 0, 0.0
        for step in _steps(runs, run):
            seen = not math.isnan(values[step])
            size, total = size + seen, total + (values[step] if seen else 0.0)
        sizes[state], means[state] = sizes[state] + size, means[state] + total
    for state in range(states):
        means[state] /= sizes[state]
    for run, state in enumerate(runs[1]):
        mean, total = means[state], 0.0
        for step in _steps(runs, run):
            total += 0.0 if math.isnan(values[step]) else (values[step] - mean) ** 2
        variances[state] += total / sizes[state]
    return sizes, means, variances


@kernel
def _standardise(values: Floats, runs: Labels, least: int) -> tuple[Labels, float, float]:
    """Replace values with their standard scores in their states, or 0 if missing or among fewer than `least`.

    Gives each step's run, or -1 where it has no score, and the scores' skewness and kurtosis.
    """
    (sizes, means, variances), groups = _moments(values, runs), np.empty(len(values), np.int32)
    count, cubes, fourths = 0, 0.0, 0.0
    for run, state in enumerate(runs[1]):
        mean, scale = means[state], 1.0 / np.sqrt(variances[state])
        usable = sizes[state] >= least and 0.0 < scale < np.inf
        for step in _steps(runs, run):
            used = usable & (not math.isnan(values[step]))
            values[step] = score = (values[step] - mean) * scale if used else 0.0
            groups[step] = run if used else -1
            count, cubes, fourths = count + used, cubes + score**3, fourths + score**4
    return groups, cubes / count, fourths / count


@kernel
def _correlations(scores: Floats, groups: Labels, lag: int) -> tuple[float, float]:
    """The correlation of scores `lag` steps apart within a run, and that of their squares."""
    xy = xx = yy = uv = uu = vv = 0.0
    for step in range(len(scores) - lag):
        later = np.uint64(step + lag)
        paired = 1.0 * ((groups[step] == groups[later]) & (groups[step] >= 0))
        x, y = paired * scores[step], paired * scores[later]
        u, v = x * x - paired, y * y - paired
        xy, xx, yy, uv, uu, vv = xy + x * y, xx + x * x, yy + y * y, uv + u * v, uu + u * u, vv + v * v
    return xy / np.sqrt(xx * yy), uv / np.sqrt(uu * vv)


def _entropy(codes: np.ndarray) -> float:
    dense = codes.max(initial=0) < 4 * len(codes)
    return entr((np.bincount(codes) if dense else np.unique(codes, return_counts=True)[1]) / len(codes)).sum()
