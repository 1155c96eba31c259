"""The statistics that a posterior predictive check compares. They know nothing of emission families."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from hdphmm.arrays import Flags, Floats, Labels
from hdphmm.compiled import kernel
from hdphmm.data import Column, Sequences
from hdphmm.samplers.paths import expand_runs, run_lengths, visit_stops

_LAGS = (1, 5, 20)
_LEAST_STEPS = 10  # A state with fewer has no shape to speak of.
_LEAST_VISITS = 5
_FLEETING = 3  # The mean steps per visit below which a state is no regime.
_SYMBOLS = 8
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
        self.seen = {place: ~np.isnan(like.values[:, place]) for place in self.columns}
        owners = np.repeat(np.arange(like.n_sequences), np.diff(like.offsets))
        self.linked = {lag: owners[lag:] == owners[:-lag] for lag in _LAGS}
        self.commonest = {
            place: np.argsort(-np.bincount(like.values[self.seen[place], place].astype(int)), kind="stable")
            for place, column in self.columns.items()
            if column.symbols is not None
        }

    def of_values(self, values: Floats) -> Measured:
        """Statistics of the values alone."""
        for place, column in self.columns.items():
            measure = self._numbers if column.symbols is None else self._symbols
            for aspect, name, value in measure(values[:, place].copy(), place, column):
                yield Statistic(aspect, name, column.name), value

    def along_path(self, values: Floats, path: Labels) -> Measured:
        """Statistics of the values together with their states, none of which is taken for an outlier state."""
        residuals = []
        for place, column in self.columns.items():
            if column.symbols is None:
                own, used = _standardise(values[:, place].copy(), path, self.seen[place])
                residuals.append(own)
                squares = own * own
                pairs = self._pairs(used, 1) & (path[1:] == path[:-1])
                kurtosis = _kurtosis(squares, used)
                yield Statistic("tails", "kurtosis within states", column.name), kurtosis
                yield Statistic(*_OUTLIERS, column.name), kurtosis
                name = "lag 1 within states"
                yield Statistic("autocorrelation", name, column.name), _correlation(own, pairs, 1)
                centred = np.where(used, squares - 1.0, 0.0)
                yield (
                    Statistic("autocorrelation of squares", name, column.name),
                    _correlation(centred, pairs, 1),
                )
        if len(residuals) > 1:
            stacked = np.array(residuals)
            products = stacked @ stacked.T
            correlations = products / np.sqrt(np.outer(np.diag(products), np.diag(products)))
            strength = np.sqrt(np.mean(correlations[np.triu_indices(len(residuals), 1)] ** 2))
            yield Statistic("between columns", "correlation within states"), strength
        yield from self._dwell_times(path)

    def without_outlier_states(self, values: Floats, path: Labels) -> Labels:
        """The path with each visit to an outlier state given to the state before it.

        An HDP-HMM imitates heavy tails with such states: they last a step or two, and either spread widely
        around the larger state that they interrupt, or hold a mere handful of the steps of a lasting one.
        """
        places = [place for place, column in self.columns.items() if column.symbols is None]
        ends, states = run_lengths(path)
        sizes = np.bincount(states, np.diff(ends, prepend=0))
        lasting = sizes / np.bincount(states)
        if not places or lasting.min() >= _FLEETING:
            return path
        neighbours = np.zeros((len(sizes), len(sizes)))
        np.add.at(neighbours, (states[1:], states[:-1]), 1)
        hosts = ((neighbours + neighbours.T) * (sizes > sizes[:, None])).argmax(axis=1)
        moments = [_moments(values[:, place].copy(), path, self.seen[place])[1:] for place in places]
        means, variances = np.array(moments).transpose(1, 0, 2)
        around = ((means - means[:, hosts]) ** 2 / variances).mean(axis=0) < 1
        wide = np.log(variances / variances[:, hosts]).mean(axis=0) > np.log(2)
        handful = (sizes < _LEAST_STEPS) & (lasting[hosts] >= _LEAST_STEPS)
        outlying = ((lasting < _FLEETING) & (sizes < sizes[hosts]) & ((around & wide) | handful))[states]
        kept = np.maximum.accumulate(np.where(outlying, outlying.argmin(), np.arange(len(states))))
        return expand_runs(np.array([ends, states[kept]]))

    def outliers(self, values: Floats, path: Labels) -> Measured:
        """The tails along a path from `without_outlier_states`."""
        for place, column in self.columns.items():
            if column.symbols is None:
                own, used = _standardise(values[:, place].copy(), path, self.seen[place])
                squares = own * own
                yield Statistic(*_OUTLIERS, column.name), _kurtosis(squares, used)

    def _pairs(self, used: Flags, lag: int) -> Flags:
        """The steps that make a pair with the step `lag` later."""
        return self.linked[lag] & used[lag:] & used[:-lag]

    def _numbers(self, values: Floats, place: int, column: Column) -> Iterator[tuple[str, str, float]]:
        seen = self.seen[place]
        ordered = np.sort(values[seen])
        mean, deviation = ordered.mean(), ordered.std()
        scores = np.where(seen, (values - mean) / deviation, 0.0)
        squares = scores * scores
        yield "marginal", "mean", mean
        yield "marginal", "standard deviation", deviation
        yield "marginal", "skewness", squares @ scores / len(ordered)
        for share in (0.1, 0.5, 0.9):
            yield "marginal", f"{share:.0%} quantile", ordered[int(share * len(ordered))]
        yield "tails", "minimum", ordered[0]
        yield "tails", "maximum", ordered[-1]
        yield "tails", "kurtosis", squares @ squares / len(ordered)
        centred = np.where(seen, squares - 1.0, 0.0)
        for aspect, series in (("autocorrelation", scores), ("autocorrelation of squares", centred)):
            for lag in _LAGS:
                yield aspect, f"lag {lag}", _correlation(series, self._pairs(seen, lag), lag)

    def _symbols(self, values: Floats, place: int, column: Column) -> Iterator[tuple[str, str, float]]:
        seen, symbols = self.seen[place], column.symbols or ()
        codes = np.where(seen, values, 0).astype(np.int64)
        shares = np.bincount(codes[seen], minlength=len(symbols)) / seen.sum()
        for code in self.commonest[place][: min(_SYMBOLS, len(symbols) - 1)]:
            yield "marginal", f"share of {symbols[code]!r}", shares[code]
        yield "tails", "entropy", entr(shares).sum()
        for lag in _LAGS:
            pairs = self._pairs(seen, lag)
            earlier, later = codes[:-lag][pairs], codes[lag:][pairs]
            information = _entropy(earlier) + _entropy(later) - _entropy(earlier * len(symbols) + later)
            yield "autocorrelation", f"repeats at lag {lag}", (earlier == later).sum() / pairs.sum()
            yield "autocorrelation", f"information at lag {lag}", information if len(later) else np.nan

    def _dwell_times(self, path: Labels) -> Measured:
        stops = visit_stops(path, self.offsets)
        lengths, states = np.diff(stops, prepend=0), path[stops - 1]
        yield Statistic("dwell", "mean"), lengths.mean()
        yield Statistic("dwell", "share of one-step visits"), np.mean(lengths == 1)
        # Each state has its own mean, and a Markov chain's visits vary about as much as that mean.
        visits = np.bincount(states)[states]
        relative = (lengths * visits / np.bincount(states, lengths)[states])[visits >= _LEAST_VISITS]
        yield Statistic("dwell", "variation within states"), relative.std() if len(relative) else np.nan


@kernel
def _standardise(values: Floats, path: Labels, seen: Flags) -> tuple[Floats, Flags]:
    """Values less their state's mean, over its standard deviation, and where that is defined; 0 elsewhere."""
    sizes, means, variances = _moments(values, path, seen)
    result, used, scales = np.empty(len(path)), np.empty(len(path), np.bool_), np.zeros(len(sizes))
    for state in range(len(sizes)):
        if sizes[state] >= _LEAST_STEPS and variances[state] > 0:
            scales[state] = 1.0 / np.sqrt(variances[state])
    for step, state in enumerate(path):
        used[step] = seen[step] and scales[state] > 0
        result[step] = (values[step] - means[state]) * scales[state] if used[step] else 0.0
    return result, used


