"""The algebra of linear-Gaussian models under a matrix-normal inverse-Wishart prior.

A row holds one or more independent groups. A group is [count, v], where v = [regressors, responses] has
m entries; a missing group is all zeros. Its statistics are [count, sum of v v'], flat, and its prior has
the same form, with the degrees of freedom as the count. The posterior is prior + weight × statistics, and
one Cholesky factor of it gives draws, marginal likelihoods and predictives.

A group's parameters are [c, W], flat, with W (responses, m) lower trapezoidal: its log density is
count × c − |W v|² / 2. Whitening first, rather than expanding the square, keeps far states precise.
"""

import math
from typing import NamedTuple

import numpy as np

from hdphmm.arrays import Floats, Labels
from hdphmm.compiled import brief, implements, inner, kernel, part
from hdphmm.models.emissions.family import block_log_likelihood, block_statistics
from hdphmm.simd import LANES, aligned, load, padded, splat, spread, store

_TILE = 256  # Steps that are read several times, so must stay in the fastest cache.


class Shape(NamedTuple):
    """The number of groups in a row, and the entries in each."""

    groups: int
    regressors: int
    responses: int

    @property
    def width(self) -> int:
        """The entries of one group in a row."""
        return 1 + self.regressors + self.responses


@inner
def _add_run(rows: Floats, start: int, stop: int, base: int, size: int, sums: Floats, top: int) -> None:
    """Add the products of one group's entries over some steps to sums[top:], four rows at a time.

    The lower triangle is right. The rest is junk, read from up to LANES entries past the group's end.
    """
    for lane in range(0, size, LANES):
        for i in range(lane, size, 4):
            s0 = s1 = s2 = s3 = splat(0.0)
            for step in range(start, stop):
                entries = load(rows, step, base + lane)
                s0, s1 = (
                    s0 + spread(rows, step, base + i) * entries,
                    s1 + spread(rows, step, base + i + 1) * entries,
                )
                s2, s3 = (
                    s2 + spread(rows, step, base + i + 2) * entries,
                    s3 + spread(rows, step, base + i + 3) * entries,
                )
            store(sums, top + i, lane, load(sums, top + i, lane) + s0)
            store(sums, top + i + 1, lane, load(sums, top + i + 1, lane) + s1)
            store(sums, top + i + 2, lane, load(sums, top + i + 2, lane) + s2)
            store(sums, top + i + 3, lane, load(sums, top + i + 3, lane) + s3)


@part
def _add_rows(rows: Floats, labels: Labels, groups: int, sums: Floats, counts: Floats) -> None:
    """Add the rows that have labels, run by run. sums : (cells × width, width)."""
    length, width, start = rows.shape[1] // groups, sums.shape[1], 0
    while start < len(labels):
        state, stop, limit = labels[start], start + 1, min(start + _TILE, len(labels))
        while stop < limit and labels[np.uint64(stop)] == state:
            stop += 1
        for group in range(groups):
            cell, count = state * groups + group, 0.0
            for step in range(start, stop):
                count += rows[np.uint64(step), np.uint64(group * length)]
            counts[cell] += count
            _add_run(rows, start, stop, group * length + 1, length - 1, sums, cell * width)
        start = stop


@kernel
def gram_statistics(rows: Floats, labels: Labels, states: int, groups: int) -> Floats:
    """Each state's statistics, (K, groups × (1 + m²))."""
    size, safe = rows.shape[1] // groups - 1, max(len(rows) - 3, 0)
    width = padded(size)
    sums, counts = np.zeros((states * groups * width, width)), np.zeros(states * groups)
    tail = np.zeros((6, rows.shape[1]))  # Reading past the last rows is safe only in a copy.
    for step in range(safe, len(rows)):
        for column in range(rows.shape[1]):
            tail[step - safe, column] = rows[step, column]
    _add_rows(rows, labels[:safe], groups, sums, counts)
    _add_rows(tail, labels[safe:], groups, sums, counts)
    result = np.empty((states * groups, 1 + size * size))
    for cell in range(states * groups):
        result[cell, 0] = counts[cell]
        for i in range(size):
            for j in range(size):
                result[cell, 1 + i * size + j] = sums[cell * width + max(i, j), min(i, j)]
    return result.reshape(states, groups * (1 + size * size))


