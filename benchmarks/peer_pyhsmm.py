"""Runs in pyhsmm's own interpreter: python peer_pyhsmm.py DATA.npy SWEEPS SEED OUT.npz [PATH.npy]

The sticky weak limit at 20 states, with alpha = gamma = 6 and kappa = 50. Only the sweeps are timed.
"""

import sys
import time

import numpy as np
import pyhsmm

data, sweeps, seed, out = np.load(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
np.random.seed(seed)  # noqa: NPY002  (pyhsmm draws from the global generator)
size = data.shape[1]
prior = {"mu_0": data.mean(axis=0), "sigma_0": np.eye(size), "kappa_0": 0.1, "nu_0": size + 2}
model = pyhsmm.models.WeakLimitStickyHDPHMM(
    kappa=50.0,
    alpha=6.0,
    gamma=6.0,
    init_state_concentration=1.0,
    obs_distns=[pyhsmm.distributions.Gaussian(**prior) for _ in range(20)],
)
model.add_data(data, stateseq=np.load(sys.argv[5]) if len(sys.argv) > 5 else None)
seconds, switches, largest, evidence = 0.0, [], [], []
for _ in range(sweeps):
    began = time.process_time()
    model.resample_model()
    seconds += time.process_time() - began
    sizes = np.bincount(model.stateseqs[0])
    switches.append(np.count_nonzero(np.diff(model.stateseqs[0])))
    largest.append(sizes.max())
    evidence.append(model.log_likelihood() if len(sys.argv) > 5 else 0.0)
np.savez(out, seconds=seconds, n_switches=switches, largest_share=largest, log_joint=evidence)
