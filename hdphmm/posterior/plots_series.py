"""The series coloured by state, above the states' probabilities."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.data import Column, Sequences
from hdphmm.data.sequences import listing, positions
from hdphmm.errors import DataError
from hdphmm.posterior.decoding import Passes
from hdphmm.posterior.labelled import LabelledDraws
from hdphmm.posterior.plots_style import GREY, literal, new_figure, state_colour, state_name, time_axis

_BINS = 2_000  # More than the pixels across a panel, so that binning a longer series does not show.
_RIBBON_BINS = 800  # No more than those pixels, or one band would paint over the others.
_PANELS, _MOST_PANELS = 6, 40
_MOST_NAMED = 40


def series_figure(
    labelled: LabelledDraws,
    columns: Any = None,
    sequence: Hashable = None,
    steps: slice | None = None,
) -> Figure:
    """See `Posterior.plot`."""
    problem = labelled.run.problem
    data, shown = problem.data, choose_columns(problem.data, columns)
    span = choose_steps(data, sequence, steps)
    states, starts = labelled.states[span], problem.first[span]
    height = 1.9 if len(shown) == 1 else 1.0
    figure, (*panels, ribbon) = new_figure(
        10,
        1.7 + height * len(shown),
        len(shown) + 1,
        sharex=True,
        height_ratios=[height] * len(shown) + [0.6],
    )
    x = _place_steps(data, span, panels, ribbon)
    bins, edges = _bin(x, _BINS)
    for panel, position in zip(panels, shown, strict=True):
        column, values = data.columns[position], data.values[span, position]
        if column.symbols is not None:
            _draw_symbols(panel, x, values, states, bins, column)
        elif len(x) <= 2 * _BINS:
            _draw_steps(panel, x, values, states, starts)
        else:
            _draw_ranges(panel, edges, values, states, bins)
        panel.set_ylabel(column_label(data, column))
        if len(shown) > 1:
            panel.yaxis.label.set(rotation=0, ha="right", va="center", fontsize="small")
    bins, edges = _bin(x, _RIBBON_BINS)
    _draw_probabilities(ribbon, edges, _binned_probabilities(labelled, span, bins), labelled.regimes)
    if columns is None and len(shown) < len(data.columns):
        figure.suptitle(f"The first {len(shown)} of {len(data.columns):,} columns", fontsize="medium")
    _add_legend(figure, np.unique(states), problem.known_names)
    figure.align_ylabels()
    return figure


def column_label(data: Sequences, column: Column) -> str:
    """The name on a column's panel."""
    return "value" if column.name == 0 and len(data.columns) == 1 else literal(column.name, 24)


def choose_columns(data: Sequences, wanted: Any) -> list[int]:
    """The positions of the columns that a plot's `columns` names."""
    if wanted is None:
        return list(range(min(len(data.columns), _PANELS)))
    names = [column.name for column in data.columns]
    single = not pd.api.types.is_list_like(wanted) or (isinstance(wanted, tuple) and wanted in names)
    chosen = positions([wanted] if single else list(wanted), names)
    if not 1 <= len(chosen) <= _MOST_PANELS:
        raise DataError(f"One figure holds from 1 to {_MOST_PANELS} columns, not {len(chosen)}.")
    return chosen


def choose_steps(data: Sequences, sequence: Hashable, steps: slice | None) -> slice:
    """The steps that a plot's `sequence` and `steps` name, among all the data's."""
    whole = range(len(data))
    if sequence is not None:
        if sequence not in data.names:
            raise DataError(f"There is no sequence {sequence!r}. The sequences are {listing(data.names)}.")
        whole = range(*data.offsets[data.names.index(sequence) :][:2])
    if steps is None:
        return slice(whole.start, whole.stop)
    by_position = isinstance(steps, slice) and all(
        isinstance(end, int | np.integer | None) for end in (steps.start, steps.stop)
    )
    if not (by_position and steps.step in (None, 1) and whole[steps]):
        raise DataError(
            f"steps must be a slice that holds some of the positions 0 to {len(whole) - 1:,}, "
            f"such as slice(0, 100), not {steps!r}."
        )
    return slice(whole[steps].start, whole[steps].stop)


