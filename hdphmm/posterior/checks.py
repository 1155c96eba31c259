"""Posterior predictive checks: do series simulated from the fit look like the data?"""

import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats, Labels, Seed
from hdphmm.data import Sequences
from hdphmm.data.sequences import listing
from hdphmm.errors import ModelError
from hdphmm.options import require_count
from hdphmm.posterior.check_statistics import Statistic, Statistics
from hdphmm.posterior.covariates import covariate_columns
from hdphmm.posterior.new_data import Training
from hdphmm.posterior.replicates import Replicate, as_data, new_walker, replicates, spread_over
from hdphmm.posterior.tables import interval
from hdphmm.posterior.threads import in_order, thread_count
from hdphmm.samplers.memory import require_memory
from hdphmm.samplers.paths import expand_runs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Row = dict[Statistic, float]

FALSE_ALARMS = 0.05
"""The chance of a flag that is shared out among the statistics."""

LEAST_DRAWS, _USUAL_DRAWS, _MOST_DRAWS = 40, 400, 100_000
_CELLS, _CELLS_AT_ONCE = 10_000_000, 2**24
_ADVICE = {
    "marginal": "The values' distribution is off: try another family, or transform the data.",
    "tails": "The tails are off: if the data's are heavier, try StudentT() or Mixture().",
    "outliers": "Lasting states have heavy tails, which wide states of a step or two may be imitating: try "
    "StudentT() or Mixture().",
    "autocorrelation": "Steps depend on each other in a way that the states miss: for numbers, try AutoRegressive(), "
    "or a higher order.",
    "autocorrelation of squares": "Large values cluster in a way that the states miss.",
    "between columns": "Columns are related within a state: try a full covariance.",
    "dwell": "Visits do not last as a Markov chain's do, so trust the states more than their forecast durations.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """The result of `Posterior.check`. Printing it gives the verdict.

    Attributes
    ----------
    observed, replicated : (draw, statistic) arrays
        Each statistic of the data and of a replicate. For the data it varies only if it involves the states.
    """

    statistics: tuple[Statistic, ...]
    observed: Floats
    replicated: Floats
    likelihood_weight: float

    @cached_property
    def p_values(self) -> Floats:
        """Each statistic's two-sided posterior predictive p-value."""
        return np.array([p_value(gaps[~np.isnan(gaps)]) for gaps in (self.replicated - self.observed).T])

    @property
    def threshold(self) -> float:
        """The p-value below which a statistic is flagged."""
        return FALSE_ALARMS / len(self.statistics)

    @property
    def ok(self) -> bool:
        """Whether no statistic is flagged."""
        return bool((self.p_values >= self.threshold).all())

    @property
    def table(self) -> pd.DataFrame:
        """A row per statistic: the data's value, the replicates' median and 90% interval, `p` and `ok`."""
        table = pd.DataFrame(self.statistics).rename(columns={"name": "statistic"})
        table["observed"] = np.nanmedian(self.observed, axis=0)
        ends = [interval(own[~np.isnan(own)], 0.9, drawn=True) for own in self.replicated.T]
        table[["replicated", "low", "high"]] = np.array(ends)
        return table.assign(p=self.p_values, ok=self.p_values >= self.threshold)

    def plot(self, most: int = 12) -> "Figure":
        """Draw the replicates' statistics against the data's, for the `most` that matter most."""
        from hdphmm.posterior.predictive_plots import check_figure

        require_count(1, 60, most=most)
        return check_figure(self, most)

    @property
    def headline(self) -> str:
        """The verdict in one sentence."""
        tested = f"{len(self.statistics)} statistics of {len(self.replicated):,} replicates"
        if self.ok:
            return f"The model reproduces the data: nothing stands out among {tested}."
        return f"The model does not suit the data: {len(self._flagged)} flagged among {tested}."

    @property
    def advice(self) -> list[str]:
        """What the flagged statistics suggest."""
        advice = [_ADVICE[aspect] for aspect in self._flagged.aspect.unique() if aspect in _ADVICE]
        if self.likelihood_weight < 1 and not self.ok:
            advice.append(
                f"The likelihood weight of {self.likelihood_weight:.2g} keeps such misfit from adding states, but "
                "forecasts, scores and replicates still have it."
            )
        return advice

    @cached_property
    def _flagged(self) -> pd.DataFrame:
        table = self.table
        return table[~table.ok].sort_values("p", kind="stable").drop(columns="ok")

    def __repr__(self) -> str:
        if self.ok:
            return self.headline
        shown = self._flagged.to_string(index=False, float_format="{:.3g}".format, max_rows=12)
        return "\n".join([self.headline, shown, *(textwrap.fill(line, 110) for line in self.advice)])


def p_value(gaps: Floats) -> float:
    """Twice the chance that a replicate's statistic falls on the rarer side of the data's, given their gaps.

    Ties count for both sides. Where no replicate reaches the data, the gaps' nearest tenth is continued by an
    exponential tail, which is heavier than a normal one.

    Examples
    --------
    >>> p_value(np.arange(-5.0, 95)), p_value(np.arange(5.0, 105)) > p_value(np.arange(50.0, 150)) > 0
    (0.12, True)
    """
    reached = min((gaps <= 0).sum(), (gaps >= 0).sum())
    if reached:
        return float(min(2 * reached / len(gaps), 1.0))
    distances, tail = np.sort(np.abs(gaps)), max(len(gaps) // 10, 8)
    scale = np.mean(distances[tail] - distances[:tail])
    return float(min(2 * tail * np.exp(-distances[tail] / scale), 2.0) / len(gaps)) if scale > 0 else 0.0


def check(training: Training, statistics: Any, draws: int | None, seed: Seed) -> Check:
    """See `Posterior.check`."""
    require_count(LEAST_DRAWS, _MOST_DRAWS, draws=draws)
    labelled, like, own = training.labelled, training.data, _named(statistics)
    require_memory(
        check_bytes(like, labelled.workers), f"Checking {len(like):,} steps", "Check a fit of a part."
    )
    count = draws or int(np.clip(_CELLS // like.values.size, LEAST_DRAWS, _USUAL_DRAWS))
    built_in, missing = Statistics(like, ~covariate_columns(labelled)), np.isnan(like.values)
    walker = new_walker(labelled, seed)

    def yours(values: Floats) -> Row:
        return {
            Statistic("yours", name): _call(name, own[name], as_data(like, values, like.columns))
            for name in own
        }

    def prepare(replicate: Replicate) -> _Trial:
        """All that is random or calls the user's code, and so stays in this thread."""
        draw, values = labelled.draws[replicate.number], np.where(missing, np.nan, replicate.values)
        fitted, without = expand_runs(draw.runs), None
        # Replicates have the outlier states too, so only a series that lacks them can show them up.
        with np.errstate(all="ignore"):
            plain = built_in.without_outlier_states(like.values, fitted)
        if not np.array_equal(plain, fitted):
            without = walker.family.simulate_many(
                plain, draw.parameters, walker.rng, like.values, like.offsets
            )
            without = np.where(missing, np.nan, without)
        return _Trial(values, replicate.path, fitted, plain, without, yours(values))

    with np.errstate(all="ignore"):
        fixed = dict(built_in.of_values(like.values))
    fixed |= yours(like.values)
    trials = map(prepare, replicates(walker, like, spread_over(len(labelled.draws), count)))
    rows = list(in_order(partial(_measure, built_in, like.values), trials, _threads(like, labelled.workers)))
    return _defined([fixed | real for real, _ in rows], [row for _, row in rows], walker.family.weight)


def _threads(like: Sequences, workers: int | None) -> int:
    """Short series gain none, as measuring them is mostly Python."""
    return thread_count(workers, len(like) // 10, _CELLS_AT_ONCE // like.values.size)


def check_bytes(like: Sequences, workers: int | None) -> int:
    """Roughly the most that `check` holds at once: a few series as it simulates, and a few for each thread."""
    return (1 + _threads(like, workers)) * (20 * like.values.size + 30 * len(like))


class _Trial(NamedTuple):
    """A replicate; its draw's path; that path without outlier states, and a series along it if it differs."""

    values: Floats
    path: Labels
    fitted: Labels
    plain: Labels
    without: Floats | None
    yours: Row


def _measure(built_in: Statistics, data: Floats, trial: _Trial) -> tuple[Row, Row]:
    """The data's statistics that involve the states, and all those of the replicate."""
    with np.errstate(all="ignore"):
        real = dict(built_in.along_path(data, trial.fitted))
        simulated = dict(built_in.of_values(trial.values)) | trial.yours
        simulated |= built_in.along_path(trial.values, trial.path)
        if trial.without is not None:
            real |= built_in.outliers(data, trial.plain)
            simulated |= built_in.outliers(trial.without, trial.plain)
    return real, simulated


def _defined(observed: list[Row], replicated: list[Row], weight: float) -> Check:
    """The check of the statistics that at least half the draws define, grouped by aspect."""
    aspects = [*_ADVICE, "yours"]
    names = sorted(observed[0], key=lambda statistic: aspects.index(statistic.aspect))
    both = np.array(
        [[[row[name] for name in names] for row in rows] for rows in (observed, replicated)], float
    )
    with np.errstate(invalid="ignore"):
        undefined = np.isnan(both[1] - both[0])
    both[:, undefined], kept = np.nan, undefined.mean(axis=0) <= 0.5
    if lost := [
        name.name for name, own in zip(names, kept, strict=True) if not own and name.aspect == "yours"
    ]:
        raise ModelError(
            f"The statistic {listing(lost)} is NaN for the data or for most replicates. Both have the data's missing "
            "cells: skip those, with numpy.nanmean for example."
        )
    # A few draws hide their outliers in a state that is not taken for one. They must not clear the model.
    pooled = kept & [name.aspect == "outliers" for name in names]
    both[0][:, pooled] = np.nanmedian(both[0][:, pooled], axis=0) if pooled.any() else 0.0
    statistics = tuple(name for name, own in zip(names, kept, strict=True) if own)
    return Check(statistics, both[0][:, kept], both[1][:, kept], weight)


def _named(statistics: Any) -> dict[str, Callable[[Any], Any]]:
    """The user's statistics by name, from a dict, a list or one function."""
    if isinstance(statistics, Mapping):
        pairs = list(statistics.items())
    else:
        given = (
            statistics if isinstance(statistics, list | tuple) else [] if statistics is None else [statistics]
        )
        pairs = [(getattr(function, "__name__", "statistic"), function) for function in given]
    named: dict[str, Callable[[Any], Any]] = {}
    for place, (name, function) in enumerate(pairs):
        if not callable(function):
            raise ModelError(
                f"statistics must be functions of the data, such as {{'top': max}}, not {function!r}."
            )
        named[f"{name} ({place + 1})" if str(name) in named else str(name)] = function
    return named


def _call(name: str, function: Callable[[Any], Any], data: Any) -> float:
    result = np.asarray(function(data))
    if result.size != 1 or not isinstance(result.item(), Real):
        raise ModelError(f"The statistic {name!r} must give one number, but gave {result!r:.80}.")
    return float(result.item())
