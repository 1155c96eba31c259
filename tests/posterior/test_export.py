import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import norm

import hdphmm
from hdphmm import HDPHMM, FitWarning, ModelError

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")
QUICK = {"chains": 2, "warmup": 20, "draws": 60, "seed": 0, "progress": False}
EVERYTHING = {
    "log_likelihood": True,
    "posterior_predictive": True,
    "prior": True,
    "parameters": True,
    "seed": 0,
}
RNG = np.random.default_rng(0)
LEVELS = np.repeat([0.0, 6.0, 0.0], 30)
SERIES = pd.Series(RNG.normal(LEVELS), pd.date_range("2024-01-01", periods=90), name="price")


@pytest.fixture(scope="module")
def post():
    return HDPHMM(gamma=1.0, likelihood_weight=1).fit(SERIES, **QUICK)


@pytest.fixture(scope="module")
def idata(post):
    return post.to_arviz(**EVERYTHING)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def plot_predictive(idata, group):
    return az.plot_ppc_dist(idata, group=f"{group}_predictive", num_samples=5)


def test_groups_and_dimensions(post, idata):
    assert isinstance(idata, xr.DataTree)
    np.testing.assert_array_equal(idata["posterior"]["n_states"], post.n_states)
    np.testing.assert_array_equal(idata["sample_stats"]["lp"], post.run.traced("log_joint"))
    np.testing.assert_array_equal(idata["observed_data"]["price"], SERIES)
    assert "gamma" not in idata["posterior"] and idata["constant_data"]["gamma"] == 1
    assert set(idata["prior"].data_vars) == set(idata["posterior"].data_vars)
    for group in ("log_likelihood", "posterior_predictive", "prior_predictive"):
        assert idata[group]["price"].dims == ("chain", "draw", "step")
        np.testing.assert_array_equal(idata[group]["step"], SERIES.index)
    medians = idata["state_parameters"]["mean"].median(["chain", "draw"])
    np.testing.assert_allclose(medians, post.summary()["mean"])
    assert not hasattr(post.to_arviz(), "log_likelihood")


def test_arviz_functions_take_it(post, idata):
    table = az.summary(idata, round_to="none")
    assert table.loc["kappa", "r_hat"] == pytest.approx(post.diagnose().table.loc["kappa", "r_hat"])
    az.plot_trace(idata, var_names=["n_states", "kappa"])
    plot_predictive(idata, "posterior")
    plot_predictive(idata, "prior")
    assert len(plt.get_fignums()) == 3


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_compare_prefers_regimes_to_one_state(idata):
    flat = HDPHMM(likelihood_weight=1).fit(SERIES, "weak-limit", truncation=1, **QUICK)
    one = flat.to_arviz(log_likelihood=True, parameters=True)
    mean, sd = (one["state_parameters"][name].to_numpy() for name in ("mean", "sd"))
    np.testing.assert_allclose(one["log_likelihood"]["price"], norm.logpdf(SERIES.to_numpy(), mean, sd))
    assert list(az.compare({"one": one, "regimes": idata}).index) == ["regimes", "one"]


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_thinned_groups_name_their_draws(post, idata):
    thinned = post.to_arviz(draws=30, **EVERYTHING)
    assert thinned["posterior"].sizes["draw"] == 60 and thinned["posterior_predictive"].sizes["draw"] == 30
    numbers = thinned["log_likelihood"]["draw"]
    whole = idata["state_parameters"]["mean"]
    np.testing.assert_array_equal(thinned["state_parameters"]["mean"], whole.sel(draw=numbers))
    assert az.loo(thinned).n_data_points == 90
    with pytest.raises(ModelError, match="draws must be"):
        post.to_arviz(draws=0)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_sequences_gaps_and_awkward_names(tmp_path):
    frame = pd.DataFrame({"m/s": SERIES, "step": RNG.normal(LEVELS)}).tz_localize("Asia/Tokyo")
    frame.iloc[49] = np.nan
    model = HDPHMM(hdphmm.AutoRegressive(), likelihood_weight=1)
    idata = model.fit({"a": frame[:50], "b": frame[50:]}, **QUICK).to_arviz(**EVERYTHING)
    assert list(idata["observed_data"].data_vars) == ["m_s", "step_"]
    assert idata["constant_data"]["sequence"].to_numpy().tolist() == ["a"] * 50 + ["b"] * 40
    assert not {0, 49, 50} & set(idata["log_likelihood"]["step"].to_numpy())
    assert az.loo(idata).n_data_points == 87
    plot_predictive(idata, "posterior")
    idata.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    np.testing.assert_array_equal(az.from_netcdf(tmp_path / "fit.nc")["observed_data"]["m_s"], frame["m/s"])


def test_symbols_are_whole_codes():
    idata = HDPHMM().fit(list("abab" * 10 + "c" * 20), **QUICK).to_arviz(posterior_predictive=True, seed=0)
    assert idata["observed_data"]["y"].attrs["symbols"] == ["a", "b", "c"]
    assert idata["posterior_predictive"]["y"].dtype == idata["observed_data"]["y"].dtype == np.int64


def test_a_weighted_fit_warns_against_loo():
    with pytest.warns(FitWarning, match="loo and compare assume 1"):
        HDPHMM(likelihood_weight=0.5).fit(SERIES, **QUICK).to_arviz(log_likelihood=True)
