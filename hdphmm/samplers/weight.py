"""The likelihood weight, chosen without labels by a pilot chain. docs/defaults.md explains the rule."""

from typing import NamedTuple

import numpy as np

from hdphmm.arrays import Floats, Ints
from hdphmm.compiled import kernel
from hdphmm.samplers.chain import Map, advance_chain, resume_chain, start_chain
from hdphmm.samplers.paths import expand_runs
from hdphmm.samplers.run import Chain, Problem
from hdphmm.samplers.shard import Shard
from hdphmm.samplers.state import State

_RUNG = 0.7
_NEARLY = _RUNG**-0.5  # Within half a rung of the target.
_SLIGHT = 0.05  # A pull below this is no reason to leave the plain posterior.
_CROWD = 100  # The pilot's search pauses here: at too high a weight, it would go on to a state per stretch.
_FEWEST = 12  # Fewer steps say nothing about their correlation.
_STRETCH, _STRETCHES = 2**14, 4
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


def choose_weight(problem: Problem, seed: np.random.SeedSequence, blocks: Map) -> tuple[float, Chain | None]:
    """The highest weight on a ladder from 1 at which one step's worth of evidence spans a correlation time.

    Also gives the chain that `start_chain` would make from this seed, if the pilot happened to make it.
    """
    if len(problem.data) < _FEWEST:
        return 1.0, None
    weight, path, excess = 1.0, None, np.inf
    while True:
        weighted = problem.weighted(weight)
        chain = start_chain(weighted, path, _CROWD, seed, blocks)
        verdict, whole = _judge(weighted, chain, blocks), chain.state.n_states < _CROWD
        if not whole and (weight * verdict.time <= 1 or verdict.pull < _SLIGHT):
            # States that are still missing leave correlated residuals too, so they come first.
            chain = start_chain(weighted, expand_runs(chain.runs), np.inf, seed, blocks)
            verdict = _judge(weighted, chain, blocks)
        if verdict.pull < _SLIGHT or (weight == 1 and not verdict.clear):
            return 1.0, chain if whole and weight == 1 else None
        # Any series is one state of slow enough noise, and a short one cannot show that it is.
        unproven = verdict.largest_share > 0.98 and len(problem.data) < 25 * verdict.time
        # Past the right weight, real states merge and lengthen the time as fast as the weight falls.
        overshot = excess < _NEARLY < weight * verdict.time
        if unproven or overshot:
            return min(weight / _RUNG, 1.0), None
        if weight < 1 and weight * verdict.time <= 1:
            return weight, None
        weight, excess = weight * _RUNG, weight * verdict.time if weight < 1 else np.inf
        path = expand_runs(chain.runs)
        if not whole:  # A crowd of states hides correlation, so this time is too short if anything.
            weight = min(weight, _RUNG ** np.floor(np.log(verdict.time) / -np.log(_RUNG)))


def _judge(problem: Problem, chain: Chain, blocks: Map) -> Verdict:
    """The median verdict of a few draws, but with the largest share of any. One is enough for a long series."""
    verdicts, sweeps = [], min(max(20_000 // len(problem.data), 8), 40)
    for look in range(min(50_000 // len(problem.data), 4) // 2 * 2 + 1):
        chain = advance_chain(problem, chain, sweeps * (look > 0), 1, None, blocks)
        verdicts.append(residual_verdict(chain.state, resume_chain(problem, chain, blocks)[0]))
    typical = Verdict(*np.median(verdicts, axis=0).tolist())
    return typical._replace(largest_share=max(verdict.largest_share for verdict in verdicts))


def residual_verdict(state: State, shard: Shard) -> Verdict:
    """The verdict on a few long stretches of the data.

    The time is the longer of the residuals', which inform the means, and their squares', which inform the
    variances. A model that chops a smooth signal into levels hides its correlation within runs, but then a
    step next to a change leans towards its neighbour. So the pull measures each neighbour from the step's own state.
    """
    family, share = shard.family, float(state.counts.sum(axis=0).max() / len(shard))
    steps = np.arange(min(len(shard), _STRETCHES * _STRETCH))
    steps += steps // _STRETCH * ((len(shard) - len(steps)) // (_STRETCHES - 1))
    path = shard.path[steps]
    joined, changed = (np.diff(steps, prepend=-2) == 1) & ~shard.first[steps], np.diff(path, prepend=-1) != 0
    stays, changes = np.flatnonzero(joined & ~changed), np.flatnonzero(joined & changed)
    own, neighbours = np.append(changes, changes - 1), np.append(changes - 1, changes)
    rows = shard.rows.take(np.append(steps, steps[neighbours]), axis=0)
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
