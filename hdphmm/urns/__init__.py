"""Urn schemes, their predictive rules and their probabilities.

Every process has `sample(n, seed=)`, `predict(history)` and `log_prob(history)`. Those that mix over a
random measure or transition matrix draw it, before or after data, with `sample_limit(history, seed=)`.
"""

from hdphmm.urns.beta_stacy import BetaStacy, Lifetime
from hdphmm.urns.buffet import Features, IndianBuffet, Menu, NextCustomer
from hdphmm.urns.chains import MarkovChain, RandomChain
from hdphmm.urns.colours import Blend, Colours
from hdphmm.urns.dirichlet import DirichletProcess
from hdphmm.urns.hierarchical import HierarchicalHoppeRUP, OracleTrace
from hdphmm.urns.hoppe import ChineseRestaurant, ColouredHoppeUrn, HoppeUrn, PolyaUrn
from hdphmm.urns.paths import blocks, equivalent, successors, transition_counts
from hdphmm.urns.reinforced import RUP, HoppeRUP, transition_posterior
from hdphmm.urns.sticks import StickBreaking

__all__ = [
    "RUP",
    "BetaStacy",
    "Blend",
    "ChineseRestaurant",
    "ColouredHoppeUrn",
    "Colours",
    "DirichletProcess",
    "Features",
    "HierarchicalHoppeRUP",
    "HoppeRUP",
    "HoppeUrn",
    "IndianBuffet",
    "Lifetime",
    "MarkovChain",
    "Menu",
    "NextCustomer",
    "OracleTrace",
    "PolyaUrn",
    "RandomChain",
    "StickBreaking",
    "blocks",
    "equivalent",
    "successors",
    "transition_counts",
    "transition_posterior",
]
