"""The runner of a fit on a cluster, which only decides where each job runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from distributed import Client

from hdphmm.samplers.cluster.residents import thread_addresses
from hdphmm.samplers.cluster.spread import SpreadChains, can_spread
from hdphmm.samplers.cluster.whole import WholeChains
from hdphmm.samplers.run import Chain, Problem, Run
from hdphmm.samplers.runner import Runner

LEAST_SPREAD = 1_000_000
"""The steps from which a path step outlasts a trip to the workers by enough to be worth sharing out."""

_ROUND_SECONDS = 2.0
_BYTES_PER_SECOND = 1e7  # Of a round. Latent variables then travel for a fifth of it, at a gigabit a second.


class ClusterRunner(Runner):
    """A `Runner` whose threads wait for a cluster's. It uses the first `workers` of them, or all.

    Long data are spread over them if there are at least two for each chain. Otherwise each runs whole chains.
    """

    def __init__(
        self, client: Client, problem: Problem, chains: int, sweeps: int, workers: int | None, progress: bool
    ) -> None:
        addresses = thread_addresses(client)[:workers]
        super().__init__(problem, chains, sweeps, min(chains, len(addresses)), progress)
        self._at_once = self._team.size
        self._layout: SpreadChains | WholeChains
        if can_spread(problem) and len(addresses) >= 2 * chains and len(problem.data) >= LEAST_SPREAD:
            self._layout = SpreadChains(client, problem, addresses, self._team)
        else:
            self._layout = WholeChains(client, problem, addresses[:chains])

    def __exit__(self, *error: object) -> None:
        self._layout.residents.close()
        super().__exit__(*error)

    def call(self, job: Callable[..., Any], problem: Problem, *arguments: Any) -> Any:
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
