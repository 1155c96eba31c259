import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from benchmarks.workloads import workload
from hdphmm import HDPHMM, FitWarning, Gaussian, Posterior
from hdphmm.posterior.convergence import judge, measure_quickly, screen
from hdphmm.posterior.diagnosis import measure_with_arviz
from hdphmm.samplers.run import TRACED

RNG = np.random.default_rng(0)
SERIES = RNG.normal(np.repeat([0.0, 8.0, 0.0, -8.0], 50))


def quiet_fit(model, data, **options):
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return model.fit(data, **{"seed": 0, "progress": False, "workers": 1} | options)


@pytest.fixture(scope="module")
def good():
    return quiet_fit(HDPHMM(), SERIES)


def with_trace(post, name, values):
    chains = [replace(chain, trace=chain.trace.copy()) for chain in post.run.chains]
    for chain, own in zip(chains, values, strict=True):
        chain.trace[:, TRACED.index(name)] = own
    return Posterior(replace(post.run, chains=tuple(chains)))


@pytest.mark.parametrize("name", ["S", "M"])
@pytest.mark.filterwarnings("error::hdphmm.FitWarning")
def test_default_fits_pass_without_a_warning(name):
    diagnosis = HDPHMM().fit(workload(name, 0).data, seed=0, progress=False).diagnose()
    assert diagnosis.ok and diagnosis, diagnosis
    assert diagnosis.verdict.startswith("Converged")
    assert diagnosis.agreement.to_numpy().mean() > 0.9


def test_chains_in_different_modes_fail():
    # Under a prior this wide, no chain proposes the state that it lacks.
    model = HDPHMM(Gaussian(mean=0, mean_weight=1e-30, dof=3, scale=1), likelihood_weight=1)
    options = {"chains": 2, "draws": 300, "warmup": 20, "split_merge": False}
    one, other = (
        quiet_fit(model, SERIES, init=start, **options).run
        for start in (np.repeat([0, 1, 0, 2], 50), np.zeros(200))
    )
    post = Posterior(replace(one, chains=one.chains + other.chains))
    diagnosis = post.diagnose()
    assert not diagnosis.ok and not diagnosis
    assert diagnosis.table.loc["n_states", "status"] == "stuck"
    assert diagnosis.agreement.loc[0, 2] == pytest.approx(0.5)
    assert "different segmentations" in diagnosis.verdict and "split_merge=True" in diagnosis.verdict
    with pytest.warns(FitWarning, match="different segmentations.*n_states"):
        screen(post.run)


def test_different_segmentations_fail_even_where_every_trace_agrees(good):
    shifted = quiet_fit(HDPHMM(), np.roll(SERIES, 25), chains=1).run.chains[0].stored
    chains = (*good.run.chains[:3], replace(good.run.chains[3], stored=shifted))
    diagnosis = Posterior(replace(good.run, chains=chains)).diagnose()
    assert good.diagnose().ok and diagnosis.table["status"].isin(["ok", "constant"]).all()
    assert len(diagnosis.problems) == 1 and "and 3 agree on" in diagnosis.problems[0]


@pytest.mark.parametrize(
    ("values", "status"),
    [
        (np.full((4, 500), 3.0), "constant"),
        (np.repeat([[3.0], [3.0], [4.0], [3.0]], 500, axis=1), "stuck"),
        (np.tile(np.linspace(3, 9, 500).round(), (4, 1)), "disagrees"),
        (np.where(np.arange(500) < [[0], [0], [0], [200]], 4.0, 3.0), "rough"),
        (np.where(np.arange(500) < [[0], [0], [9], [450]], 4.0, 3.0), "disagrees"),
        (np.full((4, 500), np.nan), "undefined"),
        (np.full((4, 500), np.inf), "undefined"),
        (np.where(np.arange(2000) == 7, np.nan, RNG.normal(size=2000)).reshape(4, 500), "undefined"),
        (RNG.normal([[0], [0], [0], [3]], size=(4, 500)), "disagrees"),
        (np.tile(np.sin(np.arange(500) * 2 * np.pi / 250), (4, 1)), "slow"),
    ],
)
def test_each_status_and_the_screen_agrees(good, values, status):
    post = with_trace(good, "n_states", values)
    diagnosis = post.diagnose()
    assert diagnosis.table.loc["n_states", "status"] == status
    assert diagnosis.ok == (status in ("constant", "rough"))
    assert ("reservation" in diagnosis.verdict) == (status == "rough")
    assert ("the number of states" in " ".join(diagnosis.problems)) != diagnosis.ok
    with warnings.catch_warnings(record=True, action="always") as caught:
        screen(post.run)
    assert len(caught) == (not diagnosis.ok)


def test_an_extra_state_is_excused_only_when_all_else_mixes(good):
    episode = np.arange(500) < [[0], [0], [0], [200]]
    post = with_trace(with_trace(good, "n_states", 3.0 + episode), "log_joint", RNG.normal(-20.0 * episode))
    assert set(post.diagnose().table.loc[["n_states", "log_joint"], "status"]) == {"disagrees"}


def test_an_undefined_statistic_is_no_pass():
    assert not judge(RNG.normal(size=(4, 100)), lambda values: (np.nan, 400.0)).ok
    assert not judge(RNG.normal(size=(4, 100)), lambda values: (1.0, np.nan)).ok


@pytest.mark.parametrize(
    ("options", "advice"), [({"chains": 1}, "chains=4"), ({"draws": 1}, "resume(draws=")]
)
def test_too_little_evidence_is_no_pass(options, advice):
    diagnosis = quiet_fit(HDPHMM(), SERIES, **options).diagnose()
    assert not diagnosis.ok and advice in repr(diagnosis) and advice in diagnosis._repr_html_()


def test_a_fit_warns_by_itself_at_the_callers_line():
    # The textbook slice and no warm-up leave chains crawling away from a random start.
    start = RNG.integers(30, size=len(SERIES))
    with pytest.warns(FitWarning, match="have not converged") as caught:
        HDPHMM().fit(
            SERIES, init=start, warmup=0, slice_cap=1, split_merge=False, draws=250, seed=0, progress=False
        )
    assert caught[0].filename == __file__


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 99), st.floats(0, 0.9), st.floats(0, 0.2), st.integers(400, 501), st.booleans())
def test_the_screen_measures_what_arviz_does(seed, memory, offset, draws, whole):
    values = lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=(4, draws)))
    values[0] += offset
    values = values.round() if whole else values
    (r_hat, ess), (their_r_hat, their_ess) = measure_quickly(values), measure_with_arviz(values)
    assert r_hat == pytest.approx(their_r_hat, rel=1e-6)
    assert ess == pytest.approx(their_ess, rel=0.05)
