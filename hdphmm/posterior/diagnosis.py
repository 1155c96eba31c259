"""A verdict on convergence, in plain words."""

import html
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats
from hdphmm.errors import ModelError
from hdphmm.posterior import convergence
from hdphmm.posterior.convergence import LEAST_DRAWS, LEAST_ESS, MOST_RHAT, Agreement, Mixing
from hdphmm.posterior.display import count, wrap
from hdphmm.posterior.labelled import LabelledDraws
from hdphmm.samplers.interleaving import interleaved
from hdphmm.samplers.run import TRACED, Run

_PRECISE_RHAT, _PRECISE_ESS = 1.01, 400  # What Vehtari et al. (2021) ask of figures that are to be reported.
_WORDS = {
    "n_states": "the number of states",
    "n_switches": "the number of switches",
    "log_joint": "the log joint density",
    "largest_share": "the largest state's share",
    "smallest_share": "the smallest state's share",
}


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """Whether the chains have converged. Printing it gives the verdict and the table.

    Attributes
    ----------
    problems, advice : tuple of str
        What failed, and what to do next.
    table : DataFrame
        A row per quantity that does not depend on the labels: its `mean`, ArviZ's `r_hat` and `ess_bulk`, and
        a `status`. "ok" and "constant" (one value in every draw of every chain) pass, and so does "rough"
        (slow only because an extra state comes and goes). "stuck" (constant in each chain, at different
        values), "disagrees", "slow", "too few draws" and "undefined" fail.
    agreement : DataFrame
        Chain × chain: the share of steps on which sampled paths agree once their labels are matched. The
        diagonal compares draws of one chain, and so shows the posterior's own uncertainty.
    """

    problems: tuple[str, ...]
    advice: tuple[str, ...]
    table: pd.DataFrame
    agreement: pd.DataFrame

    @property
    def ok(self) -> bool:
        """Whether every check could be made, and passed."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    @property
    def verdict(self) -> str:
        """The findings and the advice, as text."""
        return "\n".join(map(wrap, self.paragraphs()))

    def paragraphs(self) -> list[str]:
        """The verdict before it is broken into lines. The first is its headline."""
        head = "Converged: the chains pass every check." if self.ok else "Not shown to have converged."
        if self.ok and (self.table["status"] == "rough").any():
            head = (
                "Converged, with one reservation: the chains agree on the regimes, but an extra state comes and "
                "goes too slowly for its probability to be known."
            )
        lines = [head, *(f"- {problem}" for problem in self.problems)]
        shares = self.agreement.to_numpy()
        if len(shares) > 1:
            between, within = shares[np.triu_indices(len(shares), 1)].mean(), np.diag(shares).mean()
            lines.append(
                f"Segmentations agree on {between:.1%} of steps between chains, and {within:.1%} within a chain."
            )
        return [*lines, "What to do next:", *(f"- {step}" for step in self.advice)]

    def __repr__(self) -> str:
        return f"{self.verdict}\n\n{self.table.to_string(**_FORMAT)}"

    def _repr_html_(self) -> str:
        return f"<p>{'<br>'.join(map(html.escape, self.paragraphs()))}</p>{self.table.to_html(**_FORMAT)}"


_FORMAT: dict[str, Any] = {
    "na_rep": "–",
    "formatters": {"mean": "{:.6g}".format, "r_hat": "{:.3f}".format, "ess_bulk": "{:.0f}".format},
}


def measure_with_arviz(values: Floats) -> tuple[float, float]:
    """The rank R-hat and bulk effective sample size of (chain, draw) values."""
    import arviz

    # ArviZ's R-hat needs two chains, so a lone chain's halves stand in for them.
    several = values if len(values) > 1 else values[0, values.size % 2 :].reshape(2, -1)
    return float(arviz.rhat(several, method="rank")), float(arviz.ess(values, method="bulk"))


def diagnose(labelled: LabelledDraws) -> Diagnosis:
    """See `Posterior.diagnose`."""
    run = labelled.run
    agreement = convergence.compare_segmentations(run)
    apart = agreement.furthest() if run.draws >= LEAST_DRAWS else None
    mixing = convergence.judge_all(run, measure_with_arviz, apart is not None)
    table = pd.DataFrame(mixing.values(), pd.Index(TRACED, name="quantity")).rename(
        columns={"ess": "ess_bulk"}
    )
    table.insert(0, "mean", [run.traced(name).mean() for name in TRACED])
    problems = _problems(run, mixing, agreement, apart)
    chains = pd.RangeIndex(len(run.chains), name="chain")
    advice = _advice(run, mixing, apart is not None) if problems else _advice_when_converged(run, mixing)
    with suppress(ModelError):  # It was loaded without the function that gives its likelihood.
        advice = _about_the_states(labelled) + advice
    return Diagnosis(tuple(problems), tuple(advice), table, pd.DataFrame(agreement.mean, chains, chains))


def _about_the_states(labelled: LabelledDraws) -> list[str]:
    """What the user should know of states that are not regimes. It is no matter of convergence."""
    notes, run = [], labelled.run
    if interleaved(run.chains[0].state, labelled.excerpt.shard(run.chains[0])):
        notes.append(
            "Some states overlap and alternate at random, so they are not regimes but the shape of one regime's "
            "noise. Fit again with StudentT() for heavy tails, or Mixture() for skew."
        )
    elif (weight := run.problem.family.weight) < 1:
        notes.append(
            f"The likelihood has a weight of {weight:.2f}, which keeps states from being spent on the noise. To "
            "model the noise instead, use AutoRegressive() if it is smooth, StudentT() if it has heavy tails, or "
            "Mixture() if it is skewed."
        )
    if any(labelled.phases):
        notes.append(
            "Visits last so regularly that the chains cut a regime into phases that emit alike. They share a label "
            "in the states and their summary, but count apart in the sampled paths and the number of states."
        )
    return notes


def _having(mixing: dict[str, Mixing], status: str) -> dict[str, Mixing]:
    return {_WORDS.get(name, name): own for name, own in mixing.items() if own.status == status}


def _problems(
    run: Run, mixing: dict[str, Mixing], agreement: Agreement, apart: tuple[int, int] | None
) -> list[str]:
    problems = []
    if len(run.chains) == 1:
        problems.append("There is one chain, which cannot show whether other starts find other states.")
    if run.draws < LEAST_DRAWS:
        problems.append(f"{count(run.draws, 'draw')} per chain are too few to judge.")
    if apart:
        problems.append(
            f"The chains found different segmentations: chains {apart[0]} and {apart[1]} agree on "
            f"{agreement.mean[apart]:.0%} of steps, against {np.diag(agreement.mean)[list(apart)].mean():.0%} "
            "within a chain."
        )
    for name in (name for name, own in mixing.items() if own.status == "stuck"):
        values = ", ".join(f"{value:.4g}" for value in run.traced(name)[:12, 0])
        problems.append(f"In each chain {_WORDS.get(name, name)} is stuck, at different values: {values}.")
    if found := _having(mixing, "disagrees"):
        listed = ", ".join(f"{name} ({own.r_hat:.2f})" for name, own in found.items())
        problems.append(f"The chains drift or disagree, with R-hat above {MOST_RHAT}, in {listed}.")
    if found := _having(mixing, "slow"):
        listed = ", ".join(f"{name} ({own.ess:.0f})" for name, own in found.items())
        problems.append(f"The chains move slowly, with under {LEAST_ESS} effective draws, in {listed}.")
    if found := _having(mixing, "undefined"):
        problems.append(f"The diagnostics are undefined for {', '.join(found)}.")
    return problems


def _advice(run: Run, mixing: dict[str, Mixing], apart: bool) -> list[str]:
    advice, statuses = [], {own.status for own in mixing.values()}
    if len(run.chains) == 1:
        advice.append("Fit again with chains=4.")
    if apart or not all(own.ok for own in mixing.values()):
        advice.append(f"Draw more, with resume(draws={max(3 * run.draws, 500)}), and diagnose again.")
    if apart or statuses & {"stuck", "disagrees"}:
        means = run.traced("log_joint").mean(axis=1)
        states = ", ".join(f"{value:.0f}" for value in np.median(run.traced("n_states"), axis=1)[:12])
        if len(run.chains) > 1:
            advice.append(
                f"If they stay apart, they are in different modes: they hold about {states} states, and chain "
                f"{means.argmax()} has the highest log joint density. Trust only what they agree on."
            )
        advice.append(_remedy(run))
    if "undefined" in statuses:
        advice.append("Look for extreme values in the data and in the priors.")
    return advice


def _remedy(run: Run) -> str:
    sampler = run.problem.sampler
    if sampler.rate == 0:
        return "Fit again with split_merge=True, which lets a chain change its number of states."
    if sampler.name == "direct":
        return "Fit again with sampler='beam', which redraws whole paths and mixes faster."
    return (
        "Many modes often mean that the emissions fit badly, which check() shows. Try another family "
        "(AutoRegressive for smooth data, StudentT for heavy tails), a lower likelihood_weight, or a longer warmup."
    )


def _advice_when_converged(run: Run, mixing: dict[str, Mixing]) -> list[str]:
    advice = ["Convergence does not show that the model fits the data: check() does."]
    varying = {name: own for name, own in mixing.items() if own.status != "constant"}
    if any(own.r_hat > _PRECISE_RHAT or own.ess < _PRECISE_ESS for own in varying.values()):
        name, own = min(varying.items(), key=lambda item: item[1].ess)
        more = 100 * math.ceil(run.draws * max(_PRECISE_ESS / own.ess - 1, 1) / 100)
        advice.append(
            f"The estimates are still rough: {_WORDS.get(name, name)} has {own.ess:.0f} effective draws. Before "
            f"you publish figures, aim at {_PRECISE_ESS} and R-hat under {_PRECISE_RHAT}, with resume(draws={more})."
        )
    return advice
