import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hdphmm import Gamma, LogNormal, ModelError
from hdphmm.models.hyperpriors import as_log_density, draw_from_density
from tests.exactness import LEVEL

POSITIVE = st.floats(1e-2, 1e2)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(POSITIVE, POSITIVE, POSITIVE, POSITIVE)
def test_densities_match_scipy_up_to_a_constant(a, b, x, y):
    for own, other in [
        (Gamma(a, b), stats.gamma(a, scale=1 / b)),
        (LogNormal(a, b), stats.lognorm(b, scale=a)),
    ]:
        density = as_log_density(own, "alpha")
        assert density(x) - density(y) == pytest.approx(other.logpdf(x) - other.logpdf(y), abs=1e-6)


def test_a_numpyro_prior_has_double_precision_and_no_mass_outside_its_support():
    from numpyro.distributions import Exponential, Uniform

    assert as_log_density(Exponential(2.0), "alpha")(1 + 1e-9) == pytest.approx(math.log(2) - 2 - 2e-9, 1e-12)
    assert as_log_density(Uniform(1.0, 3.0), "alpha")(3.5) == -math.inf


@pytest.mark.parametrize(
    ("density", "law"),
    [
        (lambda x: 2 * math.log(x) - x, stats.gamma(3)),
        (lambda x: 0.0 if 50 < x < 60 else -math.inf, stats.uniform(50, 10)),
        (as_log_density(LogNormal(1e4, 1e-3), "alpha"), stats.lognorm(1e-3, scale=1e4)),
    ],
)
def test_draws_follow_a_density(density, law):
    rng = np.random.default_rng(0)
    assert (
        stats.kstest([draw_from_density(density, "alpha", rng) for _ in range(200)], law.cdf).pvalue > LEVEL
    )


@pytest.mark.parametrize("value", [-math.inf, math.nan])
def test_a_density_with_no_mass_is_refused(value):
    with pytest.raises(ModelError, match="prior of gamma has no finite density"):
        draw_from_density(lambda x: value, "gamma", np.random.default_rng(0))


@pytest.mark.parametrize("prior", [Gamma, LogNormal])
@pytest.mark.parametrize("value", [0, -1.0, math.inf, math.nan, "1"])
def test_bad_settings_are_refused(prior, value):
    with pytest.raises(ModelError, match="must be a positive number"):
        prior(1.0, value)
