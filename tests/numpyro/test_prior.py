"""The sticky HDP prior: its density, its draws, and inference with it."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from scipy import stats
from scipy.special import gammaln, logsumexp

from hdphmm.errors import ModelError
from hdphmm.numpyro import HiddenMarkov, smooth, sticky_hdp
from hdphmm.numpyro.prior import DirichletCoordinates

KEY = jax.random.key(0)


@jax.jit
def density_and_weights(log_a, point):
    coordinates = DirichletCoordinates(log_a)
    slopes = jnp.diag(jax.jacobian(coordinates.log_weights)(point))
    return coordinates.log_prob(point), coordinates.log_weights(point), slopes, coordinates._total_shape()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(-8, 6), min_size=3, max_size=3), st.lists(st.floats(-6, 4), min_size=3, max_size=3))
def test_density_is_a_dirichlet_times_a_gamma_total(log_a, point):
    with jax.enable_x64(True):
        found, weights, slopes, shape = map(np.asarray, density_and_weights(np.array(log_a), np.array(point)))
    a, log_total = np.exp(log_a), logsumexp(weights)
    # Both as densities of logarithms, so that nothing underflows.
    dirichlet = gammaln(a.sum()) - gammaln(a).sum() + a @ (weights - log_total)
    total = stats.loggamma.logpdf(log_total + np.log(shape), shape)
    np.testing.assert_allclose(found, dirichlet + total + np.log(slopes).sum(), rtol=1e-9, atol=1e-9)


def test_draws_follow_the_density_even_where_float32_underflows():
    # In the second row, every Gamma variate underflows.
    log_concentrations = [[3.0, 0.0, -3.0, -20.0, -60.0, -1e6], [-50.0, -50.5, -51.0, -52.0, -60.0, -90.0]]
    coordinates = DirichletCoordinates(jnp.array(log_concentrations))

    draws = jax.jit(lambda key: coordinates.sample(key, (20_000,)))(KEY)
    score = jax.jit(jax.grad(lambda points: coordinates.log_prob(points).sum()))

    def worst_error(points):
        # Integration by parts: under a density p, (log p)' has mean 0, and x (log p)' has mean -1.
        slopes = np.asarray(score(points))
        terms = np.hstack([slopes, points * slopes + 1])
        return np.max(abs(terms.mean(0)) / stats.sem(terms))

    assert worst_error(np.asarray(draws)) < 4
    assert worst_error(1.1 * np.asarray(draws)) > 8


def reference_prior(count, kappa, rng):
    """The same prior on three states from NumPy's own variates, with alpha ~ Gamma(2, 0.5) and gamma = 3."""
    alpha, beta = rng.gamma(2, 2, count), rng.dirichlet(np.ones(3), count)
    concentration = (alpha[:, None] * beta)[:, None] + kappa * np.eye(3)
    logs = stats.loggamma.rvs(concentration, random_state=rng)
    return alpha, beta, np.exp(logs - logsumexp(logs, -1, keepdims=True))


def test_predictive_draws_have_the_prior_law_of_each_group_in_a_plate():
    kappas = np.array([0.0, 4.0])

    def grouped():
        with numpyro.plate("groups", 2):
            sticky_hdp("z", 3, gamma=3, kappa=kappas)

    draws = jax.jit(Predictive(grouped, num_samples=5000).__call__)(KEY)

    def agreement(group, kappa):
        _, beta, transitions = reference_prior(50_000, kappa, np.random.default_rng(0))
        pairs = [(draws["z_beta"][:, group, 0], beta[:, 0])]
        pairs += [(draws["z_transitions"][:, group, 0, j], transitions[:, 0, j]) for j in (0, 1)]
        return min(stats.ks_2samp(*(np.float64(side).round(4) for side in pair)).pvalue for pair in pairs)

    for group, kappa in enumerate(kappas):
        assert agreement(group, kappa) > 1e-3
        assert agreement(group, kappa + 1) < 1e-9


MEANS, DATA = np.array([-2.0, 0.0, 2.0]), np.array([-2.1, -1.7, -2.4, -1.0, 2.2, 1.5, 2.6, -2.0, -1.8, -2.2])


def model(data):
    prior = sticky_hdp("z", 3, gamma=3, kappa=4.0)
    numpyro.sample("data", HiddenMarkov(*prior, dist.Normal(MEANS), steps=len(DATA), logits=True), obs=data)


