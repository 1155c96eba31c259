"""The columns that a family takes as given, and their values at future steps."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hdphmm.arrays import Flags
from hdphmm.data import Sequences, conform
from hdphmm.data.sequences import listing
from hdphmm.errors import DataError, ModelError
from hdphmm.posterior.labelled import LabelledDraws


def covariate_columns(labelled: LabelledDraws) -> Flags:
    """Which columns the family takes as given: those that come through a simulation untouched."""
    family, marker = labelled.run.problem.family, np.pi / 10
    given, parameters = np.full((family.lags + 1, len(family.columns)), marker), labelled.draws[0].parameters
    return family.simulate(np.zeros(1, np.int32), parameters, np.random.default_rng(0), given)[0] == marker


def with_covariates(future: Sequences, given: Flags, covariates: Any) -> Sequences:
    """The missing future steps with their covariates filled in."""
    columns = tuple(column for column, own in zip(future.columns, given, strict=True) if own)
    if not columns:
        if covariates is not None:
            raise ModelError("covariates= was given, but the model has none.")
        return future
    names, steps = listing([column.name for column in columns]), int(future.offsets[1])
    if covariates is None:
        raise DataError(f"The forecast depends on the future values of {names}. Pass them as covariates=.")
    if isinstance(covariates, dict) and set(covariates) == {column.name for column in columns}:
        covariates = pd.DataFrame({name: np.atleast_1d(own) for name, own in covariates.items()})
    long = future.sequence_name is not None and future.sequence_name in getattr(covariates, "columns", ())
    table = conform(covariates, columns, sequence=future.sequence_name if long else None)
    named = table.grouping == "dict" or long
    if not np.array_equal(table.offsets, future.offsets) or (named and set(table.names) != set(future.names)):
        raise DataError(
            f"covariates= needs {steps} rows of {names} for each of the sequences {listing(future.names)}, but has "
            f"{listing(np.diff(table.offsets).tolist())} for {listing(table.names)}."
        )
    if (missing := np.argwhere(np.isnan(table.values))).size:
        raise DataError(f"covariates= has no value at {table.locate(*missing[0])}. Fill it in.")
    place = {name: i for i, name in enumerate(table.names if named else future.names)}
    order = [place[name] for name in future.names]
    values = future.values.copy()
    values[:, given] = table.values.reshape(-1, steps, len(columns))[order].reshape(len(future), -1)
    return replace(future, values=values)
