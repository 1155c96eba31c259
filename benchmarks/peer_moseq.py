"""Runs in jax-moseq's own interpreter: python peer_moseq.py DATA.npy SWEEPS SEED OUT.npz

The sticky weak limit of AR(1) emissions at 20 states, with one host core. Compilation is not timed.
If MOSEQ_DEVICE names a JAX device, such as gpu:0, it runs there. The series is then cut into sequences of
about 10,000 steps, as they are all that jax-moseq runs side by side.
"""

import os
import sys
import time

import numpy as np

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

import jax  # noqa: E402

jax.config.update("jax_enable_x64", True)

from jax_moseq.models import arhmm  # noqa: E402

values, sweeps, seed, out = np.load(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
device = os.environ.get("MOSEQ_DEVICE")
platform, _, number = (device or "cpu").partition(":")
jax.config.update("jax_default_device", jax.devices(platform)[int(number or 0)])
pieces = max(len(values) // 10_000, 1) if device else 1
values = values[: len(values) // pieces * pieces].reshape(pieces, -1, values.shape[1])
data = {"x": jax.numpy.asarray(values), "mask": jax.numpy.ones(values.shape[:2])}
model = arhmm.init_model(
    data,
    seed=jax.random.PRNGKey(seed),
    trans_hypparams={"num_states": 20, "alpha": 6.0, "gamma": 6.0, "kappa": 50.0},
    ar_hypparams={"latent_dim": values.shape[2], "nlags": 1, "S_0_scale": 1.0, "K_0_scale": 10.0},
)
for count in (3, sweeps):
    began, wall = time.process_time(), time.perf_counter()
    for _ in range(count):
        model = jax.block_until_ready(arhmm.resample_model(data, **model))
np.savez(out, seconds=time.process_time() - began, wall=time.perf_counter() - wall)
