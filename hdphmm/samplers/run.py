"""A set of chains at rest: their draws so far, and all that is needed to continue them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hdphmm.arrays import Flags, Floats, Labels
from hdphmm.data import Sequences
from hdphmm.data.remote import is_remote
from hdphmm.errors import ModelError
from hdphmm.models.emissions.family import Family
from hdphmm.samplers.paths import first_steps
from hdphmm.samplers.shard import BLOCK, Latents, Shard
from hdphmm.samplers.state import State
from hdphmm.samplers.sweep import Sampler

if TYPE_CHECKING:
    from hdphmm.samplers.jax_shard import DeviceData

TRACED = ("n_states", "n_switches", "log_joint", "alpha", "gamma", "kappa", "largest_share", "smallest_share")
"""The quantities kept for every draw. None depends on the labels; the shares are states' occupancies."""

DRAW_BUDGET = 2**29
"""The bytes that stored paths and parameters may take. Past it, every other draw's are dropped, as often as needed."""


class Draw(NamedTuple):
    """One joint draw, in its chain's own labels. See `State` for the arrays, and `run_lengths` for `runs`."""

    runs: Labels
    transitions: Floats
    parameters: Floats
    prior: Floats


@dataclass(frozen=True, eq=False)
class Chain:
    """One chain between sweeps.

    runs : its path. generator : its bit generator's state.
    rows : its own rows if they hold latent variables, or what stands for them.
    trace : (draws, len(TRACED)). stored : the draws whose number is a multiple of the run's `stride`.
    """

    state: State
    runs: Labels
    rows: Floats | Latents | None
    generator: dict[str, Any]
    trace: Floats
    stored: tuple[Draw, ...] = ()

    @property
    def stored_bytes(self) -> int:
        return sum(a.nbytes + b.nbytes + c.nbytes + d.nbytes for a, b, c, d in self.stored)


@dataclass(frozen=True, eq=False)
class Problem:
    """What every chain works on. `known` is as in `Shard`, and `known_names` are the user's labels for it.

    device : the JAX device of the path step, or None for the compiled kernels.
    """

    data: Sequences
    family: Family
    sampler: Sampler
    known: Labels | None = None
    known_names: tuple[Any, ...] = ()
    block: int = BLOCK
    device: str | None = None

    @cached_property
    def rows(self) -> Floats:
        return np.require(self.family.encode(self.data), requirements=["C", "W"])

    @cached_property
    def first(self) -> Flags:
        return first_steps(self.data.offsets)

    def weighted(self, weight: float) -> Problem:
        """The same problem at another likelihood weight. If that ends conjugacy, the beam replaces "direct"."""
        problem = replace(self, family=self.family.weighted(weight))
        if self.sampler.name == "direct" and not problem.family.conjugate:
            problem = replace(problem, sampler=replace(self.sampler, name="beam"))
        if not (self.family.latent or problem.family.latent or is_remote(self.data)):
            vars(problem)["rows"] = self.rows
        return problem

    def shard(self, rows: Floats | Latents | None = None) -> Shard:
        """A new shard of all the data, or of a chain's own rows."""
        shard = self._new_shard(rows if isinstance(rows, np.ndarray) else None)
        if isinstance(rows, Latents):
            shard.replay(rows)
        return shard

    def _new_shard(self, rows: Floats | None) -> Shard:
        rows = self.rows if rows is None else rows
        if self.device is not None:
            return self.device_data.shard(rows, self.block)
        return Shard(self.family, rows, self.first, self.known, self.block)

    @cached_property
    def device_data(self) -> DeviceData:
        from hdphmm.samplers.jax_shard import DeviceData

        return DeviceData(str(self.device), self.family, self.rows, self.first, self.known)


@dataclass(frozen=True, eq=False)
class Run:
    """Chains with equally many draws. A draw is kept every `thin` sweeps, and stored whole every `stride` draws.

    unsettled : the warm-up sweeps still to come. Before its search has ended, a run has no chains.
    """

    problem: Problem
    chains: tuple[Chain, ...]
    thin: int = 1
    stride: int = 1
    unsettled: int = 0

    @property
    def draws(self) -> int:
        return len(self.chains[0].trace) if self.chains else 0

    def require_draws(self) -> None:
        """Refuse a run that has none, such as the checkpoint of a fit that was killed during warm-up."""
        if self.draws == 0:
            raise ModelError("This fit stopped before its first draw. Finish it with post = post.resume().")

    def traced(self, name: str) -> Floats:
        """One of `TRACED`, (chain, draw)."""
        self.require_draws()
        return np.stack([chain.trace[:, TRACED.index(name)] for chain in self.chains])

    def within_budget(self) -> Run:
        """The run with its stored draws thinned to `DRAW_BUDGET`."""
        run = self
        while len(run.chains[0].stored) > 8 and sum(chain.stored_bytes for chain in run.chains) > DRAW_BUDGET:
            chains = tuple(replace(chain, stored=chain.stored[::2]) for chain in run.chains)
            run = replace(run, chains=chains, stride=2 * run.stride)
        return run
