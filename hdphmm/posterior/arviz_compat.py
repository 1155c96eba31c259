"""Every call of ArviZ. Release 0.23 works on its own InferenceData, and 1.x on xarray's DataTree."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from hdphmm.arrays import Floats

if TYPE_CHECKING:
    import xarray as xr


def _arviz() -> Any:
    with warnings.catch_warnings():
        # 0.23 announces 1.0 when imported, which is no news about the user's fit.
        warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
        import arviz
    return arviz


def measure_with_arviz(values: Floats) -> tuple[float, float]:
    """The rank R-hat and bulk effective sample size of (chain, draw) values."""
    import xarray as xr

    # ArviZ's R-hat needs two chains, so a lone chain's halves stand in for them.
    several = values if len(values) > 1 else values[0, values.size % 2 :].reshape(2, -1)
    arviz, dims = _arviz(), ("chain", "draw")
    r_hat = arviz.rhat(xr.Dataset({"x": (dims, several)}), method="rank")
    ess = arviz.ess(xr.Dataset({"x": (dims, values)}), method="bulk")
    return float(np.asarray(r_hat["x"])), float(np.asarray(ess["x"]))


def from_groups(groups: dict[str, "xr.Dataset"]) -> Any:
    """The container that the installed ArviZ's functions take."""
    import xarray as xr

    arviz = _arviz()
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(groups)
