"""NumPyro models as emission families. Each model is compiled once, and shared between the tests."""

import pickle
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro import handlers
from numpyro.infer.reparam import CircularReparam
from scipy import stats
from scipy.special import i0

import hdphmm
from hdphmm import HDPHMM, DataError, ModelError, NumPyroEmission
from hdphmm.data import as_sequences
from hdphmm.numpyro.emission import NumPyroFamily
from hdphmm.numpyro.laws import draw
from hdphmm.numpyro.program import LEAST_BUFFER, _batches
from hdphmm.samplers import split_merge
from tests.enumeration import gaussian_marginal, poisson_marginal
from tests.exactness import Case, InexactError, assert_exact, sample_paths


def counts(y):
    numpyro.sample("count", dist.Poisson(numpyro.sample("rate", dist.Gamma(2.0, 0.5))), obs=y)


def regression(y):
    slope = numpyro.sample("slope", dist.Normal(0.0, 3.0).expand([2]))
    sd = numpyro.deterministic("sd", jnp.exp(numpyro.sample("log_sd", dist.Normal())))
    fitted = numpyro.deterministic("fitted", slope * y[1])
    numpyro.sample("pair", dist.Normal(fitted, sd).to_event(1), obs=y[::2])


COUNTS, REGRESSION = NumPyroEmission(counts), NumPyroEmission(regression)
CASE = Case([[1, 0, 7], [None, 2]], COUNTS, alpha=2.0, gamma=1.0, kappa=3.0)
QUICK = {"chains": 1, "warmup": 10, "draws": 30, "seed": 0, "progress": False}


def exact(case):
    return case.posterior(poisson_marginal(case.values, 2.0, 0.5, case.weight))


def bound(emission, values, labels=None, weight=1.0):
    """A family, its rows, and their statistics."""
    data = as_sequences(np.asarray(values, float))
    family = emission.bind(data).weighted(weight)
    labels = np.zeros(len(data), np.int32) if labels is None else np.asarray(labels, np.int32)
    rows = family.encode(data)
    return family, rows, family.statistics(rows, labels, labels.max() + 1)


@pytest.mark.parametrize("weight", [1.0, 0.3])
def test_paths_follow_the_exact_posterior(weight):
    case = replace(CASE, weight=weight)
    assert_exact(sample_paths(case.problem(), 4_000), exact(case))


def split_merge_alone(draws):
    case = replace(CASE, sequences=[[1, 0, 7]], kappa=0.0)
    problem = case.problem(rate=4.0)
    assert_exact(sample_paths(problem, draws, sweep=problem.sampler.update_rest), exact(case), 100)


def test_split_merge_alone_follows_the_exact_posterior(monkeypatch):
    # Here about half of the merges look hopeless, and are tried so rarely that splits must allow for it.
    monkeypatch.setattr(split_merge, "_HOPELESS", 2.5)
    monkeypatch.setattr(split_merge, "_LOG_RARELY", -8.0)
    split_merge_alone(4_000)


def test_a_proposal_with_a_wrong_density_is_caught(monkeypatch):
    def unnormalised(*arguments, propose=NumPyroFamily.propose):
        parameters, scores = propose(*arguments)
        return parameters, scores + 1.0

    monkeypatch.setattr(NumPyroFamily, "propose", unnormalised)
    with pytest.raises(InexactError):
        split_merge_alone(1_000)


def jump(*arguments):
    return NumPyroFamily._jump(*arguments)[0]


def both(family, statistics, prior, now, rng):
    return family.draw(statistics, prior, rng, now)


