import json
import os
import sys
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import hdphmm
from hdphmm import HDPHMM, DataError, ModelError
from hdphmm.data import as_sequences
from hdphmm.models import transitions
from hdphmm.models.emissions.poisson import PoissonFamily
from hdphmm.posterior import file_format
from hdphmm.posterior.packing import Packer, Unpacker

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")
QUICK = {"chains": 2, "warmup": 4, "draws": 6, "seed": 0, "progress": False}
RNG = np.random.default_rng(0)
LEVELS = np.repeat([0.0, 6.0, 0.0], 20)
SERIES = RNG.normal(LEVELS)
COUNTS = RNG.poisson(2 + 3 * LEVELS)
DATED = pd.DataFrame(
    RNG.normal(LEVELS, size=(2, 60)).T,
    pd.date_range("2024-03-01", periods=60, tz="Europe/Rome"),
    ["é/$", ("b", 1)],
)
GAPPY = DATED.mask((np.arange(60) % 7 == 3)[:, None] & [True, True])
CASES = {
    "default": (HDPHMM(), SERIES, {}),
    "dated, with gaps": (HDPHMM(likelihood_weight=0.4), GAPPY, {"thin": 2}),
    "autoregression": (HDPHMM(hdphmm.AutoRegressive(2), dwell=10), {"a": SERIES, "b": SERIES[:9]}, {}),
    "counts": (HDPHMM(hdphmm.Poisson(), alpha=hdphmm.Gamma(2, 1), kappa=0), COUNTS, {"sampler": "direct"}),
    "symbols": (HDPHMM(), list("aabababbccdcdcddc" * 3), {"sampler": "weak-limit", "truncation": 5}),
    "missing cells": (HDPHMM(hdphmm.AutoRegressive()), DATED.mask(RNG.random((60, 2)) < 0.1), {}),
    "student": (HDPHMM(hdphmm.StudentT()), GAPPY, {}),
    "mixture": (HDPHMM(hdphmm.Mixture()), SERIES, {}),
    "shared": (HDPHMM(hdphmm.Gaussian(covariance="shared")), DATED, {}),
    "mixed table": (
        HDPHMM(
            hdphmm.Independent({"x": hdphmm.Gaussian(), "n": hdphmm.Poisson(), "s": hdphmm.Categorical()})
        ),
        pd.DataFrame({"x": SERIES, "n": COUNTS, "s": np.where(LEVELS, "up", "down")}),
        {},
    ),
    "known": (HDPHMM(), SERIES, {"known": ["low"] + [None] * 28 + ["high"] + [None] * 30, "init": LEVELS}),
}


@pytest.fixture(scope="module")
def post():
    return HDPHMM().fit(DATED, **QUICK)


@pytest.fixture
def saved(post, tmp_path):
    post.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def same_draws(one, other):
    assert one.run.draws == other.run.draws
    for chain, twin in zip(one.run.chains, other.run.chains, strict=True):
        np.testing.assert_equal(chain.trace, twin.trace)
        np.testing.assert_equal(chain.stored, twin.stored)


def rewrite(path, change):
    """Change a saved file's dataset, and give it a valid checksum again."""
    dataset = xr.load_dataset(path, engine="h5netcdf")
    change(dataset)
    dataset.assign_attrs(checksum=file_format.checksum(dataset)).to_netcdf(path, engine="h5netcdf")


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_fit_is_the_same_and_continues_the_same(case, tmp_path):
    model, data, options = CASES[case]
    post = model.fit(data, **QUICK | options)
    post.save(tmp_path / "fit.nc")
    loaded = hdphmm.load(str(tmp_path / "fit.nc"))
    same_draws(loaded, post)
    assert loaded.score(data) == post.score(data)
    assert loaded.likelihood_weight == post.likelihood_weight
    assert type(loaded.states) is type(post.states)
    pd.testing.assert_frame_equal(loaded.summary(), post.summary())
    pd.testing.assert_frame_equal(loaded.segments(), post.segments())
    same_draws(loaded.resume(5, progress=False), model.fit(data, **QUICK | options | {"draws": 11}))
    assert file_format.identify(loaded.plan) == file_format.identify(post.plan)


