"""The Indian buffet process: a two-colour Pólya urn for each dish, opened by its first customer."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints, Seed
from hdphmm.errors import DataError, ModelError
from hdphmm.urns.checks import Values, check_count, check_history, check_weight, settle
from hdphmm.urns.distributions import as_colours
from hdphmm.urns.draws import draw_indices
from hdphmm.urns.hoppe import new_label
from hdphmm.urns.rules import log_rising

_RAREST = 1e-17  # Dishes rarer than this are left out of a limit: together they weigh alpha times it.


class Features(NamedTuple):
    """Who took which dish.

    Attributes
    ----------
    servings : (customers, dishes) array of bool
    colours : (dishes,) array
        The colour of each dish, or its number if the process has no colours.
    """

    servings: Flags
    colours: Values

    def of(self, customer: int) -> Values:
        """The colours of the dishes that one customer took."""
        return self.colours[self.servings[customer]]


class NextCustomer(NamedTuple):
    """Takes each known dish with its entry of `probabilities`, and a Poisson(`new_dishes`) number more."""

    probabilities: Floats
    new_dishes: float


def _serve(n: int, openings: Ints, weights: Floats, rng: np.random.Generator) -> Flags:
    """Serve each dish, with its probability, to the customers from its opening on, at a cost per serving."""
    servings = np.zeros((n, len(weights)), dtype=bool, order="F")
    for dish, (opening, weight) in enumerate(zip(openings.tolist(), weights.tolist(), strict=True)):
        waiting = servings[opening:, dish]
        if weight > 0.1:
            np.less(rng.random(len(waiting)), weight, out=waiting)
        else:  # A customer gets at least one of a Poisson number of servings with just this probability.
            waiting[
                rng.integers(max(1, len(waiting)), size=rng.poisson(-math.log1p(-weight) * len(waiting)))
            ] = True
    return servings


class Menu(NamedTuple):
    """The limiting popularity of the dishes: a draw from a beta process. Known dishes come first."""

    weights: Floats
    colours: Values

    def sample(self, n: int, seed: Seed = None) -> Features:
        """Draw `n` independent customers. Only the dishes that one of them took are kept."""
        openings = np.zeros(len(self.weights), dtype=np.int64)
        servings = _serve(check_count("n", n), openings, self.weights, np.random.default_rng(seed))
        taken = servings.any(axis=0)
        return Features(servings[:, taken], self.colours[taken])


@dataclass(frozen=True)
class IndianBuffet:
    """Customer i, counting from 1, tries a Poisson(alpha / i) number of new dishes.

    Each new dish gets an urn with one white ball and i black ones. Every later customer draws from it,
    and takes the dish on a white ball. A history is a `Features`, or a matrix of customers by dishes.

    Parameters
    ----------
    alpha : float
        The mean number of dishes that a customer takes.
    colours : distribution, optional
        A diffuse SciPy or NumPyro distribution that gives each dish a colour.

    Examples
    --------
    >>> IndianBuffet(alpha=2.0).predict([[1, 0], [1, 1], [1, 0]])
    NextCustomer(probabilities=array([0.75, 0.25]), new_dishes=0.5)
    """

    alpha: float
    colours: Any = None

    def __post_init__(self) -> None:
        settle(self, alpha=check_weight("alpha", self.alpha))
        if self.colours is not None:
            settle(self, colours=as_colours(self.colours))
            if self.colours.discrete:
                raise ModelError(
                    "colours is discrete, so dishes could share one. Give a diffuse distribution."
                )

    def _paint(self, first: int, dishes: int, rng: np.random.Generator) -> Values:
        return np.arange(first, first + dishes) if self.colours is None else self.colours.sample(dishes, rng)

    def _check(self, history: Any) -> Features:
        rows = history.servings if isinstance(history, Features) else history
        try:
            servings = np.asarray(rows, dtype=float)
        except (TypeError, ValueError) as error:
            raise DataError("The servings are not a matrix. Give a row of 0s and 1s per customer.") from error
        servings = servings.reshape(0, 0) if servings.shape == (0,) else servings
        if servings.ndim != 2:
            raise DataError(
                f"The servings have shape {servings.shape}. Give a row of 0s and 1s per customer."
            )
        for customer, dish in np.argwhere((servings != 0) & (servings != 1)):
            raise DataError(
                f"Customer {customer} has {servings[customer, dish]} of dish {dish}. Give 0 or 1."
            )
        dishes = servings.shape[1]
        if isinstance(history, Features):
            colours = np.asarray(history.colours)
        elif self.colours is None or dishes == 0:
            colours = self._paint(0, dishes, np.random.default_rng(0))
        else:
            raise DataError("The dishes have no colours. Give Features(servings, colours).")
        if len(check_history(colours)) != dishes:
            raise DataError(f"There are {len(colours)} colours for {dishes} dishes. Give one for each.")
        return Features(servings == 1, colours)

    def sample(self, n: int, seed: Seed = None) -> Features:
        """Draw `n` customers. The dishes are in order of first appearance."""
        rng = np.random.default_rng(seed)
        rates = (self.alpha / np.arange(1.0, check_count("n", n) + 1)).cumsum()
        dishes = rng.poisson(rates[-1]) if n else 0
        firsts = np.sort(draw_indices(rng.random(dishes), rates / rates[-1:])).astype(np.int64)
        # Drawing each urn's Beta limit first has the law of drawing its balls, and skips the black ones.
        servings = _serve(n, firsts + 1, rng.beta(1.0, firsts + 1.0), rng)
        servings[firsts, np.arange(dishes)] = True
        return Features(servings, self._paint(0, dishes, rng))

    def predict(self, history: Any = ()) -> NextCustomer:
        """The law of the next customer's choices."""
        servings = self._check(history).servings
        return NextCustomer(servings.sum(axis=0) / (len(servings) + 1), self.alpha / (len(servings) + 1))

    def log_prob(self, history: Any) -> float:
        """The log probability of who shared which dishes, whatever the order of the dishes.

        With colours it is a density in them. Dishes that nobody took are ignored.
        """
        servings, colours = self._check(history)
        customers, taken = len(servings), servings.any(axis=0)
        total = -self.alpha * (1.0 / np.arange(1, customers + 1)).sum()
        for column in servings.T[taken]:
            first, white = int(column.argmax()) + 1, int(column.sum()) - 1
            later = customers - first
            total += math.log(self.alpha / first) + log_rising(1.0, white) + log_rising(first, later - white)
            total -= log_rising(first + 1.0, later)
        if self.colours is not None:
            return float(total + self.colours.log_prob(colours[taken]))
        # Dishes with the same customers cannot be told apart.
        twins = Counter(column.tobytes() for column in servings.T[taken])
        return float(total - sum(math.lgamma(count + 1) for count in twins.values()))

    def sample_limit(self, history: Any = (), seed: Seed = None) -> Menu:
        """Draw the limiting popularity of the dishes taken so far, and of all others above 1e-17."""
        rng = np.random.default_rng(seed)
        servings, colours = self._check(history)
        customers, counts = len(servings), servings.sum(axis=0)
        known = rng.beta(counts[counts > 0], customers + 1 - counts[counts > 0])
        # A priori the log weights are a Poisson process of rate alpha. Keep the dishes that nobody took.
        weights = _RAREST ** np.sort(rng.random(rng.poisson(-self.alpha * math.log(_RAREST))))
        unknown = weights[rng.binomial(customers, weights) == 0]
        fresh = self._paint(new_label(colours.tolist()), len(unknown), rng)
        return Menu(np.append(known, unknown), np.concatenate([colours[counts > 0], fresh]))
