"""What all figures share: colours, literal text, time axes and the figure itself.

The plot modules import Matplotlib, so they are imported only when something is drawn.
"""

import colorsys
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from hdphmm.arrays import Floats
from hdphmm.data.sequences import show

GREY = "#b5b5b5"
"""The colour of whatever belongs to no regime."""

# Okabe and Ito's colours, which stay apart under colour blindness, and then some of Paul Tol's.
_FIRST = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933", "#882255")
_GOLDEN = 0.381966


def state_colour(state: int) -> str:
    """A state's colour, the same in every figure.

    Examples
    --------
    >>> state_colour(0), len({state_colour(state) for state in range(100)})
    ('#0072b2', 100)
    """
    if state < len(_FIRST):
        return _FIRST[state]
    return mpl.colors.to_hex(colorsys.hls_to_rgb(state * _GOLDEN % 1, (0.68, 0.3, 0.5)[state % 3], 0.6))


def literal(label: object, most: int = 40) -> str:
    r"""A user's label on one line, cut to `most` characters, such that Matplotlib never reads it as mathtext.

    Examples
    --------
    >>> print(literal("from $5 to $7"))
    from \$5 to \$7
    """
    text = show(label)
    text = text if text.isprintable() and text.strip() else repr(text)
    return (text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")


def state_name(state: int, known_names: tuple[Any, ...] = ()) -> str:
    """A state's number, with the user's name for it if it has one."""
    return f"{state}: {literal(known_names[state], 16)}" if state < len(known_names) else str(state)


class _ShownOnce(Figure):
    """A notebook shows a cell's value and then every open figure, so this one closes when shown as a value."""

    def _repr_html_(self) -> Any:
        if "inline" in mpl.get_backend():
            plt.close(self)
        return super()._repr_html_()


def new_figure(
    width: float, height: float, rows: int = 1, columns: int = 1, **grid: Any
) -> tuple[Figure, list[Axes]]:
    """A pyplot figure of this size in inches, and its axes row by row. `grid` goes to `Figure.subplots`."""
    figure = plt.figure(figsize=(width, height), layout="constrained", FigureClass=_ShownOnce)
    axes = list(figure.subplots(rows, columns, squeeze=False, **grid).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def time_axis(axes: Axes, index: pd.Index) -> Floats:
    """Label the x axis by a time index, and return each entry's place on it.

    Rising dates and numbers are drawn to scale, and any other labels evenly.
    """
    axes.set_xlabel("step" if index.name is None else literal(index.name))
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    to_scale = isinstance(index, pd.DatetimeIndex) or index.dtype.kind in "iuf"
    if not (to_scale and index.is_monotonic_increasing and index.is_unique):
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.xaxis.set_major_formatter(
            FuncFormatter(lambda x, _: literal(index[int(x)], 20) if 0 <= x < len(index) else "")
        )
        return np.arange(len(index), dtype=float)
    if not isinstance(index, pd.DatetimeIndex):
        axes.xaxis.set_major_locator(MaxNLocator(integer=index.dtype.kind != "f", steps=[1, 2, 5, 10]))
        axes.ticklabel_format(axis="x", style="plain", useOffset=False)
        return index.to_numpy(float)
    if index.name is None:
        axes.set_xlabel("")
    locator = AutoDateLocator(index.tz)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, index.tz))
    return np.asarray(date2num((index if index.tz is None else index.tz_convert(None)).to_numpy()))
