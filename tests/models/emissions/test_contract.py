"""What every family promises, with and without missing cells."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from hdphmm import AutoRegressive, Categorical, Gaussian, Independent, Mixture, Poisson, StudentT
from hdphmm.data import as_sequences
from hdphmm.models.emissions.family import log_ceiling, log_predictive, shift_row

STEPS, STATES = 60, 3
PATH = (np.arange(STEPS) // 4 % STATES).astype(np.int32)


def moments(named, level="mean", spread="sd"):
    """The level and covariance of columns 0 and 1 in one state's description."""
    deviations, correlation = (
        np.array([named[f"{spread}[{i}]"] for i in range(2)]),
        named.get("correlation[0, 1]", 0),
    )
    covariance = np.outer(deviations, deviations) * np.array([[1, correlation], [correlation, 1]])
    return np.array([named[f"{level}[{i}]"] for i in range(2)]), covariance


def normal(row, mean, covariance):
    """The log density of a row's observed cells."""
    seen = ~np.isnan(row)
    return (
        stats.multivariate_normal.logpdf(row[seen], mean[seen], covariance[seen][:, seen])
        if seen.any()
        else 0.0
    )


def gaussian(family, parameters, values, step):
    return family.weight * normal(values[step, :2], *moments(described(family, parameters)))


def regression(family, parameters, values, step):
    named, covariate = described(family, parameters), values[step, 2]
    (level, covariance), slopes = (
        moments(named, "intercept"),
        np.array([named[f"slope[{i}, 2]"] for i in range(2)]),
    )
    if not np.isnan(covariate):
        return family.weight * normal(values[step, :2], level + slopes * covariate, covariance)
    seen, grid = ~np.isnan(values[step, :2]), np.linspace(-12, 12, 4001)
    if not seen.any():
        return 0.0
    residuals = (
        values[step, :2] - level - np.outer(family.units.centre[2] + family.units.spread[2] * grid, slopes)
    )
    logs = family.weight * stats.multivariate_normal.logpdf(residuals[:, seen], cov=covariance[seen][:, seen])
    return special.logsumexp(logs + stats.norm.logpdf(grid)) + np.log(grid[1] - grid[0])


def autoregression(family, parameters, values, step):
    """None where a lag is missing: `test_missing` has that."""
    if step < 2:
        return 0.0
    if np.isnan(values[step - 2 : step]).any():
        return None
    named = described(family, parameters)
    mean, covariance = moments(named, "intercept")
    for lag in (1, 2):
        mean += (
            np.array([[named[f"lag{lag}[{i}, {j}]"] for j in range(2)] for i in range(2)])
            @ values[step - lag]
        )
    return family.weight * normal(values[step], mean, covariance)


def student(family, parameters, values, step):
    (mean, scale), seen = moments(described(family, parameters), spread="scale"), ~np.isnan(values[step])
    share, widening = parameters[0, -2:]
    if not seen.any():
        return 0.0
    row, mean, scale = values[step, seen], mean[seen], scale[seen][:, seen]
    if family.weight == 1:
        tails = stats.multivariate_t(mean, scale, family.df), stats.multivariate_t(mean, widening * scale, 1)
        return np.log((1 - share) * tails[0].pdf(row) + share * tails[1].pdf(row))
    logs = np.linspace(-45, 6, 4001)
    factors = np.exp(logs)
    priors = (
        stats.gamma.pdf(factors, family.df / 2, scale=2 / family.df),
        stats.gamma.pdf(factors, 0.5, scale=2 / widening),
    )
    densities = (
        stats.multivariate_normal.logpdf(np.outer(np.sqrt(factors), row - mean), cov=scale)
        + seen.sum() * logs / 2
    )
    return np.log(
        integrate.trapezoid(
            np.exp(family.weight * densities + logs) * np.dot([1 - share, share], priors), logs
        )
    )


def mixture(family, parameters, values, step):
    components = parameters.reshape(family.components, -1)
    terms = [own[0] + gaussian(family.base, own[None, 1:].copy(), values, step) for own in components]
    return special.logsumexp(terms)


def poisson(family, parameters, values, step):
    rates = list(described(family, parameters).values())
    return family.weight * np.nansum(stats.poisson.logpmf(values[step], rates))


def categorical(family, parameters, values, step, name="p[{}]"):
    symbol = values[step, -1]
    return (
        0.0
        if np.isnan(symbol)
        else family.weight * np.log(described(family, parameters)[name.format(int(symbol))])
    )


def independent(family, parameters, values, step):
    count = np.nansum(stats.poisson.logpmf(values[step, 2], described(family, parameters)["rate[2]"]))
    symbol = categorical(family, parameters, values, step, "p[3, {}]")
    return gaussian(family, parameters, values, step) + family.weight * count + symbol


