import math

import numpy as np
import pytest
from scipy import stats

from hdphmm import HDPHMM, Gamma, LogNormal, ModelError
from hdphmm.models.transitions import TransitionPrior
from tests.exactness import LEVEL


def test_a_number_fixes_a_concentration_and_anything_else_has_it_learned():
    prior = TransitionPrior(2, Gamma(1, 1), None)
    assert prior.learned.tolist() == [False, True, True]
    assert prior.draw(np.random.default_rng(0))[0] == prior.start(np.random.default_rng(0))[0] == 2


def test_draws_follow_the_priors():
    rng, prior = np.random.default_rng(0), TransitionPrior(Gamma(3, 2), LogNormal(5, 0.5), 0)
    alpha, gamma, kappa = np.array([prior.draw(rng) for _ in range(2_000)]).T
    assert stats.kstest(alpha, stats.gamma(3, scale=0.5).cdf).pvalue > LEVEL
    assert stats.kstest(gamma, stats.lognorm(0.5, scale=5).cdf).pvalue > LEVEL
    assert not kappa.any()


@pytest.mark.parametrize("dwell", [1, 20])
def test_dwell_sets_the_chance_of_drawing_afresh(dwell):
    prior, rng = TransitionPrior(dwell=dwell), np.random.default_rng(0)
    for alpha, _, kappa in (prior.draw(rng), prior.start(rng)):
        assert alpha / (alpha + kappa) == pytest.approx(1 / dwell)


def test_a_chain_starts_where_its_prior_has_mass():
    alpha, gamma, _ = TransitionPrior(LogNormal(1e6, 0.01), stats.uniform(50, 10)).start(
        np.random.default_rng(0)
    )
    assert alpha == pytest.approx(1e6, rel=0.1)
    assert 50 < gamma < 60


@pytest.mark.parametrize("name", ["alpha", "gamma", "kappa"])
@pytest.mark.parametrize("vague", [Gamma(0.001, 0.001), LogNormal(1, 100)])
def test_a_vague_prior_still_finds_the_states(name, vague):
    truth = np.repeat([0, 1, 2, 0, 2, 1], 20)
    series = np.random.default_rng(0).normal(10.0 * truth)
    model = HDPHMM(**{name: vague}, likelihood_weight=1)
    assert (model.fit(series, chains=1, warmup=20, draws=30, seed=0, progress=False).states == truth).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": 0}, "alpha must be a positive number"),
        ({"gamma": math.inf}, "gamma must be a positive number"),
        ({"kappa": -1}, "kappa must be a positive number"),
        ({"kappa": math.nan}, "kappa must be a positive number"),
        ({"alpha": "auto"}, "alpha must be a number"),
        ({"kappa": 0, "dwell": 5}, "give one of them"),
        ({"dwell": 0.5}, "at least 1"),
        ({"dwell": Gamma(1, 1)}, "dwell must be a number"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ModelError, match=message):
        HDPHMM(**settings)
