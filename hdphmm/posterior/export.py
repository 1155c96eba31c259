"""The posterior as ArviZ's groups of named arrays."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hdphmm.arrays import Floats, Seed
from hdphmm.data import Sequences
from hdphmm.errors import FitWarning
from hdphmm.models.simulation import simulate_prior
from hdphmm.models.transitions import NAMES
from hdphmm.options import require_count, seed_sequence
from hdphmm.posterior.budget import affordable_draws, chosen_draws
from hdphmm.posterior.filtering import pointwise_log_likelihood
from hdphmm.posterior.labelled import LabelledDraws
from hdphmm.posterior.new_data import Training
from hdphmm.posterior.replicates import replicated_values
from hdphmm.samplers.run import TRACED, Run
from hdphmm.version import __version__

_SAMPLE = ("chain", "draw")
_PRIOR_DRAWS = 200


def to_arviz(
    training: Training,
    log_likelihood: bool,
    posterior_predictive: bool,
    prior: bool,
    parameters: bool,
    draws: int | None,
    seed: Seed,
) -> xr.DataTree:
    """See `Posterior.to_arviz`."""
    require_count(1, draws=draws)
    labelled, data, run = training.labelled, training.data, training.labelled.run
    prior_rng, replicate_rng = map(np.random.default_rng, seed_sequence(seed).spawn(2))
    traces = {name: run.traced(name) for name in TRACED}
    counts = {name: traces[name].astype(np.int64) for name in ("n_states", "n_switches")}
    fixed = {name: traces.pop(name)[0, 0] for name in _fixed(run)}
    groups = {
        "sample_stats": _sampled({"lp": traces.pop("log_joint")}, np.arange(run.draws)),
        "posterior": _sampled(traces | counts, np.arange(run.draws)),
        "observed_data": _by_column(data, data.values.copy()),
        "constant_data": _constants(data).assign(**fixed, likelihood_weight=run.problem.family.weight),
    }
    if log_likelihood:
        groups["log_likelihood"] = _log_likelihood(labelled, data, draws)
    if posterior_predictive:
        values = replicated_values(labelled, draws, replicate_rng)
        groups["posterior_predictive"] = _by_column(data, values, _numbers(run, values.shape[1]))
    if prior:
        groups["prior"], groups["prior_predictive"] = _prior(run, data, draws, prior_rng)
    if parameters:
        groups["state_parameters"] = _state_parameters(labelled, draws)
    about = {"inference_library": "hdphmm", "inference_library_version": __version__}
    return xr.DataTree.from_dict({name: group.assign_attrs(about) for name, group in groups.items()})


def _fixed(run: Run) -> list[str]:
    prior = run.problem.sampler.prior
    follows_alpha = prior.dwell is not None and prior.dwell > 1 and prior.learned[0]
    return [
        name
        for name, own in zip(NAMES, prior.learned | [False, False, follows_alpha], strict=True)
        if not own
    ]


def _numbers(run: Run, count: int) -> np.ndarray:
    """The numbers in the traces of `count` chosen draws of a chain."""
    return chosen_draws(run, count, 1)[0] * run.stride


def _sampled(arrays: dict[str, Any], numbers: np.ndarray, **coords: Any) -> xr.Dataset:
    """Arrays of shape (chain, draw, *coords)."""
    chains = np.arange(len(next(iter(arrays.values()))))
    variables = {name: ((*_SAMPLE, *coords), array) for name, array in arrays.items()}
    return xr.Dataset(variables, {"chain": chains, "draw": numbers, **coords})


def _plain(index: pd.Index) -> np.ndarray:
    """Labels as numbers, times or text, which ArviZ can draw and netCDF can hold. Zoned times become UTC."""
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        index = index.tz_convert(None)
    plain = isinstance(index.dtype, np.dtype) and index.dtype.kind in "iufmM"
    return index.to_numpy() if plain else np.array([str(label) for label in index])


def _steps(data: Sequences) -> np.ndarray:
    """The user's index where it names each step once, and otherwise positions."""
    return (
        _plain(data.index(0)) if data.n_sequences == 1 and data.index(0).is_unique else np.arange(len(data))
    )


def _names(data: Sequences) -> list[str]:
    """A variable's name for each column: its own, unless that is a mere position or would clash."""
    names: list[str] = []
    for position, column in enumerate(data.columns):
        name = str(column.name).replace("/", "_")
        if column.name == position or not name:
            name = "y" if len(data.columns) == 1 else f"y{position}"
        while name in (*_SAMPLE, "sample", "step", *names):
            name += "_"
        names.append(name)
    return names


