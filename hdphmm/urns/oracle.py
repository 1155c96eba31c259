"""Sums over the unseen oracle draws behind a path, in time at most quadratic in its length.

Given the oracle's limit `beta`, a step into state j has numerator `alpha * beta_j + c`, where c is
the balls of colour j then in the urn. So all steps into j multiply to a polynomial in `beta_j`, whose
term of degree m stands for m oracle draws of j. Averaging over `beta` gives each term a factor that
depends on m alone, and the whole a factor that depends on the total of the m. The sum over all m is
therefore a convolution of one sequence per state, done here pairwise up a tree, in log space.
Since `beta_j` is at most 1, high degrees provably fall below rounding error, and are never computed.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hdphmm.arrays import Floats, Ints
from hdphmm.compiled import kernel
from hdphmm.urns.rules import hoppe_balls, state_balls, state_total

_NEGLIGIBLE = -60.0  # Even 2**31 terms this far below the largest change no bit of their sum.


def log_risings(balls: float, draws: int) -> Floats:
    """The log of balls × (balls + 1) × ... with 0, 1, ..., `draws` factors."""
    return np.concatenate([[0.0], np.cumsum(np.log(balls + np.arange(draws)))])


@kernel
def log_coefficients(offsets: Floats, highest: int) -> Floats:
    """The log coefficients, up to degree `highest`, of the product of `1 + x / c` over positive offsets c.

    The coefficients overflow but the ratios of neighbours do not, and their update needs no logarithm
    and no subtraction. The offsets 1, 2, ... give the unsigned Stirling numbers of the first kind.
    """
    ratios, updated = np.zeros(highest + 1), np.zeros(highest + 1)
    for degree in range(len(offsets)):
        offset = offsets[degree]
        for m in range(min(degree, highest)):
            updated[m + 1] = ratios[m + 1] * ((offset + ratios[m]) / (offset + ratios[m + 1]))
        if degree < highest:
            updated[degree + 1] = offset + ratios[degree]
        ratios, updated = updated, ratios
    logs = np.zeros(highest + 1)
    for m in range(1, highest + 1):
        logs[m] = logs[m - 1] - math.log(ratios[m])
    return logs


def log_black_weights(offsets: Floats, black: float, log_tail: float) -> Floats:
    """The log weights of 0, 1, ... black balls among draws with odds of `black` to `offsets` for black.

    They stop where Bernstein's inequality leaves a probability below `exp(log_tail)`, and that bound
    holds for any smaller number of black balls too.
    """
    mean = (black / (black + offsets)).sum()
    highest = min(len(offsets), math.ceil(mean + math.sqrt(-2 * log_tail * mean) - 2 * log_tail / 3))
    return log_coefficients(offsets, highest) + np.arange(highest + 1) * math.log(black)


@kernel
def log_convolve(left: Floats, right: Floats, first: int, stop: int) -> Floats:
    """Entries `first` to `stop` of the convolution of two sequences held as logs."""
    logs = np.empty(stop - first)
    for total in range(first, stop):
        low, high = max(0, total - len(right) + 1), min(total + 1, len(left))
        peak = -np.inf
        for m in range(low, high):
            peak = max(peak, left[m] + right[total - m])
        scaled = 0.0
        for m in range(low, high):
            gap = left[m] + right[total - m] - peak
            if gap > _NEGLIGIBLE:
                scaled += math.exp(gap)
        logs[total - first] = peak + math.log(scaled)
    return logs


class _Node(NamedTuple):
    """Some states, and the log weight of each number of oracle draws they have above their fewest."""

    logs: Floats
    children: tuple[_Node, ...] = ()


def _join(leaves: list[Floats]) -> _Node:
    if len(leaves) == 1:
        return _Node(leaves[0])
    left, right = _join(leaves[: len(leaves) // 2]), _join(leaves[len(leaves) // 2 :])
    return _Node(log_convolve(left.logs, right.logs, 0, len(left.logs) + len(right.logs) - 1), (left, right))


def _leaf_messages(node: _Node, outside: Floats) -> list[Floats]:
    """For each state, the log weight that everything else gives to each of its numbers of draws."""
    if not node.children:
        return [outside]
    messages = []
    for child, sibling in (node.children, node.children[::-1]):
        message = log_convolve(outside, sibling.logs[::-1].copy(), len(sibling.logs) - 1, len(outside))
        messages += _leaf_messages(child, message)
    return messages


def _choose(logs: Floats, rng: np.random.Generator) -> int:
    return int(np.argmax(logs + rng.gumbel(size=len(logs))))


def _share_out(node: _Node, total: int, rng: np.random.Generator) -> list[int]:
    """Sample how a node's `total` of draws divides among its states."""
    if not node.children:
        return [total]
    left, right = node.children
    options = np.arange(max(0, total - len(right.logs) + 1), min(total + 1, len(left.logs)))
    taken = options[_choose(left.logs[options] + right.logs[total - options], rng)]
    return _share_out(left, taken, rng) + _share_out(right, total - taken, rng)


