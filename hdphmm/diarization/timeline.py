"""The picture of a diarization."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from hdphmm.posterior.plots_style import GREY, literal, new_figure, state_colour


def timeline_figure(
    name: str, duration: float, turns: pd.DataFrame, chances: pd.Series, reference: pd.DataFrame | None
) -> Figure:
    """See `Diarization.plot`."""
    lanes = [(who, own, state_colour(i)) for i, (who, own) in enumerate(turns.groupby("speaker", sort=False))]
    found = len(lanes)
    if reference is not None:
        groups = reference.sort_values("start").groupby("speaker", sort=False)
        lanes += [(f"reference {who}", own, "#666666") for who, own in groups]
        duration = max([duration, *reference["end"]])
    figure, (timeline, counts) = new_figure(10, 1.4 + 0.28 * max(len(lanes), 2), 1, 2, width_ratios=(6, 1))
    unit, seconds = ("minutes", 60) if duration > 600 else ("seconds", 1)
    for lane, (_, own, colour) in enumerate(lanes):
        bars = zip(own["start"] / seconds, (own["end"] - own["start"]) / seconds, strict=True)
        timeline.broken_barh(list(bars), (lane - 0.35, 0.7), facecolor=colour, linewidth=0)
    if 0 < found < len(lanes):
        timeline.axhline(found - 0.5, color=GREY, linewidth=0.8)
    if not lanes:
        timeline.text(0.5, 0.5, "no speech", transform=timeline.transAxes, ha="center", va="center")
    timeline.set_yticks(range(len(lanes)), [literal(who, 28) for who, _, _ in lanes])
    timeline.set(xlim=(0, duration / seconds or 1), ylim=(max(len(lanes), 1) - 0.5, -0.5), xlabel=unit)
    timeline.set_title(literal(name, 70), loc="left", fontsize="medium")
    _draw_counts(counts, chances)
    return figure


def _draw_counts(axes: Axes, chances: pd.Series) -> None:
    shown = range(max(chances.index.min() - 1, 0), chances.index.max() + 2)
    axes.bar(shown, chances.reindex(shown, fill_value=0.0), color="#666666")
    axes.set(xticks=shown[:: 1 + len(shown) // 7], xlabel="speakers", ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_title("posterior", fontsize="medium")
