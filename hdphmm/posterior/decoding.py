"""State probabilities of any series, averaged over draws of beta, the transitions and the parameters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.compiled import kernel
from hdphmm.models.emissions.family import Family
from hdphmm.posterior.threads import in_order, thread_count
from hdphmm.samplers.memory import require_table
from hdphmm.samplers.messages import filter_unsliced, pad_states, pad_transitions, smooth_backward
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
    new_row = alpha * beta / (alpha + kappa)
    new_row[-1] += kappa / (alpha + kappa)
    transitions = np.maximum(np.concatenate([draw.transitions[:-1], [new_row, beta]]), _LEAST_TRANSITION)
    parameters = pad_states(np.concatenate([draw.parameters, draw.parameters[-1:]]))
    return FiniteModel(pad_transitions(transitions), parameters, np.append(labels, unseen))


@dataclass(frozen=True, eq=False)
class Decoder:
    """Some evenly spaced draws, with `labels` common labels, the last of which is for a state not yet seen.

    prior : the emission prior that such a state's likelihood is averaged over. workers : as in `fit`.
    """

    family: Family
    models: tuple[FiniteModel, ...]
    prior: Floats
    labels: int
    workers: int | None = None

    def renumbered(self, numbers: Ints) -> Decoder:
        """The same decoder with each label k replaced by numbers[k]."""
        return replace(
            self, models=tuple(model._replace(labels=numbers[model.labels]) for model in self.models)
        )

    def no_messages(self) -> list[Floats]:
        """For each model, what stands for the step beyond either end of a series."""
        return [np.zeros(len(model.parameters)) for model in self.models]

    def unweighted(self) -> Decoder:
        """The same draws, with likelihoods that are densities."""
        return replace(self, family=self.family.weighted(1.0))


class Filtered(NamedTuple):
    """One model's forward pass over one block of steps. The arrays are those of `filter_forward`."""

    block: slice
    model: int
    messages: Floats
    sums: Floats
    shifts: Floats

    @property
    def last(self) -> Floats:
        """The filter at the block's last step, (width,)."""
        return self.messages[-1] / self.sums[-1]

    @property
    def log_densities(self) -> Floats:
        """Each step's log density given the steps before it, (n,)."""
        return np.log(self.sums) + self.shifts


@dataclass(frozen=True, eq=False)
class Passes:
    """Message passing over some steps under each of a decoder's models, a block at a time.

    rows, first, known : as in `Shard`. before : what each sequence continues from, or None if they start afresh.
    kept : what `smoothed` gives, if that is already known.
    entries, exits : if these steps lie within a longer series, each model's filter at the step before, and its
        smoothed probabilities at the step after. Smoothing leaves in `exits` those of the first step.
    """

    decoder: Decoder
    rows: Floats
    first: Flags
    known: Labels | None = None
    before: Beliefs | None = None
    kept: tuple[tuple[slice, Floats], ...] = ()
    entries: list[Floats] | None = None
    exits: list[Floats] | None = None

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
        family, prior, rows = self.decoder.family, self.decoder.prior, self.rows
        parts = (rows[start : start + _CACHED] for start in range(0, len(rows), _CACHED))
        return np.concatenate([*in_order(lambda own: family.log_new_state(own, prior), parts, self._threads)])

    @property
    def _threads(self) -> int:
        return thread_count(self.decoder.workers, len(self.rows), len(self.decoder.models) - 1)

    def _each[Result](self, job: Callable[[slice, int], Result], blocks: list[slice]) -> Iterator[Result]:
        """A job's results for every model on one block, then on the next.

        As there are fewer threads than models, a model's job ends before its next begins.
        """
        _ = self._unseen  # Before several threads ask for it.
        pairs = product(blocks, range(len(self.decoder.models)))
        return in_order(lambda pair: job(*pair), pairs, self._threads)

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
        passed = filter_unsliced(log_likelihood, self.first[block.start :], model.transitions, entry)
        return Filtered(block, number, *passed)

    def filtered(self, blocks: list[slice] | None = None) -> Iterator[Filtered]:
        """The forward pass of every model over the first block, then over the second, and so on."""
        entries = list(self.entries or self.decoder.no_messages())

        def forward(block: slice, number: int) -> Filtered:
            part = self._forward(block, number, entries[number])
            entries[number] = part.last
            return part

        return self._each(forward, self._blocks if blocks is None else blocks)

    def smoothed(self) -> Iterator[tuple[slice, Floats]]:
        """Smoothed probabilities (n, labels) of each block of steps, from the last block to the first."""
        if self.kept:
            yield from self.kept
            return
        models, blocks = self.decoder.models, self._blocks[::-1]
        entries = [[own] for own in self.entries or self.decoder.no_messages()]
        exits = self.exits or self.decoder.no_messages()
        for part in self.filtered(self._blocks[:-1]):
            entries[part.model].append(part.last)

        def backward(block: slice, number: int) -> Floats:
            messages = self._forward(block, number, entries[number].pop()).messages
            smooth_backward(messages, self.first[block.start :], models[number].transitions, exits[number])
            exits[number][:] = messages[1]
            return messages[1:]

        parts = self._each(backward, blocks)
        for block in blocks:
            total = np.zeros((block.stop - block.start, self.decoder.labels))
            weights = np.full(len(total), 1.0 / len(models))
            for model, probabilities in zip(models, parts, strict=False):
                add_by_label(total, probabilities, model.labels, weights)
            yield block, total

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
def add_by_label(total: Floats, probabilities: Floats, labels: Ints, weights: Floats) -> None:
    """Add each of a draw's columns to the column of its label, with a weight for each step."""
    for step in range(len(total)):
        for state in range(len(labels)):
            total[step, np.uint64(labels[state])] += weights[step] * probabilities[step, state]