@pytest.mark.parametrize("move", [jump, NumPyroFamily._glide, both])
def test_each_move_keeps_the_posterior_and_no_other_law(move):
    family, _, statistics = bound(COUNTS, [0, 1, 0], weight=0.5)
    rng, many = np.random.default_rng(0), statistics[[0] * 2_000]
    for law, kept in ((stats.gamma(2.5, scale=1 / 2.0), True), (stats.gamma(3.0, scale=1 / 3.5), False)):
        start = moved = np.log(law.rvs((len(many), 1), rng))
        for _ in range(3):
            moved = move(family, many, family.prior, moved, rng)
        assert np.mean(moved != start) > 0.9
        assert (stats.kstest(np.exp(moved[:, 0]), law.cdf).pvalue > 1e-4) == kept


def test_proposals_under_a_dependent_prior_average_to_the_exact_marginal():
    def gaussian(y):
        sd = jnp.sqrt(numpyro.sample("variance", dist.InverseGamma(2.0, 1.0)))
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(0.0, sd / 0.5**0.5)), sd), obs=y)

    values = np.array([2.1, 1.7, -1.0, 3.0])
    family, _, statistics = bound(NumPyroEmission(gaussian), values, weight=0.7)
    rng, many = np.random.default_rng(0), statistics[[0] * 10_000]
    parameters, scores = family.propose(many, family.prior, rng)
    np.testing.assert_allclose(family.propose(many, family.prior, rng, parameters)[1], scores)
    ratios = np.exp(scores - gaussian_marginal(values, 0.0, 0.5, 4.0, 2.0, 0.7)([0, 1, 2, 3]))
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.05


def heading(y):
    numpyro.sample("y", dist.VonMises(numpyro.sample("loc", dist.Uniform(-np.pi, np.pi)), 1.0), obs=y)


HEADING = NumPyroEmission(heading)


@pytest.mark.parametrize("angles", [[3.0, -2.9, 2.5, -3.1], [2.0, -1.3]])
def test_an_angle_has_no_wall_at_pi(angles):
    # The posterior is von Mises about the resultant. The second is so wide that proposals pass half a turn.
    family, _, statistics = bound(HEADING, angles)
    resultant, rng = np.exp(1j * np.array(angles)).sum(), np.random.default_rng(0)
    many, law = statistics[[0] * 4_000], stats.vonmises(abs(resultant))
    ratios = np.exp(family.propose(many, family.prior, rng)[1])
    ratios *= (2 * np.pi * i0(1.0)) ** len(angles) / i0(abs(resultant))
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.1
    moved = np.full((len(many), 1), 40.0)
    for _ in range(8):
        moved = family.draw(many, family.prior, rng, moved)
    drawn = family.describe(moved)["loc"]
    assert (np.abs(drawn) <= np.pi).all()
    assert stats.kstest(np.angle(np.exp(1j * drawn) / resultant), law.cdf).pvalue > 1e-4


def test_an_angles_interval_is_an_arc():
    angles = np.random.default_rng(0).vonmises(np.pi, 1.0, 200)
    row = HDPHMM(HEADING, likelihood_weight=1).fit(angles, **QUICK).summary().iloc[0]
    assert row["loc low"] < row["loc"] < row["loc high"] < row["loc low"] + 0.6
    assert np.cos(row["loc"] - stats.circmean(angles)) > 0.99


def test_a_large_state_is_fitted_where_its_first_rows_mislead():
    def bounded(y):
        numpyro.sample("y", dist.Uniform(0.0, numpyro.sample("top", dist.LogNormal(0.0, 3.0))), obs=y)

    values = np.append(np.random.default_rng(0).random(3_000), 5.0)
    family, _, statistics = bound(NumPyroEmission(bounded), values)
    assert 5 <= family.describe(family.estimate(statistics, family.prior))["top"][0] < 5.01


