from collections import Counter
from itertools import combinations_with_replacement, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hdphmm.errors import DataError, ModelError
from hdphmm.urns import Features, IndianBuffet
from tests.urns.reference import distributed_as, follows, has_mean, quick

COLUMNS = list(product((0, 1), repeat=3))[1:]


def law(alpha, most):
    """The probability of each multiset of at most `most` dishes for three customers."""
    menus = [menu for dishes in range(most + 1) for menu in combinations_with_replacement(COLUMNS, dishes)]
    return {menu: np.exp(IndianBuffet(alpha).log_prob(np.reshape(menu, (-1, 3)).T)) for menu in menus}


def test_probabilities_sum_to_the_poisson_law_of_the_number_of_dishes():
    totals = Counter()
    for menu, probability in law(0.8, 5).items():
        totals[len(menu)] += probability
    assert list(totals.values()) == pytest.approx(stats.poisson(0.8 * (1 + 1 / 2 + 1 / 3)).pmf(range(6)))


@pytest.mark.parametrize("measure_first", [False, True])
def test_frequencies_follow_log_prob(measure_first):
    buffet, rng = IndianBuffet(0.8), np.random.default_rng(0)
    drawn = [(buffet.sample_limit(seed=rng) if measure_first else buffet).sample(3, rng) for _ in range(3000)]
    menus = [tuple(sorted(map(tuple, features.servings.T.tolist()))) for features in drawn]
    assert follows(menus, law(0.8, 4))
    assert not follows(menus, law(1.0, 4))


def test_a_late_customer_takes_a_poisson_number_of_dishes():
    rng = np.random.default_rng(0)
    taken = [len(IndianBuffet(2.0).sample(200, rng).of(-1)) for _ in range(1500)]
    assert follows(taken, dict(enumerate(stats.poisson(2.0).pmf(range(12)))))
    assert not follows(taken, dict(enumerate(stats.poisson(2.3).pmf(range(12)))))


@quick
@given(st.integers(0, 12), st.integers(0, 1000))
def test_coloured_customers_are_exchangeable(n, seed):
    buffet = IndianBuffet(2.0, stats.norm())
    servings, colours = features = buffet.sample(n, seed)
    shuffled = Features(np.random.default_rng(seed).permutation(servings), colours)
    assert buffet.log_prob(shuffled) == pytest.approx(buffet.log_prob(features))


def test_log_prob_grows_by_the_predictive_rule():
    buffet = IndianBuffet(2.0, stats.norm())
    before = Features(np.array([[1, 0], [1, 1]]), np.array([0.1, 0.2]))
    after = Features(np.array([[1, 0, 0, 0], [1, 1, 0, 0], [1, 0, 1, 1]]), np.array([0.1, 0.2, 0.3, 0.4]))
    (first, second), rate = buffet.predict(before)
    step = first * (1 - second) * stats.poisson(rate).pmf(2) * 2 * stats.norm.pdf([0.3, 0.4]).prod()
    assert buffet.log_prob(after) - buffet.log_prob(before) == pytest.approx(np.log(step))


def test_the_limit_after_data():
    menus = [IndianBuffet(2.0).sample_limit([[1, 0], [1, 1], [1, 0]], seed) for seed in range(1000)]
    assert distributed_as([menu.weights[1] for menu in menus], stats.beta(1, 3))
    assert has_mean([menu.weights[2:].sum() for menu in menus], 2 / 4)
    assert not has_mean([menu.weights[2:].sum() for menu in menus], 2 / 3)
    coloured = IndianBuffet(2.0, stats.multivariate_normal([0, 0]))
    features = coloured.sample(5, seed=0)
    assert np.array_equal(
        coloured.sample_limit(features, 0).colours[: len(features.colours)], features.colours
    )
    assert coloured.sample_limit(seed=0).sample(4, seed=0).colours.shape[1] == 2


def test_bad_input_is_refused():
    with pytest.raises(ModelError, match="diffuse"):
        IndianBuffet(1.0, stats.poisson(2))
    for history in [[0, 2]], [1, 0], [[1], [1, 0]], [[np.nan]], Features(np.ones((1, 2)), np.zeros(3)):
        with pytest.raises(DataError, match="Give"):
            IndianBuffet(1.0).log_prob(history)
    with pytest.raises(DataError, match="no colours"):
        IndianBuffet(1.0, stats.norm()).log_prob([[1]])
