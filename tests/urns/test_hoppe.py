from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from hdphmm.errors import DataError, ModelError
from hdphmm.urns import ChineseRestaurant, ColouredHoppeUrn, HoppeUrn, PolyaUrn
from tests.urns.reference import canonical, distributed_as, follows, partitions, quick


def test_two_colours_tend_to_their_beta_limit():
    urn, rng = PolyaUrn([2, 3]), np.random.default_rng(0)
    shares = [np.mean(urn.sample(2000, rng) == 0) for _ in range(1000)]
    assert urn.limit().args == (2, 3)
    assert distributed_as(shares, urn.limit())
    assert not distributed_as(shares, stats.beta(4, 6))


def test_many_colours_have_a_dirichlet_limit():
    urn = PolyaUrn({"a": 1, "b": 0, "c": 2, "d": 0.5})
    assert urn.limit(pd.Series(list("ccd"))).alpha == pytest.approx([1, 4, 1.5])
    counts = stats.dirichlet_multinomial([1, 2, 0.5], 4).logpmf([1, 2, 1])
    assert urn.log_prob("cacd") == pytest.approx(counts - np.log(12))


def test_a_series_of_balls_keeps_its_names():
    assert PolyaUrn(pd.Series(list("abbb")).value_counts()).predict().atoms() == {"a": 0.25, "b": 0.75}


def test_a_colour_without_balls_is_impossible():
    urn = PolyaUrn([0.01, 0, 0.02, 0])
    assert urn.log_prob([0, 1]) == urn.log_prob([7]) == urn.log_prob(["0"]) == -np.inf
    assert all(urn.sample_limit(seed=seed).weights[[0, 2]].sum() == pytest.approx(1) for seed in range(50))
    with pytest.raises(DataError, match="has 1"):
        urn.predict([0, 1])
    with pytest.raises(ModelError, match="Only one colour"):
        PolyaUrn([1, 0]).limit()


@pytest.mark.parametrize("balls", [[], [0, 0], [1, -1], [1, np.nan], [np.inf], [[1, 2]], "ab", 3, {None: 1}])
def test_invalid_balls_are_refused(balls):
    with pytest.raises(ModelError, match="balls"):
        PolyaUrn(balls)


@pytest.mark.parametrize("alpha", [0, -1, np.nan, np.inf, "1", None, [1]])
def test_an_invalid_weight_is_refused(alpha):
    with pytest.raises(ModelError, match="alpha"):
        HoppeUrn(alpha)


def test_a_seating_has_the_product_of_its_choices():
    a = Fraction(3, 2)
    expected = a**3 * 6 * 2 / np.prod([a + customer for customer in range(8)])
    assert np.exp(ChineseRestaurant(1.5).log_prob([0, 0, 1, 2, 1, 1, 0, 0])) == pytest.approx(float(expected))


def test_ewens_formula_and_the_number_of_tables_sum_the_seatings():
    urn, by_sizes, by_tables = HoppeUrn(1.7), Counter(), np.zeros(7)
    for labels in partitions(6):
        by_sizes[tuple(sorted(Counter(labels).values()))] += np.exp(urn.log_prob(labels))
        by_tables[max(labels) + 1] += np.exp(urn.log_prob(labels))
    assert {sizes: np.exp(urn.log_ewens(sizes)) for sizes in by_sizes} == pytest.approx(by_sizes)
    assert urn.table_probabilities(6) == pytest.approx(by_tables)
    assert [urn.table_probabilities(n).tolist() for n in (0, 1)] == [[1], [0, 1]]
    with pytest.raises(DataError, match="Table 1"):
        urn.log_ewens([2, 0])


def test_the_number_of_tables_of_many_customers():
    urn, rng = HoppeUrn(3.0), np.random.default_rng(0)
    mean = 3 * (special.digamma(100_003) - special.digamma(3))
    assert urn.table_probabilities(100_000) @ np.arange(100_001) == pytest.approx(mean, rel=1e-9)
    tables = [urn.sample(1000, rng).max() + 1 for _ in range(2000)]
    assert follows(tables, dict(enumerate(urn.table_probabilities(1000))))
    assert not follows(tables, dict(enumerate(HoppeUrn(3.3).table_probabilities(1000))))


@quick
@given(st.lists(st.integers(0, 4), max_size=12), st.floats(0.01, 100), st.randoms())
def test_draws_are_exchangeable(draws, alpha, random):
    shuffled = random.sample(draws, len(draws))
    for urn in HoppeUrn(alpha), PolyaUrn([alpha, 1, 2, 3, 4]), ColouredHoppeUrn(alpha, stats.norm()):
        assert urn.log_prob(shuffled) == pytest.approx(urn.log_prob(draws))


def test_diffuse_colours_are_a_seating_times_the_density_of_its_tables():
    urn, seating, rng = ColouredHoppeUrn(1.3, stats.norm(2)), HoppeUrn(1.3), np.random.default_rng(0)
    density = stats.norm(2).logpdf([0.5, 3.0]).sum()
    assert urn.log_prob([0.5, 3.0, 0.5]) == pytest.approx(seating.log_prob([0, 1, 0]) + density)
    steps = urn.predict([0.5]).log_prob([3.0]) + urn.predict([0.5, 3.0]).log_prob([0.5])
    assert urn.log_prob([0.5, 3.0, 0.5]) == pytest.approx(urn.log_prob([0.5]) + steps)
    law = {labels: np.exp(seating.log_prob(labels)) for labels in partitions(4)}
    for draw in urn.sample, lambda n, rng: urn.sample_limit(seed=rng).sample(n, rng):
        drawn = np.array([draw(4, rng) for _ in range(1000)])
        assert follows(list(map(canonical, drawn)), law)
        assert distributed_as(drawn[:, 3], stats.norm(2))
        assert not distributed_as(drawn[:, 3], stats.norm(2.3))
