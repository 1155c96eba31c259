"""The propositions of Fortini and Petrone (2012) on walks over urns, and the tools of exchangeability."""

from collections import Counter
from itertools import chain, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hdphmm import urns
from hdphmm.errors import DataError, ModelError
from tests.urns.reference import LEVEL, distributed_as, follows, polya_walk_probability, quick

TABLE = np.array([[1, 2, 0], [1, 1, 1], [3, 0, 1]])
BY_STATE = urns.HoppeRUP([3, 1.5, 2], TABLE, start=0)


@quick
@given(st.lists(st.integers(0, 3), min_size=1, max_size=25), st.floats(0.01, 100), st.randoms())
def test_equivalent_paths_have_equal_probability(path, alpha, random):
    # Reordering the excursions from any one state keeps the start and the transition counts.
    cut = random.randrange(len(path))
    *excursions, last = urns.blocks(path[cut:])
    other = [*path[:cut], *chain(*random.sample(excursions, len(excursions))), *last]
    assert urns.equivalent(path, other)
    for process in (
        urns.RUP(lambda state: [alpha, 1, state + 1, 2], lambda state, step: (state + step) % 4, [1] * 4),
        urns.HoppeRUP(alpha, stats.poisson(2)),
        urns.HoppeRUP(lambda state: alpha + state, lambda state: [1, state + 1, 2, state != 2], [1] * 4),
        urns.HierarchicalHoppeRUP(alpha, 2.0, 3.0),
        urns.HierarchicalHoppeRUP(alpha, 2.0, colours=[1, 2, 3, 4]),
        urns.HierarchicalHoppeRUP(alpha, 2.0, 3.0, stats.norm()),
    ):
        assert process.log_prob(other) == pytest.approx(process.log_prob(path), rel=1e-9, abs=1e-9)


def test_the_same_states_in_another_order_are_not_equivalent():
    first, second = [0, 0, 1, 1, 0], [0, 1, 0, 1, 0]
    assert not urns.equivalent(first, second)
    assert BY_STATE.log_prob(first) != pytest.approx(BY_STATE.log_prob(second))


@quick
@given(st.lists(st.sampled_from(["a", "b", 3, (0, 1)]), max_size=20))
def test_the_tools_describe_the_same_path(path):
    rows = urns.successors(path)
    assert Counter((state, x) for state, row in rows.items() for x in row) == urns.transition_counts(path)
    rebuilt = path[:1]
    while len(rebuilt) < len(path):
        rebuilt.append(rows[rebuilt[-1]].pop(0))
    assert rebuilt == path == list(chain(*urns.blocks(path)))
    assert all(block[0] == path[0] and path[0] not in block[1:] for block in urns.blocks(path))


def test_successors_are_independent_hoppe_urns():
    rng = np.random.default_rng(0)
    rows = [urns.successors(BY_STATE.sample(1500, rng)) for _ in range(1000)]
    drawn = [(*row[0][:2], *row[1][:2]) for row in rows if len(row[0]) > 1 and len(row.get(1, ())) > 1]
    assert len(drawn) > 0.99 * len(rows)

    def law(alpha):
        zero, one = urns.ColouredHoppeUrn(3, TABLE[0]), urns.ColouredHoppeUrn(alpha, TABLE[1])
        return {x: np.exp(zero.log_prob(x[:2]) + one.log_prob(x[2:])) for x in product(range(3), repeat=4)}

    assert follows(drawn, law(1.5))
    assert not follows(drawn, law(4.0))


def test_successors_tend_to_their_dirichlet_process():
    walk, rng = urns.HoppeRUP(12.0, [1, 2]), np.random.default_rng(0)
    paths = [walk.sample(10_000, rng) for _ in range(600)]
    shares = np.array([[np.mean(path[1:][path[:-1] == state] == 0) for state in (0, 1)] for path in paths])
    assert distributed_as(shares.ravel(), stats.beta(4, 8))
    assert not distributed_as(shares.ravel(), stats.beta(8, 16))
    assert stats.pearsonr(*shares.T).pvalue > LEVEL


def test_just_the_accessible_states_are_visited_again_and_again():
    colours = {0: {1: 1, 2: 1}, 1: {0: 1, 3: 0}, 2: {0: 1, 2: 1}, 3: {0: 1, 4: 1}, 4: {3: 1}}
    walk = urns.HoppeRUP(8.0, colours, start=0)
    assert walk.accessible(range(5)) == [0, 1, 2]
    for seed in range(20):
        path = walk.sample(20_000, seed)
        assert set(path) == set(path[10_000:]) == {0, 1, 2}
    assert walk.log_prob([0, 1, 3, 0]) == walk.log_prob([3, 0]) == walk.log_prob([0, 9, 0]) == -np.inf