@kernel
def _moments(values: Floats, path: Labels, seen: Flags) -> tuple[Floats, Floats, Floats]:
    """Each state's number of values, their mean and their variance."""
    states = path.max() + 1
    sizes, means, variances = np.zeros(states), np.zeros(states), np.zeros(states)
    for step, state in enumerate(path):
        if seen[step]:
            sizes[state], means[state] = sizes[state] + 1.0, means[state] + values[step]
    for state in range(states):
        means[state] /= sizes[state]
    for step, state in enumerate(path):
        if seen[step]:
            variances[state] += (values[step] - means[state]) ** 2
    for state in range(states):
        variances[state] /= sizes[state]
    return sizes, means, variances


@kernel
def _correlation(centred: Floats, pairs: Flags, lag: int) -> float:
    product = earlier = later = 0.0
    for step in range(len(pairs)):
        if pairs[step]:
            one, other = centred[step], centred[np.uint64(step + lag)]
            product, earlier, later = product + one * other, earlier + one * one, later + other * other
    return product / np.sqrt(earlier * later)


def _entropy(codes: np.ndarray) -> float:
    return entr(np.unique(codes, return_counts=True)[1] / len(codes)).sum()


def _kurtosis(squares: Floats, used: Flags) -> float:
    return float(squares @ squares / np.count_nonzero(used))
