"""Recover the states that a `HiddenMarkov` site summed out, for each posterior draw."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import handlers
from numpyro.distributions import Independent, MaskedDistribution

from hdphmm.errors import ModelError
from hdphmm.numpyro.distribution import HiddenMarkov


def sample_paths(
    key: Array,
    model: Callable,
    samples: Mapping[str, Array],
    /,
    *args: Any,
    site: str | None = None,
    **kwargs: Any,
) -> Array:
    """Draw a state path given the data for each posterior draw.

    Parameters
    ----------
    key : JAX random key
    model : callable
        A NumPyro model that observes a `HiddenMarkov` site. It is called with `args` and `kwargs`.
    samples : mapping
        Draws of every latent site along one leading axis, as from ``MCMC.get_samples()``.
    site : str, optional
        Which site to decode, if the model has several.

    Returns
    -------
    (draw, ..., step) integers

    Examples
    --------
    >>> import numpyro, numpyro.distributions as dist
    >>> def model(data):
    ...     means = numpyro.sample("means", dist.Normal(0, 10).expand([2]))
    ...     hmm = HiddenMarkov([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], dist.Normal(means), steps=len(data))
    ...     numpyro.sample("data", hmm, obs=data)
    >>> samples = {"means": jnp.array([[0.0, 9.0], [0.2, 9.1]])}
    >>> sample_paths(jax.random.key(0), model, samples, jnp.array([0.0, 9.0, 9.0])).tolist()
    [[0, 1, 1], [0, 1, 1]]
    """

    def decode(row: tuple) -> Array:
        hmm, value = _observed_site(lambda: model(*args, **kwargs), row[1], site)
        return hmm.sample_path(row[0], value)

    keys = jax.random.split(key, _count_draws(samples))
    return jax.lax.map(decode, (keys, dict(samples)))


def smooth(
    model: Callable, samples: Mapping[str, Array], /, *args: Any, site: str | None = None, **kwargs: Any
) -> Array:
    """The (..., step, state) probabilities given the data, averaged over the posterior draws.

    The arguments are those of `sample_paths`. The average is by state number, so the draws must agree on
    what each number means: use one chain, or identify the states in the model.
    """
    count = _count_draws(samples)
    draws = {name: jnp.asarray(values) for name, values in samples.items()}

    def marginals(index: Array | int) -> Array:
        draw = {name: values[index] for name, values in draws.items()}
        hmm, value = _observed_site(lambda: model(*args, **kwargs), draw, site)
        return hmm.smooth(value)

    zeros = jnp.zeros_like(jax.eval_shape(marginals, 0))
    total = jax.lax.fori_loop(0, count, lambda index, total: total + marginals(index), zeros)
    return total / count


def _count_draws(samples: Mapping[str, Array]) -> int:
    counts = {jnp.shape(values)[:1] for values in samples.values()}
    if len(counts) != 1 or counts & {(), (0,)}:
        shapes = {name: jnp.shape(values) for name, values in samples.items()}
        raise ModelError(
            f"samples must share one leading axis of draws, as MCMC.get_samples() gives, but are {shapes}."
        )
    return counts.pop()[0]


def _observed_site(model: Callable, draw: dict[str, Array], site: str | None) -> tuple[HiddenMarkov, Array]:
    """Run the model at one draw, and return the site's distribution and data."""

    def look_up(message: dict) -> Array | None:
        name = message["name"]
        if message["type"] != "sample":
            return draw.get(name) if message["type"] == "param" else None
        if message["value"] is not None:
            return None
        if name not in draw:
            raise ModelError(
                f"Site {name!r} has no draws in samples and is not observed. "
                "Pass the draws of every latent site, and the model's arguments with the data."
            )
        if draw[name].ndim > len(message["fn"].shape(message["kwargs"]["sample_shape"])):
            raise ModelError(
                f"A draw of {name!r} has shape {draw[name].shape}, not {message['fn'].shape()}. "
                "samples must have one leading axis: use group_by_chain=False."
            )
        return draw[name]

    trace = handlers.trace(handlers.substitute(model, substitute_fn=look_up)).get_trace()
    found = {
        name: (hmm, message["value"])
        for name, message in trace.items()
        if message["type"] == "sample" and (hmm := _unwrap(message["fn"])) is not None
    }
    if site is None and len(found) == 1:
        site = next(iter(found))
    if site not in found:
        raise ModelError(f"The model's HiddenMarkov sites are {list(found)}; site={site!r} picks none.")
    return found[site]


def _unwrap(distribution: Any) -> HiddenMarkov | None:
    """See through ``to_event`` and ``mask``. A sequence that is masked out counts as unobserved."""
    if not isinstance(distribution, Independent | MaskedDistribution):
        return distribution if isinstance(distribution, HiddenMarkov) else None
    hmm = _unwrap(distribution.base_dist)
    if hmm is not None and isinstance(distribution, MaskedDistribution):
        hmm, kept = copy(hmm), jnp.asarray(distribution._mask)
        kept = kept.reshape(kept.shape + (1,) * (distribution.event_dim - hmm.event_dim + 1))
        hmm.observed = kept & (jnp.ones(hmm.event_shape[0], bool) if hmm.observed is None else hmm.observed)
    return hmm
