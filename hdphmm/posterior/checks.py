"""The verdict of a posterior predictive check: do series simulated from the fit look like the data?"""

from __future__ import annotations  # Or `inspect.signature` fails on names imported only for type checking.

import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats
from hdphmm.options import require_count
from hdphmm.posterior.check_statistics import Statistic
from hdphmm.posterior.tables import interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FALSE_ALARMS = 0.05
"""The chance of a flag that is shared out among the statistics."""

ADVICE = {
    "marginal": "The values' distribution is off: try another family, or transform the data.",
    "tails": "The tails are off: if the data's are heavier, try StudentT() or Mixture().",
    "outliers": "Lasting states have heavy tails, which wide states of a step or two may be imitating: try "
    "StudentT() or Mixture().",
    "autocorrelation": "Steps depend on each other in a way that the states miss: for numbers, try AutoRegressive(), "
    "or a higher order.",
    "autocorrelation of squares": "Large values cluster in a way that the states miss.",
    "between columns": "Columns are related within a state: try a full covariance.",
    "dwell": "Visits do not last as a Markov chain's do, so trust the states more than their forecast durations.",
}
"""What to try for each aspect of the data, in the order in which a check lists them."""


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """The result of `Posterior.check`. Printing it gives the verdict.

    Attributes
    ----------
    observed, replicated : (draw, statistic) arrays
        Each statistic of the data and of a replicate. For the data it varies only if it involves the states.
    """

    statistics: tuple[Statistic, ...]
    observed: Floats
    replicated: Floats
    likelihood_weight: float

    @cached_property
    def p_values(self) -> Floats:
        """Each statistic's two-sided posterior predictive p-value."""
        return np.array([p_value(gaps[~np.isnan(gaps)]) for gaps in (self.replicated - self.observed).T])

    @property
    def threshold(self) -> float:
        """The p-value below which a statistic is flagged."""
        return FALSE_ALARMS / len(self.statistics)

    @property
    def ok(self) -> bool:
        """Whether no statistic is flagged."""
        return bool((self.p_values >= self.threshold).all())

    @property
    def table(self) -> pd.DataFrame:
        """A row per statistic: the data's value, the replicates' median and 90% interval, `p` and `ok`."""
        table = pd.DataFrame(self.statistics).rename(columns={"name": "statistic"})
        table["observed"] = np.nanmedian(self.observed, axis=0)
        ends = [interval(own[~np.isnan(own)], 0.9, drawn=True) for own in self.replicated.T]
        table[["replicated", "low", "high"]] = np.array(ends)
        return table.assign(p=self.p_values, ok=self.p_values >= self.threshold)

    def plot(self, most: int = 12) -> Figure:
        """Draw the replicates' statistics against the data's, for the `most` that matter most."""
        from hdphmm.posterior.predictive_plots import check_figure

        require_count(1, 60, most=most)
        return check_figure(self, most)

    @property
    def headline(self) -> str:
        """The verdict in one sentence."""
        tested = f"{len(self.statistics)} statistics of {len(self.replicated):,} replicates"
        if self.ok:
            return f"The model reproduces the data: nothing stands out among {tested}."
        return f"The model does not suit the data: {len(self._flagged)} flagged among {tested}."

    @property
    def advice(self) -> list[str]:
        """What the flagged statistics suggest."""
        advice = [ADVICE[aspect] for aspect in self._flagged.aspect.unique() if aspect in ADVICE]
        if self.likelihood_weight < 1 and not self.ok:
            advice.append(
                f"The likelihood weight of {self.likelihood_weight:.2g} keeps such misfit from adding states, but "
                "forecasts, scores and replicates still have it."
            )
        return advice

    @cached_property
    def _flagged(self) -> pd.DataFrame:
        table = self.table
        return table[~table.ok].sort_values("p", kind="stable").drop(columns="ok")

    def __repr__(self) -> str:
        if self.ok:
            return self.headline
        shown = self._flagged.to_string(index=False, float_format="{:.3g}".format, max_rows=12)
        return "\n".join([self.headline, shown, *(textwrap.fill(line, 110) for line in self.advice)])


def p_value(gaps: Floats) -> float:
    """Twice the chance that a replicate's statistic falls on the rarer side of the data's, given their gaps.

    Ties count for both sides. Where no replicate reaches the data, the gaps' nearest tenth is continued by an
    exponential tail, which is heavier than a normal one.

    Examples
    --------
    >>> p_value(np.arange(-5.0, 95)), p_value(np.arange(5.0, 105)) > p_value(np.arange(50.0, 150)) > 0
    (0.12, True)
    """
    reached = min((gaps <= 0).sum(), (gaps >= 0).sum())
    if reached:
        return float(min(2 * reached / len(gaps), 1.0))
    distances, tail = np.sort(np.abs(gaps)), max(len(gaps) // 10, 8)
    scale = np.mean(distances[tail] - distances[:tail])
    return float(min(2 * tail * np.exp(-distances[tail] / scale), 2.0) / len(gaps)) if scale > 0 else 0.0
