"""Emission families: a file each, behind the interface in `family`."""

from hdphmm.models.emissions.categorical import Categorical
from hdphmm.models.emissions.family import Emission, Family
from hdphmm.models.emissions.gaussian import AutoRegressive, Gaussian
from hdphmm.models.emissions.independent import Independent
from hdphmm.models.emissions.mixture import Mixture
from hdphmm.models.emissions.poisson import Poisson
from hdphmm.models.emissions.student import StudentT

__all__ = [
    "AutoRegressive",
    "Categorical",
    "Emission",
    "Family",
    "Gaussian",
    "Independent",
    "Mixture",
    "Poisson",
    "StudentT",
]
