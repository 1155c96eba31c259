"""The likelihood weight, chosen without labels by a pilot chain. docs/defaults.md explains the rule."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hdphmm.arrays import Floats, Ints
from hdphmm.compiled import kernel
from hdphmm.samplers.chain import advance_chain, resume_chain, start_chain
from hdphmm.samplers.excerpt import excerpt
from hdphmm.samplers.interleaving import interleaved
from hdphmm.samplers.paths import expand_runs
from hdphmm.samplers.run import Chain, Problem
from hdphmm.samplers.shard import Shard
from hdphmm.samplers.state import State
from hdphmm.samplers.team import Team

_RUNG = 0.7
_NEARLY = _RUNG**-0.5  # Within half a rung of the target.
_SLIGHT = 0.05  # A pull below this is no reason to leave the plain posterior.
_CROWD = 100  # The pilot's search pauses here: at too high a weight, it would go on to a state per stretch.
_SHAPE_RUNGS = 4  # Further down, a weight loses more real changes than it saves false ones.
_FEWEST = 12  # Fewer steps say nothing about their correlation.
_STRETCH = 2**14
_LAGS = np.unique(np.geomspace(0.4, _STRETCH, 56).round().astype(np.int64))


class Verdict(NamedTuple):
    """What the residuals say.

    time : their correlation time. pull : how strongly neighbours predict them, as a correlation.
    significance : the pull in standard errors. largest_share : the largest state's occupancy.
    """

    time: float
    pull: float
    significance: float
    largest_share: float

    @property
    def clear(self) -> bool:
        """Whether the pull is beyond chance: at the 0.1% level or, if it is large enough to do harm, at 1%."""
        return self.significance > (2.33 if self.pull > 0.2 else 3.09)


class Rung(NamedTuple):
    """The pilot at one weight. `mixed` says that some of its states only shape a regime's noise."""

    weight: float
    chain: Chain
    verdict: Verdict
    mixed: bool


def choose_weight(problem: Problem, seed: np.random.SeedSequence, team: Team) -> tuple[float, Chain | None]:
    """The highest weight on a ladder from 1 at which no states are spent on the noise's correlation or its shape.

    Also gives the chain that `start_chain` would make from this seed, if the pilot happened to make it.
    """
    if len(problem.data) < _FEWEST:
        return 1.0, None

    def visit(weight: float, above: Rung | None, limit: float = _CROWD) -> Rung:
        weighted, path = problem.weighted(weight), above and expand_runs(above.chain.runs)
        chain = start_chain(weighted, path, limit, seed, team)
        return Rung(weight, chain, *_judge(weighted, chain, team))

    top = visit(1.0, None)
    rung = _whiten(top, visit, len(problem.data))
    for _ in range(_SHAPE_RUNGS):
        if rung.mixed:
            rung = visit(rung.weight * _RUNG, rung)
    return rung.weight, top.chain if rung.weight == 1 and top.chain.state.n_states < _CROWD else None


def _whiten(top: Rung, visit: Callable[..., Rung], steps: int) -> Rung:
    """Go down until one step's worth of evidence spans a correlation time."""
    rung, excess = top, np.inf
    while True:
        weight, whole = rung.weight, rung.chain.state.n_states < _CROWD
        if not whole and (weight * rung.verdict.time <= 1 or rung.verdict.pull < _SLIGHT):
            # States that are still missing leave correlated residuals too, so they come first.
            rung = visit(weight, rung, np.inf)
        verdict = rung.verdict
        if verdict.pull < _SLIGHT or (weight == 1 and not verdict.clear):
            return top
        # Any series is one state of slow enough noise, and a short one cannot show that it is.
        unproven = verdict.largest_share > 0.98 and steps < 25 * verdict.time
        # Past the right weight, real states merge and lengthen the time as fast as the weight falls.
        overshot = excess < _NEARLY < weight * verdict.time
        if unproven or overshot:
            return rung._replace(weight=min(weight / _RUNG, 1.0), mixed=False)
        if weight < 1 and weight * verdict.time <= 1:
            return rung
        weight, excess = weight * _RUNG, weight * verdict.time if weight < 1 else np.inf
        if not whole:  # A crowd of states hides correlation, so this time is too short if anything.
            weight = min(weight, _RUNG ** np.floor(np.log(verdict.time) / -np.log(_RUNG)))
        rung = visit(weight, rung)


