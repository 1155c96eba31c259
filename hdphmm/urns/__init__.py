"""Urn schemes, their predictive rules and their probabilities."""
