"""The figures of a forecast and of a posterior predictive check."""

from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from hdphmm.arrays import Floats, Ints
from hdphmm.data.sequences import positions
from hdphmm.options import require_count
from hdphmm.posterior.plots_series import choose_columns, choose_steps, column_label
from hdphmm.posterior.plots_style import GREY, literal, new_figure, state_colour, time_axis
from hdphmm.posterior.tables import interval

if TYPE_CHECKING:
    from hdphmm.posterior.checks import Check
    from hdphmm.posterior.forecast import Forecast

_INK, _FLAG = "#222222", "#d55e00"
_BANDS = {0.95: "#dfe4ea", 0.8: "#bcc6d2", 0.5: "#8f9fb3"}
_SYMBOLS, _NAMED_STATES = 14, 12


def fan_figure(forecast: Forecast, columns: Any, sequence: Hashable, history: int | None) -> Figure:
    """See `Forecast.plot`."""
    require_count(1, history=history)
    future, past = forecast.future, forecast.past
    shown = choose_columns(replace(future, columns=forecast.columns), columns)
    ahead = choose_steps(future, future.names[0] if sequence is None else sequence, None)
    steps = int(ahead.stop - ahead.start)
    which = int(ahead.start) // steps
    owner, kept = int(forecast.owners[which]), history or max(3 * steps, 50)
    earlier, later = past.index(owner), future.index(which)
    if (
        future.containers[min(which, len(future.containers) - 1)].clock is None
        or earlier.dtype != later.dtype
    ):
        earlier, later = pd.RangeIndex(len(earlier)), pd.RangeIndex(len(earlier), len(earlier) + steps)
    height = 2.4 if len(shown) == 1 else 1.2
    ratios = [height] * len(shown) + [0.6]
    figure, (*panels, ribbon) = new_figure(9, 1 + sum(ratios), len(ratios), sharex=True, height_ratios=ratios)
    # The last step of the data anchors the fan, which also gives a one-step forecast some width.
    x = time_axis(ribbon, earlier[-kept:].append(later))
    recent, own = past.values[: past.offsets[owner + 1]][steps - len(x) :], x[-steps - 1 :]
    for panel, place in zip(panels, shown, strict=True):
        column = forecast.columns[place]
        seen = recent[:, positions([column.name], [each.name for each in past.columns])[0]]
        if column.symbols is None:
            _draw_fan(panel, x, seen, forecast.values[:, ahead, place])
        else:
            _draw_symbols(panel, x, seen, column.symbols, forecast.symbol_shares(place)[1][ahead])
        panel.axvline(own[0], color=GREY, lw=0.8, zorder=0)
        panel.set_ylabel(column_label(past, column))
    if past.n_sequences > 1:
        panels[0].set_title(literal(future.names[which]), fontsize="medium")
    handles: list[Any] = _draw_states(ribbon, own, forecast.state_probabilities[ahead], forecast.regimes)
    if any(forecast.columns[place].symbols is None for place in shown):
        bands = [Patch(color=colour, label=f"{level:.0%}") for level, colour in reversed(_BANDS.items())]
        handles = [Line2D([], [], color=_INK, ls="--", lw=1, label="median"), *bands, *handles]
    ribbon.set_xlim(x[0], x[-1])
    figure.legend(handles=handles, loc="outside lower center", ncols=9, frameon=False, fontsize="small")
    figure.align_ylabels()
    return figure


def _draw_fan(panel: Axes, x: Floats, seen: Floats, draws: Floats) -> None:
    panel.plot(x[: len(seen)], seen, ".-", color=_INK, lw=0.7, ms=3 if len(seen) <= 300 else 0)
    for level, colour in _BANDS.items():
        median, low, high = np.insert(interval(draws, level, drawn=True), 0, seen[-1], axis=1)
        panel.fill_between(x[len(seen) - 1 :], low, high, color=colour, lw=0)
    panel.plot(x[len(seen) - 1 :], median, "--", color=_INK, lw=1)