def _judge(problem: Problem, chain: Chain, team: Team) -> tuple[Verdict, bool]:
    """The median verdict of a few draws, but with the largest share of any, and whether most have interleaved states.

    One draw is enough for a long series.
    """
    verdicts, mixed, sweeps = [], [], min(max(20_000 // len(problem.data), 8), 40)
    for look in range(min(50_000 // len(problem.data), 4) // 2 * 2 + 1):
        chain = advance_chain(problem, chain, sweeps * (look > 0), 1, None, team)
        shard = resume_chain(problem, chain, team)[0]
        verdicts.append(residual_verdict(chain.state, shard))
        mixed.append(interleaved(chain.state, shard))
    typical = Verdict(*np.median(verdicts, axis=0).tolist())
    largest = max(verdict.largest_share for verdict in verdicts)
    return typical._replace(largest_share=largest), bool(np.median(mixed))


def residual_verdict(state: State, shard: Shard) -> Verdict:
    """The verdict on a few long stretches of the data.

    The time is the longer of the residuals', which inform the means, and their squares', which inform the
    variances. A model that chops a smooth signal into levels hides its correlation within runs, but then a
    step next to a change leans towards its neighbour. So the pull measures each neighbour from the step's own state.
    """
    family, share = shard.family, float(state.counts.sum(axis=0).max() / len(shard))
    sample = excerpt(shard, _STRETCH)
    path, steps = sample.path, np.arange(len(sample))
    joined, changed = ~sample.first[:-1], np.diff(path, prepend=-1) != 0
    stays, changes = np.flatnonzero(joined & ~changed), np.flatnonzero(joined & changed)
    own, neighbours = np.append(changes, changes - 1), np.append(changes - 1, changes)
    rows = sample.rows.take(np.append(steps, neighbours), axis=0)
    residuals = family.residuals(
        rows, np.append(path, path[own]), family.estimate(state.statistics, state.prior)
    )
    if residuals is None:
        return Verdict(1.0, 0.0, 0.0, share)
    observed, runs = ~np.isnan(residuals[: len(steps)]), np.cumsum(changed | ~joined)
    # Bounded, so that no wild value can dominate.
    levels, leaning = np.split(np.ascontiguousarray(np.nan_to_num(np.clip(residuals, -3, 3))), [len(steps)])
    squares = observed * (levels**2 - (levels**2).sum(axis=0) / np.maximum(observed.sum(axis=0), 1))
    time, square_time = (
        correlation_time(np.ascontiguousarray(own), runs, _LAGS) for own in (levels, squares)
    )
    # Merged states of different variances lengthen the squares' time too. Unbounded, it would merge them all.
    time = min(max(time, square_time), 3 * time)
    predictors = np.concatenate([levels[stays - 1], leaning])
    product, variance = (levels[np.append(stays, own)] * predictors).sum(), (levels**2).sum() + 1e-300
    pull, error = product / variance, np.sqrt(variance / max(observed.sum(), 1) * (predictors**2).sum())
    # Within short runs the time is too short. That of an autoregression is a bound, while the pull is moderate.
    moderate = min(pull, 0.6)
    return Verdict(max(time, (1 + moderate) / (1 - moderate)), pull, product / max(error, 1e-300), share)


@kernel
def correlation_time(values: Floats, runs: Ints, lags: Ints) -> float:
    """1 + twice the sum of the autocorrelations within runs, up to the first that is not positive.

    values : (n, d) of mean 0, pooled over the columns. lags : rising from 0, each standing for those it skips.
    """
    time, variance, previous = 1.0, 1.0, 0
    for lag in lags:
        total = 0.0
        for step in range(lag, len(values)):
            if runs[step] == runs[step - lag]:
                for column in range(values.shape[1]):
                    total += values[step, column] * values[step - lag, column]
        if total <= 0.0:
            break
        variance = total if lag == 0 else variance
        time, previous = time + 2.0 * (lag - previous) * total / variance, lag
    return time
