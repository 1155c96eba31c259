"""The hidden Markov distribution against enumeration, hmmlearn and finite differences."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hmmlearn.hmm import GaussianHMM
from scipy.special import logsumexp
from scipy.stats import chisquare, norm

from hdphmm.errors import DataError, ModelError
from hdphmm.numpyro import HiddenMarkov
from hdphmm.numpyro.distribution import BLOCK

START = np.array([0.5, 0.3, 0.2])
DENSE = np.array([[0.8, 0.15, 0.05], [0.1, 0.6, 0.3], [0.3, 0.2, 0.5]])
SPARSE = np.array([[0.7, 0.3, 0.0], [0.0, 0.6, 0.4], [0.0, 0.0, 1.0]])
VARYING = np.stack([DENSE, SPARSE, DENSE[::-1]])
MEANS, DATA = np.array([-1.0, 0.0, 2.0]), np.array([1.5, -0.7, 0.2, 2.2])
PATHS = np.array(list(product(range(3), repeat=4)))
KEY = jax.random.key(0)


def gaussian(transitions=DENSE, means=MEANS, start=START, steps=4, **options):
    return HiddenMarkov(start, transitions, dist.Normal(means), steps=steps, **options)


def path_scores(log_likelihoods, transitions=DENSE, start=START):
    moves = np.broadcast_to(transitions, (3, 3, 3))[np.arange(3), PATHS[:, :-1], PATHS[:, 1:]]
    with np.errstate(divide="ignore"):
        prior = np.log(start[PATHS[:, 0]] * moves.prod(1))
    return prior + np.asarray(log_likelihoods)[np.arange(4), PATHS].sum(1)


def enumerated(transitions=DENSE, means=MEANS, start=START, data=DATA):
    return logsumexp(path_scores(norm.logpdf(data[:, None], means), transitions, start))


@pytest.mark.parametrize("transitions", [DENSE, SPARSE])
def test_equals_hmmlearn(transitions):
    peer = GaussianHMM(3)
    peer.startprob_, peer.transmat_, peer.n_features = START, transitions, 2
    peer.means_, peer.covars_ = np.column_stack([MEANS, -MEANS]), np.full((3, 2), 4.0)
    data = peer.sample(500, random_state=0)[0]
    with jax.enable_x64(True):
        hmm = HiddenMarkov(START, transitions, dist.Normal(peer.means_, 2.0).to_event(1), steps=500)
        np.testing.assert_allclose(hmm.log_prob(data), peer.score(data), rtol=1e-12)
        np.testing.assert_allclose(hmm.smooth(data), peer.predict_proba(data), atol=1e-9)
        np.testing.assert_allclose(hmm.filter(data)[99], peer.predict_proba(data[:100])[-1], atol=1e-9)


value_and_gradient = jax.jit(
    jax.value_and_grad(
        lambda transitions, means, start, data: gaussian(transitions, means, start).log_prob(data), (0, 1, 2)
    )
)


@pytest.mark.parametrize(("double", "tolerance"), [(False, 1e-4), (True, 1e-6)])
@pytest.mark.parametrize("transitions", [DENSE, SPARSE, VARYING])
def test_gradient_equals_finite_differences(double, tolerance, transitions):
    arguments = [transitions, MEANS, START]
    with jax.enable_x64(double):
        value, slopes = value_and_gradient(*arguments, DATA)
    np.testing.assert_allclose(value, enumerated(*arguments), rtol=tolerance / 100)
    for position, (argument, slope) in enumerate(zip(arguments, slopes, strict=True)):
        expected = np.zeros_like(argument)
        for index in np.ndindex(argument.shape):
            if position == 0 and argument[index] == 0:
                continue
            for sign in (1, -1):
                moved = [array.copy() for array in arguments]
                moved[position][index] += sign * 1e-6
                expected[index] += sign * enumerated(*moved) / 2e-6
        np.testing.assert_allclose(slope, expected, atol=tolerance)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("transitions", [DENSE, SPARSE])
def test_states_thousands_of_deviations_apart(double, transitions):
    # The data run against the only order that SPARSE allows.
    means, data = np.array([0.0, 3000.0, 7000.0]), np.array([7000.5, 0.25, 3000.0, -1.0])
    with jax.enable_x64(double):
        value, slopes = value_and_gradient(transitions, means, START, data)
    np.testing.assert_allclose(value, enumerated(transitions, means, data=data), rtol=1e-6)
    best = PATHS[path_scores(norm.logpdf(data[:, None], means), transitions).argmax()]
    np.testing.assert_allclose(slopes[1], np.bincount(best, data - means[best], 3), rtol=1e-6)
    assert all(np.isfinite(slope).all() for slope in slopes)


@pytest.mark.parametrize("transitions", [DENSE, SPARSE])
def test_second_derivatives_equal_finite_differences(transitions):
    with jax.enable_x64(True):
        hessian = jax.jit(jax.hessian(lambda means: gaussian(transitions, means).log_prob(DATA)))(MEANS)
        slopes = [
            [value_and_gradient(transitions, MEANS + step, START, DATA)[1][1] for step in sign * np.eye(3)]
            for sign in (1e-6, -1e-6)
        ]
    np.testing.assert_allclose(hessian, np.subtract(*slopes) / 2e-6, atol=1e-7)


EMISSIONS = {
    "poisson": lambda x: dist.Poisson(x),
    "categorical": lambda x: dist.Categorical(logits=x[:, None] * np.arange(5) / 5),
    "gamma": lambda x: dist.Gamma(x, 2.0),
    "bounds by state": lambda x: dist.Uniform(-x, x),
    "multivariate": lambda x: dist.MultivariateNormal(x[:, None] * np.ones(2), scale_tril=np.eye(2)),
    "varying in time": lambda x: dist.Normal(np.arange(4)[:, None] * x),
}


@pytest.mark.parametrize("name", EMISSIONS)
def test_any_emission_with_a_missing_step(name):
    observed, parameters = np.array([True, False, True, True]), np.array([1.0, 2.0, 4.0])

    def build(x):
        return HiddenMarkov(START, DENSE, EMISSIONS[name](x), steps=4, observed=observed)

    @jax.jit
    def run(x):
        data = build(x).sample(KEY)
        holed = data.at[1].set(-7) if name == "poisson" else (1.0 * data).at[1].set(np.nan)
        score = jax.value_and_grad(lambda x: build(x).log_prob(holed))(x)
        return build(x).support(data), EMISSIONS[name](x).log_prob(data[:, None]), *score

    supported, log_likelihoods, value, slope = run(parameters)
    assert supported.shape == () and supported
    expected = logsumexp(path_scores(np.where(observed[:, None], log_likelihoods, 0)))
    np.testing.assert_allclose(value, expected, rtol=1e-5)
    assert np.isfinite(slope).all() and slope.any()


def test_batches_broadcast_and_agree_with_vmap():
    transitions, means = np.stack([DENSE, SPARSE]), MEANS + np.arange(3)[:, None]
    hmm = gaussian(transitions[:, None], means[:, None, None])
    assert (hmm.batch_shape, hmm.event_shape) == ((3, 2), (4,))
    expected = np.array([[enumerated(matrix, row) for matrix in transitions] for row in means])
    np.testing.assert_allclose(jax.jit(lambda hmm: hmm.log_prob(DATA))(hmm), expected, rtol=1e-5)
    mapped = jax.vmap(value_and_gradient, (0, None, None, None))(transitions, MEANS, START, DATA)
    np.testing.assert_allclose(mapped[0], expected[0], rtol=1e-5)
    summed = jax.jit(jax.grad(lambda means: gaussian(transitions[:, None], means).log_prob(DATA).sum()))
    np.testing.assert_allclose(summed(MEANS), mapped[1][1].sum(0), atol=1e-5)


def test_blocks_never_show():
    steps, rng = 4 * BLOCK + 1, np.random.default_rng(0)
    observed = rng.random((2, steps)) < 0.9
    data = np.where(observed[..., None], rng.standard_normal((2, steps, 2)), np.nan)

    def score(means, rows):
        emission = dist.Normal(jnp.broadcast_to(means, (2, rows, 3, 2))).to_event(1)
        return HiddenMarkov(START, DENSE, emission, steps=steps, observed=observed).log_prob(data).sum()

    # An emission with a row per step is evaluated whole.
    run, means = jax.jit(jax.value_and_grad(score), static_argnums=1), rng.standard_normal((2, 1, 3, 2))
    for blocked, whole in zip(run(means, 1), run(means, steps), strict=True):
        np.testing.assert_allclose(blocked, whole, rtol=1e-4, equal_nan=False)


def test_a_plate_gives_independent_sequences():
    def model():
        with numpyro.plate("sequences", 6):
            return numpyro.sample("data", gaussian())

    draws = jax.jit(numpyro.handlers.seed(model, 0))()
    assert draws.shape == (6, 4) and len(np.unique(draws)) == 24


def test_padding_and_single_steps():
    padded = gaussian(observed=np.arange(4) < np.array([[1], [4]])).log_prob(DATA)
    one_step = logsumexp(np.log(START) + norm.logpdf(DATA[0], MEANS))
    np.testing.assert_allclose(padded, [one_step, enumerated()], rtol=1e-5)
    for transitions in (DENSE, np.zeros((0, 3, 3))):
        np.testing.assert_allclose(gaussian(transitions, steps=1).log_prob(DATA[:1]), one_step, rtol=1e-5)
    assert gaussian(steps=1).sample_path(KEY, DATA[:1]).shape == (1,)


def test_logits_need_no_normalising():
    logits = np.where(SPARSE > 0, np.log(SPARSE + 1e-300) + 3, -np.inf)
    hmm = gaussian(logits, start=np.log(START) - 2, logits=True)
    np.testing.assert_allclose(hmm.log_prob(DATA), enumerated(SPARSE), rtol=1e-5)


def test_an_unmasked_nan_is_never_hidden():
    assert not np.isfinite(value_and_gradient(DENSE, MEANS, START, DATA * [1, np.nan, 1, 1])[0])
    with pytest.raises(DataError, match=r"data\[1\] is NaN. Give HiddenMarkov `observed`"):
        gaussian().log_prob(DATA * [1, np.nan, 1, 1])


def test_a_masked_emission_leaves_out_single_cells():
    data = np.column_stack([DATA, np.full(4, np.nan)])
    emission = dist.Normal(MEANS[:, None] * np.ones(2)).mask(~np.isnan(data)[:, None]).to_event(1)
    found = jax.jit(lambda: HiddenMarkov(START, DENSE, emission, steps=4).log_prob(data))()
    np.testing.assert_allclose(found, enumerated(), rtol=1e-5)


def agreement(paths, scores):
    """The chi-squared p-value of the last two states."""
    expected = np.bincount(PATHS[:, 2:] @ [3, 1], np.exp(scores - logsumexp(scores))) * len(paths)
    return chisquare(np.bincount(np.asarray(paths)[:, 2:] @ [3, 1], minlength=9), expected).pvalue


def test_simulated_and_decoded_paths_have_the_right_law():
    hmm, flat, likelihoods = gaussian(VARYING), np.zeros((4, 3)), norm.logpdf(DATA[:, None], MEANS)
    paths, values = hmm.simulate(KEY, (20_000,))
    assert agreement(paths, path_scores(flat, VARYING)) > 1e-3
    assert agreement(paths, path_scores(flat, VARYING[::-1])) < 1e-9
    assert abs(np.mean((values - MEANS[paths]) ** 2) - 1) < 4 * np.sqrt(2 / values.size)
    decoded = hmm.sample_path(KEY, DATA, (20_000,))
    assert agreement(decoded, path_scores(likelihoods, VARYING)) > 1e-3
    assert agreement(decoded, path_scores(likelihoods / 2, VARYING)) < 1e-9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps must be"),
        ({"start": 1.0}, "one entry per state"),
        ({"start": START * 2}, "initial is"),
        ({"transitions": DENSE.T}, r"transitions\[0\] is .* sum to 1"),
        ({"transitions": np.log(DENSE)}, "logits=True"),
        ({"transitions": DENSE * np.nan, "logits": True}, "finite entry"),
        ({"transitions": np.stack([DENSE] * 4)}, r"per move as \(..., 3, 3, 3\)"),
        ({"means": np.zeros((3, 2))}, "to_event"),
        ({"observed": [True, False]}, "one flag per step"),
        ({"observed": np.ones((2, 4)), "means": np.zeros((5, 1, 3))}, "do not broadcast"),
    ],
)
def test_bad_arguments_are_named_even_under_jit(options, message):
    with pytest.raises(ModelError, match=message):
        jax.jit(lambda: gaussian(**options))()


def test_data_of_the_wrong_shape_are_refused():
    with pytest.raises(DataError, match=r"shape \(4, 1\), which must end in \(4,\)"):
        gaussian().log_prob(jnp.zeros((4, 1)))
