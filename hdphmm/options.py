"""Checks and conversions of the options that the front doors share."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hdphmm.arrays import Labels, Seed
from hdphmm.data import Sequences, as_sequences
from hdphmm.errors import DataError, ModelError
from hdphmm.models.emissions import Emission


def require_count(least: int, most: float = math.inf, /, **counts: int | None) -> None:
    """Refuse a count that is given but is not a whole number in range."""
    for name, count in counts.items():
        if count is not None and not (isinstance(count, int | np.integer) and least <= count <= most):
            bound = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
            raise ModelError(f"{name} must be a whole number {bound}, not {count!r}.")


def require_emission(emission: Any) -> None:
    """Refuse an `emission` that is given but is not one."""
    if not isinstance(emission, Emission | None):
        raise ModelError(f"emission must be an emission such as hdphmm.Gaussian(), not {emission!r}.")


def require_device(device: str | None, sampler: str) -> None:
    """Refuse a device that is given but is absent, or that the sampler would not use."""
    if device is None:
        return
    if sampler == "direct":
        raise ModelError(
            "sampler='direct' redraws one step at a time, which no device can share. Use 'beam'."
        )
    from hdphmm.samplers.jax_shard import find_device

    find_device(device)


def require_client(client: Any) -> None:
    """Refuse a `client` that is given but is not an open, synchronous client of Dask."""
    if client is None:
        return
    if not any(
        kind.__module__ == "distributed.client" and kind.__name__ == "Client" for kind in type(client).__mro__
    ):
        raise ModelError(
            f"client must be a dask.distributed.Client, not {client!r}. pip install 'hdphmm[dask]' brings Dask."
        )
    if client.status != "running" or client.asynchronous:
        raise ModelError("client is closed or asynchronous. Open another with dask.distributed.Client(...).")


def seed_sequence(seed: Seed) -> np.random.SeedSequence:
    """The root of a fit's random streams."""
    if not isinstance(seed, np.random.Generator):
        require_count(0, seed=seed)
    return np.random.SeedSequence(np.random.default_rng(seed).integers(2**63, size=2).tolist())


def as_labelling(
    given: Any, data: Sequences, name: str, most: float
) -> tuple[Labels | None, tuple[Any, ...]]:
    """A label per step as codes from 0, in sorted order, and the labels themselves.

    Only the option `known` may leave steps out, as None, NaN or -1. Their code is -1.
    """
    if isinstance(given, Mapping) and set(given) == set(data.names):
        given = [given[key] for key in data.names]
    labels = as_sequences(given, time=False, symbolic=lambda _: True)
    whole = labels.n_sequences == 1 or np.array_equal(labels.offsets, data.offsets)
    if labels.values.shape != (len(data), 1) or not whole:
        raise DataError(
            f"{name} needs one label per step, for sequences of {np.diff(data.offsets)[:8].tolist()} steps, but has "
            f"{labels.values.shape[1]} per step for {np.diff(labels.offsets)[:8].tolist()}."
        )
    values, symbols = (
        labels.values[slice(None) if data.order is None else data.order, 0],
        labels.columns[0].symbols,
    )
    unknown = symbols.index(-1) if symbols and -1 in symbols else -1
    codes, found = pd.factorize(np.where(values == unknown, np.nan, values), sort=True)
    if name != "known" and (codes < 0).any():
        raise DataError(
            f"{name} has no label for {data.locate(int(np.argmax(codes < 0)))}. Give every step one."
        )
    if len(found) > most:
        raise ModelError(f"{name} has {len(found)} labels, which is more than the truncation of {most:.0f}.")
    names = [
        symbols[int(code)] if symbols else int(code) if code % 1 == 0 else code for code in found.tolist()
    ]
    return codes.astype(np.int32) if names else None, tuple(names)
