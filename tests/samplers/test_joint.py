"""Joint-distribution tests: every sampler and family, and every way to set the concentrations."""

import math
from itertools import product

import numpy as np
import pytest
from scipy import integrate, stats

from hdphmm import AutoRegressive, Categorical, Gamma, Gaussian, Poisson
from hdphmm.data import as_sequences
from tests.exactness import LEVEL, InexactError
from tests.geweke import PRIORS, assert_joint, draw_categorical_total, draw_gaussian_strengths

COUNTS = [[0, 1, math.nan, 3, 1], [2], [2, 0]]
SYMBOLS = [[0, 0, math.nan, 2, 0], [1, 0, 0]]
POINTS = np.split(np.random.default_rng(0).normal(size=(8, 2)) * [1, 30] + [5, 0], [5])
GAPS = [np.insert(POINTS[0], 2, math.nan, axis=0), POINTS[1]]
NUMBERS = [points[:, 0] for points in POINTS]
POISSON = Poisson(shape=2.0, rate=1.0)
STRENGTHS = {"draw_shared": draw_gaussian_strengths}

FAMILIES = {
    "full": (Gaussian(mean=[4, 9], mean_weight=0.5, dof=4, scale=[[1, 20], [20, 900]]), GAPS, {}),
    "full, learned": (Gaussian(), GAPS, STRENGTHS),
    "diagonal, learned": (Gaussian(covariance="diagonal"), GAPS, STRENGTHS),
    "autoregressive": (AutoRegressive(order=2, mean=5.0, dof=6, scale=0.1), NUMBERS, {}),
    "autoregressive, learned": (AutoRegressive(), [points[:3] for points in POINTS], STRENGTHS),
    "poisson": (POISSON, COUNTS, {}),
    "categorical, learned": (Categorical(), SYMBOLS, {"draw_shared": draw_categorical_total}),
}


@pytest.mark.parametrize("sampler", ["beam", "direct", "weak-limit"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_sampler_and_family(family, sampler):
    emission, like, settings = FAMILIES[family]
    assert_joint(emission, like, sampler, **settings)


@pytest.mark.parametrize("learned", list(product([False, True], repeat=3)), ids=str)
def test_any_mix_of_fixed_and_learned_concentrations(learned):
    priors = {name: PRIORS[name] if own else 1.5 for name, own in zip(PRIORS, learned, strict=True)}
    assert_joint(POISSON, COUNTS, priors=priors, rate=0.0)


@pytest.mark.parametrize(
    "priors",
    [{}, PRIORS | {"kappa": 0}, PRIORS | {"kappa": None, "dwell": 3}, PRIORS | {"alpha": Gamma(0.3, 1)}],
    ids=["defaults", "kappa 0", "dwell", "small alpha"],
)
def test_other_priors(priors):
    assert_joint(POISSON, COUNTS, priors=priors)


def test_priors_from_python_scipy_and_numpyro():
    from numpyro.distributions import Uniform

    def draw(rng):
        return [rng.uniform(1, 4), 1.5 * rng.weibull(2), rng.exponential(2)]

    priors = {"alpha": Uniform(1.0, 4.0), "gamma": stats.weibull_min(2, scale=1.5), "kappa": lambda x: -x / 2}
    assert_joint(POISSON, COUNTS, priors=priors, draw_concentrations=draw, sweeps=15)


def test_learned_concentrations_with_blocks_and_textbook_slices():
    assert_joint(POISSON, COUNTS, cap=1.0, block=3)


def check_gaussian_strengths():
    """Given the parameters, hold each learned strength to a conditional built from SciPy's densities.

    Joint tests see the spread of this conditional only faintly, through that of the parameters.
    """
    rng, data = np.random.default_rng(0), as_sequences(POINTS)
    family = AutoRegressive().bind(data)
    hyper, split, prior = family.hyperprior, family.shape.regressors, family.prior
    roots, statistics = hyper.roots[0], family.no_statistics(family.encode(data), 3)
    parameters, draws = family.draw(statistics, prior, rng), []
    for _ in range(10_000):
        draws.append(prior := family.update_prior(prior, statistics, parameters, rng))
    grams, inverse = np.array(draws)[20::10, 1:].reshape(-1, *roots.shape), np.linalg.inv(roots)
    strengths = np.einsum("ji,nik,jk->nj", inverse, grams, inverse)

    def log_density(own):
        total = -(own / hyper.typical[0]).sum()
        for coefficients, factor in zip(*family.regression(parameters), strict=True):
            covariance, spread = factor @ factor.T, np.diag(1 / own[:split])
            total += stats.invwishart.logpdf(covariance, prior[0], np.diag(own[split:]))
            total += stats.matrix_normal.logpdf(coefficients, roots[split:, :split], covariance, spread)
        return total

    for j, drawn in enumerate(strengths.T):
        grid = np.geomspace(hyper.least[0, j], 3 * drawn.max(), 80)
        logs = np.array([log_density(np.where(np.arange(len(roots)) == j, x, strengths[0])) for x in grid])
        cdf = integrate.cumulative_simpson(np.exp(logs - logs.max()), initial=0)
        if stats.kstest(np.interp(drawn, grid, cdf / cdf[-1]), "uniform").pvalue < LEVEL / len(roots):
            raise InexactError(f"strength {j} does not follow its conditional")


def test_the_conditional_of_the_gaussian_strengths():
    check_gaussian_strengths()
