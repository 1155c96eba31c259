"""Every script in examples/ runs with no data, saves its picture, and is in the gallery."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.stem)
def test_example(script, tmp_path, monkeypatch):
    picture = tmp_path / "picture.png"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(script), str(picture)])
    runpy.run_path(str(script), run_name="__main__")
    plt.close("all")
    assert plt.imread(picture).std() > 0.01
    assert f"../examples/{script.name}" in (ROOT / "docs" / "examples.md").read_text(encoding="utf-8")
