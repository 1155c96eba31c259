"""What a fit set out to do."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hdphmm.arrays import Labels
from hdphmm.samplers.run import Problem, Run


@dataclass(frozen=True, eq=False)
class Plan:
    """All that decides a fit's draws, so that it can be finished, or begun again, from a file.

    problem : as it was before warm-up. draws : per chain, in all. entropy : of the root seed sequence.
    init, automatic : as `Runner.warm_up` takes them.
    """

    problem: Problem
    chains: int
    warmup: int
    draws: int
    thin: int
    entropy: Any
    init: Labels | None = None
    automatic: bool = False

    @classmethod
    def behind(cls, run: Run) -> Plan:
        """A plan for a run that was put together without one. Its first draws tell it from other runs."""
        marks = run.traced("log_joint")[:, 0].copy().view(np.uint64)
        return cls(run.problem, len(run.chains), 0, run.draws, run.thin, marks.tolist())

    def without_rows(self) -> Plan:
        """The same plan, holding no encoded copy of the data."""
        return replace(self, problem=replace(self.problem))
