import numpy as np
import pandas as pd
import psutil
import pytest

from hdphmm import HDPHMM, AutoRegressive, DPMixture, Gaussian, Independent, Mixture, ModelError, StudentT
from hdphmm.data import as_sequences
from hdphmm.samplers import memory

RNG = np.random.default_rng(0)


def leave(monkeypatch, gigabytes):
    monkeypatch.setenv(memory.VARIABLE, str(psutil.Process().memory_info().rss / 1e9 + gigabytes))


@pytest.mark.parametrize("model", [HDPHMM(), DPMixture()])
def test_a_wide_fit_is_refused_before_its_family_is_built(monkeypatch, model):
    leave(monkeypatch, 16)
    monkeypatch.delattr(Gaussian, "bind")
    with pytest.raises(
        ModelError, match=r"50 steps × 9,000 columns.* about [\d,]+ GB.*covariance='diagonal'"
    ):
        model.fit(RNG.normal(size=(50, 9_000)))


def test_the_advice_makes_the_same_data_fit(monkeypatch):
    leave(monkeypatch, 1)
    data, quick = RNG.normal(size=(20, 900)), {"chains": 1, "warmup": 0, "draws": 2, "progress": False}
    with pytest.raises(ModelError, match="diagonal"):
        HDPHMM().fit(data, **quick)
    assert len(HDPHMM(Gaussian(covariance="diagonal")).fit(data, **quick).states) == 20


def test_the_advice_follows_what_is_largest(monkeypatch):
    leave(monkeypatch, 0.1)
    with pytest.raises(ModelError, match="a part of the data"):
        HDPHMM().fit(np.zeros(3_000_000))
    with pytest.raises(ModelError, match="fewer draws"):
        HDPHMM().fit([0.0, 1.0], draws=10**10)


def test_large_results_are_refused(monkeypatch):
    post = HDPHMM().fit(RNG.normal(size=400), chains=1, warmup=0, draws=10, seed=0, progress=False)
    monkeypatch.setattr(memory, "_SMALL", 0)
    leave(monkeypatch, -0.01)
    calls = {
        "10 paths of 400 steps": post.paths,
        "states at 400 steps": lambda: post.probabilities,
        "states at 2 steps": lambda: post.filter([0.0, 1.0]),
        "Simulating 900 steps": lambda: HDPHMM().simulate(900),
        "100 series of 2 steps": lambda: HDPHMM().prior_predictive([0.0, 1.0]),
    }
    for words, call in calls.items():
        with pytest.raises(ModelError, match=words):
            call()


@pytest.mark.parametrize(
    "emission",
    [
        Gaussian(),
        Gaussian(covariance="diagonal"),
        AutoRegressive(order=3),
        AutoRegressive(order=2, covariance="diagonal"),
        StudentT(),
        Mixture(),
        Independent({(0, 1, 2): StudentT()}),
    ],
)
@pytest.mark.parametrize("gap", [0.0, np.nan])
def test_a_footprint_is_close_to_the_familys_own_sizes(emission, gap):
    values = np.random.default_rng(1).normal(size=(60, 10))
    values[30, 4] = gap
    data = as_sequences(pd.DataFrame(values))
    footprint, family = emission.footprint(data), emission.bind(data)
    rows = family.encode(data)
    assert 0.6 < footprint.row / rows.shape[1] < 2
    assert 0.6 < footprint.state / family.no_statistics(rows, 1).size < 2
    assert footprint.latent == family.latent


def test_a_containers_limit_is_read_in_both_layouts(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/job\n1:cpu:/\n0::/user/job\n",
        "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "3000\n",
        "sys/fs/cgroup/user/job/memory.max": "max\n",
        "sys/fs/cgroup/user/memory.max": "2000\n",
    }
    assert memory._control_group_limits(tmp_path) == []
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory._control_group_limits(tmp_path) == [3000, 2000]


def test_the_limit_is_at_most_the_machines_unless_the_user_sets_it(monkeypatch):
    monkeypatch.delenv(memory.VARIABLE, raising=False)
    assert 0 < memory.memory_limit() <= psutil.virtual_memory().total
    monkeypatch.setenv(memory.VARIABLE, "plenty")
    with pytest.raises(ModelError, match="gigabytes"):
        memory.memory_limit()
