"""A fit as an xarray Dataset, and back.

The data and the traces are named variables. Each part of the stored draws lies end to end in one variable,
beside its shapes. All else is packed into the attribute `fit` and the variable `packed`.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hdphmm.data import from_dataset, to_dataset
from hdphmm.errors import ModelError
from hdphmm.models.hyperpriors import as_log_density
from hdphmm.models.transitions import NAMES
from hdphmm.posterior.packing import Missing, Packer, Unpacker
from hdphmm.posterior.plan import Plan
from hdphmm.samplers.paths import expand_runs
from hdphmm.samplers.run import TRACED, Chain, Draw, Problem, Run
from hdphmm.version import __version__

if TYPE_CHECKING:
    import xarray as xr

FORMAT = "hdphmm posterior"
VERSION = 1
"""Rises whenever an older release would misread a file. A release reads every version up to its own."""


def encode(run: Run, plan: Plan, checkpoint: bool) -> xr.Dataset:
    """The whole fit, finished or not."""
    dataset, packer = to_dataset(run.problem.data), Packer(run.problem.data)
    bare = replace(run, chains=tuple(map(_bare, run.chains)))
    bare = replace(bare, problem=_spelled_out(run.problem))
    fit = {"plan": packer.pack(replace(plan, problem=_spelled_out(plan.problem))), "run": packer.pack(bare)}
    fit["probes"] = packer.pack(_probe(run, packer.functions))
    dataset["packed"] = ("byte", packer.pool())
    if run.draws:
        dataset.update({name: (("chain", "draw"), run.traced(name)) for name in TRACED})
        for name, arrays in zip(Draw._fields, zip(*_stored(run), strict=True), strict=True):
            shapes = np.array([array.shape for array in arrays], np.int64).reshape(
                len(run.chains), -1, arrays[0].ndim
            )
            dataset[f"stored_{name}_shape"] = (("chain", "stored_draw", f"{name}_axis"), shapes)
            dataset[f"stored_{name}"] = (f"{name}_entry", np.concatenate(arrays, axis=None))
    dataset.attrs.update(
        format=FORMAT,
        format_version=VERSION,
        hdphmm_version=__version__,
        role="checkpoint" if checkpoint else "result",
        likelihood_weight=run.problem.family.weight,
        fit=json.dumps(fit),
    )
    return dataset.assign_attrs(checksum=checksum(dataset))


def decode(dataset: xr.Dataset, functions: Mapping[str, Any]) -> tuple[Run, Plan, dict[str, Any]]:
    """What `encode` stored, and the functions that it needs: each as given, or else a `Missing`."""
    # Kernels index by what is read here without bounds checks, so damage must be found first.
    if dataset.attrs["checksum"] != checksum(dataset):
        raise ValueError("its contents do not match their checksum")
    fit = json.loads(dataset.attrs["fit"])
    unpacker = Unpacker(from_dataset(dataset), dataset["packed"].to_numpy(), functions)
    plan, run, probes = (unpacker.unpack(fit[part]) for part in ("plan", "run", "probes"))
    if TRACED[0] in dataset:
        traces = np.stack([dataset[name].to_numpy() for name in TRACED], axis=-1)
        draws = list(map(Draw, *(_split(dataset, name) for name in Draw._fields), strict=True))
        each = dataset.sizes["stored_draw"]
        chains = [
            replace(chain, trace=traces[i], stored=tuple(draws[i * each : (i + 1) * each]))
            for i, chain in enumerate(run.chains)
        ]
        run = replace(run, chains=tuple(chains))
    for name, values in _probe(run, unpacker.functions).items():
        if name in probes and not np.allclose(values, probes[name], rtol=1e-6, equal_nan=True):
            raise ModelError(
                f"The {name} that was given is not the one of the saved fit: its densities differ."
            )
    if not any(isinstance(function, Missing) for function in unpacker.functions.values()):
        run = replace(run, chains=tuple(_with_statistics(run, chain) for chain in run.chains))
    return run, plan, unpacker.functions


def checksum(dataset: xr.Dataset) -> str:
    """A digest of every variable, and of the attributes that describe them."""
    digest = hashlib.sha256((dataset.attrs["layout"] + dataset.attrs["fit"]).encode())
    for name in sorted(map(str, dataset.data_vars)):
        array = dataset[name].to_numpy()
        digest.update(f"{name}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def identify(plan: Plan) -> tuple[str, dict[str, Any]]:
    """A digest of the data and all settings but the number of draws, and the functions that it leaves out."""
    dataset, packer = to_dataset(plan.problem.data), Packer(plan.problem.data)
    dataset.attrs["fit"] = json.dumps(packer.pack(replace(plan, problem=_spelled_out(plan.problem), draws=0)))
    return checksum(dataset.assign(packed=("byte", packer.pool()))), packer.functions


def _spelled_out(problem: Problem) -> Problem:
    """The problem with today's default hyperpriors written in, so that a later release keeps to them."""
    prior = problem.sampler.prior
    settings = dict(zip(NAMES, prior.settings, strict=True))
    if prior.dwell is not None:
        del settings["kappa"]
    return replace(problem, sampler=replace(problem.sampler, prior=replace(prior, **settings)))


def _stored(run: Run) -> list[Draw]:
    return [draw for chain in run.chains for draw in chain.stored]


def _bare(chain: Chain) -> Chain:
    """The chain without its draws, and without statistics that are objects, which its rows give again."""
    statistics: Any = None if np.asarray(chain.state.statistics).dtype.hasobject else chain.state.statistics
    return replace(chain, state=chain.state._replace(statistics=statistics), trace=chain.trace[:0], stored=())


def _with_statistics(run: Run, chain: Chain) -> Chain:
    if chain.state.statistics is not None:
        return chain
    shard = run.problem.shard(chain.rows)
    shard.path = expand_runs(chain.runs)
    return replace(chain, state=chain.state._replace(statistics=shard.tally(chain.state.n_states)[1]))


def _split(dataset: xr.Dataset, name: str) -> list[np.ndarray]:
    shapes = dataset[f"stored_{name}_shape"].to_numpy()
    shapes = shapes.reshape(-1, shapes.shape[-1])
    pieces = np.split(dataset[f"stored_{name}"].to_numpy(), np.cumsum(shapes.prod(axis=1))[:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes.tolist(), strict=True)]


def _probe(run: Run, functions: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Some log densities under the functions at hand, by which to know them again."""
    grid, problem = np.geomspace(0.01, 1e4, 25).tolist(), run.problem
    probes = {
        name: np.array([*map(as_log_density(functions[name], name), grid)])
        for name in NAMES
        if name in functions and not isinstance(functions[name], Missing)
    }
    others = [function for name, function in functions.items() if name not in NAMES]
    if run.chains and others and not any(isinstance(function, Missing) for function in others):
        probes["model"] = problem.family.log_likelihood(problem.rows[:64], run.chains[0].state.parameters)
    return probes
