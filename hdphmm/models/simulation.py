"""Series drawn from the prior."""

from typing import Any, NamedTuple

import numpy as np

from hdphmm.arrays import Floats, Ints, Labels
from hdphmm.models.emissions.family import Family
from hdphmm.models.transitions import NAMES, TransitionPrior
from hdphmm.urns import HierarchicalHoppeRUP


class Simulation(NamedTuple):
    """A draw from the prior predictive distribution.

    Attributes
    ----------
    data : array
        The observations, a row per step.
    states : array
        The path, with labels in order of first appearance.
    parameters : dict
        alpha, gamma and kappa, and an array over the states for each emission parameter.
    """

    data: Any
    states: Any
    parameters: dict[str, Any]
