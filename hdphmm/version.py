"""The release. It has a module of its own, so that saved files can name it without importing the front doors."""

__version__ = "0.1.0"
