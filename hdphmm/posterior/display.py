"""How a posterior shows itself, as text and in a notebook."""

import html
import textwrap

import numpy as np
import pandas as pd

from hdphmm.data.limits import MAX_STEPS
from hdphmm.errors import ModelError
from hdphmm.posterior.labelled import LabelledDraws
from hdphmm.posterior.tables import state_table
from hdphmm.samplers.run import Run

_WIDTH = 100
_MOST_COLUMNS = 24


def count(number: int, noun: str) -> str:
    """A number with its noun.

    Examples
    --------
    >>> count(1, "chain"), count(2000, "draw")
    ('1 chain', '2,000 draws')
    """
    return f"{number:,} {noun}{'s' * (number != 1)}"


def wrap(paragraph: str) -> str:
    """A paragraph broken into lines, with the later ones indented if it is an item of a list."""
    return textwrap.fill(paragraph, _WIDTH, subsequent_indent="  " * paragraph.startswith("- "))


def table_text(table: pd.DataFrame) -> str:
    """A table that wraps its columns, where pandas in a terminal would hide all but the first and last few."""
    return table.to_string(max_rows=60, min_rows=20, max_cols=_MOST_COLUMNS, line_width=_WIDTH)


def weight_note(weight: float) -> str:
    """Which likelihood weight was used, and what it means."""
    if weight == 1:
        return "Likelihood weight 1: every step counts in full, so this is the model's ordinary posterior."
    return (
        f"Likelihood weight {weight:.3g}: every {1 / weight:.3g} steps count as one observation, so that "
        "correlated steps do not pass for extra states. likelihood_weight=1 gives the ordinary posterior."
    )


def dwell_text(steps: float) -> str:
    """An expected dwell time. One beyond any series' length only says that the state was never seen to end.

    Examples
    --------
    >>> dwell_text(2.54), dwell_text(12345.6), dwell_text(1e16)
    ('2.5', '12,346', 'no end')
    """
    return "no end" if steps > MAX_STEPS else f"{steps:,.{int(steps < 100)}f}"


def _readable(table: pd.DataFrame) -> pd.DataFrame:
    """A state table with its dwell times as text."""
    dwells = [name for name in table.select_dtypes(float) if name in ("dwell", "dwell low", "dwell high")]
    return pd.DataFrame(table).assign(**{str(name): table[name].map(dwell_text) for name in dwells})


def _medians(table: pd.DataFrame) -> pd.DataFrame:
    ends = {f"{name} {end}" for name in table for end in ("low", "high")}
    return table[[name for name in table if name not in ends]]


def overview(run: Run) -> list[str]:
    """A few sentences on the fit. They need no decoding, so they are instant."""
    data = run.problem.data
    shape = f"{count(len(data), 'step')} × {count(len(data.columns), 'column')}"
    if data.n_sequences > 1:
        shape += f" in {data.n_sequences:,} sequences"
    if run.draws == 0:
        return [f"An HDP-HMM fit of {shape} that stopped before its first draw.", "resume() finishes it."]
    counts = run.traced("n_states").astype(np.int64).ravel()
    tally, (low, high) = np.bincount(counts), np.quantile(counts, [0.05, 0.95], method="inverted_cdf")
    return [
        f"HDP-HMM posterior of {shape}: {count(len(run.chains), 'chain')} × {count(run.draws, 'draw')}, "
        f"{run.problem.sampler.name} sampler.",
        f"Occupied states: most often {tally.argmax()} ({tally.max() / len(counts):.0%} of draws), "
        f"90% interval {low} to {high}.",
        weight_note(run.problem.family.weight),
    ]


def as_text(run: Run) -> str:
    """The overview as lines of text."""
    return "\n".join(map(wrap, overview(run)))


def as_html(labelled: LabelledDraws) -> str:
    """The overview, and the medians of the state table."""
    page = "<p>" + "<br>".join(map(html.escape, overview(labelled.run))) + "</p>"
    if labelled.run.draws == 0:
        return page
    try:
        table = state_table(labelled, 0.9)
    except ModelError as error:  # It was loaded without the function that gives its likelihood.
        return f"{page}<p>No table of states. {html.escape(str(error))}</p>"
    medians = _medians(_readable(table))
    return page + medians.to_html(max_rows=20, max_cols=12, float_format="{:.3g}".format, notebook=True)


class Summary(pd.DataFrame):
    """A DataFrame that prints the likelihood weight below itself. What is derived from it is a plain DataFrame."""

    @classmethod
    def of(cls, table: pd.DataFrame, weight: float) -> Summary:
        """The table, with the weight among its `attrs`."""
        summary = cls(table)
        summary.attrs["likelihood_weight"] = weight
        return summary

    def _notes(self) -> list[str]:
        return [weight_note(self.attrs["likelihood_weight"])] if "likelihood_weight" in self.attrs else []

    def __repr__(self) -> str:
        table, notes = _readable(self), self._notes()
        if table.shape[1] > _MOST_COLUMNS:
            table, notes = _medians(table), ["Intervals are in columns such as 'occupancy low'.", *notes]
        return "\n".join([table_text(table), *map(wrap, notes)])

    def _repr_html_(self) -> str | None:
        table = _readable(self)._repr_html_()  # type: ignore[operator]
        return table and table + "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