@part
def factor_posterior(statistics: Floats, prior: Floats, weight: float, factor: Floats) -> float:
    """Put the Cholesky factor of one group's posterior in `factor` (m, m); give its degrees of freedom."""
    size = len(factor)
    for i in range(size):
        for j in range(i + 1):
            entry = value = prior[1 + i * size + j] + weight * statistics[1 + i * size + j]
            for k in range(j):
                value -= factor[i, k] * factor[j, k]
            # A pivot smaller than its entry's rounding error is noise, and could even be negative.
            factor[i, j] = value / factor[j, j] if j < i else math.sqrt(max(value, 1e-14 * entry))
    return prior[0] + weight * statistics[0]


@inner
def log_multigamma(dof: float, responses: int) -> float:
    """The log multivariate gamma function at dof / 2, times pi^(−dof × responses / 2), up to a constant."""
    total = -0.5 * dof * responses * math.log(math.pi)
    for r in range(responses):
        total += math.lgamma(0.5 * (dof - r))
    return total


@part
def _log_normaliser(factor: Floats, dof: float, responses: int) -> float:
    total = log_multigamma(dof, responses)
    for i in range(len(factor)):
        total -= (responses if i < len(factor) - responses else dof) * math.log(factor[i, i])
    return total


@brief
def gram_marginals(
    statistics: Floats, prior: Floats, weight: float, responses: int, log_units: Floats
) -> Floats:
    """Each state's log marginal likelihood, (K,). log_units : (groups,) the log Jacobian of one step."""
    groups = len(log_units)
    length = len(prior) // groups
    size = round(math.sqrt(length - 1))
    result, factor = np.zeros(len(statistics)), np.empty((size, size))
    for group in range(groups):
        start, before = group * length, 0.0
        for state in range(-1, len(statistics)):  # The pass for -1, with no weight, is the prior's.
            own = statistics[state, start:]
            dof = factor_posterior(own, prior[start:], weight * (state >= 0), factor)
            value = _log_normaliser(factor, dof, responses)
            if state < 0:
                before = value
            else:
                result[state] += value - before + weight * own[0] * log_units[group]
    return result


@part
def _whiten(factor: Floats, whitening: Floats) -> float:
    """Multiply `whitening` (responses, m) by the factor's inverse in place; give its log density constant."""
    responses, size = whitening.shape
    constant = -0.5 * responses * math.log(2.0 * math.pi)
    for r in range(responses):
        last = size - responses + r
        for j in range(last, -1, -1):
            whitening[r, j] /= factor[j, j]
            for k in range(j):
                whitening[r, k] -= whitening[r, j] * factor[j, k]
        constant += math.log(whitening[r, last])
    return constant


@brief
def gram_parameters(
    statistics: Floats, prior: Floats, weight: float, log_units: Floats, variates: Floats
) -> Floats:
    """Turn Bartlett variates (K, groups, responses, m) into parameters, (K, groups × (1 + responses × m))."""
    states, groups, responses, size = variates.shape
    length, factor = 1 + size * size, np.empty((size, size))
    result = np.empty((states, groups, 1 + responses * size))
    for state in range(states):
        for group in range(groups):
            factor_posterior(statistics[state, group * length :], prior[group * length :], weight, factor)
            whitening = variates[state, group]
            result[state, group, 0] = _whiten(factor, whitening) + log_units[group]
            for r in range(responses):
                for j in range(size):
                    result[state, group, 1 + r * size + j] = whitening[r, j]
    return result.reshape(states, groups * (1 + responses * size))


@brief
def bartlett_variates(
    statistics: Floats, prior: Floats, weight: float, groups: int, responses: int, rng: np.random.Generator
) -> Floats:
    """Normal variates below the diagonal of each trapezoid, and chi variates on it."""
    length = len(prior) // groups
    size = round(math.sqrt(length - 1))
    result = np.zeros((len(statistics), groups, responses, size))
    for state in range(len(statistics)):
        for group in range(groups):
            dof = prior[group * length] + weight * statistics[state, group * length]
            for r in range(responses):
                last = size - responses + r
                for j in range(last):
                    result[state, group, r, j] = rng.standard_normal()
                # Under a vague prior the variate can underflow, and 0 would make a missing step's density NaN.
                square = max(2.0 * rng.standard_gamma(0.5 * (dof - responses + 1 + r)), 1e-200)
                result[state, group, r, last] = math.sqrt(square)
    return result


