"""A saved fit as a `Posterior`."""

from typing import Any

from hdphmm.data.reading import FilePath
from hdphmm.posterior import storage
from hdphmm.posterior.result import Posterior


def load(path: FilePath, /, **functions: Any) -> Posterior:
    """Read a posterior that `Posterior.save` wrote, or a checkpoint. Nothing in the file is run as code.

    `functions` gives again what a file cannot hold: a hyperprior that is a function or a distribution object
    (`alpha=`, `gamma=`, `kappa=`), or a NumPyro model (`model=`). Whatever does not need them works without.

    Examples
    --------
    >>> import hdphmm, tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = f"{folder.name}/fit.nc"
    >>> hdphmm.HDPHMM().fit([0.1, 0.3, 9.2, 9.0], draws=5, seed=0, progress=False).save(path)
    >>> load(path).resume(draws=10, progress=False).n_states.shape
    (4, 15)
    >>> folder.cleanup()
    """
    return Posterior(*storage.load(storage.as_path(path), functions))
