"""Decoding a NumPyro model's hidden Markov site after inference."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from hdphmm.errors import ModelError
from hdphmm.numpyro import HiddenMarkov, sample_paths, smooth

KEY, DATA = jax.random.key(0), np.array([0.2, 0.9, 1.4, -0.3])
SAMPLES = {"gap": np.tile([1.0, 3.0], 2000)}


def chain(gap):
    return HiddenMarkov([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]], dist.Normal(gap * np.arange(2)), steps=4)


def model(data=None, twice=False):
    gap = numpyro.sample("gap", dist.HalfNormal(3.0))
    numpyro.sample("first", chain(gap), obs=data)
    if twice:
        with numpyro.plate("sequences", 2), numpyro.handlers.mask(mask=np.array([True, False])):
            numpyro.sample("second", chain(gap), obs=np.stack([-data, data * np.nan]))


def test_each_path_uses_its_own_draw_and_smoothing_averages_them():
    exact = np.array([chain(gap).smooth(DATA) for gap in (1.0, 3.0)])
    np.testing.assert_allclose(smooth(model, SAMPLES, DATA), exact.mean(0), atol=1e-4)
    shares = np.reshape(sample_paths(KEY, model, SAMPLES, data=DATA), (2000, 2, 4)).mean(0)
    error = np.sqrt(exact.prod(-1) / 2000)
    assert (abs(shares - exact[..., 1]) < 4 * error).all()
    assert (abs(shares[::-1] - exact[..., 1]) > 4 * error).all()


def test_a_named_site_inside_a_plate_and_a_mask():
    found = smooth(model, {"gap": np.ones(1)}, DATA, twice=True, site="second")
    np.testing.assert_allclose(found[0], chain(1.0).smooth(-DATA), atol=1e-6)
    np.testing.assert_allclose(found[1, :, 0], [0.5, 0.55, 0.575, 0.5875], atol=1e-6)


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ({}, {"data": DATA}, "one leading axis"),
        ({"gap": np.ones((2, 5))}, {"data": DATA}, "group_by_chain=False"),
        ({"other": np.ones(2)}, {"data": DATA}, "'gap' has no draws"),
        (SAMPLES, {}, "'first' has no draws in samples and is not observed"),
        (SAMPLES, {"data": DATA, "twice": True}, r"\['first', 'second'\]"),
    ],
)
def test_mistakes_are_named(samples, options, message):
    with pytest.raises(ModelError, match=message):
        sample_paths(KEY, model, samples, **options)
