"""The enumerator against published values, and the statistical test against draws whose law is known."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests import enumeration
from tests.exactness import InexactError, assert_exact

EXACT = json.loads((Path(__file__).parents[1] / "exact.json").read_text())
PRIOR = enumeration.exact_prior((3, 2), 1.5, 2.0, 1.0)


@pytest.mark.parametrize("case", EXACT["prior"])
def test_the_prior_matches_the_exact_values(case):
    prior = enumeration.exact_prior((len(case["path"]),), case["alpha"], case["gamma"], case["kappa"])
    assert prior[tuple(case["path"])] == pytest.approx(case["probability"], rel=1e-10)


@pytest.mark.parametrize("case", EXACT["posterior"])
def test_the_posterior_matches_the_exact_values(case):
    values = np.concatenate([np.array(sequence, float) for sequence in case["sequences"]])
    marginal = getattr(enumeration, f"{case['emission'].lower()}_marginal")(values, **case["prior"])
    lengths = map(len, case["sequences"])
    found = enumeration.exact_posterior(lengths, marginal, case["alpha"], case["gamma"], case["kappa"])
    assert {"".join(map(str, path)): p for path, p in found.items()} == pytest.approx(case["posterior"], 1e-8)


def test_the_finite_prior_matches_its_definition():
    rng, size, alpha, gamma, kappa = np.random.default_rng(0), 100_000, 1.5, 2.0, 1.0
    beta = rng.dirichlet(np.full(3, gamma / 3), size)
    rows = rng.gamma(alpha * beta[:, None, :] + kappa * np.eye(3))
    paths = np.empty((size, 5), int)
    for step in range(5):
        weights = (beta if step in (0, 3) else rows[np.arange(size), paths[:, step - 1]]).cumsum(axis=1)
        paths[:, step] = (rng.random((size, 1)) * weights[:, -1:] > weights).sum(axis=1)
    assert_exact(paths, enumeration.exact_prior((3, 2), alpha, gamma, kappa, 3))


def lazy_chain(target, stay, rng, draws=10_000):
    """Independent draws from `target`, each kept for a geometric number of steps."""
    fresh = rng.choice(np.array(list(target)), draws, p=list(target.values()))
    return fresh[np.cumsum(rng.random(draws) > stay) % draws]


def test_exact_but_correlated_draws_pass():
    rng = np.random.default_rng(0)
    for _ in range(50):
        assert_exact(lazy_chain(PRIOR, 0.8, rng), PRIOR)


def test_a_tenth_too_much_gamma_is_caught():
    wrong = enumeration.exact_prior((3, 2), 1.5, 2.2, 1.0)
    with pytest.raises(InexactError):
        assert_exact(lazy_chain(wrong, 0.0, np.random.default_rng(0), 20_000), PRIOR)


@pytest.mark.parametrize("stay", [0.99, 1.0])
def test_a_chain_that_hardly_moves_cannot_pass(stay):
    with pytest.raises(AssertionError):
        assert_exact(lazy_chain(PRIOR, stay, np.random.default_rng(0)), PRIOR)
