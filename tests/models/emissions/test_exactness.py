"""Every family, with missing cells, against the posterior over partitions that its definition gives."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from hdphmm import AutoRegressive, Gaussian, Independent, Mixture, Poisson, StudentT
from hdphmm.models.emissions.incomplete import IncompleteGaussian
from hdphmm.models.emissions.units import Units
from tests.exactness import Case, InexactError, assert_exact, sample_paths
from tests.models.emissions.reference import Model, gram_prior, posterior

N, DRAWS = np.nan, 1_000
CELLS = [[1.9, 1.2], [2.2, N], [N, -1.8], [-1.5, -0.4]]
LAGS = [[0.4, N], [1.6, 1.2], [N, N], [-1.2, N], [-0.3, 1.4]]
COVARIATE = [[1.9, 1.2, 0.8], [2.2, N, N], [N, -1.8, 1.0], [-1.5, -0.4, N]]
COUNTS = [[1.9, 1.2, 0], [1.2, N, 3], [N, N, 4], [-1.5, -0.4, N]]

CASES = {
    "full": (CELLS, Gaussian(scale=1), Model()),
    "diagonal": (CELLS, Gaussian(scale=1, covariance="diagonal"), Model("diagonal")),
    "shared": (CELLS, Gaussian(scale=1, covariance="shared"), Model("shared")),
    "regression": (COVARIATE, Gaussian(scale=1, covariates=[2]), Model(covariate=True)),
    "autoregression": (LAGS, AutoRegressive(scale=1), Model(lagged=True)),
    "diagonal autoregression": (
        LAGS,
        AutoRegressive(scale=1, covariance="diagonal"),
        Model("diagonal", True),
    ),
    "shared autoregression": (LAGS, AutoRegressive(scale=1, covariance="shared"), Model("shared", True)),
    "student": (CELLS, StudentT(scale=1, df=2, outliers=0.2), Model(df=2, outliers=0.2)),
    "diagonal student": (
        CELLS,
        StudentT(scale=1, df=2, outliers=0, covariance="diagonal"),
        Model("diagonal", df=2),
    ),
    "mixture": (CELLS, Mixture(2, scale=1), Model(components=2)),
    "diagonal mixture": (CELLS, Mixture(2, scale=1, covariance="diagonal"), Model("diagonal", components=2)),
    "independent": (
        COUNTS,
        Independent({(0, 1): Gaussian(scale=1), 2: Poisson(shape=2, rate=1)}),
        Model(counts=True),
    ),
}


@pytest.fixture(autouse=True)
def plain_units(monkeypatch):
    monkeypatch.setattr(Units, "measure", lambda values: Units.plain(values.shape[1]))


@cache
def likelihoods(name, weight):
    rows, _, model = CASES[name]
    return model.likelihoods(np.array(rows, float), weight)


def prepare(name, weight, sampler, rate=0.5):
    """The problem under the reference's prior, and its exact posterior."""
    rows, emission, model = CASES[name]
    case = Case([rows], emission, weight=weight, truncation=3 if sampler == "weak-limit" else math.inf)
    problem, own = (
        case.problem(sampler, rate=rate),
        gram_prior(model.regressors, model.covariance == "diagonal"),
    )
    family = replace(problem.family, prior=np.append(own, problem.family.prior[len(own) :]))
    return replace(problem, family=family), posterior(likelihoods(name, weight), case)


@pytest.mark.parametrize("sampler", ["beam", "direct", "weak-limit"])
@pytest.mark.parametrize("weight", [1.0, 0.3])
@pytest.mark.parametrize("name", CASES)
def test_sampler_is_exact(name, weight, sampler):
    problem, exact = prepare(name, weight, sampler)
    if sampler == "direct" and weight < 1 and "diagonal" not in name:
        assert problem.weighted(weight).sampler.name == "beam"
    else:
        assert_exact(sample_paths(problem, DRAWS), exact, least_effective=100)


@pytest.mark.parametrize("name", ["full", "mixture"])
def test_split_merge_alone_is_exact_without_conjugacy(name):
    problem, exact = prepare(name, 0.3, "beam", rate=3.0)

    def sweep(state, shard, rng):
        if shard.family.latent:  # Only the path step would otherwise redraw these.
            shard.family.augment(shard.rows, shard.path, state.parameters, rng)
        return problem.sampler.update_rest(
            state._replace(statistics=shard.tally(state.n_states)[1]), shard, rng
        )

    assert_exact(sample_paths(problem, 500, sweep=sweep), exact, least_effective=30)


def test_cells_filled_in_once_are_caught(monkeypatch):
    def filled(self, rows, parameters):
        return self.complete.log_likelihood(self.narrowed(rows), parameters)

    monkeypatch.setattr(IncompleteGaussian, "augment", lambda *_: None)
    monkeypatch.setattr(IncompleteGaussian, "log_likelihood", filled)
    problem, exact = prepare("full", 1.0, "beam")
    with pytest.raises(InexactError):
        assert_exact(sample_paths(problem, DRAWS), exact)


@pytest.mark.parametrize("name", ["diagonal student", "diagonal mixture"])
def test_a_path_step_that_forgets_the_weight_is_caught(name, monkeypatch):
    problem, exact = prepare(name, 0.3, "beam")
    kind, original = type(problem.family), type(problem.family).log_likelihood
    monkeypatch.setattr(kind, "log_likelihood", lambda family, *given: original(family.weighted(1.0), *given))
    with pytest.raises(InexactError):
        assert_exact(sample_paths(problem, DRAWS), exact)
