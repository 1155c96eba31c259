"""Stick-breaking: the GEM distribution, and measures that break off more sticks when they need them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from hdphmm.arrays import Floats, Ints, Labels, Seed
from hdphmm.errors import DataError, ModelError
from hdphmm.urns.checks import Colour, check_count, check_history, check_weight, is_whole, settle
from hdphmm.urns.colours import Colours, log
from hdphmm.urns.distributions import as_colours
from hdphmm.urns.draws import draw_indices

MOST_STICKS = 2**22
_ROUNDING = 1e-17


class Sticks(Colours):
    """A distribution over 0, 1, 2, ... in which each takes a fraction of what the earlier ones left.

    `fractions` is asked for consecutive blocks of positions, each once. The blocks are fixed, so a
    random measure is the same whatever it is asked, and in whatever order. NaN marks an undefined one.
    """

    def __init__(self, fractions: Callable[[Ints], Floats]) -> None:
        self._fractions = fractions
        self._log_weights, self._log_left = np.empty(0), np.zeros(1)

    def _refuse(self) -> ModelError:
        return ModelError(f"The measure needs over {MOST_STICKS:,} sticks. Use a smaller concentration.")

    def _extend(self) -> None:
        broken = len(self._log_weights)
        if broken >= MOST_STICKS:
            raise self._refuse()
        fractions = self._fractions(np.arange(broken, max(32, 2 * broken)))
        with np.errstate(divide="ignore"):
            left = self._log_left[-1] + np.append(0.0, np.log1p(-fractions).cumsum())
        spent = np.logical_or.accumulate(left == -np.inf)
        left[spent] = -np.inf
        weights = np.where(spent[:-1], -np.inf, left[:-1] + log(fractions))
        self._log_weights = np.append(self._log_weights, weights)
        self._log_left = np.append(self._log_left, left[1:])

    def _defined(self, logs: Floats) -> Floats:
        if np.isnan(logs).any():
            raise self._refuse()
        return logs

    def _enough(self, left: float) -> int:
        """How many sticks leave less than `left`."""
        while self._log_left[-1] >= log(left):
            self._extend()
        sticks = int(np.argmin(self._log_left >= log(left)))
        self._defined(self._log_left[sticks])
        return sticks

    def _reach(self, positions: Ints) -> Ints:
        """Break the sticks at these positions. Any beyond the end of a spent stick become its last."""
        while len(self._log_weights) <= positions.max(initial=0) and self._log_left[-2:].max() != -np.inf:
            self._extend()
        return np.minimum(positions, len(self._log_weights) - 1)

    def _colours(self, sticks: int) -> Sequence[Colour]:
        return range(sticks)

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Sequence[Colour], Labels]:
        uniforms = rng.random(n)
        sticks = self._enough(1.0 - uniforms.max(initial=0.0))
        cumulative = np.append(-np.expm1(self._log_left[1:sticks]), 1.0)
        return self._colours(sticks), draw_indices(uniforms, cumulative)

    def log_masses(self, colours: Sequence[Colour]) -> Floats:
        whole = [is_whole(x, below=2**62) for x in colours]
        positions = self._reach(np.array([x for x, ok in zip(colours, whole, strict=True) if ok], dtype=int))
        logs = np.full(len(colours), -np.inf)
        logs[whole] = self._defined(self._log_weights[positions])
        return logs

    def atoms(self, tolerance: float = 1e-12) -> dict[Colour, float]:
        if not 0 < tolerance <= 1:
            raise ModelError(f"tolerance is {tolerance!r}. Give the weight to leave out, between 0 and 1.")
        sticks = self._enough(tolerance)
        atoms: dict[Colour, float] = {}
        for colour, weight in zip(
            self._colours(sticks), np.exp(self._log_weights[:sticks]).tolist(), strict=True
        ):
            atoms[colour] = atoms.get(colour, 0.0) + weight
        return atoms


def _log_passes(alpha: float, sticks: int, rng: np.random.Generator) -> Floats:
    """The log of what each of some Beta(1, alpha) breaks leaves."""
    with np.errstate(over="ignore", divide="ignore"):
        return rng.standard_exponential(sticks) / -alpha


class GEMSticks(Sticks):
    """GEM(alpha) weights on the labels from `first` upwards."""

    def __init__(self, alpha: float, first: int, rng: np.random.Generator) -> None:
        self._first, self._rng = first, np.random.default_rng(rng.integers(2**63))
        super().__init__(lambda positions: -np.expm1(_log_passes(alpha, len(positions), self._rng)))

    def _colours(self, sticks: int) -> Sequence[Colour]:
        return range(self._first, self._first + sticks)

    def log_masses(self, colours: Sequence[Colour]) -> Floats:
        return super().log_masses([x - self._first if isinstance(x, Real) else x for x in colours])


class PaintedSticks(GEMSticks):
    """GEM(alpha) weights on independent draws from `base`: a draw from a Dirichlet process.

    Many sticks can share a colour, so masses are summed until the rest is below rounding error.
    """

    def __init__(self, alpha: float, base: Colours, rng: np.random.Generator) -> None:
        super().__init__(alpha, 0, rng)
        self._base = base
        self._paint: list[Colour] = []
        self._masses: dict[Colour, float] = {}

    def _extend(self) -> None:
        super()._extend()
        colours, positions = self._base.draw(len(self._log_weights) - len(self._paint), self._rng)
        self._paint += [colours[position] for position in positions.tolist()]

    def _colours(self, sticks: int) -> Sequence[Colour]:
        return self._paint[:sticks]

    def log_masses(self, colours: Sequence[Colour]) -> Floats:
        self._masses = self._masses or self.atoms(_ROUNDING)
        return log([self._masses.get(colour, 0.0) for colour in colours])


@dataclass(frozen=True)
class StickBreaking:
    """The GEM distribution: each weight takes a Beta(1, alpha) fraction of what is left of a unit stick.

    Examples
    --------
    >>> weights = StickBreaking(alpha=2.0).sample(100, seed=0)
    >>> print(weights.sum().round(6))
    1.0
    """

    alpha: float

    def __post_init__(self) -> None:
        settle(self, alpha=check_weight("alpha", self.alpha))

    def sample(self, n: int, seed: Seed = None) -> Floats:
        """Draw the first `n` weights."""
        passes = _log_passes(self.alpha, check_count("n", n), np.random.default_rng(seed))
        weights = -np.expm1(passes)
        log_left = passes.cumsum()[:-1]
        # Exponentials that underflow are slow, and most of a long sequence does.
        live = np.count_nonzero(log_left > -746.0)
        weights[1 : live + 1] *= np.exp(log_left[:live])
        weights[live + 1 :] = 0.0
        return weights

    def _left(self, history: Any) -> Floats | None:
        """What is left before each weight and after the last, or None if the weights are impossible."""
        draws = check_history(history)
        if not all(isinstance(weight, Real) for weight in draws):
            raise DataError("The weights are not all numbers. Give one number for each stick.")
        left = 1.0 - np.cumsum([0.0, *draws])
        return left if min(draws, default=0) >= 0 and left[-1] > 0 else None

    def predict(self, history: Any = ()) -> Colours:
        """The distribution of the next weight."""
        from scipy import stats

        left = self._left(history)
        if left is None:
            raise DataError("The weights leave no stick. Give non-negative weights that sum to less than 1.")
        return as_colours(stats.beta(1.0, self.alpha, scale=left[-1]))

    def log_prob(self, history: Any) -> float:
        """The log density of the first weights. Their sum must be below 1 even after rounding."""
        left = self._left(history)
        if left is None:
            return -math.inf
        return float(np.log(self.alpha / left[:-1]).sum() + (self.alpha - 1.0) * math.log(left[-1]))
