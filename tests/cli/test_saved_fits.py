from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hdphmm as package


def test_apply_labels_new_rows_with_the_fits_numbers(hdphmm, fit, river):
    fit("river.csv")
    assert hdphmm("apply", "out", "river.csv", "--out", "same").status == 0
    assert Path("same/states.csv").read_text() == Path("out/states.csv").read_text()
    cells = ["35,5"] * 9 + ["NA"] + ["34,5"] * 10 + ["20,5"] * 20 + ["9000"]
    Path("new.csv").write_text("other;flow\n" + "".join(f"7;{cell}\n" for cell in cells))
    out = hdphmm("apply", "out/fit.nc", "new.csv", "--probabilities").out
    unseen = pd.read_csv("hdphmm-apply/probabilities.csv").shape[1] - 1
    assert pd.read_csv("hdphmm-apply/states.csv")["state"].tolist() == [1] * 20 + [0] * 20 + [unseen]
    assert f"State {unseen} is none" in out
    values = [None if cell == "NA" else float(cell.replace(",", ".")) for cell in cells]
    assert f"{package.load('out/fit.nc').score(values):.6g}" in out
    hdphmm("apply", "out", "new.csv").assert_refused("--overwrite")
    hdphmm("apply", "out", "new.csv", "--out", "out", "--overwrite").assert_refused("holds a fit")
    hdphmm("apply", "out", "river.csv", "--continues", "--out", "x").assert_refused("only later rows")


def test_filtering_does_not_look_ahead(hdphmm, fit, river):
    fit("river.csv")
    Path("new.csv").write_text("flow\n20\nNA\nNA\nNA\n35\n")
    hdphmm("apply", "out", "new.csv", "--out", "smoothed")
    hdphmm("apply", "out", "new.csv", "--out", "filtered", "--filter")
    assert [pd.read_csv(f"{name}/states.csv")["state"][3] for name in ("smoothed", "filtered")] == [1, 0]


def test_new_files_are_cut_and_cleaned_as_the_fitted_ones_were(hdphmm, fit, river):
    river.assign(site=np.repeat(["a", "b"], 60)).to_csv("sites.csv", index=False)
    fit("sites.csv", "--sequence", "site", "--missing", "-999")
    Path("new.csv").write_text("site,flow\nc,35\nc,-999\nc,35.5\nd,35\n")
    assert "As in the fit: --sequence, --missing." in hdphmm("apply", "out", "new.csv").out
    segments = pd.read_csv("hdphmm-apply/segments.csv")
    assert segments[["sequence", "state", "steps"]].to_numpy().tolist() == [["c", 1, 3], ["d", 1, 1]]
    hdphmm("apply", "out", "river.csv", "--out", "one").assert_refused("'site'", "as ''")
    assert hdphmm("apply", "out", "river.csv", "--out", "one", "--sequence", "").status == 0
    assert hdphmm("forecast", "out", "--only", "a", "--steps", 1, "--draws", 50).status == 0
    assert pd.read_csv("hdphmm-forecast/forecast.csv").loc[0, ["day", "state"]].tolist() == ["2024-03-01", 1]
    hdphmm("forecast", "out", "--only", "z", "--out", "x").assert_refused("'z'", "'a', 'b'")


def test_a_forecast_continues_the_dates_from_the_latest_rows(hdphmm, fit, river):
    fit("river.csv")
    Path("since.csv").write_text("day,flow\n2024-04-30,35.1\n2024-05-01,34.8\n")
    for flags, day, level in [([], "2024-04-30", 20), (["--after", "since.csv"], "2024-05-02", 35)]:
        assert hdphmm("forecast", "out", "--steps", 3, "--draws", 200, "--overwrite", *flags).status == 0
        table = pd.read_csv("hdphmm-forecast/forecast.csv")
        assert (
            len(table) == 3 and table["day"][0] == day and table["median"][0] == pytest.approx(level, abs=1)
        )
    assert Path("hdphmm-forecast/forecast.png").read_bytes().startswith(b"\x89PNG")


def test_a_regression_is_forecast_from_its_future_covariates(hdphmm, fit, river):
    rain = np.random.default_rng(1).normal(size=len(river))
    river.assign(rain=rain, flow=river["flow"] + 4 * rain).to_csv("rain.csv", index=False)
    assert fit("rain.csv", "--covariates", "rain").status == 0
    hdphmm("forecast", "out").assert_refused("'rain'", "--future")
    Path("next.csv").write_text("rain\n2.0\n-1.0\n")
    assert hdphmm("forecast", "out", "--steps", 2, "--draws", 200, "--future", "next.csv").status == 0
    np.testing.assert_allclose(pd.read_csv("hdphmm-forecast/forecast.csv")["median"], [28, 16], atol=1)


def test_a_fit_saved_from_python_serves_too(hdphmm, river, truth):
    flow = river["flow"].to_numpy()
    post = package.HDPHMM().fit([flow[:70], flow[70:]], chains=1, warmup=10, draws=10, seed=0, progress=False)
    post.save("fit.nc")
    hdphmm("resume", "fit.nc").assert_refused("--out")
    assert hdphmm("resume", "fit.nc", "--out", "out", "--no-report").status == 0
    table = pd.read_csv("out/states.csv")
    assert table["state"].tolist() == truth.tolist() and table.loc[70, ["sequence", "step"]].tolist() == [
        1,
        0,
    ]
    assert hdphmm("apply", "fit.nc", "river.csv").status == 0
    assert pd.read_csv("hdphmm-apply/states.csv")["state"].tolist() == truth.tolist()


@pytest.mark.parametrize("command", ["resume", "forecast", "apply"])
@pytest.mark.parametrize(
    ("source", "words"), [(".", "holds no fit.nc"), ("river.csv", "not a fit"), ("absent", "absent")]
)
def test_what_is_no_fit_is_refused(hdphmm, river, command, source, words):
    hdphmm(command, source, *["river.csv"] * (command == "apply")).assert_refused(words)
