"""New paths under one draw. A path that leaves the occupied states gets new ones from the prior."""

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.compiled import kernel
from hdphmm.posterior.labelled import LabelledDraws
from hdphmm.samplers.paths import first_steps
from hdphmm.samplers.sticks import break_stick, check_state_count
from hdphmm.urns.rules import state_balls
from hdphmm.variates import beta_shares, dirichlet_in_place


class Walker:
    """Simulates under one stored draw at a time. Its states are the draw's own, followed by any new ones."""

    def __init__(self, labelled: LabelledDraws, rng: np.random.Generator) -> None:
        self.labelled, self.rng, self.family = labelled, rng, labelled.run.problem.family
        self.concentrations = np.column_stack([labelled.traced(name) for name in ("alpha", "gamma", "kappa")])

    def walk(self, number: int, offsets: Ints, before: Labels | None = None) -> tuple[Labels, Floats]:
        """Paths for sequences with these offsets under draw `number`, and the parameters of all their states.

        before : each sequence's state a step earlier, where K is a state not yet seen. By default, none.
        """
        draw, problem = self.labelled.draws[number], self.labelled.run.problem
        transitions, occupied = draw.transitions, len(draw.parameters)
        path, first = np.empty(offsets[-1], np.int32), first_steps(offsets)
        path[offsets[:-1]] = -1 if before is None else before
        uniforms, step = self.rng.random(len(path)), 0
        if before is not None and before.max() == occupied:
            transitions = self._add_state(transitions, number)
        # A step whose uniform falls in a remainder keeps that uniform while the remainder is split.
        while (step := _walk(path, first, uniforms, transitions, step)) < len(path):
            transitions = self._add_state(transitions, number)
        if (added := len(transitions) - 1 - occupied) == 0:
            return path, draw.parameters
        new = self.family.draw(self.family.no_statistics(problem.rows, added), draw.prior, self.rng)
        return path, np.concatenate([draw.parameters, new])

    def labels(self, number: int, states: int) -> Ints:
        """The common label of each state. New ones count up from the label of a state not yet seen."""
        own = self.labelled.labels[number]
        return np.append(own, self.labelled.decoder.labels - 1 + np.arange(states - len(own)))

    def _add_state(self, transitions: Floats, number: int) -> Floats:
        """Break the next stick off beta and off every row's remainder, and give it a row from the prior."""
        (alpha, gamma, kappa), states = self.concentrations[number].tolist(), len(transitions) - 1
        check_state_count(states + 1, gamma)
        shares = break_stick(states, gamma, self.labelled.run.problem.sampler.prior.truncation, self.rng)
        beta = np.append(transitions[-1, :-1], transitions[-1, -1] * np.array(shares))
        result = np.empty((states + 2, states + 2))
        result[:states, :states], result[-1] = transitions[:-1, :-1], beta
        taken, left = (alpha * beta[-2:]).tolist()
        for source in range(states):
            result[source, -2:] = transitions[source, -1] * np.array(beta_shares(taken, left, self.rng))
        result[states] = [state_balls(0.0, alpha, share, kappa, j == states) for j, share in enumerate(beta)]
        dirichlet_in_place(result[states], self.rng)
        return result


@kernel
def _walk(path: Labels, first: Flags, uniforms: Floats, transitions: Floats, step: int) -> int:
    """Fill the path from `step` until a uniform falls in a remainder, and give the step reached.

    Until it is filled, a first step holds the state before it, or -1 for a draw from beta.
    """
    states = len(transitions) - 1
    while step < len(path):
        source = path[step] if first[step] else path[step - 1]
        left, target = uniforms[step] - transitions[source, 0], 0
        while left >= 0.0 and target < states - 1:
            target += 1
            left -= transitions[source, target]
        # A remainder of 0 takes nothing, even if rounding leaves the row's sum short of the uniform.
        if left >= 0.0 and transitions[source, states] > 0.0:
            break
        path[step] = target
        step += 1
    return step