def test_nuts_finds_the_exact_posterior_without_divergences():
    @jax.jit  # Otherwise NumPyro's set-up compiles hundreds of operations one by one.
    def run(key):
        mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=3000, progress_bar=False)
        mcmc.run(key, DATA)
        return mcmc.get_samples(), mcmc.get_extra_fields()["diverging"]

    draws, diverging = run(KEY)
    assert not diverging.any()

    def features(alpha, beta, transitions):
        return np.column_stack([alpha, beta, transitions.reshape(-1, 9)])

    found = features(draws["z_alpha"], draws["z_beta"], draws["z_transitions"])

    def worst_error(kappa):
        """Against importance sampling from the prior, in standard errors."""
        prior = _, weights, transitions = reference_prior(100_000, kappa, np.random.default_rng(0))
        for likelihood in stats.norm.pdf(DATA[:, None], MEANS):
            weights = np.einsum("ni,nij->nj", weights * likelihood, transitions)
        weights = weights.sum(1) / weights.sum()
        variance = found.var(0) * (1 / effective_sample_size(found[None]) + (weights**2).sum())
        return np.max(abs(found.mean(0) - weights @ features(*prior)) / np.sqrt(variance))

    assert worst_error(4.0) < 4
    assert worst_error(2.0) > 6


def test_nuts_copes_with_a_sparse_row_that_the_data_pin_down():
    coordinates = DirichletCoordinates(jnp.full(4, np.log(0.02)))

    def potential(point):
        return -coordinates.log_prob(point) - 200 * jax.nn.log_softmax(coordinates.log_weights(point))[0]

    @jax.jit
    def run():
        kernel = NUTS(potential_fn=potential)

        def step(state, _):
            return kernel.sample(state, (), {}), state.diverging

        return jax.lax.scan(step, kernel.init(KEY, 500, jnp.zeros(4)), length=2_500)[1][500:]

    assert run().mean() < 0.01


def test_svi_learns_the_transitions_and_predictive_uses_them():
    data = np.tile([-2.0, 2.0], 50)

    def alternating(data=None):
        hmm = HiddenMarkov(*sticky_hdp("z", 3), dist.Normal(MEANS, 0.3), steps=100, logits=True)
        numpyro.sample("data", hmm, obs=data)

    @jax.jit
    def run(key):
        guide = AutoNormal(alternating)
        svi = SVI(alternating, guide, numpyro.optim.Adam(0.05), Trace_ELBO())
        result = svi.run(key, 1000, data, progress_bar=False)
        draws = guide.sample_posterior(key, result.params, data, sample_shape=(50,))
        return (
            result.losses,
            draws,
            smooth(alternating, draws, data),
            Predictive(alternating, draws)(key)["data"],
        )

    losses, draws, probabilities, replicates = jax.device_get(run(KEY))
    assert np.isfinite(losses).all()
    assert (draws["z_transitions"][:, [0, 2], [2, 0]].mean(0) > 0.9).all()
    np.testing.assert_array_equal(probabilities.argmax(-1), np.tile([0, 2], 50))
    assert np.mean(replicates[:, 1:] * replicates[:, :-1] < 0) > 0.9


def test_a_plate_gives_a_prior_per_group():
    def grouped():
        with numpyro.plate("groups", 4):
            return sticky_hdp("z", 3, gamma=2.0, kappa=dist.HalfNormal(10.0))

    shapes = jax.eval_shape(numpyro.handlers.seed(grouped, 0))
    assert (shapes.log_beta.shape, shapes.log_transitions.shape) == ((4, 3), (4, 3, 3))


@pytest.mark.parametrize(
    "options",
    [{"states": 0}, {"alpha": 0}, {"gamma": np.inf}, {"kappa": -1}, {"kappa": "1"}, {"alpha": dist.Normal()}],
)
def test_bad_settings_are_named(options):
    with pytest.raises(ModelError, match=next(iter(options))), numpyro.handlers.seed(rng_seed=0):
        sticky_hdp("z", **{"states": 3} | options)


UNCHANGED = """
import os, jax, numpyro, numpyro.distributions as dist
def state():
    return dict(jax.config.values), dict(os.environ), dist.Distribution._validate_args
before = state()
from hdphmm.numpyro import HiddenMarkov, sticky_hdp
def use(means):
    prior = numpyro.handlers.seed(sticky_hdp, 0)("z", 2, alpha=1, gamma=1, kappa=1)
    hmm = HiddenMarkov(*prior, dist.Normal(means), steps=3, logits=True)
    return hmm.log_prob(hmm.sample(jax.random.key(0)))
assert jax.jit(jax.grad(use))(jax.numpy.arange(2.0)).dtype == "float32"
assert state() == before
"""


def test_no_global_setting_changes(request):
    subprocess.run([sys.executable, "-c", UNCHANGED], check=True, cwd=request.config.rootpath)
