"""Simulating the steps that follow the data."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hdphmm.arrays import Flags, Floats, Ints, Labels, Seed
from hdphmm.data import Sequences
from hdphmm.data.containers import Container
from hdphmm.data.future import continue_index
from hdphmm.errors import DataError
from hdphmm.models.emissions.family import Family
from hdphmm.options import require_count
from hdphmm.posterior.budget import affordable_draws
from hdphmm.posterior.covariates import covariate_columns, with_covariates
from hdphmm.posterior.decoding import Beliefs, Decoder, add_by_label
from hdphmm.posterior.forecast import Forecast
from hdphmm.posterior.labelled import LabelledDraws, evenly_spaced
from hdphmm.posterior.new_data import Training, context_steps, join
from hdphmm.posterior.replicates import new_walker, spread_over
from hdphmm.posterior.walks import Walker

_MOST_STEPS = 1_000_000


class Origin(NamedTuple):
    """Where a forecast starts: the ends of the sequences `owners` of `past`, and the filter there."""

    past: Sequences
    owners: Ints
    beliefs: Beliefs


def forecast(
    training: Training,
    steps: int,
    draws: int | None,
    sequence: Hashable,
    after: Any,
    covariates: Any,
    seed: Seed,
) -> Forecast:
    """Simulate `steps` more steps of one sequence, or of each. See `Posterior.forecast`."""
    require_count(1, _MOST_STEPS, steps=0 if steps is None else steps)
    labelled, walker = training.labelled, new_walker(training.labelled, seed)
    origin, future = (
        _from_training(training, steps, sequence)
        if after is None
        else _from_new(training, steps, sequence, after)
    )
    count = affordable_draws(draws, 2_000, len(future) * (len(future.columns) + 1), least=20)
    modelled = ~covariate_columns(labelled)
    future = with_covariates(future, ~modelled, covariates)
    values, paths = _simulate(walker, origin, future, modelled, count, fitted=after is None)
    columns = tuple(column for column, kept in zip(future.columns, modelled, strict=True) if kept)
    probabilities = _state_probabilities(labelled.decoder, origin.beliefs, steps)
    return Forecast(
        future,
        origin.past,
        origin.owners,
        columns,
        values if modelled.all() else values.compress(modelled, 2),
        paths,
        probabilities,
        labelled.regimes,
    )


def _simulate(
    walker: Walker, origin: Origin, future: Sequences, modelled: Flags, count: int, fitted: bool
) -> tuple[Floats, Labels]:
    """Values (count, steps, columns) and their labels. `fitted` says that the origin is the training data's end."""
    labelled, family, steps = walker.labelled, walker.family, int(future.offsets[1])
    context, ahead = join(origin.past, origin.owners, future, context_steps(family))
    lagged, own = join(origin.past, origin.owners, future, family.lags)
    if (short := np.diff(lagged.offsets) < family.lags + steps).any():
        name = future.names[int(short.argmax())]
        raise DataError(
            f"Sequence {name!r} has fewer than the {family.lags} steps that its forecast depends on."
        )
    gaps = np.unique(np.searchsorted(lagged.offsets, _incomplete(lagged, own, modelled), side="right") - 1)
    values, paths = np.empty((count, *future.values.shape)), np.empty((count, len(future)), np.int32)
    given, whole = lagged.values.copy(), np.zeros(len(lagged), np.int32)
    starts = _last_states(labelled, origin, count) if fitted else _drawn_states(walker, origin, count)
    for place, (number, before) in enumerate(starts):
        path, parameters = walker.walk(number, future.offsets, before)
        for i in gaps:
            recent = context.values[context.offsets[i] : ahead[i * steps]]
            states = np.full(len(recent), before[i])
            if fitted:
                stop = origin.past.offsets[origin.owners[i] + 1]
                states = _states_at(labelled, number, np.arange(stop - len(recent), stop))
            filled = _fill_gaps(family, recent, states, parameters, modelled, walker.rng)
            given[lagged.offsets[i] : own[i * steps]] = filled[-family.lags :]
        whole.reshape(-1, family.lags + steps)[:, family.lags :] = path.reshape(-1, steps)
        simulated = family.simulate_many(whole, parameters, walker.rng, given, lagged.offsets)
        simulated.take(own, axis=0, out=values[place], mode="clip")
        paths[place] = walker.labels(number, len(parameters)).take(path)
    return values, paths


