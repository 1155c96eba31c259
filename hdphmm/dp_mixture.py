"""The front door of the Dirichlet-process mixture: `DPMixture`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats, Ints, Seed
from hdphmm.data import Sequences, as_sequences, conform
from hdphmm.data.containers import Container
from hdphmm.errors import DataError, ModelError
from hdphmm.models.checks import require_positive
from hdphmm.models.emissions.family import Emission
from hdphmm.models.emissions.independent import default_emission
from hdphmm.models.hyperpriors import Gamma, Hyperprior, as_log_density
from hdphmm.models.transitions import TransitionPrior
from hdphmm.options import require_count, require_emission, seed_sequence
from hdphmm.posterior.decoding import Passes
from hdphmm.posterior.diagnosis import Diagnosis
from hdphmm.posterior.display import count
from hdphmm.posterior.filtering import filter_probabilities, log_predictive_densities
from hdphmm.posterior.new_data import by_state
from hdphmm.posterior.plan import Plan
from hdphmm.posterior.result import Posterior
from hdphmm.posterior.resuming import carry_out
from hdphmm.samplers.beam import default_cap
from hdphmm.samplers.memory import bind_if_it_fits
from hdphmm.samplers.restaurant import MixtureProblem, Restaurant
from hdphmm.samplers.split_merge import default_rate
from hdphmm.samplers.sweep import Sampler

_CONCENTRATION = Gamma(1.0, 4.0)


@dataclass(frozen=True, eq=False)
class DPMixture:
    """The Dirichlet-process mixture: clusters of exchangeable rows, whose number is learned.

    Parameters
    ----------
    emission : Emission, optional
        As for `HDPHMM`, but not autoregressive.
    concentration : float or prior, optional
        The black balls in the urn: how readily new clusters arise. A number fixes it. By default it is
        learned, under `Gamma(1, 4)`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> rows = rng.normal(np.tile([0.0, 12.0, -12.0], 40))
    >>> post = DPMixture().fit(rows, draws=100, seed=1, progress=False)
    >>> post.labels[:6], post.predict([-11.0, 0.5])
    (array([0, 1, 2, 0, 1, 2]), array([2, 0]))
    """

    emission: Emission | None = None
    concentration: float | Hyperprior | None = None

    def __post_init__(self) -> None:
        require_emission(self.emission)
        if isinstance(self.concentration, Real):
            require_positive(concentration=self.concentration)
        elif self.concentration is not None:
            as_log_density(self.concentration, "concentration")

    def fit(
        self,
        data: Any,
        *,
        chains: int = 4,
        warmup: int = 200,
        draws: int = 500,
        thin: int = 1,
        seed: Seed = None,
        progress: bool = True,
        split_merge: bool = True,
        workers: int | None = None,
        columns: Any = None,
    ) -> MixturePosterior:
        """Draw from the posterior by Chinese-restaurant Gibbs sampling. Ctrl-C returns the draws so far.

        A family whose parameters cannot be integrated out is slice sampled instead, which is also exact.

        Parameters
        ----------
        data : array, list of rows, dict of columns, or a pandas, Polars or xarray object
            A row per observation. NaN is missing. The other arguments are those of `HDPHMM.fit`.
        """
        require_count(1, chains=chains, draws=draws, thin=thin, workers=workers)
        require_count(0, warmup=warmup)
        symbolic = None if self.emission is None else self.emission.takes_symbols
        rows = _as_rows(
            data, lambda table: as_sequences(table, time=False, columns=columns, symbolic=symbolic)
        )
        emission = self.emission or default_emission(rows)
        family = bind_if_it_fits(rows, emission, chains, draws, workers, np.inf)
        if family.lags:
            raise ModelError("A mixture's rows have no order, so its emission cannot have lags. Use HDPHMM.")
        gamma = _CONCENTRATION if self.concentration is None else self.concentration
        prior, rate = TransitionPrior(1.0, gamma, 0.0), default_rate(len(rows)) * bool(split_merge)
        sampler = (
            Restaurant("direct", prior, 0.0, rate)
            if family.conjugate
            else Sampler("beam", prior, default_cap(len(rows)), rate)
        )
        plan = Plan(
            MixtureProblem(rows, family, sampler), chains, warmup, draws, thin, seed_sequence(seed).entropy
        )
        run, plan = carry_out(plan, None, None, workers, progress)
        return MixturePosterior(Posterior(run, plan, workers))


@dataclass(frozen=True, eq=False, repr=False)
class MixturePosterior:
    """Draws from the posterior of a Dirichlet-process mixture, as `DPMixture.fit` returns them.

    Clusters count from 0 in the order in which they first appear in `labels`. Higher numbers are short-lived
    clusters of single draws.
    """

    _draws: Posterior

    def __repr__(self) -> str:
        run, tally = self._draws.run, np.bincount(self.n_clusters.ravel())
        return (
            f"Dirichlet-process mixture of {count(len(run.problem.data), 'row')}: "
            f"{count(len(run.chains), 'chain')} × {count(run.draws, 'draw')}.\n"
            f"Occupied clusters: most often {tally.argmax()} ({tally.max() / tally.sum():.0%} of draws)."
        )

    @property
    def labels(self) -> Any:
        """Each row's most probable cluster, indexed like the data."""
        return self._draws.run.problem.data.wrap(self._draws.labelled.states.astype(np.int64), "cluster")

    @property
    def probabilities(self) -> Any:
        """Row × cluster probabilities. The last column is for a cluster that no stored draw has."""
        return by_state(self._draws.run.problem.data, self._draws.labelled.passes.smooth(), "cluster")

    @property
    def n_clusters(self) -> Ints:
        """The number of occupied clusters in each draw, (chain, draw)."""
        return self._draws.n_states

    @property
    def concentration(self) -> Floats:
        """The concentration in each draw, (chain, draw)."""
        return self._draws.run.traced("gamma")

    def partitions(self) -> np.ndarray:
        """The sampled labels, (chain, draw, row)."""
        return self._draws.paths()

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """A row per cluster of `labels`: the median and a central interval of its share and its parameters."""
        table = pd.DataFrame(self._draws.summary(level)).drop(columns=["dwell", "dwell low", "dwell high"])
        shares = {f"occupancy{end}": f"share{end}" for end in ("", " low", " high")}
        return table.rename(columns=shares).rename_axis("cluster")

    def predict(self, new: Any) -> Any:
        """The most probable cluster of each new row. Columns match by name. For the training data, `labels`."""
        rows, passes = self._passes(new)
        return rows.wrap(passes.predict().astype(np.int64), "cluster")

    def predict_proba(self, new: Any) -> Any:
        """Row × cluster probabilities of new rows, with the columns of `probabilities`."""
        rows, passes = self._passes(new)
        return by_state(rows, filter_probabilities(passes), "cluster")

    def score(self, new: Any, *, per_row: bool = False) -> Any:
        """The sum of the new rows' log posterior predictive densities, in the data's units; or each row's."""
        rows, passes = self._passes(new)
        terms = log_predictive_densities(passes)
        return rows.wrap(terms, "log density") if per_row else float(terms.sum())

    def diagnose(self) -> Diagnosis:
        """Whether the chains have converged. Print the result, or test its `ok`. Its "states" are the clusters."""
        found = self._draws.diagnose()
        table = found.table.drop(["n_switches", "alpha", "kappa"])
        more = f"resume(draws={max(3 * self._draws.run.draws, 500)})"
        advice = (
            f"For more precise figures, draw more with {more}."
            if found.ok
            else f"Use at least two chains, draw more with {more}, and diagnose again."
        )
        names = {"n_states": "n_clusters", "gamma": "concentration"}
        return replace(found, table=table.rename(names), advice=(advice,))

    def resume(
        self, draws: int | None = None, *, workers: int | None = None, progress: bool = True
    ) -> MixturePosterior:
        """A new posterior with `draws` more draws per chain; by default, with those that the fit still lacks."""
        return MixturePosterior(self._draws.resume(draws, workers=workers, progress=progress))

    def _passes(self, new: Any) -> tuple[Sequences, Passes]:
        decoder = self._draws.labelled.decoder
        rows = _as_rows(new, lambda table: conform(table, decoder.family.columns, time=False))
        return rows, Passes(decoder, decoder.family.encode(rows), np.ones(len(rows) + 1, bool))


def _as_rows(data: Any, convert: Callable[[Any], Sequences]) -> Sequences:
    """Convert one table. Where `HDPHMM` would see many sequences, a list holds rows and a dict holds columns."""
    parts = list(data.values()) if isinstance(data, dict) else data if isinstance(data, list | tuple) else []
    if parts and all(pd.api.types.is_list_like(part) for part in parts):
        if len(lengths := sorted(set(map(len, parts)))) > 1:
            kind = "columns" if isinstance(data, dict) else "rows"
            raise DataError(
                f"The {kind} must have one length, but have from {lengths[0]} to {lengths[-1]} values."
            )
        table = pd.DataFrame(data) if isinstance(data, dict) else np.array(data, object)
        return replace(convert(table), containers=(Container(),))
    rows = convert(data)
    if rows.n_sequences > 1:
        raise DataError(
            f"A mixture takes one table with a row per observation, but the data were understood as "
            f"{rows.n_sequences:,} tables. Reshape them to two dimensions."
        )
    return rows
