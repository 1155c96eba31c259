"""The life of one chain: its warm-up, and its kept sweeps. Each is a pure function of its arguments."""

from dataclasses import replace

import numpy as np

from hdphmm.arrays import Floats, Ints, Labels
from hdphmm.compiled import brief
from hdphmm.data import Sequences
from hdphmm.samplers.paths import expand_runs
from hdphmm.samplers.run import TRACED, Chain, Draw, Problem
from hdphmm.samplers.search import search
from hdphmm.samplers.shard import Latents, Shard
from hdphmm.samplers.state import State
from hdphmm.samplers.sweep import log_joint
from hdphmm.samplers.team import Team

_MOST_FIRST_STATES = 64
_LONG_GAP = 16


def start_chain(
    problem: Problem, init: Labels | None, search_to: float, seed: np.random.SeedSequence, team: Team
) -> Chain:
    """A chain at the path `init`, or else at one state, after a search that ends if it finds `search_to` states."""
    searched = _for_search(problem) if search_to > 0 else problem
    shard, rng = searched.shard(), np.random.default_rng(seed)
    shard.team = team
    state = problem.sampler.start(shard, _first_path(problem, shard, init), rng)
    if search_to > 0:
        state = search(state, shard, problem.sampler, search_to, rng)
    if searched is not problem:
        path, shard = shard.path, problem.shard()
        shard.path = path
        shard.augment(state.parameters, rng)
        state = state._replace(statistics=shard.tally(state.n_states)[1])
    return _at_rest(state, shard, rng, np.empty((0, len(TRACED))), ())


def _for_search(problem: Problem) -> Problem:
    """Where a column is missing for a long stretch, the problem with missing cells summed out, not drawn.

    Two copies of a state could otherwise differ in their drawn values alone, and would never merge. Just
    below a weight of 1, a family sums them out. That is slower, so scattered gaps do without it.
    """
    family = problem.family
    if not (family.latent and family.conjugate) or family.lags:
        return problem
    summed = problem.weighted(np.nextafter(family.weight, 0.0).item())
    return summed if not summed.family.conjugate and any(problem.data.scan(_has_long_gap)) else problem


def _has_long_gap(data: Sequences) -> bool:
    stretches = data.values[: len(data) // _LONG_GAP * _LONG_GAP].reshape(-1, _LONG_GAP, len(data.columns))
    absent = np.logical_and.reduce(np.isnan(stretches), axis=1)
    return bool((absent.any(axis=1) & ~absent.all(axis=1)).any())


def advance_chain(
    problem: Problem, chain: Chain, draws: int, thin: int, stride: int | None, team: Team
) -> Chain:
    """The chain after `draws` more draws, stored whole at multiples of `stride`. With no stride, none is kept."""
    if draws and isinstance(chain.rows, Latents):  # A sweep draws them afresh before it reads them.
        chain = replace(chain, rows=None)
    (shard, rng), state, sweep = resume_chain(problem, chain, team), chain.state, problem.sampler.sweep
    trace, stored = np.empty((0 if stride is None else draws, len(TRACED))), []
    for draw in range(draws):
        for _ in range(thin):
            state = sweep(state, shard, rng)
        if stride is not None:
            _summarise(state.counts, state.concentrations, log_joint(state, shard), trace, draw)
            if (len(chain.trace) + draw) % stride == 0:
                stored.append(Draw(shard.runs(), state.transitions, state.parameters, state.prior))
    return _at_rest(state, shard, rng, np.concatenate([chain.trace, trace]), (*chain.stored, *stored))


def _first_path(problem: Problem, shard: Shard, init: Labels | None) -> Labels:
    """Labels from 0 with no gaps, in which the known states come first. By default, the family's first labels."""
    path = np.zeros(len(problem.data), np.int32) if init is None else init
    if init is None and problem.known is None:
        family, most = shard.family, int(min(problem.sampler.prior.truncation, _MOST_FIRST_STATES))
        labelled = shard.by_span(lambda rows, _: family.first_labels(rows), None, path)
        path = np.minimum(np.concatenate([*labelled]), most - 1)
    if problem.known is not None:
        given = problem.known >= 0
        # Each starting label becomes the known state that it overlaps most, if there is one.
        overlap = np.zeros((path.max() + 1, problem.known.max() + 1))
        np.add.at(overlap, (path[given], problem.known[given]), 1)
        labels = np.where(
            overlap.any(axis=1), overlap.argmax(axis=1), np.arange(len(overlap)) + overlap.shape[1]
        )
        path = np.where(given, problem.known, labels[path])
    return (np.cumsum(np.bincount(path) > 0, dtype=np.int32) - 1)[path]


def resume_chain(problem: Problem, chain: Chain, team: Team) -> tuple[Shard, np.random.Generator]:
    """A chain's shard and generator, as they were."""
    shard, rng = problem.shard(chain.rows), np.random.default_rng(0)
    shard.path, shard.team, rng.bit_generator.state = expand_runs(chain.runs), team, chain.generator
    return shard, rng


def _at_rest(
    state: State, shard: Shard, rng: np.random.Generator, trace: Floats, stored: tuple[Draw, ...]
) -> Chain:
    rows = shard.latents or (shard.rows if shard.family.latent and not shard.augments_by_span else None)
    return Chain(state, shard.runs(), rows, dict(rng.bit_generator.state), trace, stored)


@brief
def _summarise(counts: Ints, concentrations: Floats, joint: float, trace: Floats, draw: int) -> None:
    """Fill one row of the trace, in the order of `TRACED`."""
    states, steps, switches, largest, smallest = counts.shape[1], 0, 0, 0, 2**62
    for target in range(states):
        size = 0
        for source in range(states + 1):
            size += counts[source, target]
        steps, switches = steps + size, switches + size - counts[target, target] - counts[states, target]
        largest, smallest = max(largest, size), min(smallest, size)
    alpha, gamma, kappa = concentrations[0], concentrations[1], concentrations[2]
    row = (float(states), float(switches), joint, alpha, gamma, kappa, largest / steps, smallest / steps)
    for column, value in enumerate(row):
        trace[draw, column] = value