def _owners(data: Sequences, span: slice) -> range:
    """The sequences that have steps in the span."""
    first, last = np.searchsorted(data.offsets, [span.start, span.stop - 1], side="right") - 1
    return range(first, last + 1)


def _place_steps(data: Sequences, span: slice, panels: list[Axes], ribbon: Axes) -> Floats:
    """Each step's x. One sequence keeps its index; several lie end to end, under their names."""
    owners = _owners(data, span)
    if len(owners) == 1:
        start = data.offsets[owners[0]]
        if data.n_sequences > 1:
            panels[0].set_title(literal(data.names[owners[0]]), fontsize="medium")
        return time_axis(ribbon, data.index(owners[0])[span.start - start : span.stop - start])
    name = f"step of {len(owners):,} sequences, laid end to end"
    if len(owners) <= _MOST_NAMED:
        ends = np.clip(data.offsets[owners.start : owners.stop + 1], span.start, span.stop) - 0.5
        for panel in (*panels, ribbon):
            panel.vlines(ends[1:-1], 0, 1, "black", lw=0.6, transform=panel.get_xaxis_transform(), zorder=3)
        top = panels[0].secondary_xaxis("top")
        top.set_ticks((ends[1:] + ends[:-1]) / 2, [literal(data.names[i], 14) for i in owners])
        top.tick_params(length=0, labelsize="small", labelrotation=90 * (len(owners) > 8))
        top.spines["top"].set_visible(False)
    return time_axis(ribbon, pd.RangeIndex(span.start, span.stop, name=name))


def _bin(x: Floats, most: int) -> tuple[Ints, Floats]:
    """The bin of each rising place, and the bins' edges. Bins hold equally many steps, give or take one."""
    count = min(len(x), most)
    bins = np.arange(len(x)) * count // len(x)
    gaps = np.diff(x) if len(x) > 1 else np.ones(1)
    edges = np.concatenate([[x[0] - gaps[0] / 2], (x[1:] + x[:-1]) / 2, [x[-1] + gaps[-1] / 2]])
    return bins, edges[np.searchsorted(bins, np.arange(count + 1))]


def _dot(steps: int) -> float:
    return float(np.clip(60 / np.sqrt(steps), 1.5, 4))


def _draw_steps(panel: Axes, x: Floats, values: Floats, states: Labels, starts: Flags) -> None:
    """Every step as a dot, joined in colour within a run and in grey between runs."""
    cuts = np.flatnonzero(starts)
    x, values, states = (np.insert(array.astype(float), cuts, np.nan) for array in (x, values, states))
    panel.plot(x, values, color=GREY, lw=0.5)
    for state in np.unique(states[states >= 0]):
        own = np.where(states == state, values, np.nan)
        panel.plot(x, own, "o-", color=state_colour(int(state)), lw=0.7, ms=_dot(len(x)), mew=0)


