"""The filter, a row at a time."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from hdphmm.arrays import Floats
from hdphmm.data import Sequences, conform
from hdphmm.errors import DataError, ModelError
from hdphmm.posterior.new_data import Training, context_steps, last_steps


class OnlineFilter:
    """Follows one sequence as its rows arrive, at the same cost for each. Made by `Posterior.online_filter`.

    It gives the rows of `Posterior.filter`. Being a stream, it changes as it is fed; `copy.copy` branches it.
    """

    def __init__(self, training: Training, continues: bool, sequence: Hashable) -> None:
        decoder = self._decoder = training.labelled.decoder
        if sequence is not None and not continues:
            raise ModelError("sequence= names the training sequence to continue, so it needs continues=True.")
        if continues and sequence is None and training.data.n_sequences > 1:
            raise DataError("The training data are many sequences. Name the one to continue with sequence=.")
        owner = 0 if sequence is None else training.positions([sequence])[0]
        self._recent = last_steps(training.data, owner, context_steps(decoder.family) if continues else 0)
        # All the models advance together, padded to one size with states that nothing leads to.
        count, size = len(decoder.models), max(len(model.labels) for model in decoder.models)
        self._transitions, self._labels = np.zeros((count, size, size)), np.zeros((count, size), np.int64)
        self._predicted = np.zeros((count, size))
        for number, (transitions, _, labels) in enumerate(decoder.models):
            own = slice(len(labels))
            self._transitions[number, own, own], self._labels[number, own] = transitions[own, own], labels
            start = training.ends[number][owner] @ transitions[:-1] if continues else transitions[-1]
            self._predicted[number, own] = start[own]
        self._unseen = np.arange(count), np.array([len(model.labels) - 1 for model in decoder.models])
        self._parameters = np.concatenate(
            [model.parameters.take(np.arange(size), axis=0, mode="clip") for model in decoder.models]
        )

    def update(self, row: Any) -> Floats:
        """Take the next row, and give the probability of each state at it. A refused row changes nothing.

        A row is a scalar, a value per column, a dict, or a row of a DataFrame. None and NaN are missing.
        """
        family = self._decoder.family
        data = conform([None] * len(family.columns) if row is None else row, family.columns)
        if len(data) != 1:
            raise DataError(
                f"update takes one row, but this was understood as {len(data)}. Use filter for many."
            )
        values = np.concatenate([self._recent, data.values])
        encoded = family.encode(Sequences(values, np.array([0, len(values)]), family.columns))[-1:]
        log_likelihood = family.log_likelihood(encoded, self._parameters).reshape(self._predicted.shape)
        log_likelihood[self._unseen] = family.log_new_state(encoded, self._decoder.prior)[0]
        with np.errstate(divide="ignore"):
            weights = np.log(self._predicted) + log_likelihood
        weights = np.exp(weights - weights.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        self._predicted = (weights[:, None] @ self._transitions)[:, 0]
        self._recent = values[max(len(values) - context_steps(family), 0) :]
        return np.bincount(self._labels.ravel(), weights.ravel(), self._decoder.labels) / len(weights)
