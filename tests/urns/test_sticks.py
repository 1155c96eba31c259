import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hdphmm.errors import DataError, ModelError
from hdphmm.urns import DirichletProcess, HoppeUrn, StickBreaking
from hdphmm.urns.draws import draw_indices
from tests.urns.reference import distributed_as, follows, quick


def test_each_break_is_beta():
    rng = np.random.default_rng(0)
    direct = np.array([StickBreaking(2.5).sample(3, rng) for _ in range(1000)])
    limits = np.exp([HoppeUrn(2.5).sample_limit(seed=rng).log_masses(range(3)) for _ in range(1000)])
    for weights in direct, limits:
        third = weights[:, 2] / (1 - weights[:, :2].sum(axis=1))
        assert distributed_as(weights[:, 0], stats.beta(1, 2.5))
        assert distributed_as(third, stats.beta(1, 2.5))
        assert not distributed_as(third, stats.beta(1, 3.5))


@pytest.mark.parametrize("alpha", [1e-300, 0.01, 1.0, 100.0])
def test_the_weights_use_up_the_stick(alpha):
    assert StickBreaking(alpha).sample(100_000, seed=0).sum() == pytest.approx(1, abs=1e-10)
    assert sum(DirichletProcess(alpha, stats.norm()).sample(seed=0).atoms().values()) == pytest.approx(1)
    assert StickBreaking(alpha).sample(0).shape == (0,)


def test_the_density_of_the_weights():
    gem, weights = StickBreaking(2.5), [0.2, 0.5, 0.1]
    steps = [gem.predict(weights[:step]).log_prob([weights[step]]) for step in range(3)]
    assert gem.log_prob(weights) == pytest.approx(sum(steps))
    assert gem.log_prob([0.7, 0.7]) == gem.log_prob([-0.1]) == -np.inf
    with pytest.raises(DataError, match="no stick"):
        gem.predict([0.7, 0.7])


@pytest.mark.parametrize("colours", [stats.norm(), stats.poisson(1.0)])
def test_the_mass_of_a_set_is_beta_before_and_after_data(colours):
    prior, rng, share = DirichletProcess(3.0, colours), np.random.default_rng(0), colours.cdf(0.5)
    for process, below, above in (prior, 0, 0), (prior.given([0, 0, 0, 2]), 3, 1):
        masses = [sum(w for x, w in process.sample(rng).atoms(1e-6).items() if x <= 0.5) for _ in range(500)]
        assert distributed_as(masses, stats.beta(3 * share + below, 3 * (1 - share) + above))
        assert not distributed_as(masses, stats.beta(3 * share + below + 1, 3 * (1 - share) + above))


def test_a_measure_is_the_same_however_it_is_extended():
    first, second = (DirichletProcess(20.0, stats.norm()).sample(seed=4) for _ in range(2))
    coarse = first.atoms(0.5)
    drawn = second.sample(20_000, seed=0).tolist()
    assert first.atoms() == second.atoms()
    assert len(coarse) < len(first.atoms())
    assert coarse.items() <= first.atoms().items()
    assert follows(drawn, first.atoms())
    assert not follows(drawn, dict(zip(first.atoms(), np.roll(list(first.atoms().values()), 1), strict=True)))


def test_a_measure_too_fine_to_hold_is_refused():
    with pytest.raises(ModelError, match="smaller concentration"):
        HoppeUrn(1e9).sample_limit(seed=0).sample(5, seed=0)


@quick
@given(st.lists(st.sampled_from([0, 1e-9, 0.25, 1, 7]), max_size=30), st.integers(0, 2000))
def test_draw_indices_inverts_the_distribution_function(weights, n):
    cumulative = np.cumsum([*weights, 1.0, 0.0])
    cumulative /= cumulative[-1]
    uniforms = np.concatenate(
        [np.random.default_rng(n).random(n), cumulative[cumulative < 1], [0, 1 - 2**-53]]
    )
    assert np.array_equal(draw_indices(uniforms, cumulative), cumulative.searchsorted(uniforms, side="right"))
