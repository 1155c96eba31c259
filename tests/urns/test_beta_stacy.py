from itertools import chain, product

import numpy as np
import pytest
from scipy import stats

from hdphmm.errors import DataError, ModelError
from hdphmm.urns import BetaStacy, ColouredHoppeUrn, HoppeRUP, blocks
from tests.urns.reference import distributed_as, follows

PRIOR = BetaStacy([0.3, 0.5, 1], [0.6, 0.4, 0])


def test_the_curve_tends_to_kaplan_meier_as_the_prior_weight_vanishes():
    rng = np.random.default_rng(0)
    events, withdrawals = rng.poisson(10, 60), rng.integers(1, 25, 60)
    times, censored = np.minimum(events, withdrawals), withdrawals < events
    grid = np.arange(times.max() + 1)
    kaplan_meier = stats.ecdf(stats.CensoredData.right_censored(times, censored)).sf.evaluate(grid)
    priors = [BetaStacy.centred(stats.expon(scale=4), weight) for weight in (100, 1, 1e-2, 1e-9)]
    gaps = [abs(prior.predict(times, censored).survival(grid) - kaplan_meier).max() for prior in priors]
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[0] > 0.1
    assert gaps[-1] < 1e-9


def test_lives_are_the_blocks_of_the_walk():
    hoppe = HoppeRUP([0.9, 0.9, 1], [{0: 3, 1: 6}, {0: 5, 2: 4}, {0: 1}], start=0)
    law = {times: np.exp(PRIOR.log_prob(times)) for times in product(range(3), repeat=3)}
    for times, probability in law.items():
        path = [*chain(*(range(time + 1) for time in times)), 0]
        assert np.exp([PRIOR.walk.log_prob(path), hoppe.log_prob(path)]) == pytest.approx(probability)
    walk, rng = PRIOR.walk, np.random.default_rng(0)
    drawn = [tuple(block[-1] for block in blocks(walk.sample(10, rng))[:3]) for _ in range(1000)]
    assert follows(drawn, law)
    assert not follows(drawn, {x: np.exp(PRIOR.predict().log_prob(x)) for x in law})


def test_a_censored_time_sums_over_later_ones():
    later = sum(np.exp(PRIOR.log_prob([1, time, 2])) for time in (1, 2))
    assert np.exp(PRIOR.log_prob([1, 0, 2], [False, True, False])) == pytest.approx(later)
    assert PRIOR.log_prob([2], [True]) == PRIOR.log_prob([5]) == -np.inf


def test_a_constant_weight_gives_a_dirichlet_process():
    prior, urn = BetaStacy.centred(stats.poisson(40), 2.5), ColouredHoppeUrn(2.5, stats.poisson(40))
    assert prior.log_prob([1, 40, 1, 95]) == pytest.approx(urn.log_prob([1, 40, 1, 95]))
    assert prior.predict().survival([30, 45]) == pytest.approx(stats.poisson(40).sf([30, 45]))


def test_posterior_hazards_are_beta():
    posterior = PRIOR.limit([0, 1, 1, 2], censored=[1, 0, 1, 0])
    curves = np.array([posterior.sample_limit(seed=seed).survival([0, 1, 99]) for seed in range(500)])
    assert distributed_as(1 - curves[:, 1] / curves[:, 0], stats.beta(1.5, 2.4))
    assert not distributed_as(1 - curves[:, 1] / curves[:, 0], stats.beta(1.5, 1.4))
    assert not curves[:, 2].any()


def test_lives_that_never_end_are_refused():
    with pytest.raises(ModelError, match="recurrent"):
        BetaStacy(0, 1).sample(1, seed=0)
    curve = BetaStacy([1, 1], [1, 1]).predict()
    assert curve.survival([0, 1]).tolist() == [0.5, curve.survival(1)] == [0.5, 0.25]
    for ask in lambda: curve.survival([2]), lambda: curve.sample(99, seed=0):
        with pytest.raises(ModelError, match="time 2 can be reached"):
            ask()


def test_bad_input_is_refused():
    for times in [1, -1], [1, 2.5], [1, np.inf], [1, 10**9]:
        with pytest.raises(DataError, match="Time 1"):
            PRIOR.predict(times)
    for censored in [True], [0, 2]:
        with pytest.raises(DataError, match="censored"):
            PRIOR.predict([1, 1], censored)
    for white in -1, [1, -1], lambda time: np.nan, lambda time: "many":
        with pytest.raises(ModelError, match="white"):
            BetaStacy(white, 1)
    with pytest.raises(ModelError, match="SciPy"):
        BetaStacy.centred([0.5, 0.5])
