"""Measures the choices that kernels have, and keeps the best in a database."""

from tensorkiln.tuning.tuner import tune

__all__ = ["tune"]
