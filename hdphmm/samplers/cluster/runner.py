"""The runner of a fit on a cluster, which only decides where each job runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from distributed import Client

from hdphmm.data.remote import held_by, placing_errors
from hdphmm.errors import ModelError
from hdphmm.samplers.cluster.residents import thread_addresses
from hdphmm.samplers.cluster.spread import SpreadChains, why_whole
from hdphmm.samplers.cluster.whole import WholeChains
from hdphmm.samplers.run import Chain, Problem, Run
from hdphmm.samplers.runner import Runner
from hdphmm.samplers.shard import SPAN

LEAST_SPREAD = 1_000_000
"""The steps from which a path step outlasts a trip to the workers by enough to be worth sharing out."""

_ROUND_SECONDS = 2.0
_BYTES_PER_SECOND = 1e7  # Of a round. Latent variables then travel for a fifth of it, at a gigabit a second.


class ClusterRunner(Runner):
    """A `Runner` whose threads wait for a cluster's. It uses the first `workers` of them, or all.

    Long data are spread over them if there are at least two for each chain, or if the workers read the data.
    Otherwise each runs whole chains.
    """

    def __init__(
        self, client: Client, problem: Problem, chains: int, sweeps: int, workers: int | None, progress: bool
    ) -> None:
        addresses = thread_addresses(client)[:workers]
        super().__init__(problem, chains, sweeps, min(chains, len(addresses)), progress)
        steps, remote, obstacle = len(problem.data), held_by(client, problem.data), why_whole(problem)
        pays = len(addresses) >= 2 * chains and steps >= LEAST_SPREAD
        large = remote is not None and len(remote.windows) > 1
        self._layout: SpreadChains | WholeChains
        if obstacle is None and steps > SPAN * problem.block and (pays or large):
            self._layout = SpreadChains(client, problem, addresses, self._team)
        else:
            self._layout, self._at_once = WholeChains(client, problem, addresses[:chains]), self._team.size
        _require_room(client, problem, self._layout, obstacle)

    def __exit__(self, *error: object) -> None:
        self._layout.close()
        super().__exit__(*error)

    def call(self, job: Callable[..., Any], problem: Problem, *arguments: Any) -> Any:
        with placing_errors(problem.data):
            return self._layout.call(job, problem, *arguments)

    def advance(self, problem: Problem, chain: Chain, draws: int, thin: int, stride: int | None) -> Chain:
        """The draws so far stay here. Of their trace, a worker needs only its length modulo the stride."""
        held = len(chain.trace) - len(chain.trace) % (stride or 1)
        light = replace(chain, trace=chain.trace[held:], stored=())
        later = super().advance(problem, light, draws, thin, stride)
        trace = np.concatenate([chain.trace[:held], later.trace])
        return replace(later, trace=trace, stored=chain.stored + later.stored)

    def round_seconds(self, run: Run) -> float:
        latent = sum(chain.rows.nbytes for chain in run.chains if isinstance(chain.rows, np.ndarray))
        return _ROUND_SECONDS + latent / _BYTES_PER_SECOND


def _require_room(
    client: Client, problem: Problem, layout: SpreadChains | WholeChains, obstacle: str | None
) -> None:
    """Refuse a fit if no worker may hold its values and their encoding, which is at least as large."""
    limits = [own["memory_limit"] or np.inf for own in client.scheduler_info()["workers"].values()]
    workers = len(set(layout.addresses)) if isinstance(layout, SpreadChains) else 1
    if (needed := 16 * len(problem.data) * len(problem.data.columns) / workers) > (
        limit := max(limits, default=np.inf)
    ):
        advice = (
            f"Each holds all the data, because chains with {obstacle} cannot be spread."
            if obstacle
            else "Add workers."
        )
        sizes = f"{needed / 1e9:.3g} GB on a worker, and their limit is {limit / 1e9:.3g} GB"
        raise ModelError(f"This fit needs at least {sizes}. {advice}")
