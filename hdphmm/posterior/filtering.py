"""What the forward pass alone gives: filtered probabilities and predictive densities, with no look-ahead."""

import math

import numpy as np

from hdphmm.arrays import Flags, Floats
from hdphmm.compiled import kernel, part
from hdphmm.posterior.budget import chosen_draws
from hdphmm.posterior.decoding import Passes, add_by_label
from hdphmm.posterior.labelled import LabelledDraws
from hdphmm.samplers.memory import require_table

_LEAST_EFFECTIVE = 0.1


def filter_probabilities(passes: Passes) -> Floats:
    """Each step's state probabilities given the steps up to it, (T, labels): the mean of the draws' filters."""
    require_table(len(passes.rows), passes.decoder.labels)
    models, result = passes.decoder.models, np.zeros((len(passes.rows), passes.decoder.labels))
    for block, number, messages, sums, _ in passes.filtered():
        add_by_label(result[block], messages[1:], models[number].labels, 1.0 / (len(models) * sums))
    return result


def log_predictive_densities(passes: Passes) -> Floats:
    """Each step's log density given the steps before it in its sequence, (T,).

    Over a sequence they add up to the log of the mean of the draws' densities of the whole sequence, for as
    long as that mean rests on a tenth of the draws. Past that it tends to the density of the single best draw,
    far below the integral that it estimates. So the rest of the sequence gets an even mixture of two
    predictions: that one, and one that weights the draws equally at every step. The result is still a density.
    """
    models, result = len(passes.decoder.models), np.empty(len(passes.rows))
    log_weights, log_shares, densities = np.zeros(models), np.zeros(2), []
    for passed in passes.filtered():
        densities.append(passed.log_densities)
        if len(densities) == models:
            first = passes.first[passed.block]
            result[passed.block] = _mix(np.column_stack(densities), first, log_weights, log_shares)
            densities.clear()
    return result


@part
def _observe(log_weights: Floats, log_densities: Floats) -> tuple[float, float]:
    """Bayes' rule for a mixture's weights, in place. Gives its log density, and its effective size after."""
    top, total, squares = -np.inf, 0.0, 0.0
    for i in range(len(log_weights)):
        log_weights[i] += log_densities[i]
        top = max(top, log_weights[i])
    for i in range(len(log_weights)):
        weight = math.exp(log_weights[i] - top)
        total, squares = total + weight, squares + weight * weight
    log_total = math.log(total)
    for i in range(len(log_weights)):
        log_weights[i] = (log_weights[i] - top) - log_total
    return top + log_total, total * total / squares


@kernel
def _mix(log_densities: Floats, first: Flags, log_weights: Floats, log_shares: Floats) -> Floats:
    """Average (n, models) densities. The models' weights and the two predictions' shares carry over blocks."""
    steps, models = log_densities.shape
    result, equal, both = np.empty(steps), np.empty(models), np.empty(2)
    for step in range(steps):
        if first[step]:
            log_weights.fill(-math.log(models))
            log_shares[0], log_shares[1] = 0.0, -np.inf
        equal.fill(-math.log(models))
        both[0], effective = _observe(log_weights, log_densities[step])
        both[1] = _observe(equal, log_densities[step])[0]
        result[step] = _observe(log_shares, both)[0]
        if effective < _LEAST_EFFECTIVE * models and log_shares[1] == -np.inf:
            log_shares.fill(-math.log(2.0))
    return result


def pointwise_log_likelihood(labelled: LabelledDraws, draws: int | None = None) -> Floats:
    """log p(step | earlier steps, draw) of the training data, unweighted, (chain, draw, step).

    The path is summed out, and a missing step has 0. The draws are those of `chosen_draws`.
    """
    problem = labelled.run.problem.weighted(1.0)
    chosen = chosen_draws(labelled.run, draws, len(problem.data))
    decoder = labelled.decoder_of(chosen.ravel()).unweighted()
    result = np.empty((chosen.size, len(problem.data)))
    for passed in Passes(decoder, problem.rows, problem.first).filtered():
        result[passed.model, passed.block] = passed.log_densities
    return result.reshape(*chosen.shape, -1)