def earlier_repeats(keys: Ints) -> Any:
    """How many times each entry has occurred before."""
    order = np.argsort(keys, kind="stable")
    repeats = np.empty_like(order)
    repeats[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return repeats


class OracleDraws:
    """The joint law of a path and the number of times that the oracle gave each of its states.

    labels : (T,) states 0 to K - 1, all present; sequences lie end to end and begin at `starts`.
    shares : (K,) each state's probability under the oracle's colour distribution: 0 if that is diffuse.

    `log_prob` lacks the probability, or density, of each state's colour when first drawn.
    """

    def __init__(
        self, labels: Ints, starts: Ints, alpha: float, gamma: float, kappa: float, shares: Floats
    ) -> None:
        states = int(labels.max()) + 1
        arrivals = np.delete(np.arange(len(labels)), starts)
        sources, targets = labels[arrivals - 1], labels[arrivals]
        offsets: Any = state_balls(
            earlier_repeats(sources * states + targets), 0.0, 0.0, kappa, sources == targets
        )
        forced = np.bincount(targets[offsets == 0], minlength=states)
        self.fewest = forced + np.bincount(labels[starts], minlength=states)
        self.gamma = gamma

        offsets, targets = offsets[offsets > 0], targets[offsets > 0]
        ends = np.cumsum(np.bincount(targets, minlength=states))
        self.leaves = []
        for state, column in enumerate(np.split(offsets[np.argsort(targets)], ends[:-1])):
            leaf = log_black_weights(column, alpha, _NEGLIGIBLE)
            # A colour's first oracle draw is black, and goes in the constant. The others are reinforced.
            repeats = log_risings(hoppe_balls(1.0, gamma, shares[state]), self.fewest[state] + len(leaf) - 2)
            self.leaves.append(leaf + repeats[self.fewest[state] - 1 :])
        self.root = _join(self.leaves)
        self.outside = -log_risings(gamma, self.fewest.sum() + len(self.root.logs) - 1)[self.fewest.sum() :]
        self.log_sum = float(np.logaddexp.reduce(self.root.logs + self.outside))

        constant = states * math.log(gamma) + forced.sum() * math.log(alpha) + np.log(offsets).sum()
        totals = state_total(earlier_repeats(sources), alpha, kappa)
        self.log_prob = float(self.log_sum + constant - np.log(totals).sum())

    def sample(self, rng: np.random.Generator) -> Ints:
        """Draw the oracle's count of each state, given the path."""
        return self.fewest + _share_out(self.root, _choose(self.root.logs + self.outside, rng), rng)

    def proportions(self) -> tuple[Floats, float]:
        """The chance, given the path, that the oracle's next ball has each state's colour, or is black."""
        outside = self.outside - np.log(self.gamma + self.fewest.sum() + np.arange(len(self.outside)))
        messages = _leaf_messages(self.root, outside - self.log_sum)
        coloured = [
            np.exp(leaf + message) @ (fewest + np.arange(len(leaf)))
            for leaf, message, fewest in zip(self.leaves, messages, self.fewest, strict=True)
        ]
        return np.array(coloured), self.gamma * np.exp(self.root.logs + outside - self.log_sum).sum()