def _draw_ranges(panel: Axes, edges: Floats, values: Floats, states: Labels, bins: Ints) -> None:
    """The range of each state's values within each bin, which is all that a line would show."""
    count = int(states.max()) + 1
    low, high = np.full((2, (len(edges) - 1) * count), np.nan)
    cells = bins * count + states
    np.fmin.at(low, cells, values)
    np.fmax.at(high, cells, values)
    # A state's rare steps go on top of its bin's usual state, so that they stay visible.
    sizes, held = np.bincount(cells, minlength=len(low)).reshape(-1, count), np.flatnonzero(~np.isnan(low))
    layers = np.argsort(np.argsort(-sizes, kind="stable")).ravel()[held] * count + held % count
    held, (layers, lengths) = held[np.argsort(layers, kind="stable")], np.unique(layers, return_counts=True)
    palette, x = to_rgba_array([state_colour(state) for state in range(count)]), (edges[1:] + edges[:-1]) / 2
    # A layer is one broken line, since making a line takes longer than drawing it.
    points = np.full((len(held), 3, 2), np.nan)
    points[:, :2, 0], points[:, 0, 1], points[:, 1, 1] = x[held // count, None], low[held], high[held]
    lines = np.split(points.reshape(-1, 2), 3 * lengths.cumsum()[:-1])
    panel.add_collection(
        LineCollection(lines, colors=palette[layers % count], lw=0.7, capstyle="round", rasterized=True)
    )
    panel.autoscale_view()


def _draw_symbols(panel: Axes, x: Floats, codes: Floats, states: Labels, bins: Ints, column: Column) -> None:
    """A mark at each step's symbol, or at one step of those that share a bin, a symbol and a state."""
    symbols, seen = column.symbols or (), np.flatnonzero(~np.isnan(codes))
    cells = (bins[seen] * len(symbols) + codes[seen].astype(np.int64)) * (states.max() + 1) + states[seen]
    kept = seen[np.unique(cells, return_index=True)[1]]
    for state in np.unique(states[kept]):
        own = kept[states[kept] == state]
        colour = state_colour(int(state))
        panel.plot(x[own], codes[own], "s", color=colour, ms=_dot(len(x)), mew=0, rasterized=len(x) > _BINS)
    ticks = range(0, len(symbols), -(-len(symbols) // 14))
    panel.set_yticks(ticks, [literal(symbols[code], 14) for code in ticks], fontsize="small")
    panel.set_ylim(-0.7, len(symbols) - 0.3)


def _binned_probabilities(labelled: LabelledDraws, span: slice, bins: Ints) -> Floats:
    """The mean smoothed probabilities in each bin, (bins, labels), with no array of every step's."""
    problem, owners = labelled.run.problem, _owners(labelled.run.problem.data, span)
    start, stop = problem.data.offsets[[owners.start, owners.stop]]
    passes, total = labelled.passes, np.zeros((bins[-1] + 1, labelled.decoder.labels))
    if stop - start < len(problem.data):
        known = None if problem.known is None else problem.known[start:stop]
        passes = Passes(labelled.decoder, problem.rows[start:stop], problem.first[start : stop + 1], known)
    for block, probabilities in passes.smoothed():
        shift = start + block.start - span.start
        own = bins[max(shift, 0) : max(shift + len(probabilities), 0)]
        if len(own):
            found, cuts = np.unique(own, return_index=True)
            total[found] += np.add.reduceat(probabilities[max(-shift, 0) :][: len(own)], cuts)
    return total / np.bincount(bins)[:, None]


def _draw_probabilities(ribbon: Axes, edges: Floats, probabilities: Floats, regimes: Ints) -> None:
    """Stacked bands, on a grey ground that shows through for the short-lived states."""
    tops = np.vstack([probabilities, probabilities[-1:]])[:, regimes].cumsum(axis=1)
    # Each band lies over the taller ones, so that no seam of the ground shows between two.
    for state, top in zip(regimes[::-1].tolist(), tops.T[::-1], strict=True):
        ribbon.fill_between(
            edges, top, color=state_colour(state), step="post", lw=0, snap=True, rasterized=True
        )
    ribbon.set(facecolor=GREY, xlim=edges[[0, -1]], ylim=(0, 1), yticks=[0, 1], ylabel="P(state)")


def _add_legend(figure: Figure, states: Labels, known_names: tuple[Hashable, ...]) -> None:
    handles = [
        Patch(
            color=state_colour(state),
            label=f"{'state ' * (len(states) <= 8)}{state_name(state, known_names)}",
        )
        for state in states[:_MOST_NAMED].tolist()
    ]
    if len(states) > _MOST_NAMED:
        handles.append(Patch(color="none", label=f"+{len(states) - _MOST_NAMED}"))
    handles.append(Patch(color=GREY, label="other"))
    figure.legend(
        handles=handles,
        loc="outside lower center",
        ncols=6 if known_names else 16,
        frameon=False,
        fontsize="small",
        handlelength=1,
        handletextpad=0.4,
        columnspacing=1.2,
    )
