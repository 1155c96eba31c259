"""The Dirichlet process: the law of the proportions that a coloured Hoppe urn tends to."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hdphmm.arrays import Seed
from hdphmm.errors import DataError
from hdphmm.urns.checks import Colour, check_history, check_weight, settle
from hdphmm.urns.colours import Blend, Colours, as_blend, next_colour
from hdphmm.urns.distributions import as_colours
from hdphmm.urns.sticks import PaintedSticks


def check_possible(colours: Colours, drawn: list[Colour], source: str = "the colour distribution") -> None:
    """Refuse to condition on draws that could not have happened."""
    for position in np.flatnonzero(colours.log_probs(drawn) == -np.inf):
        raise DataError(
            f"The history has {drawn[position]!r}, which {source} cannot give. Change one of them."
        )


@dataclass(frozen=True)
class DirichletProcess:
    """A random discrete distribution with mean `colours`, which it follows more closely as `alpha` grows.

    Parameters
    ----------
    alpha : float
        The concentration.
    colours : distribution
        A SciPy or NumPyro distribution, or a list or dict of relative weights.

    Examples
    --------
    >>> posterior = DirichletProcess(2.0, {"a": 1, "b": 1}).given(["a", "a"])
    >>> posterior.alpha, posterior.colours.prob("a")
    (4.0, 0.75)
    >>> sorted(posterior.sample(seed=0).atoms())
    ['a', 'b']
    """

    alpha: float
    colours: Any

    def __post_init__(self) -> None:
        settle(self, alpha=check_weight("alpha", self.alpha), colours=as_colours(self.colours))

    def reinforced(self, balls: Mapping[Colour, float]) -> DirichletProcess:
        """The process after these numbers of balls of each colour are added to its urn."""
        return DirichletProcess(
            self.alpha + sum(balls.values()), next_colour(balls, self.alpha, self.colours)
        )

    def given(self, history: Any) -> DirichletProcess:
        """The posterior after independent draws from the random distribution."""
        counts = Counter(check_history(history))
        check_possible(self.colours, list(counts))
        return self.reinforced(counts)

    def sample(self, seed: Seed = None) -> Blend:
        """Draw a distribution. It breaks sticks as its methods need them, so it is never truncated."""
        rng = np.random.default_rng(seed)
        mean = as_blend(self.colours)
        # Listed atoms get Dirichlet weights at once, so much data does not mean many sticks.
        weights = rng.dirichlet(self.alpha * np.append(mean.weights, mean.rest))
        rest = PaintedSticks(self.alpha * mean.rest, mean.base, rng) if mean.base else None
        return Blend(mean.values, weights[:-1], weights[-1].item(), rest)
