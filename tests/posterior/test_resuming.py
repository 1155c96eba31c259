import os
import subprocess
import sys
from itertools import count

import numpy as np
import pytest

import hdphmm
from hdphmm import HDPHMM, DataError, FitWarning, ModelError
from hdphmm.posterior import resuming, storage
from hdphmm.samplers import run as runs
from hdphmm.samplers import runner

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")
SERIES = np.random.default_rng(0).normal(np.repeat([0.0, 6.0, 0.0], 20))
OPTIONS = {"chains": 2, "warmup": 5, "draws": 7, "thin": 2, "seed": 3, "progress": False}


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def whole():
    return HDPHMM().fit(SERIES, **OPTIONS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


@pytest.fixture
def stop_at(monkeypatch):
    """Makes rounds short, writes after each, and raises in place of the write of a given number."""
    write = storage.write
    monkeypatch.setattr(runner, "_ROUND_SECONDS", 0.0)
    monkeypatch.setattr(resuming, "LEAST_SECONDS", 0.0)
    monkeypatch.setattr(resuming, "_WORK_PER_WRITE", 0)

    def arm(number, error=Killed):
        writes = count()

        def failing(*arguments, **keywords):
            if next(writes) == number:
                raise error
            write(*arguments, **keywords)

        monkeypatch.setattr(storage, "write", failing)

    return arm


def draws_of(post):
    return [(chain.trace, chain.stored) for chain in post.run.chains]


def test_a_fit_killed_at_any_point_resumes_to_the_same_draws(whole, path, stop_at, monkeypatch):
    """A kill leaves the last file that was written, so each of those is tried."""
    write, files, stages = storage.write, [], set()

    def recording(*arguments, **keywords):
        write(*arguments, **keywords)
        files.append(path.read_bytes())

    monkeypatch.setattr(storage, "write", recording)
    HDPHMM().fit(SERIES, checkpoint=path, **OPTIONS)
    monkeypatch.undo()
    for contents in files[:-1]:
        path.write_bytes(contents)
        loaded = hdphmm.load(path)
        stages.add("sampling" if loaded.run.draws else "warm-up" if loaded.run.chains else "search")
        np.testing.assert_equal(draws_of(loaded.resume(progress=False)), draws_of(whole))
        np.testing.assert_equal(draws_of(HDPHMM().fit(SERIES, checkpoint=path, **OPTIONS)), draws_of(whole))
        np.testing.assert_equal(draws_of(hdphmm.load(path)), draws_of(whole))
    assert stages == {"search", "warm-up", "sampling"}


KILLED_WHILE_WRITING = """
import os, sys
import numpy as np
import hdphmm

syncs = []
def die_half_way(descriptor):
    syncs.append(descriptor)
    if len(syncs) == 2:
        os.ftruncate(descriptor, 3000)
        os._exit(9)
os.fsync = die_half_way
hdphmm.HDPHMM().fit(np.array({series}), checkpoint=sys.argv[1], **{options})
"""


def test_a_process_that_dies_while_writing_leaves_a_whole_checkpoint(whole, path):
    script = KILLED_WHILE_WRITING.format(series=SERIES.tolist(), options=OPTIONS)
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 9
    np.testing.assert_equal(draws_of(hdphmm.load(path).resume(progress=False)), draws_of(whole))


def test_a_fit_without_draws_says_so(path, stop_at):
    stop_at(1)
    with pytest.raises(Killed):
        HDPHMM().fit(SERIES, checkpoint=path, **OPTIONS)
    post = hdphmm.load(path)
    assert "resume()" in repr(post) and "resume()" in post._repr_html_()
    calls = (
        post.summary,
        post.plot,
        post.diagnose,
        post.paths,
        lambda: post.n_states,
        lambda: post.score(SERIES),
    )
    for call in calls:
        with pytest.raises(ModelError, match=r"before its first draw.*resume"):
            call()


def test_ctrl_c_keeps_the_draws_and_resume_finishes_them(whole, path, stop_at):
    stop_at(5, KeyboardInterrupt)
    with pytest.warns(FitWarning, match="Interrupted"):
        part = HDPHMM().fit(SERIES, checkpoint=path, **OPTIONS)
    assert 0 < hdphmm.load(path).run.draws == part.run.draws < 7
    np.testing.assert_equal(draws_of(part.resume(progress=False)), draws_of(whole))
    assert whole.resume(progress=False).run.draws == 7


def test_an_unseeded_fit_takes_up_its_checkpoint(path, stop_at):
    stop_at(5)
    with pytest.raises(Killed):
        HDPHMM().fit(SERIES, checkpoint=path, **OPTIONS | {"seed": None})
    expected = hdphmm.load(path).resume(progress=False)
    again = HDPHMM().fit(SERIES, checkpoint=path, **OPTIONS | {"seed": None})
    np.testing.assert_equal(draws_of(again), draws_of(expected))


def test_another_fit_never_replaces_a_checkpoint(whole, path):
    HDPHMM().fit(SERIES, checkpoint=path, **OPTIONS)
    before = path.read_bytes()
    others = [(HDPHMM(), SERIES, {name: 1}) for name in ("seed", "chains", "warmup", "thin")]
    for model, data, change in [*others, (HDPHMM(), SERIES[::-1], {}), (HDPHMM(kappa=5), SERIES, {})]:
        with pytest.raises(DataError, match="another fit"):
            model.fit(data, checkpoint=path, **OPTIONS | change)
    other = HDPHMM().fit(SERIES, **OPTIONS | {"seed": 4})
    for call in (lambda: other.save(path), lambda: other.resume(1, checkpoint=path)):
        with pytest.raises(DataError, match="another fit"):
            call()
    with pytest.raises(DataError, match="already holds 7 draws"):
        HDPHMM().fit(SERIES, checkpoint=path, **OPTIONS | {"draws": 3})
    with pytest.raises(DataError, match="later checkpoint"):
        HDPHMM().fit(SERIES, **OPTIONS | {"draws": 3}).save(path)
    assert path.read_bytes() == before
    whole.resume(2, checkpoint=path, progress=False)
    assert hdphmm.load(path).run.draws == 9


def test_a_checkpoint_tells_one_function_from_another(path):
    HDPHMM(alpha=lambda x: -x).fit(SERIES, checkpoint=path, **OPTIONS)
    with pytest.raises(DataError, match="densities differ"):
        HDPHMM(alpha=lambda x: -3 * x).fit(SERIES, checkpoint=path, **OPTIONS)
    assert HDPHMM(alpha=lambda x: -x).fit(SERIES, checkpoint=path, **OPTIONS | {"draws": 8}).run.draws == 8


def test_a_bad_path_fails_at_once_but_a_full_disk_costs_no_draws(whole, path, monkeypatch):
    with pytest.raises(DataError, match="Cannot write"):
        HDPHMM().fit(SERIES, checkpoint=path / "absent" / "fit.nc", **OPTIONS | {"draws": 10**7})
    syncs = count()

    def fill_up(_):
        if next(syncs):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_up)
    with pytest.warns(FitWarning, match="checkpoint was not updated.*No space"):
        post = HDPHMM().fit(SERIES, checkpoint=path, **OPTIONS)
    np.testing.assert_equal(draws_of(post), draws_of(whole))


def test_resuming_past_the_memory_budget_stores_the_same_draws(path, monkeypatch):
    monkeypatch.setattr(runs, "DRAW_BUDGET", 1)
    expected = HDPHMM().fit(SERIES, **OPTIONS | {"draws": 45})
    HDPHMM().fit(SERIES, **OPTIONS | {"draws": 19}).save(path)
    resumed = hdphmm.load(path).resume(26, progress=False, workers=2)
    assert resumed.run.stride == expected.run.stride > 1
    np.testing.assert_equal(draws_of(resumed), draws_of(expected))


@pytest.mark.parametrize("draws", [0, -1, 2.5, "9"])
def test_bad_draws(whole, draws):
    with pytest.raises(ModelError, match="draws must be"):
        whole.resume(draws)
