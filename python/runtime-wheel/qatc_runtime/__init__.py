"""Runs .qatc files on NumPy arrays. It is `load`, `Model` and `Error` of the whole qatc package."""

from ._bundle import Error
from ._runtime import Model, load, version

__version__ = version()
__all__ = ["Error", "Model", "load"]
