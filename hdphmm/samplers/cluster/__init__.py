"""Fits on a Dask cluster. Importing this package imports Dask."""

from hdphmm.samplers.cluster.runner import ClusterRunner

__all__ = ["ClusterRunner"]
