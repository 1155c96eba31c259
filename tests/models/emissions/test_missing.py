"""Missing values: the moves that are not conjugate, the draws of the cells, and whole fits."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hdphmm
from benchmarks.workloads import hamming_error
from hdphmm import HDPHMM, AutoRegressive, Gaussian, Mixture, StudentT
from hdphmm.data import as_sequences
from hdphmm.models.emissions import gap_draws, gap_posterior, gaps
from tests.exactness import InexactError

QUICK = {"chains": 1, "warmup": 15, "draws": 15, "seed": 0, "progress": False, "workers": 1}
TRUTH = np.repeat([0, 1, 0, 1], 100)
COVARIANCE = np.array([[1.0, 0.8, 0.5], [0.8, 1.0, 0.3], [0.5, 0.3, 1.0]])


def correlated(steps, share, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.multivariate_normal(np.zeros(3), COVARIANCE, steps)
    return np.where(rng.random(values.shape) < share, np.nan, values)


def weighted_draws(emission, values, weight, size):
    """A family, one state's statistics, and the guide's draws made wider, with their log importance weights."""
    data, rng = as_sequences(values), np.random.default_rng(0)
    family, path = emission.bind(data).weighted(weight), np.zeros(len(values), np.int32)
    rows, whole = family.encode(data), family.complete
    if family.latent:
        family.augment(rows, path, family.estimate(family.statistics(rows, path, 1), family.prior), rng)
    statistics = family.statistics(rows, path, 1)
    # The likelihood of the complete rows, which is conjugate, stays in the proposal.
    partial = (family.observed(rows) > 0) & (family.observed(rows) < 3)
    draws = whole.draw(whole.statistics(rows[~partial], path[~partial], 1).repeat(size, 0), family.prior, rng)
    return family, statistics, draws, family.log_likelihood(rows[partial], draws).sum(axis=0)


MOVED = {
    "full": (Gaussian(), correlated(30, 0.2)),
    "rounded": (Gaussian(), correlated(30, 0.2).round()),
    "shared": (Gaussian(covariance="shared"), correlated(30, 0.2)),
    "held": (AutoRegressive(), correlated(60, 0.015)),
}


def assert_moves_find_the_posterior(name):
    """Many copies of one state, moved from the wrong law, against importance sampling by `log_likelihood`."""
    family, statistics, draws, logs = weighted_draws(*MOVED[name], 0.3, 100_000)
    moved, rng, weights = draws[:1_500], np.random.default_rng(1), special.softmax(logs)
    for _ in range(8):
        moved = family.draw(statistics.repeat(len(moved), 0), family.prior, rng, moved)
    varies = draws.std(axis=0) > 1e-9
    centred = [(own - weights @ draws)[:, varies] for own in (draws, moved)]
    reference, found = (np.hstack([own, own**2]) for own in centred)
    expected = weights @ reference
    errors = np.sqrt(weights**2 @ (reference - expected) ** 2 + found.var(axis=0) / len(found))
    if (worst := np.abs((found.mean(axis=0) - expected) / errors).max()) > 4.5:
        raise InexactError(f"a moment is {worst:.1f} standard errors off")


@pytest.mark.parametrize("name", MOVED)
def test_moves_find_the_exact_posterior(name):
    assert_moves_find_the_posterior(name)


def test_drawing_from_the_guide_alone_is_caught(monkeypatch):
    def guided(self, parameters, rng):
        return self.family.draw(self.guide, self.prior, rng)

    monkeypatch.setattr(gap_posterior.GapPosterior, "move", guided)
    with pytest.raises(InexactError):
        assert_moves_find_the_posterior("full")


@pytest.mark.parametrize("name", MOVED)
def test_proposal_scores_average_to_the_marginal(name):
    family, statistics, _, logs = weighted_draws(*MOVED[name], 0.3, 100_000)
    scores = family.propose(statistics.repeat(4_000, 0), family.prior, np.random.default_rng(1))[1]
    complete = np.ascontiguousarray(statistics[:, :-1], float)
    if name == "rounded":  # The rounding of the partial rows is kept with the complete rows' statistics.
        family.add_rounding(complete, -np.full((1, 1, 1), len(statistics[0, -1][0])))
    shift = scores.mean()
    found, expected = (
        np.exp(scores - shift),
        np.exp(logs + family.complete.log_marginal(complete, family.prior) - shift),
    )
    assert (
        abs(found.mean() - expected.mean())
        < 4 * np.hypot(stats.sem(found), stats.sem(expected))
        < expected.mean() / 2
    )


def test_moves_mix_at_a_small_weight_and_return_from_far_away():
    rng = np.random.default_rng(0)
    values = rng.multivariate_normal(np.zeros(10), 0.95 + 0.05 * np.eye(10), 1_000)
    data = as_sequences(np.where(rng.random(values.shape) < 0.2, np.nan, values))
    family = Gaussian().bind(data).weighted(0.05)
    statistics = family.statistics(family.encode(data), np.zeros(1_000, np.int32), 1)
    chain = [family.with_whitening(1e-3 * np.eye(10, 11, 1)[None])]
    for _ in range(120):
        chain.append(family.draw(statistics, family.prior, rng, chain[-1]))
    kept = np.concatenate(chain[20:])[:, np.append(True, family.free_entries)]
    kept = (kept - kept.mean(axis=0)) / kept.std(axis=0)
    assert (kept[1:] * kept[:-1]).mean() < 0.5


def autoregression(steps, order=1):
    """A family with known parameters: x = 0.9 × the last + noise of standard deviation 0.5, in plain units."""
    family = AutoRegressive(order).bind(None)
    return (
        family,
        family.with_whitening(np.array([[[0.0, -1.8, *[0.0] * (order - 1), 2.0]]])),
        np.zeros(steps, np.int32),
    )


@pytest.mark.parametrize("gap", [3, 40])
@pytest.mark.parametrize("order", [1, 2])
def test_imputed_lags_follow_the_gaussian_bridge(gap, order):
    values = np.array([0.0, 1.0, 2.0, *[np.nan] * gap, -1.0, np.nan])
    (family, parameters, path), rng = autoregression(len(values), order), np.random.default_rng(0)
    draws = np.array([family.impute(as_sequences(values), path, parameters, rng)[:, 0] for _ in range(600)])
    steps, hidden = np.arange(len(values)), np.isnan(values)
    joint = 0.25 / 0.19 * 0.9 ** np.abs(steps - steps[:, None])
    gain = np.linalg.solve(joint[~hidden][:, ~hidden], joint[~hidden][:, hidden]).T
    factor = np.linalg.cholesky(joint[hidden][:, hidden] - gain @ joint[~hidden][:, hidden])
    whitened = np.linalg.solve(factor, (draws[:, hidden] - gain @ values[~hidden]).T)
    assert np.abs(whitened.mean(axis=1)).max() < 4.5 / np.sqrt(600)
    assert stats.kstest(whitened.ravel(), "norm").pvalue > 1e-4


def test_decoding_sums_a_missing_lag_out_under_its_stated_prior():
    family, parameters, _ = autoregression(0)
    family = replace(family, units=replace(family.units, variation=np.full_like(family.units.variation, 0.5)))
    values = np.array([2.0, np.nan, 1.0, *[np.nan] * (gaps.MEMORY + 1), 0.5])
    found = family.log_likelihood(family.encode(as_sequences(values)), parameters)[:, 0]
    near = stats.norm.logpdf(1.0, 0.9 * 0.75 * 2.0, np.sqrt(0.25 + 0.81 * (1 - 0.75**2)))
    np.testing.assert_allclose(
        found, [0, 0, near, *[0] * (gaps.MEMORY + 1), stats.norm.logpdf(0.5, 0, np.sqrt(1.06))]
    )


def test_an_autoregression_restarts_after_a_long_gap_and_ignores_a_last_one():
    seen = np.array([1, 1, 0, 1, *[0] * (gaps.LONGEST_GAP + 3), 1, 0, 0, 0, 1], bool)
    kinds = gaps.step_kinds(seen, np.array([0, len(seen) - 2, len(seen)]), 2)
    given, modelled, idle = gaps.GIVEN, gaps.MODELLED, gaps.IDLE
    start = [given, given, modelled, modelled, *[idle] * (gaps.LONGEST_GAP + 1)]
    assert kinds.tolist() == [*start, given, given, modelled, idle, idle, given, given]


@pytest.mark.parametrize(
    "emission", [Gaussian(), Gaussian(covariance="shared"), StudentT(), Mixture(2)], ids=repr
)
@pytest.mark.parametrize("weight", [1.0, 0.3])
def test_a_fit_with_gaps_labels_every_step_and_imputes_from_the_other_columns(emission, weight):
    full = correlated(400, 0.0) + 4.0 * TRUTH[:, None]
    frame = pd.DataFrame(full, pd.date_range("2020", periods=400), list("abc"))
    holed = frame.mask(np.isnan(correlated(400, 0.1, seed=1)))
    holed.iloc[200:, 0] = np.nan
    data = {"first": holed[:200], "second": holed[200:]}
    post = HDPHMM(emission, likelihood_weight=weight).fit(data, **QUICK)
    assert hamming_error(TRUTH, pd.concat(post.states)) < 0.02
    completed = [own["second"] for own in post.impute(30, seed=0)]
    pd.testing.assert_frame_equal(completed[0].where(holed[200:].notna()), holed[200:])
    # An outlier's draw is Cauchy, so imputations have a median but no mean.
    errors = np.median([own["a"] for own in completed], axis=0) - frame["a"][200:]
    assert errors.std() < 0.75  # The state alone would give 1, and all the other cells 0.53.
    pd.testing.assert_frame_equal(post.impute(1, seed=3)[0]["first"], post.impute(1, seed=3)[0]["first"])


def test_missing_lags_do_not_shrink_the_dynamics():
    rng, truth, values = np.random.default_rng(0), np.repeat([0, 1, 0, 1], 400), np.zeros(1_600)
    for step in range(1, len(values)):
        values[step] = [0.9, -0.6][truth[step]] * values[step - 1] + rng.normal()
    values[rng.random(len(values)) < 0.3] = np.nan
    values[100:300] = np.nan
    post = HDPHMM(AutoRegressive()).fit(values, **QUICK)
    assert hamming_error(truth, post.states) < 0.05 and np.median(post.n_states) == 2
    np.testing.assert_allclose(post.summary()["lag1"], [0.9, -0.6], atol=0.1)
    np.testing.assert_allclose(post.filter(values[:700]), post.filter(values)[:700], atol=1e-12)
    online = post.online_filter()
    np.testing.assert_allclose(
        [online.update(value) for value in values[:340]], post.filter(values[:340]), atol=1e-9
    )


@pytest.mark.parametrize("weight", [1.0, 0.3])
def test_states_far_apart_and_one_huge_value_survive_gaps(weight):
    values = correlated(400, 0.2) + 1e4 * TRUTH[:, None]
    values[50] = [1e12, np.nan, 0.0]
    states = HDPHMM(likelihood_weight=weight).fit(values, **QUICK).states
    seen = ~np.isnan(values).all(axis=1) & (np.arange(400) != 50)
    assert hamming_error(TRUTH[seen], states[seen]) == 0


@pytest.mark.parametrize("emission", [AutoRegressive(covariance="shared"), StudentT(), Mixture(2)], ids=repr)
def test_a_saved_fit_with_gaps_resumes_as_if_uninterrupted(emission, tmp_path):
    values, model = correlated(80, 0.2) + 4.0 * TRUTH[::5, None], HDPHMM(emission, likelihood_weight=0.5)
    model.fit(values, **QUICK | {"draws": 4}).save(tmp_path / "fit.nc")
    resumed, whole = (
        hdphmm.load(tmp_path / "fit.nc").resume(draws=4, progress=False),
        model.fit(values, **QUICK | {"draws": 8}),
    )
    np.testing.assert_array_equal(resumed.run.chains[0].trace, whole.run.chains[0].trace)
    assert resumed.score(values) == whole.score(values)


@pytest.mark.parametrize("weight", [1.0, 0.3])
@pytest.mark.parametrize("covariates", [[], [0, 3]])
def test_rows_drawn_one_at_a_time_equal_rows_drawn_as_one_system(covariates, weight):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 6)) @ rng.normal(size=(6, 6))
    data = as_sequences(np.where(rng.random(values.shape) < 0.5, np.nan, values))
    family, path = Gaussian(covariates=covariates).bind(data), rng.integers(3, size=200, dtype=np.int32)
    rows = family.encode(data)
    whitening = family.joint_whitening(family.draw(family.statistics(rows, path, 3), family.prior, rng))
    given = (gaps.split(rows, family.shape), path, whitening, 0, weight)
    apart, linked = (
        draw(*given, np.random.default_rng(1)) for draw in (gap_draws.draw_cells, gap_draws._draw_linked)
    )
    np.testing.assert_allclose(apart, linked, atol=1e-9)
    assert (apart != given[0].values[:, 1:]).mean() > 0.4


@pytest.mark.filterwarnings("ignore::hdphmm.FitWarning")
def test_the_direct_sampler_serves_partly_missing_steps_or_refuses_before_it_starts(monkeypatch):
    plain = correlated(400, 0.1) + 8 * TRUTH[:, None]
    repeated = correlated(100, 0.1).repeat(4, axis=0) + 8 * TRUTH[:, None]
    for values, sampler in ((plain, "direct"), (repeated, "beam")):
        post = HDPHMM().fit(values, "direct", **QUICK)
        assert (post.likelihood_weight < 1) == (sampler == "beam") and f"{sampler} sampler" in repr(post)
        assert hamming_error(TRUTH, post.states) < 0.02
    monkeypatch.setattr("hdphmm.model.carry_out", None)
    with pytest.raises(hdphmm.ModelError, match=r"partly missing steps.*Use sampler='beam'"):
        HDPHMM(likelihood_weight=0.5).fit(plain, "direct", **QUICK)
