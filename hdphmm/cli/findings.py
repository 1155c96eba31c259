"""What the commands show of a fit."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from hdphmm.cli.folder import Record
from hdphmm.cli.steps import Steps
from hdphmm.posterior.checks import Check
from hdphmm.posterior.diagnosis import Diagnosis
from hdphmm.posterior.result import Posterior


@dataclass(frozen=True, eq=False)
class Findings:
    """What the files, the terminal and the report show of a fit, each part computed once."""

    post: Posterior
    record: Record
    with_probabilities: bool = False

    @cached_property
    def steps(self) -> Steps:
        blocks = self.post.labelled.passes.smoothed()
        return Steps.of(self.post.run.problem.data, blocks, self.with_probabilities, fitted=True)

    @cached_property
    def segments(self) -> pd.DataFrame:
        return self.post.segments()

    @cached_property
    def summary(self) -> pd.DataFrame:
        return self.post.summary()

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return self.post.diagnose()

    @cached_property
    def check(self) -> Check:
        return self.post.check()

    @cached_property
    def picture(self) -> bytes:
        from hdphmm.cli.pictures import render

        return render(self.post.plot)
