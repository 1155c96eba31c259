"""The front door: `HDPHMM`."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np

from hdphmm.arrays import Seed
from hdphmm.data import Sequences, as_sequences
from hdphmm.data.limits import MAX_STEPS
from hdphmm.data.reading import FilePath
from hdphmm.data.remote_reading import read_sequences
from hdphmm.data.sampling import from_sample
from hdphmm.errors import ModelError
from hdphmm.models.emissions import Emission, Gaussian
from hdphmm.models.emissions.family import Family
from hdphmm.models.emissions.independent import default_emission
from hdphmm.models.hyperpriors import Hyperprior
from hdphmm.models.simulation import Simulation, as_data, simulate_prior
from hdphmm.models.transitions import TransitionPrior
from hdphmm.options import (
    as_labelling,
    require_client,
    require_count,
    require_device,
    require_emission,
    seed_sequence,
)
from hdphmm.posterior.plan import Plan
from hdphmm.posterior.result import Posterior
from hdphmm.posterior.resuming import carry_out
from hdphmm.samplers.beam import default_cap
from hdphmm.samplers.memory import bind_if_it_fits, require_memory
from hdphmm.samplers.run import Problem
from hdphmm.samplers.split_merge import default_rate
from hdphmm.samplers.sticks import MOST_STATES
from hdphmm.samplers.sweep import Sampler, SamplerName

_TRUNCATION = 20


@dataclass(frozen=True, eq=False)
class HDPHMM:
    """The sticky HDP-HMM: a hidden Markov model whose number of states is learned.

    A number fixes `alpha`, `gamma` or `kappa`. A prior has it learned, and so does leaving it out.

    Parameters
    ----------
    emission : Emission, optional
        By default `Gaussian()` for numbers, and `Categorical()` for strings, booleans and categoricals.
        A table with symbols beside other columns gets `Independent()`.
    alpha : float or prior, optional
        The black balls in each state's urn: how alike the states' transitions are.
    gamma : float or prior, optional
        The black balls in the oracle's urn: how readily new states arise.
    kappa : float or prior, optional
        The balls of its own colour in each state's urn: the stickiness. 0 gives the infinite HMM.
    likelihood_weight : "auto" or float in (0, 1]
        The power to which the likelihood is raised. "auto" gives 1 when the model fits the data, and less
        when states would be spent on noise that is correlated, skewed or heavy-tailed.
    dwell : float, optional
        In place of `kappa`: the expected number of steps that a state lasts before the next is drawn afresh.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> series = rng.normal(np.repeat([0.0, 8.0, 0.0, -8.0], 50))
    >>> post = HDPHMM().fit(series, draws=100, seed=1, progress=False)
    >>> post.segments()
       state  start  end  steps
    0      0      0   49     50
    1      1     50   99     50
    2      0    100  149     50
    3      2    150  199     50
    """

    emission: Emission | None = None
    alpha: float | Hyperprior | None = None
    gamma: float | Hyperprior | None = None
    kappa: float | Hyperprior | None = None
    likelihood_weight: float | Literal["auto"] = "auto"
    dwell: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_emission(self.emission)
        weight = self.likelihood_weight
        if not (isinstance(weight, Real) and 0 < weight <= 1) and weight != "auto":
            raise ModelError(f"likelihood_weight must be 'auto', or above 0 and at most 1, not {weight!r}.")
        self._transition_prior()

    def fit(
        self,
        data: Any,
        sampler: SamplerName = "beam",
        *,
        chains: int = 4,
        warmup: int = 200,
        draws: int = 500,
        thin: int = 1,
        seed: Seed = None,
        progress: bool = True,
        init: Any = None,
        known: Any = None,
        split_merge: bool | float = True,
        truncation: int | None = None,
        slice_cap: float | None = None,
        workers: int | None = None,
        device: str | None = None,
        client: Any = None,
        checkpoint: FilePath | None = None,
        lengths: Any = None,
        sequence: Hashable = None,
        time: Hashable = None,
        columns: Any = None,
    ) -> Posterior:
        """Draw from the posterior. Ctrl-C returns the draws so far.

        Parameters
        ----------
        data : array, list, dict, or a pandas, Polars or xarray object
            One sequence with a row per step, or a list or dict of sequences. NaN is missing.
        sampler : {"beam", "direct", "weak-limit"}
            The first two are exact for the infinite model, and the last for a model of `truncation` states.
            If the automatic weight leaves "direct" unable to serve partly missing steps, the beam takes over.
        chains, draws : int
            Independent chains, and the draws kept from each.
        warmup : int
            Sweeps discarded after the search for the states. With 0 there is no search either, and an
            automatic likelihood weight stays at 1.
        thin : int
            Sweeps per kept draw.
        seed : int or numpy.random.Generator, optional
            The same seed gives the same draws, with any number of workers.
        progress : bool
            Whether to show a progress bar on standard error.
        init : labels, optional
            A label for each step, to start every chain from in place of the search.
        known : labels, optional
            The states of some steps, and None, NaN or -1 for the rest. Equal labels share a state and
            different ones do not. In sorted order, they become the states 0, 1, ...
        split_merge : bool or float
            Whether to make split–merge moves, or how many to propose per sweep.
        truncation : int, optional
            The weak limit's number of states, by default 20.
        slice_cap : float, optional
            The beam sampler's cap on its slices. 1 gives the textbook sampler, which mixes far more slowly.
        workers : int, optional
            Threads. By default one per core, or just one for small data.
        device : str, optional
            A JAX device for the path step, such as "gpu", "gpu:1" or "cpu". By default it runs in compiled
            kernels, which on a CPU are faster.
        client : dask.distributed.Client, optional
            A cluster to run on, with the same draws. `workers` then limits how many of its threads are used, and
            `data`, or its sequences, may be Dask's objects, for the workers to read: see docs/scale.md.
        checkpoint : path, optional
            A file that the fit keeps up to date. After a crash, the same call continues from it, and so does
            `hdphmm.load(path).resume()`. A file that holds anything else is refused.
        lengths, sequence, time, columns
            How to read `data`: see `hdphmm.data.as_sequences`.
        """
        require_count(1, chains=chains, draws=draws, thin=thin, workers=workers)
        require_count(0, warmup=warmup)
        require_device(device, sampler)
        require_client(client)
        sequences = read_sequences(
            data,
            client,
            lengths=lengths,
            sequence=sequence,
            time=time,
            columns=columns,
            symbolic=self._symbolic,
        )
        kernel = self._sampler(len(sequences), sampler, split_merge, truncation, slice_cap)
        emission, truncated = self._emission(sequences), kernel.prior.truncation
        family = bind_if_it_fits(sequences, emission, chains, draws, workers, truncated)
        start = None if init is None else as_labelling(init, sequences, "init", kernel.prior.truncation)[0]
        constraint = () if known is None else as_labelling(known, sequences, "known", kernel.prior.truncation)
        automatic = self.likelihood_weight == "auto"
        family = family.weighted(1.0 if automatic else float(self.likelihood_weight))
        if sampler == "direct" and not family.conjugate:
            raise ModelError(
                "sampler='direct' integrates the parameters out, which this emission does not allow: it is not "
                "conjugate, or has partly missing steps at a likelihood weight below 1. Use sampler='beam'."
            )
        problem = replace(Problem(sequences, family, kernel, *constraint), device=device)
        plan = Plan(problem, chains, warmup, draws, thin, seed_sequence(seed).entropy, start, automatic)
        run, plan = carry_out(plan, None, checkpoint, workers, progress, seed is None, client)
        return Posterior(run, plan, workers)

    def simulate(self, n: int, seed: Seed = None) -> Simulation:
        """Draw one series of `n` steps from the prior. Emission settings that are left out have unit scale.

        The first steps of an autoregression, which it takes as given, are 0.

        Examples
        --------
        >>> data, states, parameters = HDPHMM(Gaussian(mean=[0, 0]), dwell=20).simulate(100, seed=0)
        >>> data.shape, states.shape
        ((100, 2), (100,))
        """
        require_count(1, MAX_STEPS, n=n)
        family = (self.emission or Gaussian()).bind(None)
        require_memory(32 * n * len(family.columns), f"Simulating {n:,} steps", "Ask for fewer.")
        blank = Sequences(np.zeros((n, len(family.columns))), np.array([0, n]), family.columns)
        return self._prior_draw(family, blank, np.random.default_rng(seed))

    def prior_predictive(
        self, data: Any, draws: int = 100, seed: Seed = None, **reading: Any
    ) -> list[Simulation]:
        """Draw series from the prior that `fit(data)` would use, each shaped and indexed like `data`.

        `reading` takes the keywords of `hdphmm.data.as_sequences`.
        """
        require_count(1, draws=draws)
        sequences, rng = as_sequences(data, symbolic=self._symbolic, **reading), np.random.default_rng(seed)
        size = 8 * draws * (sequences.values.size + len(sequences))
        require_memory(size, f"Drawing {draws:,} series of {len(sequences):,} steps", "Ask for fewer draws.")
        family = from_sample(sequences, self._emission(sequences).bind)
        return [self._prior_draw(family, sequences, rng) for _ in range(draws)]

    def _prior_draw(self, family: Family, like: Sequences, rng: np.random.Generator) -> Simulation:
        values, path, parameters = simulate_prior(self._transition_prior(), family, like, rng)
        return Simulation(as_data(like, values, family.columns), like.wrap(path, "state"), parameters)

    def _symbolic(self, column: Hashable) -> bool:
        return self.emission is not None and self.emission.takes_symbols(column)

    def _emission(self, data: Sequences) -> Emission:
        return self.emission or default_emission(data)

    def _transition_prior(self, truncation: float = math.inf) -> TransitionPrior:
        return TransitionPrior(self.alpha, self.gamma, self.kappa, self.dwell, truncation)

    def _sampler(
        self,
        steps: int,
        name: SamplerName,
        split_merge: bool | float,
        truncation: int | None,
        cap: float | None,
    ) -> Sampler:
        if name not in get_args(SamplerName):
            raise ModelError(f"sampler must be 'beam', 'direct' or 'weak-limit', not {name!r}.")
        if truncation is not None and name != "weak-limit":
            raise ModelError(f"Only sampler='weak-limit' has a truncation: sampler={name!r} needs none.")
        if cap is not None and not (name == "beam" and isinstance(cap, Real) and 0 < cap <= 1):
            raise ModelError(
                f"slice_cap is for sampler='beam', above 0 and at most 1: not {cap!r} with {name!r}."
            )
        if not isinstance(split_merge, Real) or not 0 <= split_merge < math.inf:
            raise ModelError(
                f"split_merge must be True, False or a number of proposals, not {split_merge!r}."
            )
        rate = default_rate(steps) if split_merge is True else float(split_merge)
        if name != "weak-limit":
            return Sampler(name, self._transition_prior(), float(cap or default_cap(steps)), rate)
        require_count(1, MOST_STATES, truncation=truncation)
        return Sampler(name, self._transition_prior(float(truncation or _TRUNCATION)), 0.0, rate)
