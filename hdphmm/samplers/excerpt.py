"""A few stretches of a chain's data, on which warm-up can afford to sum over every path."""

import numpy as np

from hdphmm.arrays import Floats, Ints
from hdphmm.samplers.messages import filter_unsliced, pad_states, pad_transitions
from hdphmm.samplers.shard import Shard

_STRETCHES = 4


def excerpt(shard: Shard, stretch: int) -> Shard:
    """A local copy of evenly spaced stretches of this length, with their path; of everything, if that is less."""
    steps = np.arange(min(len(shard), _STRETCHES * stretch))
    steps += steps // stretch * ((len(shard) - len(steps)) // (_STRETCHES - 1))
    first = np.append(shard.first[steps] | (np.diff(steps, prepend=-1) > 1), True)
    result = Shard(shard.family, shard.rows.take(steps, axis=0), first, block=len(steps))
    result.path = shard.path[steps]
    return result


def smoothed(counts: Floats | Ints) -> Floats:
    """Transition probabilities (K + 1, K) from counts, with one more count spread over each row."""
    weights = counts + 1.0 / counts.shape[1]
    return weights / weights.sum(axis=1, keepdims=True)


def log_likelihood_of_all_paths(shard: Shard, parameters: Floats, counts: Floats | Ints) -> float:
    """The log likelihood of the hidden Markov model with these parameters and transition counts."""
    densities, transitions = shard.family.log_likelihood(shard.rows, pad_states(parameters)), smoothed(counts)
    _, sums, shifts = filter_unsliced(densities, shard.first, pad_transitions(transitions))
    return float(np.log(sums).sum() + shifts.sum())