def test_xarray_opens_it(post, saved):
    with xr.open_dataset(saved) as dataset:
        assert dataset["n_states"].dims == ("chain", "draw")
        np.testing.assert_array_equal(dataset["n_states"], post.n_states)
        np.testing.assert_array_equal(dataset["observations"], DATED)
        assert dataset.attrs["format_version"] == file_format.VERSION
    assert list(saved.parent.iterdir()) == [saved]


def test_later_defaults_do_not_change_a_stored_fit(post, saved, monkeypatch):
    expected = post.resume(3, progress=False)
    monkeypatch.setattr(transitions, "DEFAULTS", (hdphmm.Gamma(50.0, 1.0),) * 3)
    same_draws(hdphmm.load(saved).resume(3, progress=False), expected)


class Offset(NamedTuple):
    amounts: np.ndarray
    note: str


@dataclass(frozen=True, eq=False)
class UsersFamily(PoissonFamily):
    extras: tuple[Offset, ...] = ()


class UsersEmission(hdphmm.Poisson):
    def bind(self, data):
        family = super().bind(data)
        own = {field.name: getattr(family, field.name) for field in fields(family)}
        return UsersFamily(**own, extras=(Offset(np.eye(2), "x"),))


def test_a_new_family_needs_no_code_of_its_own(tmp_path):
    post = HDPHMM(UsersEmission()).fit(COUNTS, **QUICK)
    post.save(tmp_path / "fit.nc")
    loaded = hdphmm.load(tmp_path / "fit.nc")
    assert type(loaded.run.problem.family) is UsersFamily
    np.testing.assert_equal(loaded.run.problem.family.extras[0].amounts, np.eye(2))
    same_draws(loaded.resume(2, progress=False), post.resume(2, progress=False))


@dataclass(frozen=True, eq=False)
class FamilyWithFunction(PoissonFamily):
    model: object = None

    def log_likelihood(self, rows, parameters):
        return self.model(super().log_likelihood(rows, parameters))


def test_a_familys_function_is_needed_only_for_its_likelihood(tmp_path):
    post, path = HDPHMM(hdphmm.Poisson()).fit(COUNTS, **QUICK), tmp_path / "fit.nc"
    own = {field.name: getattr(post.run.problem.family, field.name) for field in fields(PoissonFamily)}
    problem = replace(post.run.problem, family=FamilyWithFunction(**own, model=np.positive))
    hdphmm.Posterior(replace(post.run, problem=problem)).save(path)
    bare = hdphmm.load(path)
    same_draws(bare, post)
    assert "model=..." in bare._repr_html_()
    with pytest.raises(ModelError, match=r"model=\.\.\."):
        bare.score(COUNTS)
    with pytest.raises(ModelError, match="model that was given is not the one"):
        hdphmm.load(path, model=np.negative)
    assert hdphmm.load(path, model=np.positive).score(COUNTS) == post.score(COUNTS)


def test_a_function_is_given_again(tmp_path):
    def prior(x):
        return -x

    post, path = HDPHMM(alpha=prior, gamma=prior).fit(SERIES, **QUICK), tmp_path / "fit.nc"
    post.save(path)
    bare = hdphmm.load(path)
    assert bare.score(SERIES) == post.score(SERIES)
    with pytest.raises(ModelError, match=r"load\(path, alpha=...\)"):
        bare.resume(2)
    with pytest.raises(ModelError, match="gamma that was given is not the one"):
        hdphmm.load(path, alpha=prior, gamma=lambda x: -2 * x)
    with pytest.raises(ModelError, match=r"given kappa.*only alpha, gamma"):
        hdphmm.load(path, kappa=prior)
    bare.save(path)
    same_draws(
        hdphmm.load(path, alpha=prior, gamma=prior).resume(2, progress=False), post.resume(2, progress=False)
    )


@pytest.mark.parametrize("share", [0, 0.001, 0.1, 0.5, 0.99])
def test_a_truncated_file_is_refused(saved, share):
    saved.write_bytes(saved.read_bytes()[: int(share * saved.stat().st_size)])
    with pytest.raises(DataError, match="damaged or cut short"):
        hdphmm.load(saved)


def test_a_changed_number_is_noticed(saved):
    with h5py.File(saved, "r+") as file:
        file["stored_runs"][0] += 10**6
    with pytest.raises(DataError, match="checksum"):
        hdphmm.load(saved)


