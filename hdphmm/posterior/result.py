"""The result of a fit. Its methods are thin: each job has its own module."""

from __future__ import annotations  # Or `inspect.signature` fails on names imported only for type checking.

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdphmm.arrays import Ints, Seed
from hdphmm.data.reading import FilePath
from hdphmm.data.remote import is_remote
from hdphmm.models.simulation import Simulation
from hdphmm.options import require_client, require_count
from hdphmm.posterior import display, storage, tables
from hdphmm.posterior.checking import check
from hdphmm.posterior.checks import Check
from hdphmm.posterior.diagnosis import Diagnosis, diagnose
from hdphmm.posterior.filtering import filter_probabilities, log_predictive_densities
from hdphmm.posterior.forecast import Forecast
from hdphmm.posterior.forecasting import forecast
from hdphmm.posterior.impute import imputations
from hdphmm.posterior.labelled import LabelledDraws
from hdphmm.posterior.new_data import Training, by_state
from hdphmm.posterior.online import OnlineFilter
from hdphmm.posterior.plan import Plan
from hdphmm.posterior.replicates import simulations
from hdphmm.posterior.resuming import carry_out
from hdphmm.samplers.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws from the posterior of an HDP-HMM, as `HDPHMM.fit` returns them.

    Labels count from 0 in the order in which the states first appear in `states`. Higher labels are
    short-lived states of single draws. Decoding and checks use as many threads as the fit did.
    """

    run: Run
    plan: Plan | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        # States, summaries and the diagnosis must outlive the cluster.
        if is_remote(self.run.problem.data):
            _ = self.labelled.states, self.labelled.excerpt

    def __repr__(self) -> str:
        return display.as_text(self.run)

    def _repr_html_(self) -> str:
        return display.as_html(self.labelled)

    @cached_property
    def labelled(self) -> LabelledDraws:
        """The stored draws under common labels."""
        return LabelledDraws(self.run, self.workers)

    @cached_property
    def training(self) -> Training:
        """The training data, as what new data are read like and continue from."""
        return Training(self.labelled)

    @property
    def states(self) -> Any:
        """Each step's most probable state, indexed like the data. It is never the state not yet seen."""
        return self.run.problem.data.wrap(self.labelled.states.astype(np.int64), "state")

    @property
    def probabilities(self) -> Any:
        """Step × state probabilities. The last column is for a state that no stored draw has."""
        return by_state(self.run.problem.data, self.labelled.passes.smooth())

    @property
    def n_states(self) -> Ints:
        """The number of occupied states in each draw, (chain, draw)."""
        return self.run.traced("n_states").astype(np.int64)

    @property
    def likelihood_weight(self) -> float:
        """The power to which the likelihood was raised."""
        return self.run.problem.family.weight

    def paths(self) -> NDArray[np.signedinteger]:
        """The sampled paths, (chain, draw, step), with sequences laid end to end.

        Every state of a draw has its own label. Where a regime is cut into phases, the largest has the regime's,
        and the others add multiples of the number of columns of `probabilities`.
        """
        return self.labelled.paths()

    def predict(self, new: Any, *, continues: bool = False, **reading: Any) -> Any:
        """The most probable state of each step of new data, by `smooth`. For the training data, `states`."""
        data, passes = self.training.smoothing(new, continues, reading)
        states = self.labelled.states if passes.rows is self.run.problem.rows else passes.predict()
        return data.wrap(states.astype(np.int64), "state")

    def smooth(self, new: Any, *, continues: bool = False, **reading: Any) -> Any:
        """Step × state probabilities of new data, given each step's whole sequence, averaged over draws.

        The columns are those of `probabilities`: the last is for a state not yet seen.

        Parameters
        ----------
        new : array, list, dict, or a pandas, Polars or xarray object
            Data in any form that `fit` takes. Columns match by name.
        continues : bool
            Whether the new data follow straight on from the training data. Sequences match by name.
        **reading
            The keywords of `hdphmm.data.as_sequences`.
        """
        data, passes = self.training.smoothing(new, continues, reading)
        return by_state(data, passes.smooth())

    def filter(self, new: Any, *, continues: bool = False, **reading: Any) -> Any:
        """As `smooth`, but given only the steps up to each one: later rows change no earlier value."""
        data = self.training.read(new, reading)
        return by_state(
            data, filter_probabilities(self.training.passes(data, continues, self.labelled.decoder))
        )

    def online_filter(self, *, continues: bool = False, sequence: Hashable = None) -> OnlineFilter:
        """A `filter` whose `update` takes one row at a time. `sequence` names the one that it continues."""
        return OnlineFilter(self.training, continues, sequence)

    def score(self, new: Any, *, continues: bool = False, per_step: bool = False, **reading: Any) -> Any:
        """The log predictive density of new data, in the data's units and with no likelihood weight.

        For each sequence it is the log of the mean of the draws' densities, guarded against resting on too few
        of them, and the result is their sum, as a float. `per_step` gives each step's term instead: its log
        density given the steps before it. The other arguments are those of `smooth`.
        """
        data = self.training.read(new, reading)
        terms = log_predictive_densities(
            self.training.passes(data, continues, self.labelled.decoder.unweighted())
        )
        return data.wrap(terms, "log density") if per_step else float(terms.sum())

    def forecast(
        self,
        steps: int,
        *,
        draws: int | None = None,
        sequence: Hashable = None,
        after: Any = None,
        covariates: Any = None,
        seed: Seed = None,
    ) -> Forecast:
        """Simulate the `steps` steps that follow each sequence.

        Parameters
        ----------
        draws : int, optional
            By default 2,000, or as many as fit in 128 MB.
        sequence : name, optional
            The one sequence to forecast.
        after : data, optional
            Rows that have arrived since the training data. The forecast starts after them, with no refit.
        covariates : table, optional
            The covariates' values at the future steps, if the model has any.
        """
        return forecast(self.training, steps, draws, sequence, after, covariates, seed)

    def replicate(self, draws: int | None = None, seed: Seed = None) -> list[Simulation]:
        """Whole new series like the training data, each with its own posterior draw and a new path.

        By default there are 100, or as many as fit in 128 MB. Each has `data`, `states` and `parameters`.
        """
        return simulations(self.training, draws, seed)

    def check(self, statistics: Any = None, *, draws: int | None = None, seed: Seed = 0) -> Check:
        """Compare the data with replicates: marginals, tails, autocorrelation and dwell times.

        Parameters
        ----------
        statistics : dict of functions, a list of them, or one, optional
            More statistics. Each takes data in the training data's container and gives a number.
        draws : int, optional
            The replicates: by default 400, and down to 40 for long data.
        """
        return check(self.training, statistics, draws, seed)

    def transitions(self, level: float = 0.9) -> pd.DataFrame:
        """A row per pair (from, to) of the states in `states`: the move's mean probability and its interval."""
        return tables.transition_table(self.labelled, level)

    def usage(self, level: float = 0.9) -> pd.DataFrame:
        """A row per (sequence, state): the state's mean share of that sequence's steps, and its interval.

        `presence` is the probability that the sequence visits the state at all.
        """
        return tables.usage_table(self.labelled, level)

    def impute(self, draws: int | None = None, seed: Seed = None) -> list[Any]:
        """Copies of the data, each with its missing values drawn from the posterior. Observed values stay.

        There are `draws` of them: by default 100, or fewer for large data.
        """
        return imputations(self.training, draws, seed)

    def segments(self) -> pd.DataFrame:
        """A row per run of `states`: its state, the index of its first and last step, and its length."""
        return tables.segment_table(self.run.problem.data, self.labelled.states)

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """A row per state of `states`, with its occupancy, expected dwell time and parameters.

        Each is a posterior median, followed by the ends of a central interval of probability `level`.
        `presence` is the share of draws that have the state. A dwell time of over 10⁹ steps prints as "no end".
        """
        return display.Summary.of(tables.state_table(self.labelled, level), self.likelihood_weight)

    def plot(self, columns: Any = None, sequence: Hashable = None, steps: slice | None = None) -> Figure:
        """Draw the series coloured by state, above each step's state probabilities.

        Parameters
        ----------
        columns : name or list of names, optional
            A panel for each. By default the first six.
        sequence : name, optional
            One sequence, on its own index. By default all of them, end to end.
        steps : slice, optional
            The positions to zoom in on, such as `slice(-500, None)` for the last 500.
        """
        from hdphmm.posterior.plots_series import series_figure

        return series_figure(self.labelled, columns, sequence, steps)

    def plot_n_states(self) -> Figure:
        """Draw the posterior of the number of states, and each chain's trace of it."""
        from hdphmm.posterior.plots_states import count_figure

        return count_figure(self.labelled)

    def plot_transitions(self) -> Figure:
        """Draw the matrix of transition probabilities between the states of `states`."""
        from hdphmm.posterior.plots_states import transition_figure

        return transition_figure(self.labelled)

    def plot_dwell(self, level: float = 0.9) -> Figure:
        """Draw each state's expected dwell time with a central interval, and the lengths of its segments."""
        from hdphmm.posterior.plots_states import dwell_figure

        return dwell_figure(self.labelled, level)

    def diagnose(self) -> Diagnosis:
        """Whether the chains have converged, and what to do next. Print the result, or test its `ok`."""
        return diagnose(self.labelled)

    def to_arviz(
        self,
        *,
        log_likelihood: bool = False,
        posterior_predictive: bool = False,
        prior: bool = False,
        parameters: bool = False,
        draws: int | None = None,
        seed: Seed = None,
    ) -> DataTree:
        """The label-free draws, sample statistics and data, as ArviZ's functions take them.

        Parameters
        ----------
        log_likelihood : bool
            Add each step's log density given the steps before it. docs/diagnostics.md says what it can compare.
        posterior_predictive, prior : bool
            Add whole series drawn from the posterior, or from the prior along with its own draws.
        parameters : bool
            Add the group `state_parameters`: the emission parameters by state, NaN where a draw lacks it.
        draws : int, optional
            The most draws per chain in these groups. By default, as many as fit in 128 MB each.
        """
        from hdphmm.posterior.export import to_arviz

        return to_arviz(self.training, log_likelihood, posterior_predictive, prior, parameters, draws, seed)

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write everything, the data included, to one netCDF file that `hdphmm.load` reads.

        An earlier saved result is replaced. Any other file, or another fit's checkpoint, needs `overwrite`.
        """
        storage.save(self.run, self.plan or Plan.behind(self.run), storage.as_path(path), overwrite)

    def resume(
        self,
        draws: int | None = None,
        *,
        checkpoint: FilePath | None = None,
        workers: int | None = None,
        client: Any = None,
        progress: bool = True,
    ) -> Posterior:
        """A new posterior with `draws` more draws per chain; by default, with those that the fit still lacks.

        They are the draws that one uninterrupted fit would have made. The keywords are those of `HDPHMM.fit`.
        """
        require_count(1, draws=draws, workers=workers)
        require_client(client)
        plan = self.plan or Plan.behind(self.run)
        if draws is not None:
            plan = replace(plan, draws=self.run.draws + draws)
        run, plan = carry_out(plan, self.run, checkpoint, workers, progress, client=client)
        return Posterior(run, plan, workers)