def _by_column(data: Sequences, values: Floats, numbers: np.ndarray | None = None) -> xr.Dataset:
    """A variable for each column of (step, column) values, or of (chain, draw, step, column) values."""
    arrays: dict[str, Any] = dict(zip(_names(data), np.moveaxis(values, -1, 0), strict=True))
    for name, own in zip(list(arrays), data.values.T, strict=True):
        # ArviZ picks histograms or densities by the type, so counts and symbol codes must be integers.
        if (own % 1 == 0).all() and (np.abs(arrays[name]) < 2**53).all() and (arrays[name] % 1 == 0).all():
            arrays[name] = arrays[name].astype(np.int64)
    if numbers is None:
        dataset = xr.Dataset(
            {name: ("step", array) for name, array in arrays.items()}, {"step": _steps(data)}
        )
    else:
        dataset = _sampled(arrays, numbers, step=_steps(data))
    for name, column in zip(arrays, data.columns, strict=True):
        if column.symbols is not None:
            dataset[name].attrs["symbols"] = [str(symbol) for symbol in column.symbols]
    return dataset


def _constants(data: Sequences) -> xr.Dataset:
    """Each step's sequence and time, where the coordinate cannot give them."""
    if data.n_sequences == 1 and data.index(0).is_unique:
        return xr.Dataset()
    sequences = _plain(pd.Index(data.names, tupleize_cols=False)).repeat(np.diff(data.offsets))
    times = _plain(data.joined_index())
    return xr.Dataset({"sequence": ("step", sequences), "time": ("step", times)}, {"step": _steps(data)})


def _log_likelihood(labelled: LabelledDraws, data: Sequences, draws: int | None) -> xr.Dataset:
    if (weight := labelled.run.problem.family.weight) < 1:
        warnings.warn(
            f"These draws come from a likelihood weight of {weight:.3g}, and ArviZ's loo and compare assume 1. "
            "Compare such fits by score() on later data.",
            FitWarning,
            stacklevel=4,
        )
    values, names = pointwise_log_likelihood(labelled, draws), _names(data)
    # A step with nothing to predict has no Pareto tail to fit, and would count as an observation.
    kept = np.maximum(values.max(axis=(0, 1)), -values.min(axis=(0, 1))) > 1e-12
    arrays = {names[0] if len(names) == 1 else "y": values if kept.all() else values[..., kept]}
    return _sampled(arrays, _numbers(labelled.run, values.shape[1]), step=_steps(data)[kept])


def _prior(
    run: Run, data: Sequences, draws: int | None, rng: np.random.Generator
) -> tuple[xr.Dataset, xr.Dataset]:
    problem, count = run.problem, affordable_draws(draws, _PRIOR_DRAWS, data.values.size)
    values, rows = np.empty((1, count, *data.values.shape)), []
    for number in range(count):
        values[0, number], path, named = simulate_prior(
            problem.sampler.prior, problem.family.weighted(1.0), data, rng
        )
        sizes = np.unique(path, return_counts=True)[1]
        switches = np.count_nonzero((path[1:] != path[:-1]) & ~problem.first[1:-1])
        shares = {"largest_share": sizes.max() / len(path), "smallest_share": sizes.min() / len(path)}
        rows.append(
            {
                "n_states": len(sizes),
                "n_switches": switches,
                **{name: named[name] for name in NAMES},
                **shares,
            }
        )
    table, numbers = pd.DataFrame(rows).drop(columns=_fixed(run)), np.arange(count)
    quantities = {name: table[name].to_numpy(copy=True)[None] for name in table.columns}
    return _sampled(quantities, numbers), _by_column(data, values, numbers)


def _state_parameters(labelled: LabelledDraws, draws: int | None) -> xr.Dataset:
    """The emission parameters of the states of `states`, NaN in draws that lack the state."""
    describe, regimes = labelled.run.problem.family.describe, labelled.regimes
    chosen = chosen_draws(labelled.run, draws, len(regimes) * len(describe(labelled.draws[0].parameters)))
    joined, labels = zip(*map(labelled.by_regime, chosen.ravel().tolist()), strict=True)
    owners, labels_in_turn = np.repeat(np.arange(chosen.size), list(map(len, labels))), np.concatenate(labels)
    kept, arrays = np.isin(labels_in_turn, regimes), {}
    parameters = np.concatenate([draw.parameters for draw in joined])[kept]
    for name, own in describe(parameters).items():
        array = np.full((chosen.size, len(regimes)), np.nan)
        array[owners[kept], np.searchsorted(regimes, labels_in_turn[kept])] = own
        arrays[name.replace("/", "_")] = array.reshape(*chosen.shape, -1)
    return _sampled(arrays, _numbers(labelled.run, chosen.shape[1]), state=regimes)
