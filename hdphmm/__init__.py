"""Find the hidden regimes of a time series without being told how many there are.

Start with `HDPHMM`. Each name is imported when it is first used, so that a command starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hdphmm.version import __version__ as __version__

if TYPE_CHECKING:
    from hdphmm import urns as urns
    from hdphmm.diarization import diarize as diarize
    from hdphmm.dp_mixture import DPMixture as DPMixture
    from hdphmm.errors import DataError as DataError
    from hdphmm.errors import FitWarning as FitWarning
    from hdphmm.errors import HDPHMMError as HDPHMMError
    from hdphmm.errors import ModelError as ModelError
    from hdphmm.model import HDPHMM as HDPHMM
    from hdphmm.models.emissions import AutoRegressive as AutoRegressive
    from hdphmm.models.emissions import Categorical as Categorical
    from hdphmm.models.emissions import Gaussian as Gaussian
    from hdphmm.models.emissions import Independent as Independent
    from hdphmm.models.emissions import Mixture as Mixture
    from hdphmm.models.emissions import Poisson as Poisson
    from hdphmm.models.emissions import StudentT as StudentT
    from hdphmm.models.hyperpriors import Gamma as Gamma
    from hdphmm.models.hyperpriors import LogNormal as LogNormal
    from hdphmm.numpyro.emission import NumPyroEmission as NumPyroEmission
    from hdphmm.posterior.loading import load as load
    from hdphmm.posterior.result import Posterior as Posterior

_HOMES = {
    "AutoRegressive": "models.emissions",
    "Categorical": "models.emissions",
    "DPMixture": "dp_mixture",
    "DataError": "errors",
    "FitWarning": "errors",
    "Gamma": "models.hyperpriors",
    "Gaussian": "models.emissions",
    "HDPHMM": "model",
    "HDPHMMError": "errors",
    "Independent": "models.emissions",
    "LogNormal": "models.hyperpriors",
    "Mixture": "models.emissions",
    "ModelError": "errors",
    "NumPyroEmission": "numpyro.emission",
    "Poisson": "models.emissions",
    "Posterior": "posterior.result",
    "StudentT": "models.emissions",
    "load": "posterior.loading",
    "diarize": "diarization",
}
_SUBPACKAGES = ("data", "diarization", "numpyro", "urns")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"hdphmm.{name}")
    if name in _HOMES:
        return getattr(import_module(f"hdphmm.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'hdphmm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_SUBPACKAGES]
