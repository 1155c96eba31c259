"""Series drawn from the prior, and simulated values as users see them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats, Ints, Labels
from hdphmm.data import Column, Sequences
from hdphmm.models.emissions.family import Family
from hdphmm.models.transitions import NAMES, TransitionPrior
from hdphmm.urns import HierarchicalHoppeRUP


class Simulation(NamedTuple):
    """A series drawn from the prior or the posterior predictive distribution.

    Attributes
    ----------
    data : array
        The observations, a row per step.
    states : array
        The path. Labels are in order of first appearance, or in a replicate are those of the fit.
    parameters : dict
        alpha, gamma and kappa, and an array over the states for each emission parameter.
    """

    data: Any
    states: Any
    parameters: dict[str, Any]


def simulate_prior(
    prior: TransitionPrior, family: Family, like: Sequences, rng: np.random.Generator
) -> Simulation:
    """Draw concentrations, a path from the urns, parameters, and values (T, columns) in the shape of `like`."""
    concentrations = prior.draw(rng)
    path = draw_paths(HierarchicalHoppeRUP(*concentrations), like.offsets, rng)
    blank = Sequences(np.full((1, len(family.columns)), np.nan), np.arange(2), family.columns)
    parameters = family.draw(
        family.no_statistics(family.encode(blank), int(path.max()) + 1), family.prior, rng
    )
    named = dict(zip(NAMES, concentrations.tolist(), strict=True)) | family.describe(parameters)
    return Simulation(family.simulate_many(path, parameters, rng, like.values, like.offsets), path, named)


def draw_paths(urns: HierarchicalHoppeRUP, offsets: Ints, rng: np.random.Generator) -> Labels:
    """The paths of sequences that share the urns, end to end. Each starts with a draw from the oracle."""
    if len(offsets) == 2:
        return urns.sample(int(offsets[-1]), rng)
    # Given the chain that the urns mix over, the sequences are independent.
    chain = urns.sample_limit(seed=rng)
    paths = [chain.sample(steps, rng) for steps in np.diff(offsets).tolist()]
    return pd.factorize(np.concatenate(paths))[0].astype(np.int32)


def decode(values: Floats, columns: tuple[Column, ...]) -> Any:
    """Values as users see them: symbols in place of their codes, and one column without its axis."""
    parts = [
        part if column.symbols is None else _symbols(part, column.symbols)
        for column, part in zip(columns, values.T, strict=True)
    ]
    return parts[0] if len(parts) == 1 else np.column_stack(parts)


def _symbols(codes: Floats, symbols: tuple[Any, ...]) -> Any:
    """The symbol of each code, or None where it is missing."""
    return np.fromiter((*symbols, None), object)[np.where(np.isnan(codes), -1, codes).astype(int)]


def as_data(like: Sequences, values: Floats, columns: tuple[Column, ...]) -> Any:
    """Values (T, columns) in the user's container, with symbols in place of their codes."""
    names = [column.name for column in columns]
    decoded = decode(values, columns)
    wrapped = like.wrap(decoded, None if names[0] == 0 else names[0], names)
    return _typed(wrapped) if decoded.dtype == object else wrapped


def _typed(wrapped: Any) -> Any:
    """Give each column of a table that mixes symbols and numbers its own type back."""
    if isinstance(wrapped, dict):
        return {name: _typed(part) for name, part in wrapped.items()}
    if isinstance(wrapped, list):
        return [_typed(part) for part in wrapped]
    return wrapped.infer_objects() if isinstance(wrapped, pd.DataFrame | pd.Series) else wrapped