def _from_training(training: Training, steps: int, sequence: Hashable) -> tuple[Origin, Sequences]:
    data = training.data
    owners = np.arange(data.n_sequences) if sequence is None else training.positions([sequence])
    affordable_draws(2, 2, steps * len(owners) * len(data.columns))
    future = data.future(steps, None if sequence is None else int(owners[0]))
    return Origin(data, owners, tuple(ends[owners] for ends in training.ends)), future


def _from_new(training: Training, steps: int, sequence: Hashable, after: Any) -> tuple[Origin, Sequences]:
    new = training.read(after if sequence is None else {sequence: after}, {})
    affordable_draws(2, 2, steps * new.n_sequences * len(new.columns))
    beliefs, owners = training.passes(new, True, training.labelled.decoder).ends(), training.continued_by(new)
    past = join(training.data, owners, new, len(training.data))[0]
    # A few new rows cannot show the spacing of the dates, so the training data's index leads theirs.
    indexes = [training.data.index(owner).append(new.index(i)) for i, owner in enumerate(owners.tolist())]
    indexes = [
        own if own.is_monotonic_increasing and own.is_unique else pd.RangeIndex(len(own)) for own in indexes
    ]
    past = replace(past, grouping="dict", containers=tuple(Container("pandas", own) for own in indexes))
    future = new.future(steps, None if sequence is None else 0)
    if len(future.containers) == len(indexes) and future.containers[0].times is None:
        library = new.containers[0].library
        future = replace(
            future, containers=tuple(Container(library, continue_index(own, steps)) for own in indexes)
        )
    return Origin(past, np.arange(len(owners)), beliefs), future


def _states_at(labelled: LabelledDraws, number: int, steps: Ints) -> Labels:
    ends, states = labelled.draws[number].runs
    return states[np.searchsorted(ends, steps, side="right")]


def _last_states(labelled: LabelledDraws, origin: Origin, count: int) -> Iterator[tuple[int, Labels]]:
    """Stored draws, each with the states in which its own path ends."""
    for number in spread_over(len(labelled.draws), count):
        yield number, _states_at(labelled, number, origin.past.offsets[origin.owners + 1] - 1)


def _drawn_states(walker: Walker, origin: Origin, count: int) -> Iterator[tuple[int, Labels]]:
    """The decoder's draws, each with states drawn from its filter."""
    numbers = evenly_spaced(len(walker.labelled.draws), len(origin.beliefs))
    for model in spread_over(len(numbers), count):
        cumulative = origin.beliefs[model][:, :-1].cumsum(axis=1)
        yield (
            numbers[model],
            (cumulative < walker.rng.random((len(cumulative), 1))).sum(axis=1, dtype=np.int32),
        )


def _incomplete(lagged: Sequences, ahead: Ints, modelled: Flags) -> Ints:
    """The steps before the forecast that lack a value."""
    return np.setdiff1d(np.flatnonzero(np.isnan(lagged.values[:, modelled]).any(axis=1)), ahead)


def _fill_gaps(
    family: Family,
    recent: Floats,
    path: Labels,
    parameters: Floats,
    modelled: Flags,
    rng: np.random.Generator,
) -> Floats:
    """Simulate the missing cells among the last steps, each from the steps before it."""
    values, lags = recent.copy(), family.lags
    incomplete = np.flatnonzero(np.isnan(values[lags:, modelled]).any(axis=1)) + lags
    for step in incomplete:
        drawn = family.simulate(
            path[step : step + 1].astype(np.int32), parameters, rng, values[step - lags : step + 1]
        )
        values[step] = np.where(np.isnan(values[step]), drawn[0], values[step])
    return values


def _state_probabilities(decoder: Decoder, beliefs: Beliefs, steps: int) -> Floats:
    """The filter carried forward with no data, (sequences × steps, labels)."""
    result = np.zeros((len(beliefs[0]) * steps, decoder.labels))
    weights = np.full(len(result), 1.0 / len(beliefs))
    for model, belief in zip(decoder.models, beliefs, strict=True):
        # Each product doubles the number of steps done.
        power = model.transitions[:-1, : len(model.labels)]
        ahead, done = np.empty((steps, *belief.shape)), 1
        ahead[0] = belief @ power
        while done < steps:
            np.matmul(ahead[: min(done, steps - done)], power, out=ahead[done : 2 * done])
            done, power = 2 * done, power @ power
        add_by_label(result, ahead.reshape(len(result), -1), model.labels, weights)
    return result.reshape(steps, -1, decoder.labels).swapaxes(0, 1).reshape(result.shape)