@dataclass(frozen=True)
class Kind:
    """An emission, its columns (real, count or symbol), and its log likelihood written with SciPy."""

    emission: Any
    columns: str
    density: Any


KINDS = {
    "full": Kind(Gaussian(), "rr", gaussian),
    "diagonal": Kind(Gaussian(covariance="diagonal"), "rr", gaussian),
    "shared": Kind(Gaussian(covariance="shared"), "rr", gaussian),
    "regression": Kind(Gaussian(covariates=[2]), "rrr", regression),
    "diagonal regression": Kind(Gaussian(covariates=[2], covariance="diagonal"), "rrr", regression),
    "autoregression": Kind(AutoRegressive(2), "rr", autoregression),
    "shared autoregression": Kind(AutoRegressive(2, covariance="shared"), "rr", autoregression),
    "student": Kind(StudentT(), "rr", student),
    "mixture": Kind(Mixture(3), "rr", mixture),
    "poisson": Kind(Poisson(), "cc", poisson),
    "categorical": Kind(Categorical(), "s", categorical),
    "independent": Kind(Independent({2: Poisson(), 3: Categorical()}), "rrcs", independent),
}

every_family = pytest.mark.parametrize("name", KINDS)
every_weight = pytest.mark.parametrize("weight", [1.0, 0.3])
with_and_without_gaps = pytest.mark.parametrize("gaps", [0.0, 0.2])


def described(family, parameters):
    return {name: own[0] for name, own in family.describe(parameters).items()}


@cache
def table(name, gaps):
    rng = np.random.default_rng(1)
    makers = {
        "r": lambda: 100 + 5 * rng.normal(PATH * rng.normal(size=1) * 2),
        "c": lambda: rng.poisson(1 + 3 * PATH),
        "s": lambda: (PATH + rng.integers(2, size=STEPS)) % 3,
    }
    values = np.column_stack([makers[letter]() for letter in KINDS[name].columns]).astype(float)
    return np.where(rng.random(values.shape) < gaps, np.nan, values)


def fitted(name, gaps, weight, values=None):
    """A family, its rows with their latents drawn, and parameters drawn given them."""
    data, rng = as_sequences(table(name, gaps) if values is None else values), np.random.default_rng(2)
    family = KINDS[name].emission.bind(data).weighted(weight)
    rows = family.encode(data)
    parameters = family.draw(family.statistics(rows, PATH, STATES), family.prior, rng)
    if family.latent:
        family.augment(rows, PATH, parameters, rng)
    return family, rows, family.draw(family.statistics(rows, PATH, STATES), family.prior, rng, parameters)


@every_family
@every_weight
@with_and_without_gaps
def test_likelihood_is_that_of_the_described_distribution(name, weight, gaps):
    """New data have gaps whether or not the training data had."""
    (family, _, parameters), values = fitted(name, gaps, weight), table(name, 0.2)[:24]
    found = family.log_likelihood(family.encode(as_sequences(values)), parameters)
    assert found.shape == (24, STATES) and found.flags.c_contiguous
    expected = np.array(
        [KINDS[name].density(family, parameters[-1:], values, step) for step in range(24)], float
    )
    checked = ~np.isnan(expected)
    assert checked.sum() >= 6
    np.testing.assert_allclose(found[checked, -1], expected[checked], atol=1e-6)
    assert (found[np.isnan(values).all(axis=1)] == 0).all()


@every_family
@every_weight
def test_a_row_needs_no_later_one_and_no_neighbour(name, weight):
    (family, _, parameters), values = fitted(name, 0.0, weight), table(name, 0.2)
    rows = family.encode(as_sequences(values))
    whole, unseen = family.log_likelihood(rows, parameters), family.log_new_state(rows, family.prior)
    assert np.isfinite(whole).all() and np.isfinite(unseen).all()
    np.testing.assert_allclose(family.log_likelihood(rows[::-7].copy(), parameters), whole[::-7], atol=1e-9)
    for stop in range(4, STEPS, 5):
        start = family.encode(as_sequences(values[:stop]))
        np.testing.assert_allclose(family.log_likelihood(start, parameters), whole[:stop], atol=1e-9)
        np.testing.assert_allclose(family.log_new_state(start, family.prior), unseen[:stop], atol=1e-9)


@every_family
@every_weight
@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 2**STEPS - 1))
def test_statistics_add(name, weight, bits):
    (family, rows, _), chosen = (
        fitted(name, 0.2, weight),
        np.array([bits >> i & 1 for i in range(STEPS)], bool),
    )
    whole = family.statistics(rows, PATH, STATES + 1)
    parts = [family.statistics(rows[own], PATH[own], STATES + 1) for own in (chosen, ~chosen)]
    summed = parts[0] + parts[1] + family.no_statistics(rows, STATES + 1)
    for method in (family.log_marginal, family.estimate):
        np.testing.assert_allclose(method(summed, family.prior), method(whole, family.prior), atol=1e-7)
    assert family.log_marginal(whole, family.prior)[-1] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("name", [name for name in KINDS if name not in ("student", "mixture")])
