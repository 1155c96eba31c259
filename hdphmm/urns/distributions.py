"""Users' colour distributions: lists and dicts of weights, and SciPy's and NumPyro's distributions."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from hdphmm.arrays import Floats, Labels, Seed
from hdphmm.errors import ModelError
from hdphmm.urns.checks import Colour, Values, as_colour, by_name, check_count, check_weights, is_colour
from hdphmm.urns.colours import Blend, Colours


class _Library(Colours):
    """A library's distribution over numbers or arrays of one `shape`, wholly discrete or wholly diffuse."""

    shape: tuple[int, ...]
    _discrete: bool

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution

    def __repr__(self) -> str:
        return repr(self.distribution)

    @abstractmethod
    def _sample(self, n: int, rng: np.random.Generator) -> Values: ...

    @abstractmethod
    def _log_probs(self, values: Floats) -> Floats: ...

    @property
    def discrete(self) -> bool:
        return self._discrete

    def sample(self, n: int, seed: Seed = None) -> Values:
        # Some distributions refuse to draw nothing.
        values = self._sample(max(1, check_count("n", n)), np.random.default_rng(seed))
        return values.reshape(-1, *self.shape)[:n]

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Sequence[Colour], Labels]:
        axis = 0 if self.shape else None
        colours, positions = np.unique(self.sample(n, rng), return_inverse=True, axis=axis)
        return as_colour(colours) if self.shape else colours.tolist(), positions.ravel().astype(np.int32)

    def log_probs(self, colours: Sequence[Colour]) -> Floats:
        fitting = [position for position, colour in enumerate(colours) if _has_shape(colour, self.shape)]
        logs = np.full(len(colours), -np.inf)
        if fitting:
            logs[fitting] = self._log_probs(
                np.array([colours[position] for position in fitting], dtype=float)
            )
        return logs

    def log_masses(self, colours: Sequence[Colour]) -> Floats:
        return self.log_probs(colours) if self.discrete else np.full(len(colours), -np.inf)

    def log_densities(self, colours: Sequence[Colour]) -> Floats:
        return super().log_densities(colours) if self.discrete else self.log_probs(colours)


def _has_shape(colour: Colour, shape: tuple[int, ...]) -> bool:
    if not shape:
        return isinstance(colour, Real)
    return (
        isinstance(colour, tuple)
        and len(colour) == shape[0]
        and all(_has_shape(x, shape[1:]) for x in colour)
    )


class _SciPy(_Library):
    """Both the frozen distributions, which have `rvs`, and the random variables, which have `sample`."""

    def __init__(self, distribution: Any) -> None:
        super().__init__(distribution)
        probe = np.squeeze(self._sample(None, np.random.default_rng(0)))
        self.shape = probe.shape
        # Continuous random variables have a `logpmf` too, which is minus infinity everywhere.
        self._discrete = hasattr(distribution, "logpmf") and bool(
            np.all(distribution.logpmf(probe) > -np.inf)
        )
        self._log = distribution.logpmf if self.discrete else distribution.logpdf
        if np.size(self._log(probe)) != 1 or np.isnan(probe).any():
            raise ValueError("its parameters are invalid, or describe several distributions")

    def _sample(self, n: int | None, rng: np.random.Generator) -> Values:
        if hasattr(self.distribution, "rvs"):
            return np.asarray(self.distribution.rvs(random_state=rng, **({} if n is None else {"size": n})))
        return np.asarray(self.distribution.sample(() if n is None else n, rng=rng))

    def _log_probs(self, values: Floats) -> Floats:
        # The multivariate families disagree on which axis holds the draws.
        return np.ravel([self._log(value) for value in values]) if self.shape else self._log(values)


class _NumPyro(_Library):
    def __init__(self, distribution: Any) -> None:
        super().__init__(distribution)
        if distribution.batch_shape:
            raise ValueError(f"it is a batch of {distribution.batch_shape} distributions")
        self.shape, self._discrete = tuple(distribution.event_shape), distribution.is_discrete

    def _sample(self, n: int, rng: np.random.Generator) -> Values:
        import jax

        # JAX compiles for each size, so the sizes are kept few.
        size = max(1024, 1 << (n - 1).bit_length())
        with jax.enable_x64(True):
            return np.array(self.distribution.sample(jax.random.key(rng.integers(2**63)), (size,)))[:n]

    def _log_probs(self, values: Floats) -> Floats:
        import jax

        logs = np.full(len(values), -np.inf)
        with jax.enable_x64(True):
            inside = np.asarray(self.distribution.support(values))
            if inside.any():
                logs[inside] = self.distribution.log_prob(
                    values[inside].astype(int if self.discrete else float)
                )
        return logs


def _adapter(given: Any) -> type[_Library] | None:
    if hasattr(given, "event_shape"):
        return _NumPyro
    return _SciPy if hasattr(given, "logpdf") or hasattr(given, "logpmf") else None


def is_one_distribution(given: Any) -> bool:
    """Whether a setting is one distribution, rather than a function or a table that gives one per state."""
    if isinstance(given, Colours) or _adapter(given):
        return True
    entries = given.values() if isinstance(given, Mapping) else given
    return np.iterable(entries) and all(isinstance(entry, Real) for entry in entries)


def check_balls(name: str, balls: Any) -> tuple[tuple[Colour, ...], Floats]:
    """The colours and weights of a dict from one to the other, or of a list over colours 0, 1, ..."""
    balls = by_name(balls)
    if not isinstance(balls, Mapping):
        weights = check_weights(name, balls)
        return tuple(range(len(weights))), weights
    colours = tuple(map(as_colour, balls))
    if not is_colour(colours):
        raise ModelError(f"{name} has a missing colour among {colours}. Name each with a number or a string.")
    return colours, check_weights(name, list(balls.values()))


def as_colours(given: Any, name: str = "colours") -> Colours:
    """Read a colour distribution: SciPy's, NumPyro's, or a list or dict of relative weights."""
    if isinstance(given, Colours):
        return given
    if adapter := _adapter(given):
        try:
            return adapter(given)
        except (TypeError, ValueError) as error:
            raise ModelError(f"{name} cannot be drawn from: {error}. Give one valid distribution.") from error
    if not np.iterable(given) or isinstance(given, str):
        raise ModelError(f"{name} is {given!r}. Give a SciPy or NumPyro distribution, or a list of weights.")
    colours, weights = check_balls(name, given)
    return Blend(colours, weights / weights.sum())
