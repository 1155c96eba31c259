"""Who spoke when."""

from __future__ import annotations  # Or `inspect.signature` fails on names imported only for type checking.

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from hdphmm.data.reading import FilePath
from hdphmm.data.rttm import as_turns, write_rttm
from hdphmm.diarization.scoring import ErrorRate, error_rate
from hdphmm.posterior.display import count
from hdphmm.posterior.result import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Diarization:
    """The result of `diarize`. Printing it gives a summary.

    Attributes
    ----------
    name : str
        The recording's name in RTTM files.
    duration : float
        Its length in seconds.
    turns : pandas.DataFrame
        `start`, `end` and `speaker`, in seconds on the recording's clock. Turns are sorted and do not overlap.
    count_probabilities : pandas.Series
        The posterior probability of each number of speakers.
    posterior : Posterior or None
        The fit to the steps. None if there was too little speech to need one.
    notes : tuple of str
        How the input was understood.
    """

    name: str
    duration: float
    turns: pd.DataFrame
    count_probabilities: pd.Series
    posterior: Posterior | None
    notes: tuple[str, ...]

    @property
    def n_speakers(self) -> int:
        """The number of speakers in `turns`."""
        return int(self.turns["speaker"].nunique())

    def write_rttm(self, path: FilePath) -> None:
        """Write the turns as an RTTM file, which is empty if there is no speech."""
        write_rttm(self.turns, path, self.name)

    def score(
        self, reference: FilePath | pd.DataFrame, collar: float = 0.25, overlap: bool = False
    ) -> ErrorRate:
        """The error rate against an RTTM file or a table of turns. See `error_rate`."""
        return error_rate(as_turns(reference, self.name), self.turns, collar, overlap)

    def plot(self, reference: FilePath | pd.DataFrame | None = None) -> Figure:
        """A timeline of the turns, above those of any reference, beside the posterior number of speakers."""
        from hdphmm.diarization.timeline import timeline_figure

        given = None if reference is None else as_turns(reference, self.name)
        return timeline_figure(self.name, self.duration, self.turns, self.count_probabilities, given)

    def __repr__(self) -> str:
        if self.turns.empty:
            return "\n".join([f"{self.name}: no turns in {self.duration:.1f} s.", *self.notes])
        lengths = (self.turns["end"] - self.turns["start"]).groupby(self.turns["speaker"], sort=False)
        chances = ", ".join(f"{number} ({chance:.0%})" for number, chance in self.count_probabilities.items())
        lines = [f"{self.name}: {count(self.n_speakers, 'speaker')} in {self.duration:.1f} s."]
        lines += [f"  {speaker}: {own.sum():.1f} s in {count(len(own), 'turn')}" for speaker, own in lengths]
        return "\n".join([*lines, f"Posterior number of speakers: {chances}.", *self.notes])
