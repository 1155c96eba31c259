"""Hidden Markov models inside your own NumPyro models. Importing this package imports JAX and NumPyro."""

from hdphmm.numpyro.distribution import HiddenMarkov
from hdphmm.numpyro.paths import sample_paths, smooth
from hdphmm.numpyro.prior import sticky_hdp

__all__ = ["HiddenMarkov", "sample_paths", "smooth", "sticky_hdp"]
