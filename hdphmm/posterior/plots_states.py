"""Figures of the states themselves: how many there are, how they follow each other, and how long they last."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from hdphmm.arrays import Floats, Ints
from hdphmm.posterior.alignment import state_sizes
from hdphmm.posterior.labelled import LabelledDraws
from hdphmm.posterior.plots_style import GREY, new_figure, state_colour, state_name
from hdphmm.posterior.tables import segment_table, state_table, transition_table

_MOST_STATES = 50
_MOST_ANNOTATED = 12
_LEAST_SHOWN = 1e-4
_SIZEABLE = 0.01


def count_figure(labelled: LabelledDraws) -> Figure:
    """See `Posterior.plot_n_states`."""
    counts, steps = labelled.run.traced("n_states").astype(np.int64), len(labelled.run.problem.data)
    sizes = (state_sizes(draw.runs) for draw in labelled.draws)
    sizeable = np.array([np.count_nonzero(size >= _SIZEABLE * steps) for size in sizes])
    figure, (bars, traces) = new_figure(9, 3.2, 1, 2)
    groups = {
        "all occupied states": counts.ravel(),
        f"those with {_SIZEABLE:.0%} of the steps or more": sizeable,
    }
    for (label, values), shift, colour in zip(groups.items(), (-0.2, 0.2), ("#333333", GREY), strict=True):
        found, tally = np.unique(values, return_counts=True)
        bars.bar(found + shift, tally / len(values), 0.4, color=colour, edgecolor=colour, label=label)
    low, high = sizeable.min() - 1.4, counts.max() + 1.4
    bars.set(xlabel="number of states", ylabel="posterior probability", xlim=(max(low, -0.5), high))
    bars.xaxis.set_major_locator(MaxNLocator(integer=True))
    bars.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, fontsize="small", borderaxespad=0.2)
    # Chains that hold the same count would hide each other, so each is moved a little.
    shifts = (np.arange(len(counts)) - (len(counts) - 1) / 2) * 0.4 / len(counts)
    traces.plot(
        counts.T + shifts, lw=0.7, drawstyle="steps-mid", label=[f"chain {i}" for i in range(len(counts))]
    )
    traces.set(xlabel="draw", ylabel="occupied states", ylim=(counts.min() - 1, counts.max() + 1))
    traces.yaxis.set_major_locator(MaxNLocator(integer=True))
    if 1 < len(counts) <= 8:
        traces.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize="small")
    return figure


def _shown(labelled: LabelledDraws) -> tuple[Ints, list[str], str]:
    """The regimes that fit on a figure, their names, and a title if some had to be left out."""
    regimes = labelled.regimes
    largest = np.sort(
        regimes[np.argsort(-np.bincount(labelled.states)[regimes], kind="stable")[:_MOST_STATES]]
    )
    names = [state_name(state, labelled.run.problem.known_names) for state in largest.tolist()]
    return (
        largest,
        names,
        f"The {len(largest)} largest of {len(regimes):,} states" * (len(largest) < len(regimes)),
    )


def _mean_transitions(labelled: LabelledDraws, states: Ints) -> Floats:
    """The mean transition matrix of these states, with a last column for all other states."""
    matrix = transition_table(labelled, 0.9)["probability"].unstack().loc[states, states].to_numpy()
    return np.column_stack([matrix, 1 - matrix.sum(axis=1)])


def transition_figure(labelled: LabelledDraws) -> Figure:
    """See `Posterior.plot_transitions`."""
    states, names, title = _shown(labelled)
    matrix, side = _mean_transitions(labelled, states), float(np.clip(2.2 + 0.45 * len(states), 3.2, 8))
    figure, (axes,) = new_figure(side + 1.5, side)
    # On a linear scale a sticky matrix is a diagonal and nothing else.
    image = axes.imshow(
        np.maximum(matrix, _LEAST_SHOWN), cmap="Blues", norm=LogNorm(_LEAST_SHOWN, 1), aspect="auto"
    )
    size = "medium" if len(states) <= 20 else "x-small"
    turn = 90 if len(states) > _MOST_ANNOTATED or labelled.run.problem.known_names else 0
    axes.set_xticks(range(len(states) + 1), [*names, "other"], fontsize=size, rotation=turn)
    axes.set_yticks(range(len(states)), names, fontsize=size)
    axes.set(xlabel="to state", ylabel="from state", title=title)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    if len(states) <= _MOST_ANNOTATED:
        for (row, column), value in np.ndenumerate(matrix):
            colour = "white" if value > 0.03 else "black"
            axes.text(
                column, row, _probability(value), ha="center", va="center", color=colour, fontsize="small"
            )
    bar = figure.colorbar(image, label="mean probability per step", extend="min", format="{x:g}")
    bar.outline.set_visible(False)
    return figure


def _probability(value: float) -> str:
    """Three decimals, that never claim 0 or 1."""
    if np.isnan(value):
        return ""
    return "<.001" if value < 0.0005 else ">.999" if value >= 0.9995 else f"{value:.3f}"[1:]


def dwell_figure(labelled: LabelledDraws, level: float) -> Figure:
    """See `Posterior.plot_dwell`."""
    (states, names, title), table = _shown(labelled), state_table(labelled, level)
    segments = segment_table(labelled.run.problem.data, labelled.states)
    figure, (axes,) = new_figure(7, 1.5 + len(states) * (0.45 if len(states) <= 10 else 0.2))
    for row, state in enumerate(states.tolist()):
        lengths = np.sort(segments["steps"][segments["state"] == state])
        lengths = lengths[np.linspace(0, len(lengths) - 1, min(len(lengths), 400)).astype(int)]
        scatter = ((np.arange(len(lengths)) * 0.618 + 0.5) % 1 - 0.5) * 0.6
        axes.plot(lengths, row + scatter, "o", color=state_colour(state), ms=3.5, mew=0, alpha=0.7)
    expected, rows = table.loc[states], np.arange(len(states))
    axes.hlines(rows, expected["dwell low"], expected["dwell high"], "black", lw=1.2, zorder=3)
    axes.plot(expected["dwell"], rows, "D", color="black", ms=4.5)
    # A state that was never left has no upper bound worth showing.
    longest = min(
        np.fmax.reduce([*expected["dwell high"], segments["steps"].max()]), 20 * len(labelled.states)
    )
    axes.set(xscale="log", xlim=(0.8, max(1.5 * longest, 11)), ylim=(len(states) - 0.4, -0.6))
    axes.set(xlabel="steps", ylabel="state", title=title)
    axes.set_yticks(rows, names, fontsize="medium" if len(states) <= 20 else "small")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if longest < 1_000 else (1,)))
    axes.xaxis.set(major_formatter=StrMethodFormatter("{x:,.0f}"), minor_formatter=NullFormatter())
    handles = [
        Line2D([], [], ls="", marker="o", color=GREY, ms=4, label="length of a segment"),
        Line2D(
            [], [], marker="D", color="black", ms=4.5, label=f"expected dwell time, {100 * level:g}% interval"
        ),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    return figure
