"""Emission families, behind the interface in `family`. `poisson` is the shortest to read.

counts and symbols       poisson, categorical
linear-Gaussian          gaussian (the user's settings), linear_gaussian, shared_covariance
  rows and prior         regression_rows, gaussian_prior, units
  algebra                gram, gram_table
  missing values         incomplete, gaps, gap_densities, gap_draws, gap_posterior
built on other families  extension; student; mixture, mixture_search; independent, part_table
"""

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
