"""The evidence on convergence, and the quick screen that ends every fit.

ArviZ takes longer to import than a small fit takes to run. So the screen computes its own R-hat and effective
sample size, by the definitions of Vehtari et al. (2021), and the tests hold them to ArviZ's.
"""

import warnings
from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from hdphmm.arrays import Floats
from hdphmm.errors import FitWarning
from hdphmm.posterior.alignment import agreement
from hdphmm.posterior.labelled import evenly_spaced
from hdphmm.samplers.run import TRACED, Run

MOST_RHAT = 1.1
LEAST_ESS = 30
LEAST_DRAWS = 20
"""With fewer draws per chain, nothing can be said."""

_LEAST_GAP = 0.02  # Chains whose paths differ on a smaller share of steps have the same segmentation.
_PAIRS = 16
_OF_COUNT = ("n_states", "largest_share", "smallest_share")  # These jump when an extra state comes or goes.
_LEAST_USUAL = 0.25  # The share of its draws in which every chain must have the usual number of states.
_TRIAL = 1_000  # A fit with fewer draws in all was not meant to be precise.

Measure = Callable[[Floats], tuple[float, float]]
"""Gives the R-hat and bulk effective sample size of (chain, draw) values that are finite and vary."""


class Mixing(NamedTuple):
    """How one quantity mixed. The status is one of those listed in `Diagnosis`."""

    r_hat: float
    ess: float
    status: str

    @property
    def ok(self) -> bool:
        return self.status in ("ok", "constant", "rough")


def judge(values: Floats, measure: Measure) -> Mixing:
    """Judge a quantity's draws, (chain, draw)."""
    if not np.isfinite(values).all():
        return Mixing(np.nan, np.nan, "undefined")
    if values.shape[1] < LEAST_DRAWS:
        return Mixing(np.nan, np.nan, "too few draws")
    if (values == values[0, 0]).all():
        return Mixing(np.nan, np.nan, "constant")
    if (values == values[:, :1]).all():
        return Mixing(np.inf, np.nan, "stuck")
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat, ess = measure(values)
    if np.isnan(r_hat) or np.isnan(ess):
        return Mixing(r_hat, ess, "undefined")
    return Mixing(r_hat, ess, "disagrees" if r_hat > MOST_RHAT else "slow" if ess < LEAST_ESS else "ok")


def judge_all(run: Run, measure: Measure, apart: bool) -> dict[str, Mixing]:
    """Judge every traced quantity. `apart` says that the chains' segmentations differ.

    Even on clean data the posterior has an extra state now and then, often the twin of a real one, and a chain
    keeps it for tens of draws. That leaves its probability rough, but the regimes settled, provided that every
    chain returns to the usual count and nothing else is amiss.
    """
    mixing = {name: judge(run.traced(name), measure) for name in TRACED}
    failed = {name: own for name, own in mixing.items() if not own.ok}
    if apart or any(
        name not in _OF_COUNT or own.status not in ("disagrees", "slow") for name, own in failed.items()
    ):
        return mixing
    counts = run.traced("n_states")
    usual = (counts == np.median(counts)).mean(axis=1)
    if 0.5 < usual.mean() < 1 and usual.min() >= _LEAST_USUAL:
        mixing |= {name: own._replace(status="rough") for name, own in failed.items()}
    return mixing


def measure_quickly(values: Floats) -> tuple[float, float]:
    """A `Measure` in NumPy: rank-normalised split R-hat, and Geyer's initial monotone sequence."""
    size = values.shape[1] // 2
    halves = np.concatenate([values[:, :size], values[:, -size:]])
    scores = _normal_scores(halves)
    within, total = _variances(scores)
    folded_within, folded_total = _variances(_normal_scores(np.abs(halves - np.median(halves))))
    r_hat = np.sqrt(np.fmax(total / within, folded_total / folded_within))
    power = np.abs(np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * size)) ** 2
    correlations = 1 - (within - np.fft.irfft(power.mean(axis=0))[: size - size % 2] / size) / total
    correlations[0] = 1
    pairs = np.minimum.accumulate(correlations.reshape(-1, 2).sum(axis=1))
    time = max(2 * pairs[pairs > 0].sum() - 1, 1 / np.log10(scores.size))
    return float(r_hat), float(scores.size / time)


def _normal_scores(values: Floats) -> Floats:
    _, places, ties = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.cumsum(ties) - (ties - 1) / 2
    return ndtri((ranks - 3 / 8) / (values.size + 1 / 4))[places].reshape(values.shape)


def _variances(values: Floats) -> tuple[np.float64, np.float64]:
    """The variance within chains, and the estimate of the whole variance."""
    within = values.var(axis=1, ddof=1).mean()
    return within, within * (1 - 1 / values.shape[1]) + values.mean(axis=1).var(ddof=1)


class Agreement(NamedTuple):
    """The share of steps on which sampled paths agree once their labels are matched, (chain, chain).

    The diagonal compares draws half a chain apart: it is what chains that mix would reach with each other.
    """

    mean: Floats
    error: Floats

    def furthest(self) -> tuple[int, int] | None:
        """The two chains that fall furthest short of that, if by more than chance explains."""
        own, variances = np.diag(self.mean), np.diag(self.error) ** 2
        gaps = (own + own[:, None]) / 2 - self.mean
        errors = np.sqrt((variances + variances[:, None]) / 4 + self.error**2)
        gaps[gaps <= _LEAST_GAP + 4 * errors] = 0
        one, other = divmod(int(gaps.argmax()), len(gaps))
        return (one, other) if gaps.any() else None


def compare_segmentations(run: Run) -> Agreement:
    """Compare some evenly spaced paths of every chain with those of every chain."""
    run.require_draws()
    chosen = evenly_spaced(len(run.chains[0].stored), _PAIRS)
    pairs = list(zip(chosen, np.roll(chosen, len(chosen) // 2), strict=True))
    shares = np.empty((len(run.chains), len(run.chains), len(pairs)))
    for (i, one), (j, other) in combinations_with_replacement(enumerate(run.chains), 2):
        shares[i, j] = shares[j, i] = [agreement(one.stored[a].runs, other.stored[b].runs) for a, b in pairs]
    # On the diagonal each pair occurs twice, so only half count as independent.
    return Agreement(shares.mean(axis=2), shares.std(axis=2) / np.sqrt(len(pairs) / 2))


def screen(run: Run) -> None:
    """Warn if the chains have not converged. A short trial is warned about only if its chains stay apart."""
    if run.draws < LEAST_DRAWS:
        return
    apart = compare_segmentations(run).furthest() is not None
    mixing = judge_all(run, measure_quickly, apart)
    trial = run.draws * len(run.chains) < _TRIAL
    failed = [name for name, own in mixing.items() if (own.status == "stuck" if trial else not own.ok)]
    reasons = [f"they have not mixed in {', '.join(failed)}"] if failed else []
    if apart:
        reasons.insert(0, "they found different segmentations")
    if reasons:
        message = f"The chains have not converged: {', and '.join(reasons)}. diagnose() says what to do next."
        warnings.warn(message, FitWarning, stacklevel=4)