@brief
def central_variates(statistics: Floats, prior: Floats, weight: float, groups: int, responses: int) -> Floats:
    """In place of Bartlett variates, the values that give the posterior mean of coefficients and precision."""
    length = len(prior) // groups
    size = round(math.sqrt(length - 1))
    result = np.zeros((len(statistics), groups, responses, size))
    for state in range(len(statistics)):
        for group in range(groups):
            root = math.sqrt(prior[group * length] + weight * statistics[state, group * length])
            for r in range(responses):
                result[state, group, r, size - responses + r] = root
    return result


@inner
def _four_densities(
    rows: Floats,
    steps: tuple[int, int, int, int],
    table: Floats,
    lane: int,
    shape: Shape,
    weight: float,
    out: Floats,
) -> None:
    """A vector of states at four steps, which share each load of the parameters."""
    size = shape.regressors + shape.responses
    s0, s1, s2, s3 = steps
    t0 = t1 = t2 = t3 = splat(0.0)
    for group in range(shape.groups):
        base, entry = group * (size + 1), group * (1 + shape.responses * size)
        twice = load(table, entry, lane) * splat(-2.0)
        t0, t1 = t0 + twice * spread(rows, s0, base), t1 + twice * spread(rows, s1, base)
        t2, t3 = t2 + twice * spread(rows, s2, base), t3 + twice * spread(rows, s3, base)
        for r in range(shape.responses):
            r0 = r1 = r2 = r3 = splat(0.0)
            for j in range(1, shape.regressors + r + 2):
                w = load(table, entry + r * size + j, lane)
                r0, r1 = r0 + w * spread(rows, s0, base + j), r1 + w * spread(rows, s1, base + j)
                r2, r3 = r2 + w * spread(rows, s2, base + j), r3 + w * spread(rows, s3, base + j)
            t0, t1, t2, t3 = t0 + r0 * r0, t1 + r1 * r1, t2 + r2 * r2, t3 + r3 * r3
    half = splat(-0.5 * weight)
    store(out, s0, lane, t0 * half)
    store(out, s1, lane, t1 * half)
    store(out, s2, lane, t2 * half)
    store(out, s3, lane, t3 * half)


@kernel
def _padded_densities(
    rows: Floats, parameters: Floats, weight: float, groups: int, responses: int, result: Floats
) -> Floats:
    shape = Shape(groups, rows.shape[1] // groups - 1 - responses, responses)
    states, last = len(parameters), len(rows) - 1
    table = np.zeros((parameters.shape[1], padded(states)))
    for state in range(states):
        for entry in range(parameters.shape[1]):
            table[entry, state] = parameters[state, entry]
    table = aligned(table)
    for lane in range(0, states, LANES):
        for step in range(0, len(rows), 4):
            steps = (step, min(step + 1, last), min(step + 2, last), min(step + 3, last))
            _four_densities(rows, steps, table, lane, shape, weight, result)
    return result


def gram_densities(rows: Floats, parameters: Floats, weight: float, shape: Shape) -> Floats:
    """Weighted log densities, (n, K)."""
    result = np.empty((len(rows), padded(len(parameters))))
    _padded_densities(rows, parameters, weight, shape.groups, shape.responses, result)
    return result if len(parameters) % LANES == 0 else np.ascontiguousarray(result[:, : len(parameters)])


class GramBlocks(NamedTuple):
    """See `Family.blocks`."""

    rows: Floats
    parameters: Floats
    weight: float
    groups: int
    responses: int
    states: int


@implements(block_log_likelihood, GramBlocks)
def _block_log_likelihood(blocks: GramBlocks, start: int, room: Floats) -> Floats:
    rows, parameters, weight, groups, responses, _ = blocks
    return _padded_densities(rows[start : start + len(room)], parameters, weight, groups, responses, room)


@implements(block_statistics, GramBlocks)
def _block_statistics(blocks: GramBlocks, start: int, labels: Labels) -> Floats:
    return gram_statistics(blocks.rows[start : start + len(labels)], labels, blocks.states, blocks.groups)
