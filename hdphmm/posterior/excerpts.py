"""A few stretches of the training data, on which a chain's states can be examined at any scale."""

from typing import NamedTuple

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints
from hdphmm.models.emissions.family import Family
from hdphmm.samplers.paths import first_steps
from hdphmm.samplers.pieces import piece_maker
from hdphmm.samplers.run import Chain, Problem
from hdphmm.samplers.shard import Shard

_STRETCHES, _STRETCH = 4, 2**13


class Excerpt(NamedTuple):
    """Some rising steps, with their arrays of `Shard`. Each stretch starts a sequence."""

    family: Family
    steps: Ints
    rows: Floats
    first: Flags

    @classmethod
    def of(cls, problem: Problem) -> Excerpt:
        """Evenly spaced stretches, encoded where the values are. Short data are taken whole."""
        stretches = [range(len(problem.data))]
        if len(problem.data) > _STRETCHES * _STRETCH:
            starts = np.linspace(0, len(problem.data) - _STRETCH, _STRETCHES, dtype=int).tolist()
            stretches = [range(start, start + _STRETCH) for start in starts]
        makers = (piece_maker(problem, stretch) for stretch in stretches)
        rows = np.concatenate([problem.data.apply(make, [wider])[0].rows for make, wider in makers])
        steps = np.concatenate([np.arange(stretch.start, stretch.stop) for stretch in stretches])
        return cls(problem.family, steps, rows, first_steps(problem.data.offsets_within(steps)))

    def shard(self, chain: Chain) -> Shard:
        """The steps with the chain's last path."""
        shard = Shard(self.family, self.rows, self.first)
        shard.path = chain.runs[1, np.searchsorted(chain.runs[0], self.steps, side="right")]
        return shard
