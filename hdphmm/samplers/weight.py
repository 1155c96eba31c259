"""The likelihood weight, chosen without labels."""

import numpy as np

from hdphmm.samplers.shard import Shard
from hdphmm.samplers.state import State


def residual_time(state: State, shard: Shard) -> float:
    """The autocorrelation time of the residuals within runs; exactly 1 unless they are clearly correlated."""
    residuals = shard.family.residuals(
        shard.rows, shard.path, shard.family.estimate(state.statistics, state.prior)
    )
    if residuals is None:
        return 1.0
    residuals = np.nan_to_num(np.clip(residuals, -3, 3))
    same = (shard.path[1:] == shard.path[:-1]) & ~shard.first[1:-1]
    later, earlier = residuals[1:][same], residuals[:-1][same]
    products = (later * earlier).sum()
    rho = products / max(np.sqrt((later**2).sum() * (earlier**2).sum()), 1e-300)
    return (1 + rho) / (1 - rho) if rho > 0.1 and rho * np.sqrt(later.size) > 4 else 1.0
