"""Each step's state, as the tables that commands write."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats, Labels
from hdphmm.data import Sequences
from hdphmm.samplers.memory import require_table

_DECIMALS = 6  # Far finer than the Monte Carlo error of any probability.


@dataclass(frozen=True, eq=False)
class Steps:
    """Each step's most probable state and its probability, in time order, and all probabilities if wanted."""

    data: Sequences
    states: Labels
    certainty: Floats
    probabilities: Floats | None

    @classmethod
    def of(
        cls, data: Sequences, blocks: Iterable[tuple[slice, Floats]], keep_all: bool, fitted: bool = False
    ) -> Steps:
        """Gather blocks of step × state probabilities. No `fitted` step is in the state not yet seen."""
        states, certainty, whole = np.empty(len(data), np.int32), np.empty(len(data)), None
        for block, probabilities in blocks:
            allowed = probabilities[:, :-1] if fitted else probabilities
            states[block], certainty[block] = allowed.argmax(axis=1), allowed.max(axis=1)
            if keep_all and whole is None:
                require_table(len(data), probabilities.shape[1])
                whole = np.empty((len(data), probabilities.shape[1]))
            if whole is not None:
                whole[block] = probabilities.round(_DECIMALS)
        return cls(data, states, certainty.round(_DECIMALS), whole)

    def state_table(self) -> pd.DataFrame:
        """What states.csv holds."""
        return self._as_rows(pd.DataFrame({"state": self.states, "probability": self.certainty}))

    def probability_table(self) -> pd.DataFrame:
        """What probabilities.csv holds."""
        table = pd.DataFrame(self.probabilities, copy=False)
        return self._as_rows(
            table.set_axis([*(f"state {state}" for state in table.columns[:-1]), "unseen"], axis=1)
        )

    def _as_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table in the files' row order, under their sequence and time columns."""
        data = self.data
        if data.grouping == "one" and data.containers[0].library == "pandas":
            steps = data.wrap(np.arange(len(data)))
            table = (table if data.order is None else table.iloc[steps.to_numpy()]).set_axis(steps.index)
        else:  # The fit was saved from Python.
            parts = [
                table.iloc[slice(*data.offsets[i : i + 2])].set_axis(data.index(i))
                for i in range(data.n_sequences)
            ]
            levels = ["sequence", data.index(0).name or "step"]
            table = pd.concat(parts, keys=list(data.names)).rename_axis(levels) if parts[1:] else parts[0]
        return table.rename_axis([f"{name} (input)" if name in table else name for name in table.index.names])
