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
from hdphmm.posterior.labelled import LabelledDraws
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

    @property
    def states(self) -> Any:
        """Each step's most probable state, indexed like the data."""
        return self.run.problem.data.wrap(self.labelled.states.astype(np.int64), "state")

    @property
    def probabilities(self) -> Any:
        """Step × state probabilities. The last column is for a state that no stored draw has."""
        problem = self.run.problem
        probabilities = self.labelled.decoder.smooth(problem.rows, problem.first, problem.known)
        return problem.data.wrap(probabilities, columns=pd.RangeIndex(probabilities.shape[1], name="state"))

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
