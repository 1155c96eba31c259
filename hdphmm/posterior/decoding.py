"""State probabilities of any series, averaged over draws of beta, the transitions and the parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.compiled import kernel
from hdphmm.models.emissions.family import Family
from hdphmm.samplers.memory import require_table
from hdphmm.samplers.messages import filter_forward, pad_states, pad_transitions, smooth_backward
from hdphmm.samplers.run import Draw
from hdphmm.samplers.shard import constrain

_BLOCK = 2**17  # A series that fits in one block needs one forward pass to be smoothed, and not two.
_CACHED = 2**13  # A longer one is cut into blocks whose messages stay in cache.
_LEAST_TRANSITION = 1e-30  # Draws can underflow to 0, and then new data could have no path at all.

Beliefs = tuple[Floats, ...]
"""For each model, the probabilities (sequences, K + 1) of its own states at one step of each sequence."""


class FiniteModel(NamedTuple):
    """One draw as a hidden Markov model. Its last state stands for all the unoccupied ones.

    transitions : padded, as in `messages`. parameters : padded. labels : (K + 1,) common to all draws.
    """

    transitions: Floats
    parameters: Floats
    labels: Ints


def finite_model(draw: Draw, labels: Ints, unseen: int, alpha: float, kappa: float) -> FiniteModel:
    """Lump a draw's remainder into one state, labelled `unseen`, with the prior mean of a new state's row."""
    beta = draw.transitions[-1]
    new_row = (alpha * beta + kappa * (np.arange(len(beta)) == len(beta) - 1)) / (alpha + kappa)
    transitions = np.maximum(np.insert(draw.transitions, -1, new_row, axis=0), _LEAST_TRANSITION)
    parameters = pad_states(np.concatenate([draw.parameters, draw.parameters[-1:]]))
    return FiniteModel(pad_transitions(transitions), parameters, np.append(labels, unseen))


@dataclass(frozen=True, eq=False)
class Decoder:
    """Some evenly spaced draws, with `labels` common labels, the last of which is for a state not yet seen.

    prior : the emission prior that such a state's likelihood is averaged over.
    """

    family: Family
    models: tuple[FiniteModel, ...]
    prior: Floats
    labels: int

    def renumbered(self, numbers: Ints) -> "Decoder":
        """The same decoder with each label k replaced by numbers[k]."""
        return replace(
            self, models=tuple(model._replace(labels=numbers[model.labels]) for model in self.models)
        )

    def unweighted(self) -> "Decoder":
        """The same draws, with likelihoods that are densities."""
        return replace(self, family=self.family.weighted(1.0))

    def smooth_blocks(
        self, rows: Floats, first: Flags, known: Labels | None = None
    ) -> Iterator[tuple[slice, Floats]]:
        """Smoothed probabilities (n, labels) of each block of steps, from the last block to the first."""
        return Passes(self, rows, first, known).smoothed()

    def smooth(self, rows: Floats, first: Flags, known: Labels | None = None) -> Floats:
        """`Passes.smooth` for sequences that start afresh."""
        return Passes(self, rows, first, known).smooth()

    def predict(self, rows: Floats, first: Flags, known: Labels | None = None) -> Labels:
        """`Passes.predict` for the training data, whose every step is in a state that has been seen."""
        return Passes(self, rows, first, known).predict(self.labels - 1)


class Filtered(NamedTuple):
    """One model's forward pass over one block of steps. The arrays are those of `filter_forward`."""

    block: slice
    model: int
    messages: Floats
    sums: Floats
    shifts: Floats

    @property
    def log_densities(self) -> Floats:
        """Each step's log density given the steps before it, (n,)."""
        return np.log(self.sums) + self.shifts