def test_a_state_with_no_observed_rows_gets_a_prior_draw():
    family, _, statistics = bound(COUNTS, [3, np.nan], [0, 1])
    rng, empty = np.random.default_rng(0), statistics[[1] * 3_000]
    rates = family.describe(family.draw(empty, family.prior, rng, np.full((3_000, 1), 9.0)))["rate"]
    assert stats.kstest(rates, stats.gamma(2.0, scale=2.0).cdf).pvalue > 1e-4


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(20, 20_000), st.floats(1.0, 1e4), st.floats(0.2, 1.0), st.integers(0, 2**32))
def test_the_laplace_fit_is_near_the_marginal_and_depends_on_the_rows_alone(steps, rate, weight, seed):
    rng = np.random.default_rng(seed)
    values = rng.poisson(rate, steps).astype(float)
    family, rows, halves = bound(COUNTS, values, np.arange(steps) % 2, weight)
    whole = family.statistics(rows, np.zeros(steps, np.int32), 1)
    marginal = family.log_marginal(whole, family.prior)[0]
    assert marginal == pytest.approx(poisson_marginal(values, 2.0, 0.5, weight)(list(range(steps))), abs=0.05)
    assert family.log_marginal(np.append(halves, halves[1:] + halves[:1]), family.prior)[2] == marginal


