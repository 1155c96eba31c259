"""The beta-Stacy process: a prior on survival times, made of one two-colour urn for each time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hdphmm.arrays import Floats, Ints, Seed
from hdphmm.errors import DataError, ModelError
from hdphmm.urns.checks import Values, check_history, check_weight, is_whole, settle
from hdphmm.urns.reinforced import RUP
from hdphmm.urns.rules import log_rising
from hdphmm.urns.sticks import MOST_STICKS, Sticks


def _check_times(times: Any) -> Ints:
    draws = check_history(times)
    for time in dict.fromkeys(draws):
        if not is_whole(time, below=MOST_STICKS):
            raise DataError(
                f"Time {draws.index(time)} is {time!r}. Give whole numbers from 0 to {MOST_STICKS - 1:,}, "
                "in a unit as fine as you need."
            )
    return np.array(draws, dtype=np.int64)


def _balls_drawn(times: Any, censored: Any) -> Ints:
    """(2, T): the white and the black balls drawn from each urn. One censored at t passed urn t."""
    times = _check_times(times)
    flags = [False] * len(times) if censored is None else check_history(censored)
    if len(flags) != len(times) or not set(flags) <= {False, True}:
        raise DataError(f"censored must have a True or a False for each of the {len(times)} times.")
    leaving = np.bincount(times)
    events = np.bincount(times[~np.array(flags, dtype=bool)], minlength=len(leaving))
    return np.array([events, leaving[::-1].cumsum()[::-1] - events])


def _padded(table: np.ndarray, times: Ints) -> Any:
    """The entries of a table along its last axis, and zero beyond its end."""
    entries = np.zeros((*table.shape[:-1], len(times)))
    entries[..., times < table.shape[-1]] = table[..., times[times < table.shape[-1]]]
    return entries


@dataclass(frozen=True)
class _Schedule:
    """The balls of one colour in the urns of an array of times."""

    name: str
    function: Callable[[Ints], Any]

    def __call__(self, times: Ints) -> Floats:
        try:
            balls = np.asarray(self.function(times), dtype=float).reshape(times.shape)
        except (TypeError, ValueError) as error:
            raise ModelError(f"{self.name} must give a number for each time: {error}") from error
        for position in np.flatnonzero(~(np.isfinite(balls) & (balls >= 0))):
            check_weight(f"{self.name} at time {times[position]}", balls[position].item(), zero=True)
        return balls


def _schedule(name: str, setting: Any) -> _Schedule:
    if isinstance(setting, _Schedule):
        return setting
    if callable(setting):
        return _Schedule(name, lambda times: [setting(time) for time in times.tolist()])
    if np.iterable(setting):
        table = np.array([check_weight(f"{name} at time {t}", x, zero=True) for t, x in enumerate(setting)])
        return _Schedule(name, lambda times: _padded(table, times))
    balls = check_weight(name, setting, zero=True)
    return _Schedule(name, lambda times: np.full(len(times), balls))


class Lifetime(Sticks):
    """A distribution over the times 0, 1, 2, ..., given by its hazards."""

    def _refuse(self) -> ModelError:
        empty = np.flatnonzero(np.isnan(self._log_weights))
        if len(empty):
            return ModelError(f"The urn of time {empty[0]} can be reached but is empty. Give it some balls.")
        return ModelError(
            f"Survival beyond time {MOST_STICKS:,} is needed, so the walk may not be recurrent. "
            "Give the later urns more white balls, or use a coarser unit of time."
        )

    def survival(self, times: Any) -> Floats:
        """The probability of surviving beyond a time, or beyond each of an array of times."""
        positions = self._reach(_check_times(np.ravel(times))).reshape(np.shape(times))
        return np.exp(self._defined(self._log_left[positions + 1]))


@dataclass(frozen=True)
class BetaStacy:
    """Exchangeable survival times 0, 1, 2, ... from a reinforced urn process.

    An individual draws from the urns of times 0, 1, ... in turn. A black ball moves it on, and a white
    ball ends its life at that time and starts the next individual. Lives all end, which makes the walk
    recurrent, only if the sum over time of `white / (white + black)` is infinite or some `black` is 0.

    Parameters
    ----------
    white, black : float, list or function
        The balls in every urn, or by time. The urns beyond the end of a list have none.

    Examples
    --------
    >>> prior = BetaStacy(white=1e-9, black=1e-9)
    >>> curve = prior.predict([1, 2, 2, 3], censored=[False, True, False, False])
    >>> curve.survival([0, 1, 2, 3]).round(6).tolist()
    [1.0, 0.75, 0.5, 0.0]
    """

    white: Any
    black: Any

    def __post_init__(self) -> None:
        settle(self, white=_schedule("white", self.white), black=_schedule("black", self.black))
        if not self._balls(np.arange(1)).any():
            raise ModelError("The urn of time 0 is empty. Give it some white or black balls.")

    @classmethod
    def centred(cls, distribution: Any, weight: Any = 1.0) -> BetaStacy:
        """The process whose mean is a SciPy distribution, with its times rounded up.

        `weight` is the prior's worth in individuals: one number, which makes it a Dirichlet process,
        or a list or function over time.
        """
        survival = getattr(distribution, "sf", None) or getattr(distribution, "ccdf", None)
        if survival is None:
            raise ModelError(f"distribution is {distribution!r}. Give a SciPy distribution of times.")
        weights = _schedule("weight", weight)

        def white(times: Ints) -> Floats:
            # The difference of two tails is accurate only for the smaller pair.
            before = np.where(times > 0, distribution.cdf(times - 1), 0.0)
            masses = np.where(
                before < 0.5, distribution.cdf(times) - before, survival(times - 1) - survival(times)
            )
            return weights(times) * np.maximum(masses, 0.0)

        return cls(
            _Schedule("white", white), _Schedule("black", lambda times: weights(times) * survival(times))
        )

    def _balls(self, times: Ints) -> Floats:
        return np.array([self.white(times), self.black(times)])

    @property
    def walk(self) -> RUP:
        """The walk over the urns. Each of its x0-blocks is one life, and ends at the survival time."""
        return RUP(lambda time: self._balls(np.array([time]))[:, 0], lambda time, black: (time + 1) * black)

    def limit(self, times: Any = (), censored: Any = None) -> BetaStacy:
        """The posterior, which is again beta-Stacy. A censored time says that survival went beyond it."""
        white, black = _balls_drawn(times, censored)
        return BetaStacy(
            _Schedule("white", lambda times: self.white(times) + _padded(white, times)),
            _Schedule("black", lambda times: self.black(times) + _padded(black, times)),
        )

    def sample(self, n: int, seed: Seed = None) -> Values:
        """Draw `n` survival times. Their law is that of `walk`, at a cost per life, not per ball."""
        rng = np.random.default_rng(seed)
        return self.sample_limit(seed=rng).sample(n, rng)

    def predict(self, times: Any = (), censored: Any = None) -> Lifetime:
        """The distribution of the next survival time. Its `survival` is the posterior mean curve."""
        posterior = self.limit(times, censored)

        def hazards(times: Ints) -> Floats:
            white, black = posterior._balls(times)
            with np.errstate(invalid="ignore"):
                return white / (white + black)

        return Lifetime(hazards)

    def log_prob(self, times: Any, censored: Any = None) -> float:
        """The log probability of a sequence of survival times, of which some may be right-censored."""
        drawn = _balls_drawn(times, censored)
        balls = self._balls(np.arange(drawn.shape[1]))
        numerator = sum(map(log_rising, balls.ravel().tolist(), drawn.ravel().tolist(), strict=True))
        if numerator == -np.inf:
            return numerator
        return float(
            numerator - sum(map(log_rising, balls.sum(0).tolist(), drawn.sum(0).tolist(), strict=True))
        )

    def sample_limit(self, times: Any = (), censored: Any = None, seed: Seed = None) -> Lifetime:
        """Draw a distribution of survival times: its hazards are the urns' independent Beta limits."""
        posterior = self.limit(times, censored)
        rng = np.random.default_rng(np.random.default_rng(seed).integers(2**63))

        def hazards(times: Ints) -> Floats:
            white, black = posterior._balls(times)
            drawn = np.where(white + black > 0, white > 0, np.nan)
            mixed = (white > 0) & (black > 0)
            drawn[mixed] = rng.beta(white[mixed], black[mixed])
            return drawn

        return Lifetime(hazards)
