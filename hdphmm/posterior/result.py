"""The result of a fit. Its methods are thin: each job has its own module."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdphmm.arrays import Ints
from hdphmm.posterior import tables
from hdphmm.posterior.filtering import filter_probabilities, log_predictive_densities
from hdphmm.posterior.labelled import LabelledDraws
from hdphmm.posterior.new_data import Training, by_state
from hdphmm.posterior.online import OnlineFilter
from hdphmm.samplers.paths import expand_runs
from hdphmm.samplers.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws from the posterior of an HDP-HMM, as `HDPHMM.fit` returns them.

    Labels count from 0 in the order in which the states first appear in `states`. Higher labels are
    short-lived states of single draws.
    """

    run: Run

    @cached_property
    def labelled(self) -> LabelledDraws:
        """The stored draws under common labels."""
        return LabelledDraws(self.run)

    @cached_property
    def training(self) -> Training:
        """The training data, as what new data are read like and continue from."""
        return Training(self.labelled)

    @property
    def states(self) -> Any:
        """Each step's most probable state, indexed like the data."""
        return self.run.problem.data.wrap(self.labelled.states.astype(np.int64), "state")

    @property
    def probabilities(self) -> Any:
        """Step × state probabilities. The last column is for a state that no stored draw has."""
        problem = self.run.problem
        probabilities = self.labelled.decoder.smooth(problem.rows, problem.first, problem.known)
        return by_state(problem.data, probabilities)

    @property
    def n_states(self) -> Ints:
        """The number of occupied states in each draw, (chain, draw)."""
        return self.run.traced("n_states").astype(np.int64)

    @property
    def likelihood_weight(self) -> float:
        """The power to which the likelihood was raised."""
        return self.run.problem.family.weight

    def paths(self) -> NDArray[np.int16]:
        """The sampled paths, (chain, draw, step), with sequences laid end to end."""
        labelled = self.labelled
        result = np.empty((len(labelled.draws), len(self.run.problem.data)), np.int16)
        for path, draw, labels in zip(result, labelled.draws, labelled.labels, strict=True):
            path[:] = expand_runs(np.stack([draw.runs[0], labels[draw.runs[1]]]))
        return result.reshape(len(self.run.chains), -1, result.shape[1])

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

        For each sequence it is the log of the mean of the draws' densities, and the result is their sum, as a
        float. `per_step` gives each step's term instead: its log density given the steps before it.
        The other arguments are those of `smooth`.
        """
        data = self.training.read(new, reading)
        terms = log_predictive_densities(
            self.training.passes(data, continues, self.labelled.decoder.unweighted())
        )
        return data.wrap(terms, "log density") if per_step else float(terms.sum())

    def segments(self) -> pd.DataFrame:
        """A row per run of `states`: its state, the index of its first and last step, and its length."""
        return tables.segment_table(self.labelled)

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """A row per state of `states`, with its occupancy, expected dwell time and parameters.

        Each is a posterior median, followed by the ends of a central interval of probability `level`.
        `presence` is the share of draws that have the state.
        """
        return tables.state_table(self.labelled, level)

    def plot(self, columns: Any = None, sequence: Hashable = None, steps: slice | None = None) -> "Figure":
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