@every_weight
def test_marginal_is_the_mean_likelihood_under_the_prior(name, weight):
    """The prior is the family's own posterior given most rows, so that plain Monte Carlo is precise."""
    family, rows, _ = fitted(name, 0.0, weight)
    early, new = (
        family.statistics(rows[:-2], 0 * PATH[:-2], 1),
        family.statistics(rows[-2:], 0 * PATH[-2:], 1),
    )
    draws = family.draw(early.repeat(20_000, axis=0), family.prior, np.random.default_rng(3))
    gain = family.log_marginal(early + new, family.prior) - family.log_marginal(early, family.prior)
    ratios = np.exp(family.log_likelihood(rows[-2:], draws).sum(axis=0) - gain)
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.2


@numba.njit
def predictives(table, row, states, member):
    return np.array([log_predictive(table, row, state, state == member) for state in range(states)])


@numba.njit
def ceilings(table, row, states):
    return np.array([log_ceiling(table, row, state) for state in range(states)])


@numba.njit
def move(table, row, source, target):
    shift_row(table, row, source, -1.0)
    shift_row(table, row, target, 1.0)


@every_family
@every_weight
def test_collapsed_table_gives_ratios_of_marginals(name, weight):
    """Up to a term of the row alone, which the direct sampler does not need."""
    (family, rows, _), path = (
        fitted(name, 0.2 if weight == 1 or "diagonal" in name else 0.0, weight),
        PATH.copy(),
    )
    table = family.collapse(family.statistics(rows, path, STATES + 1), family.prior)
    for step in range(2, STEPS, 3):
        others = np.arange(STEPS) != step
        rest = family.statistics(rows[others], path[others], STATES + 1)
        joined = rest + family.statistics(rows[[step]], np.zeros(1, np.int32), 1)
        expected = family.log_marginal(joined, family.prior) - family.log_marginal(rest, family.prior)
        differences = predictives(table, rows[step], STATES + 1, path[step]) - expected
        np.testing.assert_allclose(differences, differences[0] * (name == "student"), atol=1e-7)
        assert (
            predictives(table, rows[step], STATES + 1, -1) <= ceilings(table, rows[step], STATES + 1)
        ).all()
        move(table, rows[step], path[step], (path[step] + 1) % STATES)
        path[step] = (path[step] + 1) % STATES


@every_family
def test_simulated_values_follow_the_likelihood(name):
    """Under the truth f, the mean of g / (f + g) equals that of f / (f + g) under g, for any other density g."""
    (family, _, parameters), rng, steps = fitted(name, 0.0, 1.0), np.random.default_rng(4), 20_000
    like, shares = (
        as_sequences(np.resize(table(name, 0.0), (steps, len(family.columns))), lengths=[4] * (steps // 4)),
        [],
    )
    for state in range(2):
        values = family.simulate_many(
            np.full(steps, state, np.int32), parameters, rng, like.values, like.offsets
        )
        logs = family.log_likelihood(family.encode(replace(like, values=values)), parameters)[2::4]
        shares.append(special.expit(logs[:, 1 - state] - logs[:, state]))
    assert abs(shares[0].mean() - shares[1].mean()) < 4 * np.hypot(*map(stats.sem, shares))


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if "r" in kind.columns])
@every_weight
@with_and_without_gaps
def test_units_change_nothing_but_the_jacobian(name, weight, gaps):
    values, real = table(name, gaps), np.array([letter == "r" for letter in KINDS[name].columns])
    factors = np.where(real, [1e-3, 250.0, 7.0, 1.0][: len(real)], 1.0)
    logs = []
    for own in (values, values * factors + 1e3 * real):
        family, _, parameters = fitted(name, gaps, weight, own)
        logs.append(family.log_likelihood(family.encode(as_sequences(own)), parameters))
    jacobian = weight * (~np.isnan(values[:, :2]) @ np.log(factors[:2])) * (np.arange(STEPS) >= family.lags)
    np.testing.assert_allclose(logs[1] + jacobian[:, None], logs[0], atol=1e-4)


@every_family
@every_weight
def test_imputation_fills_the_gaps_and_nothing_else(name, weight):
    (family, _, parameters), values = fitted(name, 0.2, weight), table(name, 0.2)
    one, other = (
        family.impute(as_sequences(values), PATH, parameters, np.random.default_rng(i)) for i in range(2)
    )
    assert np.isfinite(one).all() and (one != other).any()
    np.testing.assert_array_equal(one[~np.isnan(values)], values[~np.isnan(values)])
