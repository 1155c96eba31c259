"""A run's stored draws under one set of labels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hdphmm.arrays import Floats, Ints, Labels
from hdphmm.data.remote import is_remote
from hdphmm.posterior.alignment import match_labels, most_typical, order_of_appearance
from hdphmm.posterior.decoding import Decoder, Passes, finite_model
from hdphmm.posterior.excerpts import Excerpt
from hdphmm.posterior.phases import Joined, Regime, joined_draws, regimes_in_phases
from hdphmm.posterior.relay import relayed_states
from hdphmm.samplers.memory import require_memory
from hdphmm.samplers.paths import expand_runs
from hdphmm.samplers.run import Draw, Problem, Run

MOST_KEPT = 2**24
"""Up to this many smoothed probabilities (128 MB) are kept, as several results start from them."""

Blocks = tuple[tuple[slice, Floats], ...]


def evenly_spaced(count: int, most: int) -> Ints:
    """At most `most` of the numbers below `count`, evenly spaced."""
    most = min(count, most)
    return ((np.arange(most) + 0.5) * count / most).astype(np.int64)


@dataclass(frozen=True, eq=False)
class LabelledDraws:
    """The stored draws of all chains, one chain after another. Everything is computed when first needed.

    Each draw's regimes are matched one to one with a typical draw's. A regime is one state, unless the draw has
    it in phases. The labels are then numbered in the order in which they first appear in `states`; those that
    never do come after, and the last is for a state not yet seen.
    """

    run: Run
    workers: int | None = None

    @cached_property
    def draws(self) -> tuple[Draw, ...]:
        """The exact draws, from which all decoding, scoring and simulating start."""
        self.run.require_draws()
        return tuple(draw for chain in self.run.chains for draw in chain.stored)

    @cached_property
    def excerpt(self) -> Excerpt:
        return Excerpt.of(self.run.problem)

    @cached_property
    def phases(self) -> list[list[Regime]]:
        """For each chain, the regimes that it has in phases. Known states are taken as the user gave them."""
        self.run.require_draws()
        if self.run.problem.known is not None:
            return [[] for _ in self.run.chains]
        return [regimes_in_phases(chain, self.excerpt.shard(chain)) for chain in self.run.chains]

    def by_regime(self, number: int) -> tuple[Draw, Ints]:
        """A draw with one state for each of its regimes, and their distinct labels."""
        return self._joined[number].draw, self._numbered[0][self._matched[number]]

    def traced(self, name: str) -> Floats:
        """One of `TRACED` at the stored draws."""
        return self.run.traced(name)[:, :: self.run.stride].ravel()

    @cached_property
    def labels(self) -> tuple[Ints, ...]:
        """For each draw, the label of each of its states. The phases of a regime share one."""
        return tuple(self.by_regime(i)[1][joined.owners] for i, joined in enumerate(self._joined))

    @property
    def states(self) -> Labels:
        """Each step's most probable label."""
        return self._numbered[1]

    @property
    def decoder(self) -> Decoder:
        return self._numbered[2]

    @property
    def passes(self) -> Passes:
        """Message passing over the training data."""
        problem = self.run.problem
        return Passes(self.decoder, problem.rows, problem.first, problem.known, kept=self._numbered[3])

    @cached_property
    def regimes(self) -> Ints:
        """The labels that occur in `states`."""
        return np.flatnonzero(np.bincount(self.states))

    def paths(self) -> NDArray[np.signedinteger]:
        """See `Posterior.paths`."""
        draws, steps = len(self.draws), len(self.run.problem.data)
        advice = "Use states, probabilities or segments(), or fit with fewer draws and a larger thin."
        require_memory(2 * draws * steps, f"An array of {draws:,} paths of {steps:,} steps", advice)
        pairs = zip(self.labels, self._joined, strict=True)
        distinct = [labels + self.decoder.labels * joined.ranks for labels, joined in pairs]
        result = np.empty((draws, steps), np.int16 if np.concatenate(distinct).max() < 2**15 else np.int32)
        for path, draw, labels in zip(result, self.draws, distinct, strict=True):
            path[:] = expand_runs(np.stack([draw.runs[0], labels[draw.runs[1]]]))
        return result.reshape(len(self.run.chains), -1, steps)

    def decoder_of(self, chosen: Ints) -> Decoder:
        """The decoder of some draws, with labels that are matched but not yet numbered."""
        alpha, kappa, unseen = self.traced("alpha"), self.traced("kappa"), self._unseen
        models = (
            finite_model(self.draws[i], self._matched[i][self._joined[i].owners], unseen, alpha[i], kappa[i])
            for i in chosen
        )
        prior = np.mean([self.draws[i].prior for i in chosen], axis=0)
        return Decoder(self.run.problem.family, tuple(models), prior, unseen + 1, self.workers)

    @cached_property
    def _unseen(self) -> int:
        return int(np.concatenate(self._matched).max()) + 1

    @cached_property
    def _joined(self) -> list[Joined]:
        pairs, family = zip(self.run.chains, self.phases, strict=True), self.run.problem.family
        return [joined for chain, regimes in pairs for joined in joined_draws(chain, regimes, family)]

    @cached_property
    def _matched(self) -> tuple[Ints, ...]:
        paths = [joined.draw.runs for joined in self._joined]
        reference = most_typical([paths[i] for i in evenly_spaced(len(paths), 16)])
        return tuple(match_labels(runs, reference, len(self.run.problem.known_names)) for runs in paths)

    @cached_property
    def _numbered(self) -> tuple[Ints, Labels, Decoder, Blocks]:
        problem = self.run.problem
        # Long series pin their parameters down, so fewer draws give the same average.
        most = int(np.clip(1_000_000 // len(problem.data), 16, 400))
        decoder = self.decoder_of(evenly_spaced(len(self.draws), most))
        states, kept = _decode(decoder, problem)
        numbers = order_of_appearance(states, decoder.labels, len(problem.known_names))
        for _, probabilities in kept:
            probabilities[:] = probabilities.take(np.argsort(numbers), axis=1)
        return numbers, numbers.astype(np.int32)[states], decoder.renumbered(numbers), kept


def _decode(decoder: Decoder, problem: Problem) -> tuple[Labels, Blocks]:
    """The training data's states, none of which is the one not yet seen, and their probabilities if kept."""
    if is_remote(problem.data):
        return relayed_states(decoder, problem), ()
    keep = len(problem.data) * decoder.labels <= MOST_KEPT
    passes = Passes(decoder, problem.rows, problem.first, problem.known)
    if keep:
        passes = replace(passes, kept=tuple(passes.smoothed()))
    return passes.predict(decoder.labels - 1), passes.kept
