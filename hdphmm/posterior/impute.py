"""Draws of the training data's missing values."""

from typing import Any

import numpy as np

from hdphmm.arrays import Seed
from hdphmm.data import Sequences
from hdphmm.models.simulation import as_data
from hdphmm.options import seed_sequence
from hdphmm.posterior.budget import affordable_draws
from hdphmm.posterior.new_data import Training
from hdphmm.posterior.replicates import spread_over
from hdphmm.samplers.paths import expand_runs


def imputations(training: Training, draws: int | None, seed: Seed) -> list[Any]:
    """Completed copies of the data in the user's containers, each under one stored draw's path and parameters."""
    data, stored, family = training.data, training.labelled.draws, training.labelled.run.problem.family
    rng, result = np.random.default_rng(seed_sequence(seed)), []
    steps = np.unique(np.isnan(data.values).nonzero()[0])
    part = Sequences(data.values[steps], np.array([0, len(steps)]), data.columns)
    if family.lags and len(steps):  # Otherwise the path makes the steps independent.
        steps, part = np.arange(len(data)), data
    for number in spread_over(len(stored), affordable_draws(draws, 100, data.values.size)):
        draw, values = stored[number], data.values.copy()
        if len(steps):
            values[steps] = family.impute(part, expand_runs(draw.runs)[steps], draw.parameters, rng)
        result.append(as_data(data, values, data.columns))
    return result
