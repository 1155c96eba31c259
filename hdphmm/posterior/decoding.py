"""State probabilities of any series, averaged over draws of beta, the transitions and the parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.compiled import kernel
from hdphmm.models.emissions.family import Family
from hdphmm.samplers.messages import filter_forward, pad_states, pad_transitions, smooth_backward
from hdphmm.samplers.run import Draw
from hdphmm.samplers.shard import constrain

_BLOCK = 2**17
_LEAST_TRANSITION = 1e-30  # Draws can underflow to 0, and then new data could have no path at all.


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

    def forward(
        self,
        model: FiniteModel,
        rows: Floats,
        first: Flags,
        unseen: Floats,
        known: Labels | None,
        before: Floats,
    ) -> tuple[Floats, Floats, Floats]:
        """`filter_forward` over a block of rows, whose log-likelihoods in a new state are `unseen`."""
        log_likelihood = self.family.log_likelihood(rows, model.parameters)
        log_likelihood[:, len(model.labels) - 1] = unseen
        constrain(log_likelihood, known)
        return filter_forward(log_likelihood, first, model.transitions, np.zeros(len(rows)), 0.0, before)

    def smooth_blocks(
        self, rows: Floats, first: Flags, known: Labels | None = None
    ) -> Iterator[tuple[slice, Floats]]:
        """Smoothed probabilities (n, labels) of each block of steps, from the last block to the first."""
        blocks = [slice(start, start + _BLOCK) for start in range(0, len(rows), _BLOCK)]
        unseen = np.concatenate([self.family.log_new_state(rows[block], self.prior) for block in blocks])

        def forward(model: FiniteModel, block: slice, before: Floats) -> tuple[Floats, Floats, Floats]:
            given = None if known is None else known[block]
            return self.forward(model, rows[block], first[block.start :], unseen[block], given, before)

        entries = [[np.zeros(len(model.parameters))] for model in self.models]
        for model, own in zip(self.models, entries, strict=True):
            for block in blocks[:-1]:
                messages, sums, _ = forward(model, block, own[-1])
                own.append(messages[-1] / sums[-1])
        exits = [own[0].copy() for own in entries]
        for block in reversed(blocks):
            total = np.zeros((len(unseen[block]), self.labels))
            for model, own, after in zip(self.models, entries, exits, strict=True):
                messages = forward(model, block, own.pop())[0]
                smooth_backward(messages, first[block.start :], model.transitions, after)
                after[:] = messages[1]
                add_by_label(total, messages[1:], model.labels)
            yield block, total / len(self.models)

    def smooth(self, rows: Floats, first: Flags, known: Labels | None = None) -> Floats:
        """Each step's state probabilities given its whole sequence, (T, labels)."""
        result = np.empty((len(rows), self.labels))
        for block, probabilities in self.smooth_blocks(rows, first, known):
            result[block] = probabilities
        return result

    def predict(self, rows: Floats, first: Flags, known: Labels | None = None) -> Labels:
        """Each step's most probable state, (T,)."""
        result = np.empty(len(rows), np.int32)
        for block, probabilities in self.smooth_blocks(rows, first, known):
            result[block] = probabilities.argmax(axis=1)
        return result


@kernel
def add_by_label(total: Floats, probabilities: Floats, labels: Ints) -> None:
    """Add each of a draw's columns to the column of its label."""
    for step in range(len(total)):
        for state in range(len(labels)):
            total[step, np.uint64(labels[state])] += probabilities[step, state]