def _draw_symbols(panel: Axes, x: Floats, seen: Floats, symbols: tuple[Any, ...], shares: Floats) -> None:
    """The likeliest symbols: a mark where the data have one, then a shade for its probability."""
    likeliest = np.sort(np.argsort(-shares.mean(axis=0), kind="stable")[:_SYMBOLS])
    steps, rows = np.nonzero(seen[:, None] == likeliest)
    panel.plot(x[steps], rows, "s", color=_INK, ms=3, mew=0)
    edges = np.arange(len(likeliest) + 1) - 0.5
    mesh = panel.pcolormesh(x[len(seen) - 1 :], edges, shares[:, likeliest].T, cmap="Greys", vmin=0)
    panel.figure.colorbar(mesh, ax=panel, label="probability", pad=0.01)
    panel.set_yticks(
        range(len(likeliest)), [literal(symbols[code], 14) for code in likeliest], fontsize="small"
    )


def _draw_states(ribbon: Axes, edges: Floats, probabilities: Floats, regimes: Ints) -> list[Patch]:
    """Stacked bands for the likeliest regimes, and grey for the rest. Gives their legend entries."""
    peaks = probabilities[:, regimes].max(axis=0)
    states = np.sort(regimes[np.argsort(-peaks, kind="stable")[:_NAMED_STATES]]).tolist()
    bands = np.vstack([probabilities[:1], probabilities])[:, states].T
    colours, names = [*map(state_colour, states), GREY], [*(f"state {state}" for state in states), "other"]
    ribbon.stackplot(edges, *bands, 1 - bands.sum(axis=0), colors=colours, step="pre", lw=0)
    ribbon.set(ylim=(0, 1), yticks=[0, 1], ylabel="P(state)")
    return [Patch(color=colour, label=name) for colour, name in zip(colours, names, strict=True)]


def check_figure(check: Check, most: int) -> Figure:
    """See `Check.plot`. Every aspect shows its worst statistic before any shows a second."""
    table = check.table.sort_values("p", kind="stable")
    turns = table.groupby("aspect").cumcount().where(table.aspect != "yours", 0)
    chosen = table.loc[turns.sort_values(kind="stable").index[:most]].sort_index()
    across = min(len(chosen), 4)
    down = -(-len(chosen) // across)
    figure, panels = new_figure(max(2.4 * across, 5), 0.7 + 1.65 * down, down, across)
    several = len({statistic.column for statistic in check.statistics} - {""}) > 1
    for panel, place, p, ok in zip(panels, chosen.index, chosen.p, chosen.ok, strict=False):
        aspect, name, column = check.statistics[place]
        _draw_statistic(panel, check.observed[:, place], check.replicated[:, place], _INK if ok else _FLAG)
        title = f"{aspect}\n{literal(name, 32)}" + (
            f", {literal(column, 12)}" if several and column != "" else ""
        )
        panel.set_title(title, fontsize="small", loc="left", color=_INK if ok else _FLAG)
        panel.set_xlabel("p < 0.0001" if p < 1e-4 else f"p = {p:.2g}", fontsize="small", labelpad=1)
    for panel in panels[len(chosen) :]:
        panel.remove()
    handles = [
        Patch(color=GREY, label="replicates"),
        Line2D([], [], color=_INK, label="data"),
        Line2D([], [], color=_FLAG, label="data, flagged"),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    return figure


def _draw_statistic(panel: Axes, observed: Floats, replicated: Floats, colour: str) -> None:
    """The replicates' histogram, without the few far ones that would squash it, and the data's value."""
    centre, low, high = interval(observed[~np.isnan(observed)], 0.9, drawn=True)
    replicated = replicated[np.isfinite(replicated)]
    if len(replicated):
        _, left, right = interval(replicated, 0.8, drawn=True)
        reach = 1.5 * (right - left) or np.inf
        near = replicated[(replicated >= min(left - reach, low)) & (replicated <= max(right + reach, high))]
        # Values that differ only by rounding error leave no room for bins.
        tied = np.ptp(near) <= 1e-12 * np.abs(near).max()
        panel.hist(np.full_like(near, near[0]) if tied else near, 1 if tied else 24, color=GREY)
    panel.axvspan(low, high, color=colour, alpha=0.15, lw=0)
    panel.axvline(centre, color=colour)
    panel.spines["left"].set_visible(False)
    panel.set_yticks([])
    panel.xaxis.set_major_locator(MaxNLocator(4))
    panel.tick_params(labelsize="small")
