"""Loads and calls compiled models. It needs NumPy and nothing of the compiler."""

from tensorkiln.runtime.model import Model, load

__all__ = ["Model", "load"]
