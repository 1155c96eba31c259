"""How many draws a result may hold, and which of the stored ones it takes."""

import numpy as np

from hdphmm.arrays import Ints
from hdphmm.errors import ModelError
from hdphmm.options import require_count
from hdphmm.posterior.labelled import evenly_spaced
from hdphmm.samplers.run import Run

_USUAL_VALUES, _MOST_VALUES = 2**24, 2**29


def affordable_draws(draws: int | None, usual: int, values: int, least: int = 1) -> int:
    """How many draws of `values` numbers each to make: `draws`, or else up to `usual`, within 128 MB."""
    require_count(1, draws=draws)
    count = max(least, min(usual, _USUAL_VALUES // values)) if draws is None else int(draws)
    if count > 1 and count * values > _MOST_VALUES:
        raise ModelError(
            f"{count:,} draws of {values:,} values each would take {count * values / 2**27:,.0f} GB, and the "
            f"limit is {_MOST_VALUES // 2**27} GB. Pass draws={max(_MOST_VALUES // values, 1)} or fewer."
        )
    return count


def chosen_draws(run: Run, draws: int | None, values: int) -> Ints:
    """Evenly spaced places in `LabelledDraws.draws`, (chain, draw): at most `draws` of each chain's.

    By default, as many as fit in 128 MB at `values` numbers each. The first row times `run.stride` gives the
    draws' numbers in the traces.
    """
    chains, stored = len(run.chains), len(run.chains[0].stored)
    require_count(1, draws=draws)
    count = affordable_draws(draws and min(draws, stored), stored, chains * values)
    return evenly_spaced(stored, count) + stored * np.arange(chains)[:, None]
