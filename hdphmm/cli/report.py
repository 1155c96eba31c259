"""The report: one HTML file with no script, which loads nothing from elsewhere."""

import warnings
from collections.abc import Callable
from importlib.resources import files

from hdphmm import __version__
from hdphmm.cli import folder
from hdphmm.cli.console import as_flags, cause
from hdphmm.cli.findings import Findings
from hdphmm.cli.markup import Markup, bullets, figure, table, tag
from hdphmm.cli.pictures import render
from hdphmm.cli.tables import number, readable_summary
from hdphmm.errors import FitWarning
from hdphmm.posterior.convergence import LEAST_ESS, MOST_RHAT
from hdphmm.posterior.display import count, overview

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; '
    "style-src 'unsafe-inline'\">"
)
_UNSURE = 0.8

Section = tuple[list[Markup], tuple[str, str, str] | None]
"""A section's content, and the headline, detail and style of its card at the top of the page."""


def page(findings: Findings) -> str:
    """The whole report. A section that cannot be made says why, and the others are kept."""
    makers: dict[str, Callable[[Findings], Section]] = {
        "Segmentation": _segmentation,
        "States": _states,
        "Convergence": _convergence,
        "Predictive checks": _checks,
        "Data and settings": _settings,
    }
    cards, sections = [], []
    for heading, make in makers.items():
        anchor = heading.lower().replace(" ", "-")
        try:
            content, card = make(findings)
        except Exception as error:
            warnings.warn(
                f"The report lacks its section '{heading}'. {cause(error)}", FitWarning, stacklevel=1
            )
            content = [tag("p", f"This could not be made. {cause(error)}")]
            card = (heading, "This could not be made.", "bad")
        sections.append(tag("section", tag("h2", heading), *content, id=anchor))
        if card is not None:
            cards.append(tag("a", tag("b", card[0]), card[1], href=f"#{anchor}", class_=card[2]))
    title = f"Regimes of {findings.record.title}"
    style = Markup(files("hdphmm.cli").joinpath("report.css").read_text("utf-8"))
    main = tag(
        "main",
        tag("h1", title),
        tag("nav", *cards),
        *sections,
        tag("footer", f"Made by hdphmm {__version__}."),
    )
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', main), lang='en')}\n"


def _guide(text: str) -> Markup:
    return tag("p", text, class_="guide")


def _segmentation(findings: Findings) -> Section:
    segments, unsure = findings.segments, (findings.steps.certainty < _UNSURE).mean()
    content = [
        _guide(
            "Each step has the colour of its most probable state. The band below gives the probability of every "
            "state: where it mixes colours, the data do not settle which one holds."
        ),
        figure(findings.picture, "The series coloured by state, above the states' probabilities"),
        tag("p", f"At {unsure:.1%} of the steps, no state reaches a probability of {_UNSURE:.0%}."),
        tag(
            "details",
            tag("summary", f"List the {count(len(segments), 'segment')}"),
            table(segments, 200, f"{folder.SEGMENTS} has them all."),
        ),
    ]
    detail = f"{count(len(segments), 'segment')} over {count(len(findings.steps.states), 'step')}."
    return content, (count(segments["state"].nunique(), "regime"), detail, "plain")


def _states(findings: Findings) -> Section:
    post = findings.post
    content = [
        _guide(
            "Each cell is a posterior median above its 90% interval, in the data's units. Occupancy is the state's "
            "share of the steps, and dwell is how many steps a visit is expected to last."
        ),
        table(readable_summary(findings.summary, intervals=True), 100, f"{folder.SUMMARY} has them all."),
        tag("h3", "How many states"),
        _guide(
            "The number of states is learned, so it has a distribution. It also counts states that hold a few steps "
            "of a single draw, and so can exceed the number of regimes above."
        ),
        figure(
            render(post.plot_n_states),
            "The distribution of the number of states, and its trace in each chain",
        ),
    ]
    if len(findings.summary) > 1:
        content += [
            tag("h3", "Moves between states"),
            _guide(
                "Find the current state's row, and read across for the chance of each state at the next step."
            ),
            figure(render(post.plot_transitions), "The matrix of transition probabilities"),
        ]
    return content, None


def _convergence(findings: Findings) -> Section:
    diagnosis = findings.diagnosis
    shown = diagnosis.table.reset_index().assign(
        mean=lambda own: own["mean"].map(number),
        r_hat=lambda own: own["r_hat"].round(3),
        ess_bulk=lambda own: own["ess_bulk"].round(),
    )
    head, *rest = (as_flags(paragraph) for paragraph in diagnosis.paragraphs())
    content = [
        _guide(
            "Independent chains should reach the same answer; until they do, the intervals above cannot be trusted. "
            f"R-hat compares the chains and should be under {MOST_RHAT}. The effective draws should be at least "
            f"{LEAST_ESS}, and hundreds for precise figures."
        ),
        tag("p", tag("b", head)),
        *(bullets([line[2:]]) if line.startswith("- ") else tag("p", line) for line in rest),
        table(shown.rename(columns={"r_hat": "R-hat", "ess_bulk": "effective draws"}), 20),
    ]
    if diagnosis.ok:
        return content, ("Converged", "The chains agree on the regimes.", "good")
    return content, ("Not shown to have converged", "Treat the results as provisional.", "bad")


def _checks(findings: Findings) -> Section:
    check = findings.check
    shown = check.table.sort_values("p", kind="stable")
    shown = shown.assign(
        **{name: shown[name].map(number) for name in ("observed", "replicated", "low", "high", "p")},
        ok=shown["ok"].map({True: "yes", False: "flagged"}),
    )
    content = [
        _guide(
            "Series were simulated from the fit and measured in the same ways as the data. Where the data's value "
            "lies outside the simulated ones, the model misses that feature of the data."
        ),
        tag("p", tag("b", check.headline)),
        bullets([as_flags(line) for line in check.advice]),
        figure(render(check.plot), "Statistics of the simulated series against those of the data"),
        tag("details", tag("summary", f"List the {count(len(shown), 'statistic')}"), table(shown, 200)),
    ]
    if check.ok:
        return content, ("The model reproduces the data", "No predictive check stands out.", "good")
    flagged = (~check.table["ok"]).sum()
    return content, (
        "The model misses something",
        f"Predictive checks flag {flagged} of {len(shown)}.",
        "bad",
    )


def _settings(findings: Findings) -> Section:
    notes = [*findings.record.notes, *map(as_flags, overview(findings.post.run))]
    return [_guide("Check that the columns are those that you meant."), bullets(notes)], None
