"""Every sampler, with split–merge on, off and alone, against the enumerated posterior."""

import math
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import hdphmm
from hdphmm import HDPHMM, FitWarning
from tests import enumeration
from tests.exactness import Case, InexactError, assert_exact, sample_paths
from tests.samplers.test_enumeration import EXACT

NAN = math.nan
FULL = {"mean": [0.5, -1.0], "mean_weight": 0.5, "dof": 4.0, "scale": [[2.0, 0.8], [0.8, 1.0]]}
PLAIN = {"mean": 0.0, "mean_weight": 0.5, "dof": 4.0, "scale": 2.0}
SYMBOLS, COUNTS = {"symbols": 3, "concentration": 0.5}, {"shape": 2.0, "rate": 0.5}


def tiny(sequences, emission, prior, **settings):
    """A case, and its log marginal likelihood."""
    case = Case(sequences, getattr(hdphmm, emission)(**prior), **settings)
    marginal = getattr(enumeration, f"{emission.lower()}_marginal")
    return case, marginal(case.values, **prior, weight=case.weight)


def published(case):
    concentrations = {name: case[name] for name in ("alpha", "gamma", "kappa")}
    return tiny(case["sequences"], case["emission"], case["prior"], **concentrations)


PAIRS = [[[0.1, -1.0], [0.9, 0.2], [NAN, NAN]], [[3.0, -2.0], [2.2, -1.1]]]
CASES = dict(
    zip(["kappa 0", "sequences", "missing", "gaussian"], map(published, EXACT["posterior"]), strict=True)
)
CASES |= {
    "large kappa": tiny([[-3.0, 3.1, 2.9], [0.1], [-2.0]], "Gaussian", PLAIN | {"scale": 0.3}, kappa=60.0),
    "small alpha": tiny([[0], [9, 1, 8], [2]], "Poisson", COUNTS, alpha=0.3, gamma=5.0, kappa=0.2),
    "weighted pairs": tiny(PAIRS, "Gaussian", FULL, weight=0.3),
    "weighted counts": tiny([[0, 15, 12, 1, NAN]], "Poisson", COUNTS, weight=0.3),
    "weighted symbols": tiny(
        [[0, 0, 1], [1, 2]], "Categorical", SYMBOLS | {"concentration": 0.1}, weight=0.3
    ),
    "known": tiny([[1, 0, 5, 3], [NAN, 2]], "Poisson", COUNTS, known=[1, -1, -1, 0, -1, 1]),
}
SAMPLERS = {"beam": math.inf, "direct": math.inf, "weak-limit": 4}


def check(name, sampler, truncation=None, draws=6_000, alone=False, **settings):
    case, marginal = CASES[name]
    case = replace(case, truncation=truncation or SAMPLERS[sampler])
    problem = case.problem(sampler, **settings)
    paths = sample_paths(problem, draws, sweep=problem.sampler.update_rest if alone else None)
    return assert_exact(paths, case.posterior(marginal))


@pytest.mark.parametrize("rate", [0.0, 1.0], ids=["plain", "split-merge"])
@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("name", CASES)
def test_sweeps_draw_the_exact_posterior(name, sampler, rate):
    check(name, sampler, rate=rate, draws=15_000 if name == "large kappa" and not rate else 6_000)


@pytest.mark.parametrize("sampler", ["beam", "weak-limit"])
@pytest.mark.parametrize("name", ["kappa 0", "sequences", "missing", "weighted pairs", "known"])
def test_split_merge_alone_draws_the_exact_posterior(name, sampler):
    check(name, sampler, alone=True, draws=5_000, rate=6.0)


@pytest.mark.parametrize("sampler", ["beam", "weak-limit"])
@pytest.mark.parametrize("name", ["kappa 0", "sequences", "gaussian", "known"])
def test_blocks_of_two_steps(name, sampler):
    check(name, sampler, block=2, rate=0.0)


@pytest.mark.parametrize(("cap", "block"), [(1.0, 9), (1.0, 2), (0.2, 9), (0.2, 3), (1e-6, 9)])
def test_any_cap_on_the_slices(cap, block):
    check("sequences", "beam", cap=cap, block=block, rate=0.0, draws=12_000)


@pytest.mark.parametrize("moves", [{"rate": 0.0}, {"rate": 6.0, "alone": True, "draws": 5_000}])
@pytest.mark.parametrize("truncation", [2, 3])
def test_a_truncation_that_binds(truncation, moves):
    check("sequences", "weak-limit", truncation, **moves)


def test_the_weak_limit_approaches_the_infinite_model():
    case, marginal = CASES["kappa 0"]
    infinite = case.posterior(marginal)
    for truncation in (10, 100, 1_000):
        finite = replace(case, truncation=truncation).posterior(marginal)
        assert (
            0.5 / truncation
            < sum(abs(finite[path] - infinite[path]) for path in infinite) / 2
            < 2 / truncation
        )
    with pytest.raises(InexactError):
        assert_exact(sample_paths(replace(case, truncation=5).problem("weak-limit"), 4_000), infinite)
    assert_exact(sample_paths(replace(case, truncation=100).problem("weak-limit"), 4_000), infinite)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("name", ["sequences", "weighted pairs", "known"])
def test_the_paths_of_a_public_fit(name, sampler):
    case, marginal = CASES[name]
    model = HDPHMM(case.emission, case.alpha, case.gamma, case.kappa, case.weight)
    data = [np.array(sequence, float) for sequence in case.sequences]
    post = model.fit(
        data, sampler, chains=2, warmup=20, draws=2_500, seed=0, progress=False, known=case.known
    )
    truncation = 20 if sampler == "weak-limit" else math.inf
    assert_exact(post.paths(), replace(case, truncation=truncation).posterior(marginal))


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(
    ("emission", "prior"),
    [
        ("Gaussian", PLAIN | {"dof": 0.002, "scale": 0.002}),
        ("Poisson", {"shape": 0.001, "rate": 0.001}),
        ("Categorical", SYMBOLS | {"concentration": 1e-5}),
    ],
)
def test_emission_priors_whose_draws_underflow(emission, prior, sampler):
    case, marginal = tiny([[1, NAN, NAN, 1, NAN]], emission, prior, truncation=SAMPLERS[sampler])
    assert_exact(sample_paths(case.problem(sampler), 6_000), case.posterior(marginal))


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("scale", [1e-30, 1e30, 1e200])
def test_urns_of_extreme_size(scale, sampler):
    sizes = {"alpha": scale, "kappa": scale / 2, "truncation": SAMPLERS[sampler]}
    case, marginal = tiny([[1, 0], [5, 3], [2]], "Poisson", COUNTS, **sizes)
    assert_exact(sample_paths(case.problem(sampler, rate=2.0), 5_000), case.posterior(marginal))


def test_a_fit_that_presses_on_its_truncation_says_so():
    series = np.random.default_rng(0).normal(np.repeat([0.0, 10, 20, 30, 0, 20], 30))
    fit = partial(HDPHMM().fit, series, "weak-limit", chains=1, warmup=20, draws=50, seed=0, progress=False)
    with pytest.warns(FitWarning, match="presses on its truncation: 100% .* 3 states") as caught:
        assert fit(truncation=3).n_states.max() == 3
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        fit()
