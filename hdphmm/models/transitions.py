"""The prior on transitions: which of alpha, gamma and kappa are fixed, and the priors of the rest."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from hdphmm.arrays import Flags, Floats
from hdphmm.errors import ModelError
from hdphmm.models.checks import require_positive
from hdphmm.models.hyperpriors import Gamma, Hyperprior, LogNormal, as_log_density, draw_from_density

ALPHA, GAMMA, KAPPA = range(3)
NAMES = ("alpha", "gamma", "kappa")
DEFAULTS = (LogNormal(3.0, 1.5), Gamma(1.0, 20.0), LogNormal(30.0, 3.0))
_START = (3.0, 0.5, 30.0)


@dataclass(frozen=True, eq=False)
class TransitionPrior:
    """The hierarchical Hoppe reinforced urn process, with its hyperpriors.

    alpha, gamma, kappa : a number fixes one, a prior has it learned, and None gives it the default prior.
    dwell : if given, kappa is alpha × (dwell − 1).
    truncation : the weak limit's number of states, or infinity.

    Concentrations travel as an array [alpha, gamma, kappa].
    """

    alpha: float | Hyperprior | None = None
    gamma: float | Hyperprior | None = None
    kappa: float | Hyperprior | None = None
    dwell: float | None = None
    truncation: float = math.inf

    def __post_init__(self) -> None:
        for name, setting in zip(NAMES, self.settings, strict=True):
            if not isinstance(setting, Real):
                as_log_density(setting, name)
            elif not (name == "kappa" and setting == 0):
                require_positive(**{name: setting})
        if self.dwell is not None:
            if self.kappa is not None:
                raise ModelError("kappa and dwell both set the stickiness: give one of them.")
            if not isinstance(self.dwell, Real) or not 1 <= self.dwell < math.inf:
                raise ModelError(f"dwell must be a number of steps, at least 1, not {self.dwell!r}.")

    @cached_property
    def settings(self) -> tuple[Any, ...]:
        """A number or a prior for each concentration."""
        given = (self.alpha, self.gamma, 0.0 if self.dwell is not None else self.kappa)
        return tuple(default if own is None else own for own, default in zip(given, DEFAULTS, strict=True))

    @cached_property
    def learned(self) -> Flags:
        """Which concentrations have a prior of their own."""
        return np.array([not isinstance(setting, Real) for setting in self.settings])

    @cached_property
    def priors(self) -> Any:
        """What `log_hyperprior` takes: coefficients if every prior has them, and otherwise functions."""
        priors = [
            own if learned else DEFAULTS[0] for own, learned in zip(self.settings, self.learned, strict=True)
        ]
        if all(isinstance(prior, Gamma | LogNormal) for prior in priors):
            return np.array([prior.coefficients for prior in priors])
        return tuple(map(as_log_density, priors, NAMES, strict=True))

    def draw(self, rng: np.random.Generator) -> Floats:
        """Concentrations from their priors."""
        return self._complete([_draw(*pair, rng) for pair in zip(self.settings, NAMES, strict=True)])

    def start(self, rng: np.random.Generator) -> Floats:
        """Concentrations to start a chain at: moderate values under the default priors, or else near them."""
        triples = zip(self.settings, NAMES, _START, strict=True)
        return self._complete(
            [usual if own in DEFAULTS else _draw_near(usual, own, name, rng) for own, name, usual in triples]
        )

    def loosened(self, concentrations: Floats) -> Floats:
        """The concentrations with alpha and kappa at 1 where they have the default prior: urns that learn fast."""
        free = (self.alpha is None, False, self.kappa is None)
        return self._complete(np.where(free, 1.0, concentrations).tolist())

    def _complete(self, values: list[float]) -> Floats:
        if self.dwell is not None:
            values[KAPPA] = values[ALPHA] * (self.dwell - 1)
        return np.array(values, float)


def _draw(setting: Any, name: str, rng: np.random.Generator) -> float:
    if isinstance(setting, Real):
        return float(setting)
    if isinstance(setting, Gamma):
        return max(rng.gamma(setting.shape, 1 / setting.rate), 1e-100)
    if isinstance(setting, LogNormal):
        return rng.lognormal(math.log(setting.median), setting.sigma)
    return draw_from_density(as_log_density(setting, name), name, rng)


def _draw_near(usual: float, setting: Any, name: str, rng: np.random.Generator) -> float:
    """A draw from a prior, pulled towards a usual value.

    A vague prior's own draws are extreme: they would leave the search one state, or ask for thousands.
    """
    if isinstance(setting, Real):
        return float(setting)
    log_density = as_log_density(setting, name)
    return draw_from_density(lambda x: log_density(x) - 0.5 * math.log(x / usual) ** 2, name, rng)
