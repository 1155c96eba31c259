"""The moves of latent variables and parameters at a fixed path, against importance sampling from the definition.

The partitions of a few steps say little about these moves. Here the parameters' own moments are compared, and
many copies of the data, each in a state of its own, are moved at once.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import stats

from hdphmm import Gaussian, Mixture, StudentT
from hdphmm.data import as_sequences
from hdphmm.models.emissions import gap_posterior, incomplete
from hdphmm.models.emissions.mixture import MixtureFamily
from hdphmm.models.emissions.shared_covariance import SharedGaussian
from hdphmm.models.emissions.student import StudentFamily
from tests.exactness import LEVEL, InexactError
from tests.models.emissions.reference import Model, gram_prior
from tests.models.emissions.test_exactness import CASES as PARTITION_CASES
from tests.models.emissions.test_exactness import N, plain_units  # noqa: F401

CELLS = [[1.9, 1.2], [2.2, N], [N, -1.8], [-1.5, -0.4], [1.7, N], [N, 1.5]]
WILD = [*CELLS[:4], [15.0, N]]
CASES = {name: PARTITION_CASES[name] for name in PARTITION_CASES if "regression" in name} | {
    "full": (CELLS, Gaussian(scale=1), Model()),
    "shared": (CELLS, Gaussian(scale=1, covariance="shared"), Model("shared")),
    "student": (CELLS, StudentT(scale=1, df=2, outliers=0), Model(df=2)),
    "outliers": (WILD, StudentT(scale=1, outliers=0.2), Model(df=5, outliers=0.2)),
    "mixture": (CELLS, Mixture(2, scale=1), Model(components=2)),
    "shared mixture": (CELLS, Mixture(2, scale=1, covariance="shared"), Model("shared", components=2)),
}
PARTICLES, BATCHES = 100_000, 50


def features(covariances, coefficients, weights, share, widening):
    """Bounded functions (n, any) of components' parameters (C, n, ...), which ignore the components' order."""
    own = np.concatenate(
        [np.tanh(part).reshape(*part.shape[:2], -1) for part in (covariances, coefficients)], 2
    )
    moments = np.einsum("nc,cni->ni", weights, np.concatenate([own, own**2], axis=2))
    return np.column_stack(np.broadcast_arrays(*moments.T, (weights**2).sum(axis=1), share, widening**-0.25))


@cache
def expected(name, weight):
    """The features' posterior means, and the variances of those estimates."""
    (rows, _, model), rng = CASES[name], np.random.default_rng(0)
    rows, state = np.array(rows), model.state(rng, PARTICLES, model.covariances(rng, PARTICLES))
    tails = model.tails(rng, PARTICLES) if model.outliers else (0.0, 1.0)
    total, before = 0.0, np.where(np.isnan(rows[0, :2]), rng.standard_normal((PARTICLES, 2)), rows[0, :2])
    for row in rows[int(model.lagged) :]:
        term, before = model.step(state, tails, row, before, weight, rng)
        total = total + term
    shares, values = np.exp(total) / np.exp(total).sum(), features(*state[:3], *tails)
    return shares @ values, shares**2 @ (values - shares @ values) ** 2


def features_of(family, model, parameters):
    weights, tails, states = np.ones((len(parameters), 1)), (0.0, 1.0), len(parameters)
    if model.components > 1:
        own, parameters = family.by_component(parameters, 1)
        weights = np.exp(own[..., 0])
    if model.df:
        tails, parameters = parameters[:, -2:].T if model.outliers else tails, parameters[:, :-2]
    coefficients, factors = getattr(family, "base", family).regression(parameters)
    parts = (
        part.reshape(states, -1, *part.shape[1:]).swapaxes(0, 1)
        for part in (factors @ factors.mT, coefficients)
    )
    return features(*parts, weights, *tails)


def assert_moves_are_exact(name, weight):
    rows, emission, model = CASES[name]
    # States that share something are no independent copies, so those cases get one long chain.
    copies, sweeps = (1, 1_000) if model.covariance == "shared" or model.outliers else (2 * BATCHES, 80)
    data, rng = as_sequences([np.array(rows)] * copies), np.random.default_rng(1)
    family, own = (
        emission.bind(data).weighted(weight),
        gram_prior(model.regressors, model.covariance == "diagonal"),
    )
    family = replace(family, prior=np.append(own, family.prior[len(own) :]))
    rows, path = family.encode(data), np.arange(copies, dtype=np.int32).repeat(len(rows))
    prior, drawn = family.prior, []
    parameters = family.draw(family.statistics(rows, path, copies), prior, rng)
    for _ in range(20 + sweeps):
        if family.latent:
            family.augment(rows, path, parameters, rng)
        statistics = family.statistics(rows, path, copies)
        prior = family.update_prior(prior, statistics, parameters, rng)
        drawn.append(parameters := family.draw(statistics, prior, rng, parameters))
    by_copy = np.stack(drawn[20:], axis=1).reshape(copies * sweeps, -1)
    means = features_of(family, model, by_copy).reshape(BATCHES, copies * sweeps // BATCHES, -1).mean(axis=1)
    exact, variances = expected(name, weight)
    scores = np.abs(means.mean(axis=0) - exact) / np.sqrt(stats.sem(means) ** 2 + variances + 1e-18)
    if not scores.max() < stats.t.isf(LEVEL / 2 / len(scores), BATCHES - 1):
        raise InexactError(f"feature {scores.argmax()} is {scores.max():.1f} standard errors off")


@pytest.mark.parametrize("weight", [1.0, 0.3])
@pytest.mark.parametrize("name", CASES)
def test_moves_are_exact(name, weight):
    assert_moves_are_exact(name, weight)


def changing(position, change):
    """A function that gets one wrong argument."""
    return lambda function: (
        lambda *given: function(*given[:position], change(given[position]), *given[position + 1 :])
    )


PLANTED = {
    "every proposal accepted": ("full", 0.3, gap_posterior, "_accept", changing(2, lambda ratio: 0 * ratio)),
    "lags drawn at weight 1": ("autoregression", 0.3, incomplete, "draw_cells", changing(4, lambda _: 1.0)),
    "factors drawn at weight 1": (
        "student",
        0.3,
        StudentFamily,
        "_draw_factors",
        changing(0, lambda own: own.weighted(1.0)),
    ),
    "outliers not counted": (
        "outliers",
        1.0,
        StudentFamily,
        "update_prior",
        changing(2, lambda own: own * (np.arange(own.shape[1]) != 1)),
    ),
    "components drawn at weight 1": (
        "mixture",
        0.3,
        MixtureFamily,
        "_assign",
        changing(0, lambda own: own.weighted(1.0)),
    ),
    "coefficients not counted": (
        "shared",
        0.3,
        SharedGaussian,
        "_pooled",
        changing(3, lambda count: count - 1),
    ),
}


@pytest.mark.parametrize("error", PLANTED)
def test_a_planted_error_is_caught(error, monkeypatch):
    name, weight, owner, attribute, spoil = PLANTED[error]
    monkeypatch.setattr(owner, attribute, spoil(getattr(owner, attribute)))
    with pytest.raises(InexactError):
        assert_moves_are_exact(name, weight)
