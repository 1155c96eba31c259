"""Market regimes: fit to the early returns, follow the later ones with no look-ahead, and forecast.

Usage: python examples/market_regimes.py [PICTURE.png [RETURNS.csv]]

The file has a column of dates and one of returns. Without it, the daily Google prices in Matplotlib are used.
"""

import sys

import numpy as np
import pandas as pd
from matplotlib.cbook import get_sample_data

import hdphmm
from hdphmm.posterior.plots_style import GREY, state_colour

if len(sys.argv) > 2:
    returns = pd.read_csv(sys.argv[2], index_col=0, parse_dates=True).iloc[:, 0]
else:
    prices = pd.DataFrame(get_sample_data("goog.npz")["price_data"]).set_index("date")["adj_close"]
    returns = 100 * np.log(prices).diff().dropna().rename("daily return, %")
early, late = returns.iloc[:-250], returns.iloc[-250:]

post = hdphmm.HDPHMM(dwell=50).fit(early, seed=0, progress=False)
regimes = post.summary().index
print(post.summary()[["occupancy", "dwell", "mean", "sd"]].round(2))

live = post.filter(late, continues=True)  # Each row uses only the returns up to its own date.
print(live[regimes].tail().round(2))
print(f"Held-out log density per day: {post.score(late, continues=True) / len(late):.3f}")

forecast = post.forecast(40, after=late, seed=0)
print(forecast.summary().head().round(2))
figure = forecast.plot(history=len(late))
colours = [state_colour(state) if state in regimes else GREY for state in live]
figure.axes[-1].stackplot(live.index, live.T, colors=colours, step="pre", linewidth=0)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "market_regimes.png", dpi=90)