@dataclass(frozen=True, eq=False)
class Passes:
    """Message passing over some steps under each of a decoder's models, a block at a time.

    rows, first, known : as in `Shard`. before : what each sequence continues from, or None if they start afresh.
    """

    decoder: Decoder
    rows: Floats
    first: Flags
    known: Labels | None = None
    before: Beliefs | None = None

    @cached_property
    def _blocks(self) -> list[slice]:
        steps = len(self.rows)
        size = _BLOCK if steps <= _BLOCK else min(_BLOCK, _CACHED)
        return [slice(start, min(start + size, steps)) for start in range(0, steps, size)]

    @cached_property
    def _starts(self) -> Ints:
        return np.flatnonzero(self.first)

    @cached_property
    def _unseen(self) -> Floats:
        family, prior = self.decoder.family, self.decoder.prior
        return np.concatenate([family.log_new_state(self.rows[block], prior) for block in self._blocks])

    def _forward(self, block: slice, number: int, entry: Floats) -> Filtered:
        model = self.decoder.models[number]
        states = len(model.labels)
        log_likelihood = self.decoder.family.log_likelihood(self.rows[block], model.parameters)
        log_likelihood[:, states - 1] = self._unseen[block]
        constrain(log_likelihood, None if self.known is None else self.known[block])
        if self.before is not None:
            # The forward pass weighs a first step by beta. This swaps that for the sequence's own prediction.
            own = slice(*np.searchsorted(self._starts, [block.start, block.stop]))
            odds = self.before[number][own] @ model.transitions[:-1, :states] / model.transitions[-1, :states]
            log_likelihood[self._starts[own] - block.start, :states] += np.log(odds)
        first, slices = self.first[block.start :], np.zeros(len(log_likelihood))
        passed = filter_forward(log_likelihood, first, model.transitions, slices, 0.0, entry)
        return Filtered(block, number, *passed)

    def filtered(self, blocks: list[slice] | None = None) -> Iterator[Filtered]:
        """The forward pass of every model over the first block, then over the second, and so on."""
        entries = [np.zeros(len(model.parameters)) for model in self.decoder.models]
        for block in self._blocks if blocks is None else blocks:
            for number, entry in enumerate(entries):
                part = self._forward(block, number, entry)
                entries[number] = part.messages[-1] / part.sums[-1]
                yield part

    def smoothed(self) -> Iterator[tuple[slice, Floats]]:
        """Smoothed probabilities (n, labels) of each block of steps, from the last block to the first."""
        models = self.decoder.models
        entries = [[np.zeros(len(model.parameters))] for model in models]
        exits = [own[0].copy() for own in entries]
        for part in self.filtered(self._blocks[:-1]):
            entries[part.model].append(part.messages[-1] / part.sums[-1])
        for block in reversed(self._blocks):
            total = np.zeros((block.stop - block.start, self.decoder.labels))
            for number, (model, after) in enumerate(zip(models, exits, strict=True)):
                messages = self._forward(block, number, entries[number].pop()).messages
                smooth_backward(messages, self.first[block.start :], model.transitions, after)
                after[:] = messages[1]
                add_by_label(total, messages[1:], model.labels)
            yield block, total / len(models)

    def smooth(self) -> Floats:
        """Each step's state probabilities given its whole sequence, (T, labels)."""
        require_table(len(self.rows), self.decoder.labels)
        result = np.empty((len(self.rows), self.decoder.labels))
        for block, probabilities in self.smoothed():
            result[block] = probabilities
        return result

    def predict(self, labels: int | None = None) -> Labels:
        """Each step's most probable state among the first `labels`, (T,)."""
        result = np.empty(len(self.rows), np.int32)
        for block, probabilities in self.smoothed():
            result[block] = probabilities[:, :labels].argmax(axis=1)
        return result

    def ends(self) -> Beliefs:
        """Each model's state probabilities at the last step of each sequence."""
        lasts = self._starts[1:] - 1
        result = tuple(np.empty((len(lasts), len(model.labels))) for model in self.decoder.models)
        for block, number, messages, sums, _ in self.filtered():
            own = slice(*np.searchsorted(lasts, [block.start, block.stop]))
            steps = lasts[own] - block.start
            result[number][own] = messages[steps + 1, : result[number].shape[1]] / sums[steps, None]
        return result


@kernel
def add_by_label(total: Floats, probabilities: Floats, labels: Ints) -> None:
    """Add each of a draw's columns to the column of its label."""
    for step in range(len(total)):
        for state in range(len(labels)):
            total[step, np.uint64(labels[state])] += probabilities[step, state]
