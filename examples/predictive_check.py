"""A posterior predictive check rejects Gaussian emissions, and accepts autoregressive ones.

Usage: python examples/predictive_check.py [PICTURE.png [SERIES.csv]]

The file has a column of times and one of values. Without it, a sensor that lags behind its input is simulated.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.signal import lfilter

import hdphmm

if len(sys.argv) > 2:
    series = pd.read_csv(sys.argv[2], index_col=0).iloc[:, 0]
else:
    rng = np.random.default_rng(0)
    levels = np.repeat(rng.choice([0.0, 3.0, 6.0], 30), rng.geometric(1 / 40, 30))
    series = lfilter([1], [1, -0.6], rng.normal(levels))

figure, panels = plt.subplots(1, 2, figsize=(9, 2.6), sharex=True, layout="constrained")
for panel, emission in zip(panels, (hdphmm.Gaussian(), hdphmm.AutoRegressive(order=1)), strict=True):
    check = hdphmm.HDPHMM(emission).fit(series, seed=0, progress=False).check()
    name = type(emission).__name__
    print(f"{name}: {check}\n")

    # check.plot() draws a dozen statistics. This draws one, to set the two models side by side.
    (row,) = check.table.query("aspect == 'autocorrelation' and statistic == 'lag 1 within states'").index
    panel.hist(check.replicated[:, row], 30, color="0.7", label="replicates")
    panel.axvline(check.table.observed[row], color="black", label="data")
    panel.set(title=f"{name}: {'accepted' if check.ok else 'rejected'}", yticks=[])
    panel.set_xlabel("lag 1 autocorrelation within states")
    panel.spines[["top", "right", "left"]].set_visible(False)
panels[1].legend(frameon=False, loc="upper left")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "predictive_check.png", dpi=90)
