"""The joint-distribution test (Geweke 2004), for any emission and sampler.

    assert_joint(Poisson(shape=2, rate=1), [[0, 1, None, 3], [2, 2]], "beam")

Sweeps that alternate with fresh data leave the joint prior of everything invariant. Here many short chains
each start from an exact draw of it. So there is no burn-in, and the spread between chains is the Monte
Carlo error, however slowly they mix.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import stats

from hdphmm import Gamma, LogNormal
from hdphmm.data import as_sequences
from hdphmm.models.transitions import TransitionPrior
from hdphmm.samplers.run import Problem
from hdphmm.samplers.shard import BLOCK
from hdphmm.samplers.state import State
from tests.enumeration import next_draws
from tests.exactness import LEVEL, InexactError, make_sampler

PRIORS = {"alpha": Gamma(3.0, 1.0), "gamma": Gamma(3.0, 1.5), "kappa": LogNormal(1.5, 1.0)}
"""All three are learned, under priors that give a few steps several states."""


def draw_urns(offsets, alpha, gamma, kappa, truncation, rng):
    """A path, ball by ball, then beta and the transition matrix given it, in the layout of `State`."""
    starts, path, oracle = set(offsets.tolist()), (), ()
    for uniform in rng.random(offsets[-1]).tolist():
        for way in next_draws(path, oracle, starts, alpha, gamma, kappa, truncation):
            if (uniform := uniform - way[2]) < 0:
                break
        path, oracle = (*path, way[0]), way[1]
    states = len(oracle)
    beta = rng.dirichlet([*(n + gamma / truncation for n in oracle), gamma * (1 - states / truncation)])
    balls = alpha * beta + kappa * np.eye(states, states + 1)
    for step in set(range(len(path))) - starts:
        balls[path[step - 1], path[step]] += 1
    return np.array(path, np.int32), beta, np.array([*map(rng.dirichlet, balls), beta])


def draw_gaussian_strengths(family, rng):
    """The `draw_shared` of a Gaussian family that learns its prior: exp(−s / typical) / s above a floor."""
    least, typical = family.hyperprior.least, family.hyperprior.typical
    strengths = np.zeros(least.shape)
    while (wanted := (least > 0) & (strengths == 0)).any():
        tries = least + typical * rng.standard_exponential((200, *least.shape))
        kept = np.where(rng.random(tries.shape) * tries < least, tries, 0.0)
        strengths += wanted * np.take_along_axis(kept, (kept > 0).argmax(axis=0)[None], axis=0)[0]
    return family.hyperprior.assemble(strengths)


def draw_categorical_total(family, rng):
    """The `draw_shared` of a Categorical family that learns its prior's total."""
    return family.prior / family.prior.sum() * rng.exponential(len(family.prior) / 2)


class Joint:
    """Draws of everything, for data with the lengths, covariates, first lags and gaps of a problem's."""

    def __init__(self, problem, draw_shared=None, draw_concentrations=None, make_shard=Problem.shard):
        self.problem, self.make_shard = problem, make_shard
        self.draw_shared = draw_shared or (lambda family, rng: family.prior)
        self.draw_concentrations = draw_concentrations or problem.sampler.prior.draw

    def forward(self, rng):
        """An exact draw: the state without its counts and statistics, the path and the values."""
        problem, family, values = self.problem, self.problem.family, self.draw_concentrations(rng)
        path, beta, transitions = draw_urns(
            problem.data.offsets, *values, problem.sampler.prior.truncation, rng
        )
        shared = self.draw_shared(family, rng)
        parameters = family.draw(family.no_statistics(problem.rows, len(beta) - 1), shared, rng)
        state = State(None, None, parameters, shared, beta, np.array(values, float), transitions)
        return state, path, self.observe(state, path, rng)

    def observe(self, state, path, rng):
        """Fresh values along the path."""
        data = self.problem.data
        values = self.problem.family.simulate_many(path, state.parameters, rng, data.values, data.offsets)
        return np.where(np.isnan(data.values), np.nan, values)

    def attach(self, state, path, values, rng, augments=1):
        """The state and a shard for these values."""
        family = self.problem.family
        shard = self.make_shard(self.problem, family.encode(replace(self.problem.data, values=values)))
        shard.path[:] = path
        for _ in range(augments if family.latent else 0):
            family.augment(shard.rows, shard.path, state.parameters, rng)
        counts, statistics = shard.tally(len(state.parameters))
        return state._replace(counts=counts, statistics=statistics), shard

    def features(self, draws):
        """{name: a value per draw} of (state, path, values) triples. None depends on the labels."""
        family, (states, paths, values) = self.problem.family, zip(*draws, strict=True)
        paths, values = np.array(paths), np.array(values)
        found = {"states": paths.max(axis=1) + 1, "switches": (np.diff(paths) != 0).sum(axis=1)}
        found["returns"] = found["switches"] - found["states"]
        found["size of the first state"] = (paths == paths[:, :1]).sum(axis=1)
        found["ends together"] = paths[:, 0] == paths[:, -1]
        alpha, gamma, kappa = np.array([state.concentrations for state in states]).T
        found |= {"alpha": alpha, "gamma": gamma, "kappa": kappa, "kappa / alpha": (kappa / alpha).round(9)}
        found["gamma / states"] = gamma / found["states"]
        found["kappa × switches"] = kappa * (found["switches"] + 0.5)
        found["remainder"] = np.array([state.beta[-1] for state in states]).clip(1e-12)
        found |= {f"shared {i}": own for i, own in enumerate(np.array([state.prior for state in states]).T)}
        rows = np.array([family.encode(replace(self.problem.data, values=own))[-1] for own in values])
        for end in (0, -1):
            pairs = list(zip(states, paths[:, end], strict=True))
            found[f"beta at {end}"] = np.array([state.beta[own] for state, own in pairs]).round(12)
            found[f"stay at {end}"] = np.array([state.transitions[own, own] for state, own in pairs]).round(
                12
            )
            parameters = np.array([state.parameters[own] for state, own in pairs])
            found |= {f"{name} at {end}": own for name, own in family.describe(parameters).items()}
        fits = [family.log_likelihood(rows[i : i + 1], parameters[i : i + 1]) for i in range(len(rows))]
        return found | {"fit of the last step": np.ravel(fits)}


