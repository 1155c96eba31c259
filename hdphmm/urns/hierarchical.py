"""The hierarchical Hoppe reinforced urn process: the prior on paths of the sticky HDP-HMM."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hdphmm.arrays import Labels, Seed
from hdphmm.urns.checks import check_count, check_paths, check_weight, relabel
from hdphmm.urns.draws import draw_labels, walk_common
from hdphmm.urns.oracle import OracleDraws


@dataclass(frozen=True)
class HierarchicalHoppeRUP:
    """A walk over Hoppe urns whose black balls take their colours from an oracle urn."""

    alpha: float
    gamma: float
    kappa: float = 0.0

    def __post_init__(self) -> None:
        for name in ("alpha", "gamma", "kappa"):
            object.__setattr__(self, name, check_weight(name, getattr(self, name), zero=name == "kappa"))

    def sample(self, n: int, seed: Seed = None) -> Labels:
        """Draw a path of `n` states, labelled from 0 in order of first appearance."""
        rng = np.random.default_rng(seed)
        oracle = draw_labels(rng.random(check_count("n", n)), self.gamma)
        return walk_common(rng.random(n), self.alpha, self.kappa, oracle)[0]

    def log_prob(self, path: Any) -> float:
        """The log probability of the partition of a path, or of a list of paths that share the urns."""
        values, starts = check_paths(path)
        if not len(values):
            return 0.0
        return OracleDraws(relabel(values)[1], starts, self.alpha, self.gamma, self.kappa, None).log_prob
