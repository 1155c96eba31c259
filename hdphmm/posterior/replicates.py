"""Whole new series from the posterior, shaped like the training data."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hdphmm.arrays import Floats, Labels, Seed
from hdphmm.data import Sequences
from hdphmm.data.ordering import offsets_of
from hdphmm.models.simulation import Simulation, as_data
from hdphmm.models.transitions import NAMES
from hdphmm.options import seed_sequence
from hdphmm.posterior.budget import affordable_draws, chosen_draws
from hdphmm.posterior.labelled import LabelledDraws, evenly_spaced
from hdphmm.posterior.new_data import Training
from hdphmm.posterior.walks import Walker
from hdphmm.samplers.paths import expand_runs


class Replicate(NamedTuple):
    """One series under the stored draw `number`: values (T, columns), their path, and its states' parameters."""

    number: int
    values: Floats
    path: Labels
    parameters: Floats


def spread_over(stored: int, draws: int) -> list[int]:
    """`draws` places among the stored draws, evenly spaced. Each is used several times if there are too few."""
    return [*range(stored)] * (draws // stored) + evenly_spaced(stored, draws % stored).tolist()


def new_walker(labelled: LabelledDraws, seed: Seed) -> Walker:
    """A walker whose random stream is not that of `default_rng(seed)`, which may have simulated the data."""
    return Walker(labelled, np.random.default_rng(seed_sequence(seed)))


def replicates(walker: Walker, like: Sequences, numbers: Iterable[int]) -> Iterator[Replicate]:
    """A series for each of these draws. Covariates, and an autoregression's first steps, are those of `like`.

    Those first steps keep the draw's states too, or each sequence would begin with a jump that the data lack.
    """
    lags, sizes = walker.family.lags, np.diff(like.offsets)
    longer = sizes > lags
    offsets, last_given = offsets_of(sizes[longer] - lags), like.offsets[:-1][longer] + lags - 1
    free = np.arange(len(like)) - np.repeat(like.offsets[:-1], sizes) >= lags
    for number in numbers:
        draw = walker.labelled.draws[number]
        path, parameters = expand_runs(draw.runs), draw.parameters
        if longer.any():
            path[free], parameters = walker.walk(number, offsets, path[last_given] if lags else None)
        values = walker.family.simulate_many(path, parameters, walker.rng, like.values, like.offsets)
        yield Replicate(number, values, path, parameters)


def replicated_values(labelled: LabelledDraws, draws: int | None = None, seed: Seed = None) -> Floats:
    """Replicates as an array (chain, draw, step, column), for the draws of `chosen_draws`.

    Sequences lie end to end. A symbol is its place in the `symbols` of the family's column, as it is in the
    values of `Training.data`.
    """
    like = Training(labelled).data
    chosen = chosen_draws(labelled.run, draws, like.values.size)
    result = np.empty((chosen.size, *like.values.shape))
    for place, replicate in enumerate(replicates(new_walker(labelled, seed), like, chosen.ravel().tolist())):
        result[place] = replicate.values
    return result.reshape(*chosen.shape, *like.values.shape)


def simulations(training: Training, draws: int | None, seed: Seed) -> list[Simulation]:
    """Replicates in the user's containers, under the fit's labels."""
    like, walker, result = training.data, new_walker(training.labelled, seed), []
    count = affordable_draws(draws, 100, like.values.size + len(like))
    for number, values, path, parameters in replicates(
        walker, like, spread_over(len(training.labelled.draws), count)
    ):
        labels = walker.labels(number, len(parameters))
        named: dict[str, Any] = dict(zip(NAMES, walker.concentrations[number].tolist(), strict=True))
        for name, own in walker.family.describe(parameters).items():
            named[name] = np.full(labels.max() + 1, np.nan)
            named[name][labels] = own
        result.append(
            Simulation(as_data(like, values, like.columns), like.wrap(labels[path], "state"), named)
        )
    return result