def _scaled_ranks(values):
    """Ranks from −0.5 to 0.5. Single precision makes ties of values that differ only by rounding."""
    return (stats.rankdata(np.arcsinh(values * 1e6).astype(np.float32)) - 0.5) / len(values) - 0.5


def _pair_terms(ranks):
    """Named terms: the columns, their products and, for the pairs that move together, their squared distances."""
    one, other = np.triu_indices(ranks.shape[1])
    correlations = np.corrcoef(ranks.T)[one, other]
    yield from ((f"{{{i}}}", ranks[:, i]) for i in range(ranks.shape[1]))
    for i, j, correlation in zip(one, other, correlations, strict=True):
        yield f"{{{i}}} × {{{j}}}", ranks[:, i] * ranks[:, j]
        if 0.5 < abs(correlation) < 0.99:
            yield f"{{{i}}} against {{{j}}}", (ranks[:, i] - np.sign(correlation) * ranks[:, j]) ** 2


def assert_same_law(independent, chained, chains):
    """Compare {name: values} of independent draws with those of equally long chains, laid end to end.

    The means of the ranks, and of terms in each pair of them, show errors in location, spread and dependence.
    Ranks are bounded, so heavy tails do no harm.
    """
    size, ranks, scores = len(next(iter(independent.values()))), {}, {}
    for name, reference in independent.items():
        pooled = np.concatenate([reference, chained[name]]).astype(float)
        assert np.isfinite(pooled).all(), f"'{name}' is not finite"
        if np.ptp(own := _scaled_ranks(pooled)) > 1e-3:
            ranks[repr(name)] = own
    for term, values in _pair_terms(np.array(list(ranks.values())).T):
        one, other = values[:size], values[size:].reshape(chains, -1)
        # Chains that missed a rare value understate their spread: that of independent draws is the least.
        between = max(other.mean(axis=1).var(ddof=1), one.var() / other.shape[1])
        scores[term] = (other.mean() - one.mean()) / math.sqrt(values.var() / size + between / chains + 1e-18)
    worst = max(scores, key=lambda term: abs(scores[term]))
    if abs(scores[worst]) > (limit := stats.t.isf(LEVEL / 2 / len(scores), chains - 1)):
        name = worst.format(*ranks)
        raise InexactError(f"{name} is {scores[worst]:+.1f} standard errors off; the limit is {limit:.1f}")


def assert_joint(
    emission,
    like,
    sampler="beam",
    *,
    priors=PRIORS,
    truncation=4,
    cap=0.01,
    rate=1.0,
    block=BLOCK,
    sweep=None,
    chains=100,
    sweeps=40,
    augments=1,
    seed=0,
    **joint,
):
    """Raise `InexactError` unless the sampler leaves the joint prior invariant.

    like : a list of short sequences. The emission is bound to them, and their gaps stay missing.
        The last step must be observed. They must not look rounded, and the likelihood weight is 1.
    priors : the keywords of `TransitionPrior`. truncation : used by the weak limit only.
    sweep : (sampler, state, shard, rng) -> state, in place of `Sampler.sweep`.
    augments : calls of `augment` on fresh data. One is enough if it is an exact draw of the latents.
    draw_shared : (family, rng) -> an exact draw of `family.prior`. Needed if `update_prior` changes it.
    draw_concentrations : rng -> [alpha, gamma, kappa]. make_shard : (problem, rows) -> shard.
    """
    data, rng = as_sequences([np.array(own, float) for own in like]), np.random.default_rng(seed)
    prior = TransitionPrior(**priors, truncation=float(truncation) if sampler == "weak-limit" else math.inf)
    kernel = make_sampler(sampler, prior, cap, rate)
    model, draws = Joint(Problem(data, emission.bind(data), kernel, block=block), **joint), []
    assert not getattr(model.problem.family, "rounded", False), "`like` has ties, so it is taken as rounded"
    for _ in range(chains):
        state, path, values = model.forward(rng)
        for _ in range(sweeps):
            state, shard = model.attach(state, path, values, rng, augments)
            state, path = (sweep or type(kernel).sweep)(kernel, state, shard, rng), np.array(shard.path)
            draws.append((state, path, values))
            values = model.observe(state, path, rng)
    independent = [model.forward(rng) for _ in range(chains * sweeps // 2)]
    assert_same_law(model.features(independent), model.features(draws), chains)
