"""The direct sampler where it must rebuild its table in mid-sweep."""

import math

import numpy as np
import pytest

from hdphmm import Gaussian, Poisson
from hdphmm.samplers import direct
from tests.enumeration import gaussian_marginal
from tests.exactness import Case, assert_exact, sample_paths
from tests.geweke import assert_joint
from tests.samplers.test_contract import PLAIN, tiny


@pytest.fixture
def rebuilds(monkeypatch):
    """The steps at which sweeps stopped short."""
    stops, sweep = [], direct._sweep

    def recorded(urns, table, rows, *rest):
        if (step := sweep(urns, table, rows, *rest)) < len(rows):
            stops.append(step)
        return step

    monkeypatch.setattr(direct, "_sweep", recorded)
    return stops


def test_running_out_of_slots(rebuilds):
    priors = {"alpha": 20.0, "gamma": 15.0, "kappa": 1.0}
    assert_joint(Poisson(shape=2, rate=1), [[1] * 30], "direct", priors=priors, rate=0.0, sweeps=15)
    assert len(rebuilds) > 500


@pytest.mark.parametrize("weight", [1.0, 0.3])
def test_a_downdate_that_would_lose_its_precision(rebuilds, weight):
    prior = {"mean": 0.0, "mean_weight": 1.0, "dof": 0.05, "scale": 1e-8}
    case, marginal = tiny([[1e-4, -2e-4, 3.0, math.nan, 1.0]], "Gaussian", prior, weight=weight)
    assert_exact(sample_paths(case.problem("direct", rate=0.0), 4_000), case.posterior(marginal))
    assert len(rebuilds) > 200


def test_one_huge_value_leaves_the_others_exact(rebuilds):
    case, marginal = tiny([[-1.2, 1e12, 2.1, 1.7, -1.0]], "Gaussian", PLAIN)
    assert_exact(sample_paths(case.problem("direct"), 4_000), case.posterior(marginal))
    assert rebuilds


@pytest.mark.parametrize("weight", [1.0, 0.3])
@pytest.mark.parametrize("sampler", ["direct", "beam"])
def test_rounded_data(sampler, weight):
    """The prior that the family starts from is held fixed, so that the posterior can be enumerated."""
    case = Case(
        [[[0, 5], [0, 5], [1, 5], [1, 7], [3, 9], [3, 9]]],
        Gaussian(mean=[1, 6], mean_weight=1),
        weight=weight,
    )
    problem = case.problem(sampler)
    family, spread = problem.family, problem.family.units.spread
    assert family.rounded
    object.__setattr__(family, "update_prior", lambda prior, *rest: prior)
    gram = family.prior[1:].reshape(3, 3)
    scale = (gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:])) * np.outer(spread, spread)
    marginal = gaussian_marginal(
        case.values, [1, 6], 1, family.prior[0], scale, weight, np.array([1, 2]) / 12**0.5
    )
    assert_exact(sample_paths(problem, 6_000), case.posterior(marginal))