def test_a_common_colour_distribution_gives_recurrence():
    def returns(walk):
        """The share of walks that come back to their start in the second half."""
        return np.mean([0 in walk.sample(4000, seed)[2000:] for seed in range(30)])

    assert returns(urns.HoppeRUP(20.0, stats.geom(0.3, loc=-1), start=0)) == 1
    drifting = urns.HoppeRUP(20.0, lambda state: {max(0, state - 1): 1, min(40, state + 1): 9}, start=0)
    assert returns(drifting) == 0


def test_finite_support_reduces_a_hoppe_rup_to_a_rup():
    balls = np.array([3, 1.5, 2])[:, None] * TABLE / TABLE.sum(axis=1, keepdims=True)
    rup = urns.RUP(balls, lambda state, colour: colour)
    for rest in product(range(3), repeat=4):
        expected = polya_walk_probability((0, *rest), lambda state: dict(enumerate(balls[state])))
        assert np.exp([rup.log_prob((0, *rest)), BY_STATE.log_prob((0, *rest))]) == pytest.approx(expected)


def test_states_can_be_tuples_of_any_length():
    lattice = urns.RUP([1] * 2, lambda at, axis: (at[0] + axis, at[1] + 1 - axis), start=(0, 0))
    path = lattice.sample(50, seed=0)
    assert path.sum(axis=1).tolist() == list(range(50))
    assert lattice.log_prob(path) == pytest.approx(-49 * np.log(2))
    tree = urns.RUP(
        {"up": 1, "l": 1, "r": 1}, lambda at, way: at[:-1] if way == "up" else (*at, way), start=()
    )
    assert np.isfinite(tree.log_prob(tree.sample(200, seed=0)))


def test_the_posterior_of_an_observed_chain_has_dirichlet_rows():
    posterior = urns.transition_posterior([0, 0, 1, 0], [1, 1], states=range(3), concentration=0.5)
    balls = np.array([[1.5, 1.5, 0.5], [1.5, 1.5, 0.5], [0.5, 0.5, 0.5]])
    assert posterior.mean(range(3)) == pytest.approx(balls / balls.sum(axis=1, keepdims=True))
    entries = [posterior.sample(seed).row(1).prob(0) for seed in range(500)]
    assert distributed_as(entries, stats.beta(1.5, 2))
    assert not distributed_as(entries, stats.beta(1.5, 3))
    with pytest.raises(DataError, match="has 5"):
        urns.transition_posterior([0, 5], states=range(3))


def test_a_list_of_paths_is_not_mistaken_for_a_path_over_vectors():
    for call in urns.transition_posterior, urns.transition_counts, BY_STATE.log_prob, BY_STATE.limit:
        with pytest.raises(DataError, match="each path by itself"):
            call([[0, 1], [1, 0]])


def test_rows_do_not_depend_on_the_order_of_asking():
    first, second = (urns.HoppeRUP(2.0, stats.poisson(3)).sample_limit(seed=1) for _ in range(2))
    path = first.sample(100, seed=0)
    assert np.array_equal(second.matrix(range(9, -1, -1))[::-1, ::-1], first.matrix(np.arange(10)))
    matrix = first.matrix(range(30))
    expected = stats.poisson(3).logpmf(path[0]) + np.log(matrix[path[:-1], path[1:]]).sum()
    assert first.log_prob(path) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: urns.RUP([1, 1], "left"), "motion is"),
        (lambda: urns.RUP([1, 1], lambda state, colour: 0), "both colour 0 and colour 1"),
        (lambda: urns.RUP([1, 1], lambda state, colour: None), "must return a state"),
        (lambda: urns.RUP([1], lambda state, colour: {}), "must return a state"),
        (lambda: urns.RUP(2, max), "balls"),
        (lambda: urns.RUP(lambda state: [2 - state], lambda state, colour: state + 1), "balls at state 2"),
        (lambda: urns.RUP([[1]], lambda state, colour: state + 1), "no entry for state 1"),
        (lambda: urns.HoppeRUP(0, [1]), "alpha"),
        (lambda: urns.HoppeRUP(lambda state: -1, [1]), "alpha at state 0"),
        (lambda: urns.HoppeRUP(1, stats.norm()), "diffuse"),
        (lambda: urns.HoppeRUP(1, TABLE), "start is None"),
    ],
)
def test_invalid_walks_are_refused(make, message):
    with pytest.raises(ModelError, match=message):
        make().sample(10, seed=0)