def test_foreign_and_newer_files_are_neither_loaded_nor_overwritten(post, saved, tmp_path):
    rewrite(saved, lambda dataset: dataset.attrs.update(format_version=file_format.VERSION + 1))
    (tmp_path / "data.csv").write_text("x\n1\n")
    xr.Dataset({"x": ("t", [1.0])}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file["x"] = [1, 2]
    for name, message in {
        "fit.nc": "Upgrade",
        "data.csv": "not a fit",
        "other.nc": "not a fit",
        "plain.h5": "not a fit",
    }.items():
        path, before = tmp_path / name, (tmp_path / name).read_bytes()
        with pytest.raises(DataError, match=message):
            hdphmm.load(path)
        with pytest.raises(DataError, match="overwrite=True"):
            post.save(path)
        with pytest.raises(DataError, match="left as it is"):
            HDPHMM().fit(SERIES, checkpoint=path, **QUICK)
        assert path.read_bytes() == before
        post.save(path, overwrite=True)
        same_draws(hdphmm.load(path), post)


def test_bad_paths(post, tmp_path):
    for path in (tmp_path / "absent" / "fit.nc", tmp_path, 3):
        with pytest.raises(DataError, match=r"Cannot read|path of a file"):
            hdphmm.load(path)
        with pytest.raises(DataError, match=r"Cannot write|path of a file"):
            post.save(path, overwrite=True)


def test_a_name_in_the_file_is_never_imported(saved):
    def rename(dataset):
        fit = json.loads(dataset.attrs["fit"])
        fit["plan"] = ["record", ["this", "Plan2", {}]]
        dataset.attrs["fit"] = json.dumps(fit)

    rewrite(saved, rename)
    with pytest.raises(DataError, match="not defined here"):
        hdphmm.load(saved)
    assert "this" not in sys.modules


def test_a_class_may_move_to_another_module(post, saved):
    rewrite(
        saved, lambda dataset: dataset.attrs.update(fit=dataset.attrs["fit"].replace("posterior.plan", "old"))
    )
    same_draws(hdphmm.load(saved), post)


def test_a_failed_save_leaves_the_old_file_whole(post, saved, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before, longer = saved.read_bytes(), post.resume(1, progress=False)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(DataError, match="No space left"):
        longer.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and modes")
def test_replacing_keeps_links_and_permissions(post, saved):
    saved.chmod(0o600)
    (link := saved.with_name("latest.nc")).symlink_to(saved)
    post.resume(1, progress=False).save(link)
    assert link.is_symlink() and saved.stat().st_mode & 0o777 == 0o600
    assert hdphmm.load(saved).run.draws == 7


def test_a_posterior_without_a_plan_saves_and_resumes(post, tmp_path):
    replace(post, plan=None).save(tmp_path / "fit.nc")
    same_draws(hdphmm.load(tmp_path / "fit.nc").resume(2, progress=False), post.resume(2, progress=False))


ARRAYS = arrays.arrays(st.sampled_from(["f8", "i4", "?", "U3"]), arrays.array_shapes(min_dims=0, min_side=0))
LEAVES = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | ARRAYS | ARRAYS.map(np.transpose)
)
TREES = st.recursive(
    LEAVES, lambda own: st.lists(own) | st.tuples(own, own) | st.dictionaries(st.text(), own), max_leaves=8
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(TREES)
def test_packing_is_lossless(value):
    data = as_sequences([0.0])
    packer, again = Packer(data), Packer(data)
    packed = json.dumps(packer.pack(value))
    restored = Unpacker(data, packer.pool(), {}).unpack(json.loads(packed))
    np.testing.assert_equal(restored, value)
    assert json.dumps(again.pack(restored)) == packed
    assert not packer.functions


@pytest.mark.parametrize("version", range(1, file_format.VERSION + 1))
def test_files_of_every_released_format_still_open(version):
    path = Path(__file__).with_name("saved") / f"format-{version}.nc"
    post, answers = hdphmm.load(path), json.loads(path.with_suffix(".json").read_text())
    assert post.n_states.tolist() == answers["n_states"]
    assert post.states.tolist() == answers["states"] and post.states.index[0] == pd.Timestamp("2020-01-01")
    assert post.score(pd.DataFrame(answers["values"])) == pytest.approx(answers["score"])
    assert post.summary()["mean[x]"].tolist() == pytest.approx(answers["means"])
    assert np.isfinite(post.resume(2, progress=False).run.traced("log_joint")).all()
