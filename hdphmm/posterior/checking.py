"""Measures the data and their replicates for a posterior predictive check."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from hdphmm.arrays import Floats, Labels, Seed
from hdphmm.data import Sequences
from hdphmm.data.sequences import listing
from hdphmm.errors import ModelError
from hdphmm.models.simulation import as_data
from hdphmm.options import require_count
from hdphmm.posterior.check_statistics import Statistic, Statistics
from hdphmm.posterior.checks import ADVICE, Check
from hdphmm.posterior.covariates import covariate_columns
from hdphmm.posterior.new_data import Training
from hdphmm.posterior.replicates import Replicate, new_walker, replicates, spread_over
from hdphmm.posterior.threads import in_order, thread_count
from hdphmm.samplers.memory import require_memory
from hdphmm.samplers.paths import expand_runs

Row = dict[Statistic, float]

LEAST_DRAWS, _USUAL_DRAWS, _MOST_DRAWS = 40, 400, 100_000
_CELLS, _CELLS_AT_ONCE = 10_000_000, 2**24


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
    aspects = [*ADVICE, "yours"]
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
