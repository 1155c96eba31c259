"""Urn schemes, their predictive rules and their probabilities."""

from hdphmm.urns.hierarchical import HierarchicalHoppeRUP

__all__ = ["HierarchicalHoppeRUP"]
