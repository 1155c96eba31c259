"""Change points in counts: when did the rate change, and how sure is that?

Usage: python examples/count_changes.py [PICTURE.png [COUNTS.csv]]

The file has a column of times and one of counts. Without it, weekly counts are simulated.
"""

import sys

import numpy as np
import pandas as pd

import hdphmm

if len(sys.argv) > 2:
    counts = pd.read_csv(sys.argv[2], index_col=0).iloc[:, 0]
else:
    rates = np.repeat([3.0, 9.0, 3.0, 0.7], [70, 30, 50, 58])
    weeks = pd.date_range("2020-01-05", periods=len(rates), freq="W")
    counts = pd.Series(np.random.default_rng(0).poisson(rates), weeks, name="faults per week")

post = hdphmm.HDPHMM(hdphmm.Poisson()).fit(counts, seed=0, progress=False)
print(post.segments())
print(post.summary()[["rate", "rate low", "rate high"]].round(2))

paths = post.paths()
changes = pd.Series((paths[..., 1:] != paths[..., :-1]).mean(axis=(0, 1)), counts.index[1:], name="P(change)")
print(changes.nlargest(6).sort_index().round(2))

figure = post.plot()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "count_changes.png", dpi=90)