@settings(derandomize=True)
@given(st.lists(st.sampled_from([0, 1, 700, LEAST_BUFFER // 2, LEAST_BUFFER]), min_size=1, max_size=80))
def test_every_state_fits_in_a_buffer(sizes):
    batches = [sizes[batch] for batch in _batches(sizes, LEAST_BUFFER)]
    assert [size for batch in batches for size in batch] == sizes
    assert all(0 < len(batch) <= 32 and sum(batch) <= LEAST_BUFFER for batch in batches)


def test_missing_cells_covariates_and_names():
    family, rows, _ = bound(REGRESSION, [[1, 2, 3], [np.nan, 1, 4], [np.nan] * 3], weight=0.5)
    parameters, law = np.array([[0.5, -1.0, np.log(2)]]), stats.norm(scale=2)
    expected = [law.logpdf([0, 5]).sum(), law.logpdf(5), 0.0]
    np.testing.assert_allclose(family.log_likelihood(rows, parameters)[:, 0], 0.5 * np.array(expected))
    residuals = family.residuals(rows, np.zeros(3, np.int32), parameters)
    np.testing.assert_array_equal(np.isnan(residuals), [[False, False], [True, False], [True, True]])
    named = {name: own[0] for name, own in family.describe(parameters).items()}
    assert named == pytest.approx({"slope[0]": 0.5, "slope[1]": -1.0, "log_sd": np.log(2), "sd": 2.0})

    rng = np.random.default_rng(0)
    inputs = rng.normal(0, 5, (2_000, 3))
    values = family.simulate(np.zeros(2_000, np.int32), parameters, rng, inputs)
    np.testing.assert_array_equal(values[:, 1], inputs[:, 1])
    assert stats.kstest((values[:, ::2] - inputs[:, 1:2] * [0.5, -1]).ravel(), law.cdf).pvalue > 1e-4


def survey(y):
    answer, successes, trials, amount = y
    numpyro.sample("answer", dist.Categorical(jax.nn.softmax(level() * jnp.arange(3))), obs=answer)
    numpyro.sample("successes", dist.Binomial(trials, 0.25), obs=successes)
    numpyro.sample("amount", dist.Gamma(2.0, 1.0).mask(amount > 0), obs=amount)


def test_symbols_trials_from_a_column_and_masks():
    table = pd.DataFrame({"answer": list("cab"), "k": [1, 0, 2], "n": [3, 0, 900], "amount": [0.0, 2.0, 1.0]})
    emission, data, parameters = NumPyroEmission(survey), as_sequences(table), np.log([[2.0]])
    family, path = emission.bind(data), np.zeros(3, np.int32)
    expected = np.log([4 / 7, 1 / 7, 2 / 7]) + stats.binom.logpmf(table["k"], table["n"], 0.25)
    expected[1:] += stats.gamma.logpdf([2.0, 1.0], 2.0)
    np.testing.assert_allclose(family.log_likelihood(family.encode(data), parameters)[:, 0], expected)
    assert np.isnan(family.residuals(family.encode(data), path, parameters)[:, 2]).tolist() == [
        True,
        False,
        False,
    ]
    drawn = family.simulate(path, parameters, np.random.default_rng(0), data.values)
    assert drawn[1, 1] == 0 < drawn[0, 3]
    assert abs(drawn[2, 1] - 225) < 4 * 13
    with pytest.raises(DataError, match="'answer' needs a Categorical of 2 classes"):
        HDPHMM(emission).fit(table.assign(answer=list("aab")), **QUICK)


@pytest.mark.parametrize("law", [dist.MultinomialProbs, dist.DirichletMultinomial])
def test_a_simulated_multinomial_has_its_own_steps_trials(law):
    site = {"fn": law(np.array([0.25, 0.75]), 9_000, total_count_max=10_000), "value": np.zeros((500, 2))}
    drawn = np.asarray(jax.jit(lambda key: draw(site, key))(jax.random.key(0)))
    assert (drawn.sum(axis=1) == 9_000).all()
    assert abs(drawn[:, 0].mean() - 2_250) < 4 * stats.sem(drawn[:, 0])
    assert drawn[:, 0].var() == pytest.approx(site["fn"].variance[0], rel=4 * np.sqrt(3 / 500))


def test_residuals_are_normal_scores_within_each_state():
    def wild(y):
        numpyro.sample("y", dist.Cauchy(numpyro.sample("centre", dist.Normal())), obs=y)

    family, rows, _ = bound(NumPyroEmission(wild), [5, 1e9, np.nan, -3, 7])
    residuals = family.residuals(rows, np.array([0, 0, 0, 0, 1]), np.zeros((2, 1)))
    np.testing.assert_allclose(residuals[:, 0], stats.norm.ppf([0.5, 0.75, np.nan, 0.25, 0.5]))


def test_a_fit_finds_the_states_and_serves_every_later_call(tmp_path):
    truth = np.tile(np.repeat([0, 1], 30), 2)
    values = np.random.default_rng(0).poisson(np.array([0.5, 12.0])[truth]).astype(float)
    values[10] = np.nan
    model, options = HDPHMM(COUNTS), QUICK | {"chains": 2}
    post = model.fit(values, **options, workers=2)
    np.testing.assert_array_equal(post.states, truth)
    np.testing.assert_array_equal(post.predict(values[30:90]), truth[30:90])
    for rate, own in zip(post.summary()["rate"], (values[truth == 0], values[truth == 1]), strict=True):
        law = stats.gamma(2.0 + np.nansum(own), scale=1 / (0.5 + np.isfinite(own).sum()))
        assert law.ppf(0.1) < rate < law.ppf(0.9)
    assert post.score(values) > post.score(np.random.default_rng(0).permutation(values))
    assert np.isfinite(post.diagnose().table["mean"]).all()
    assert np.mean(post.replicate(1, seed=0)[0].data % 1) == 0
    assert str(post.check(draws=40))
    assert str(post.forecast(3, seed=0))
    assert not jax.config.jax_enable_x64

    program = post.run.problem.family.program
    compiled = [function._cache_size() for function in program._tasks.values()]
    model.fit(values[:77], **QUICK)
    assert [function._cache_size() for function in program._tasks.values()] == compiled == [1, 1, 1]
    assert pickle.loads(pickle.dumps(post.run.problem.family)).model is counts

    post.save(path := tmp_path / "fit.nc")
    loaded = hdphmm.load(path, model=counts)
    assert loaded.score(values) == post.score(values)
    resumed, longer = (own.resume(draws=5, progress=False, workers=1) for own in (loaded, post))
    np.testing.assert_array_equal(resumed.run.traced("log_joint"), longer.run.traced("log_joint"))
    with pytest.raises(ModelError, match=r"load\(path, model=\.\.\.\)"):
        hdphmm.load(path).score(values)


def test_numpyro_distributions_serve_as_priors_on_all_three_concentrations():
    # One step says nothing about the concentrations, so their posterior is their prior.
    priors = {"alpha": dist.Gamma(3.0, 2.0), "gamma": dist.Uniform(1.0, 2.0), "kappa": dist.HalfNormal(5.0)}
    laws = {"alpha": stats.gamma(3.0, scale=0.5), "gamma": stats.uniform(1, 1), "kappa": stats.halfnorm(0, 5)}
    post = HDPHMM(hdphmm.Poisson(), **priors).fit([3], **QUICK | {"draws": 250, "thin": 6})
    for name, law in laws.items():
        draws = post.run.traced(name)[0]
        assert stats.kstest(draws, law.cdf).pvalue > 1e-4 > stats.kstest(1.6 * draws, law.cdf).pvalue


def level():
    return numpyro.sample("level", dist.Normal())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("model", "must be a NumPyro model"),
        (lambda: level(), "could not be run on one step"),
        (lambda y: numpyro.sample("y", dist.Normal(level()), obs=y[:, 0]), "no plate over steps"),
        (lambda y: numpyro.sample("y", dist.Normal(level() * y[None][1]), obs=y), "index 1 is out of bounds"),
        (lambda y: numpyro.sample("dwell", dist.Normal()), "'dwell' has the name of a column"),
        (lambda y: numpyro.sample("y", dist.Normal(level()), obs=y, obs_mask=y > 0), "comes from obs_mask"),
        (
            handlers.reparam(
                lambda y: numpyro.sample("loc", dist.VonMises(0.0, 1.0)), {"loc": CircularReparam()}
            ),
            "needs no CircularReparam",
        ),
        (lambda y: level(), "observes nothing"),
        (lambda y: numpyro.sample("y", dist.Normal(), obs=y), "no parameters"),
        (lambda y: numpyro.factor("f", level() * y), "'f' is a factor"),
        (lambda y: numpyro.sample("y", dist.Normal(numpyro.param("p", 0.0)), obs=y), "'p' has no prior"),
        (lambda y: numpyro.sample("z", dist.Bernoulli(0.5)), "'z' is a discrete parameter"),
        (lambda y: numpyro.sample("y", dist.Normal(level()).expand([2]), obs=y), "has the shape"),
        (lambda y: numpyro.sample("y", dist.Normal(level()), obs=jnp.abs(y)), "columns as they are"),
        (lambda y: numpyro.sample("y", dist.Normal(level()), obs=jnp.stack([y, y])), "one column twice"),
        (
            lambda y: numpyro.sample("y", dist.Normal(numpyro.sample("m", dist.Normal(y))), obs=y),
            "priors depend on its argument",
        ),
    ],
)
def test_a_model_that_cannot_be_sampled_exactly_is_refused(model, message):
    with pytest.raises(ModelError, match=message):
        HDPHMM(NumPyroEmission(model)).fit([1.0, 2.0], **QUICK)


@pytest.mark.parametrize(
    ("emission", "values", "message"),
    [
        (COUNTS, [1, 2, -1], r"2.* holds \[-1.0\], which has no finite density at the model's site 'count'"),
        (COUNTS, [1, 2.5, 1], r"1.* holds \[2.5\]"),
        (COUNTS, ["a", "b"], "holds the symbols"),
        (REGRESSION, np.array([[1, 2, 3], [1, np.nan, 3]]), "column 1.* is missing, but the model needs it"),
    ],
)
def test_data_that_the_model_cannot_score_are_refused(emission, values, message):
    with pytest.raises(DataError, match=message):
        HDPHMM(emission).fit(values, **QUICK)


def test_the_direct_sampler_is_refused():
    with pytest.raises(ModelError, match="Use sampler='beam'"):
        HDPHMM(COUNTS).fit([1, 2], "direct", **QUICK)
