"""What a chain holds on the host. The path itself stays in the chain's shard."""

from typing import NamedTuple

import numpy as np

from hdphmm.arrays import Floats, Ints
from hdphmm.compiled import brief
from hdphmm.models.emissions.family import Statistics


class State(NamedTuple):
    """Everything about the K occupied states.

    counts : (K + 1, K) transitions from row to column; the last row counts first states.
    statistics, parameters, prior : the emission family's, with a row per state in the first two.
    beta : (K + 1,), ending with the remainder.
    concentrations : [alpha, gamma, kappa].
    transitions : (K + 1, K + 1), ending with beta as a row and the remainders as a column. It is valid only
        at the end of a sweep: other moves integrate it out.
    """

    counts: Ints
    statistics: Statistics
    parameters: Floats
    prior: Floats
    beta: Floats
    concentrations: Floats
    transitions: Floats

    @property
    def n_states(self) -> int:
        return self.counts.shape[1]

    def keep(self, kept: Ints) -> State:
        """The state with only these labels, in this order. The others' weights join the remainder."""
        counts, beta = _keep(self.counts, self.beta, kept)
        statistics, parameters = self.statistics.take(kept, axis=0), self.parameters.take(kept, axis=0)
        return State(counts, statistics, parameters, self.prior, beta, self.concentrations, self.transitions)


@brief
def _keep(counts: Ints, beta: Floats, kept: Ints) -> tuple[Ints, Floats]:
    states = len(kept)
    fewer, weights, left = np.empty((states + 1, states), np.int64), np.empty(states + 1), beta.copy()
    for target in range(states):
        weights[target], left[kept[target]] = beta[kept[target]], 0.0
        for source in range(states + 1):
            fewer[source, target] = counts[kept[source] if source < states else -1, kept[target]]
    weights[states] = 0.0
    for weight in left:
        weights[states] += weight
    return fewer, weights
