import numpy as np
import pytest
from scipy import stats

from hdphmm.errors import ModelError
from hdphmm.urns import ColouredHoppeUrn, HierarchicalHoppeRUP, HoppeRUP, HoppeUrn
from hdphmm.urns.distributions import as_colours
from tests.urns.reference import distributed_as, follows


@pytest.fixture(scope="module")
def dist():
    return pytest.importorskip("numpyro.distributions")


def test_numpyro_agrees_with_scipy(dist):
    pairs = [
        (dist.Poisson(3.0), stats.poisson(3), [2, 2, 5]),
        (dist.Gamma(2.0), stats.gamma(2), [0.5, 0.5, 3]),
    ]
    for theirs, reference, history in pairs:
        urn = ColouredHoppeUrn(2.0, theirs)
        assert urn.log_prob(history) == pytest.approx(ColouredHoppeUrn(2.0, reference).log_prob(history))
        assert urn.log_prob([-1]) == -np.inf
        assert np.array_equal(urn.sample(50, seed=1), urn.sample(50, seed=1))
    drawn = as_colours(dist.Poisson(3.0)).sample(3000, seed=0).tolist()
    assert follows(drawn, dict(enumerate(stats.poisson(3).pmf(range(20)))))
    assert not follows(drawn, dict(enumerate(stats.poisson(3.3).pmf(range(20)))))
    walk = HoppeRUP(1.0, dist.Poisson(3.0))
    assert walk.log_prob([1, 2.5]) == -np.inf < walk.log_prob(walk.sample(100, seed=0))
    with pytest.raises(ModelError, match="batch"):
        as_colours(dist.Normal(np.zeros(2)))


@pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="needs SciPy's random variables")
def test_scipy_random_variables():
    assert as_colours(stats.Binomial(n=2, p=0.5)).prob(1) == pytest.approx(0.5)
    normal = as_colours(stats.Normal(mu=1.0, sigma=2.0))
    assert not normal.discrete
    assert distributed_as(normal.sample(1000, seed=0), stats.norm(1, 2))
    assert normal.log_prob([0.0]) == pytest.approx(stats.norm(1, 2).logpdf(0))


@pytest.mark.parametrize(
    "colours", [stats.multivariate_normal([0, 1]), stats.dirichlet([1, 2, 3]), stats.invwishart(4, np.eye(2))]
)
def test_colours_can_be_arrays(colours):
    urn = ColouredHoppeUrn(2.0, colours)
    drawn = urn.sample(20, seed=0)
    distinct, labels = np.unique(drawn, axis=0, return_inverse=True)
    density = sum(colours.logpdf(colour) for colour in distinct)
    assert urn.log_prob(drawn) == pytest.approx(HoppeUrn(2.0).log_prob(labels.ravel()) + density)
    assert (
        urn.sample(1, seed=0).shape[1:]
        == urn.sample_limit(drawn, seed=0).sample(9, 0).shape[1:]
        == drawn.shape[1:]
    )
    process = HierarchicalHoppeRUP(2.0, 2.0, colours=colours)
    assert process.log_prob([drawn]) == process.log_prob(drawn) > -np.inf


def test_colours_of_mixed_types_keep_them():
    assert set(ColouredHoppeUrn(50.0, {0: 1, "0": 1, (1, 2): 1}).sample(99, seed=0)) == {0, "0", (1, 2)}


@pytest.mark.parametrize(
    "colours", [None, 3, "normal", stats.norm(scale=-1), stats.norm([0, 1]), stats.poisson]
)
def test_invalid_colours_are_refused(colours):
    with pytest.raises(ModelError, match="colours"):
        ColouredHoppeUrn(1.0, colours)
