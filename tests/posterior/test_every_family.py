"""Prediction and checks work through the family interface alone, missing cells and latent variables included."""

import numpy as np
import pandas as pd
import pytest

from hdphmm import HDPHMM, AutoRegressive, Categorical, Gaussian, Independent, Mixture, StudentT
from hdphmm.data import as_sequences
from hdphmm.models.emissions.family import Family

QUICK = {"chains": 1, "warmup": 10, "draws": 5, "seed": 0, "progress": False, "workers": 1}
EMISSIONS = {
    "Gaussian": Gaussian(),
    "autoregressive": AutoRegressive(order=2),
    "Student": StudentT(),
    "mixture": Mixture(),
    "mixed": Independent({"x": AutoRegressive(), "y": Gaussian(), "sky": Categorical()}),
}


@pytest.mark.parametrize("name", EMISSIONS)
def test_with_gaps_and_a_weight(name):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(np.repeat([0.0, 6, 0, 6], 40), size=(2, 160)).T, columns=["x", "y"])
    if name == "mixed":
        table["sky"] = np.where(table.x > 3, "rain", "clear")
    table = table.mask(rng.random(table.shape) < 0.1)
    table.iloc[139] = None
    train, new = table[:140], table[140:]
    post = HDPHMM(EMISSIONS[name], likelihood_weight=0.5).fit(train, **QUICK)
    assert post.predict(train).equals(post.states)

    filtered, terms = post.filter(new, continues=True), post.score(new, continues=True, per_step=True)
    np.testing.assert_allclose(filtered, post.filter(table)[140:], atol=1e-8)
    online = post.online_filter(continues=True)
    np.testing.assert_allclose([online.update(row) for _, row in new.iterrows()], filtered, atol=1e-8)
    for stop in range(1, len(new), 3):
        np.testing.assert_allclose(post.score(new[:stop], continues=True, per_step=True), terms[:stop])

    assert np.isfinite(post.forecast(2, draws=20, seed=0).values).all()
    for level, sky in ((0.0, "clear"), (6.0, "rain")):
        after = pd.DataFrame({"x": level, "y": level, "sky": sky}, range(140, 145))
        np.testing.assert_allclose(post.forecast(1, draws=100, after=after, seed=0).median, level, atol=1.5)
    assert post.replicate(1, seed=0)[0].data.dtypes.equals(train.dtypes)
    assert set(post.check({"sum": lambda data: data.x.sum()}, draws=40).table.column) == {*table, ""}


def test_many_autoregressions_at_once_equal_one_by_one():
    data = as_sequences(np.random.default_rng(0).normal(size=(40, 2)), lengths=[1, 9, 2, 3, 24, 1])
    family, path = AutoRegressive(order=2).bind(data), np.arange(40, dtype=np.int32) % 3
    parameters = family.draw(
        family.statistics(family.encode(data), path, 3), family.prior, np.random.default_rng(0)
    )
    fast, plain = (
        owner.simulate_many(family, path, parameters, np.random.default_rng(1), data.values, data.offsets)
        for owner in (type(family), Family)
    )
    np.testing.assert_allclose(fast, plain)
    assert (fast == data.values).all(axis=1).sum() == 10
