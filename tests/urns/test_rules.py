import math
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hdphmm.compiled import kernel
from hdphmm.urns import rules
from tests.urns.reference import follows, polya_walk_probability, quick

weights = st.floats(1e-3, 1e3)


@kernel
def compiled_black_draws(draws, black, coloured, rng):
    return rules.count_black_draws(draws, black, coloured, rng)


@quick
@given(st.lists(st.integers(0, 50), min_size=1, max_size=5), weights, weights)
def test_a_state_urn_holds_its_total(counts, alpha, kappa):
    balls = [
        rules.state_balls(count, alpha, 1 / len(counts), kappa, i == 0) for i, count in enumerate(counts)
    ]
    assert sum(balls) == pytest.approx(rules.state_total(sum(counts), alpha, kappa))
    assert balls[0] == pytest.approx(counts[0] + kappa + alpha / len(counts))


@pytest.mark.parametrize(("truncation", "new"), [(math.inf, 2.0), (8, 1.25), (3, 0.0)])
def test_the_oracle_holds_its_draws_and_gamma(truncation, new):
    assert rules.oracle_new_balls(3, 2.0, truncation) == new
    assert sum(rules.oracle_balls(draws, 2.0, truncation) for draws in (4, 1, 2)) + new == pytest.approx(9)


@pytest.mark.parametrize("balls", [1e-300, 1e-3, 1.0, 7.5, 999.0, 1001.0, 9e5, 2e6, 1e15, 1e300])
@pytest.mark.parametrize("draws", [0, 1, 2, 50, 20_000])
def test_log_rising_is_the_sum_of_logs(balls, draws):
    exact = math.fsum(np.log(balls + np.arange(draws)))
    assert rules.log_rising(balls, draws) == pytest.approx(exact, rel=1e-12, abs=1e-12)


def test_no_balls_cannot_be_drawn():
    assert rules.log_rising(0.0, 2) == -math.inf
    assert rules.log_rising(0.0, 0) == 0


def black_law(draws, black, coloured):
    law = np.ones(1)
    for p in black / (black + coloured + np.arange(draws)):
        law = np.convolve(law, [1 - p, p])[:100]
    return dict(enumerate(law))


@pytest.mark.parametrize(
    "case", [(5, 1.0, 0.0), (6, 0.7, 2.0), (3000, 2.0, 0.0), (400, 5.0, 50.0), (9, 30.0, 0.5)]
)
def test_count_black_draws_is_a_sum_of_bernoullis(case):
    rng = np.random.default_rng(0)
    drawn = [compiled_black_draws(*case, rng) for _ in range(5000)]
    assert follows(drawn, black_law(*case))
    assert not follows(drawn, black_law(case[0], 1.25 * case[1], case[2]))


@pytest.mark.parametrize("count", [rules.count_black_draws, compiled_black_draws])
@pytest.mark.parametrize(
    ("case", "found"),
    [
        ((0, 1.0, 0.0), 0),
        ((9, 0.0, 1.0), 0),
        ((9, 1e-300, 0.0), 1),
        ((9, 5e-324, 9.0), 0),
        ((9, 1e300, 1e-9), 9),
    ],
)
def test_count_black_draws_at_the_extremes(count, case, found):
    assert count(*case, np.random.default_rng(0)) == found


def test_log_transition_probability_is_the_product_of_draws():
    beta, alpha, kappa = np.array([0.5, 0.3, 0.2]), 1.5, 2.0
    for path in product(range(2), repeat=5):
        counts = np.zeros((3, 2), dtype=np.int64)
        np.add.at(counts, ((2, *path[:-1]), path), 1)
        draws = polya_walk_probability(path, lambda i: dict(enumerate(alpha * beta + kappa * np.eye(3)[i])))
        logged = rules.log_transition_probability(counts, beta, alpha, kappa)
        assert np.exp(logged) == pytest.approx(beta[path[0]] * draws)


def test_importing_the_urns_loads_no_heavy_library():
    code = "import sys, hdphmm.urns; print({'scipy.stats', 'jax', 'numpyro'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
