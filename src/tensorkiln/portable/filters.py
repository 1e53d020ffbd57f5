"""Tells weights that were designed from weights that were trained.

A model may count on the exact results of a designed filter: it compares a count with 9, or a
dilated mask with 0. No rewrite that changes roundings may touch those. Each test takes weights as a
matrix with a column for each output.
"""

import numpy as np

from tensorkiln.base.dtypes import Array

_GRID_BITS = 8
_SAMPLED_ROWS = 32
_NEGLIGIBLE = 1e-3
"""Of the largest weight. Training leaves some filters all but dead, and those round to anything."""
_MOST_ZEROS = 0.25


def sums_exactly(filters: Array) -> bool:
    """Whether some filter is small whole numbers, up to a power of two: ones, or Sobel's."""
    if not _are_on_a_grid(filters[:_SAMPLED_ROWS]).any():
        return False
    return bool(_are_on_a_grid(filters[:, _are_alive(filters)]).any())


def has_holes(filters: Array, taps: int) -> bool:
    """Whether some filter leaves out a tap, as a cross does, or a large share of its inputs."""
    are_zero = (filters == 0)[:, _are_alive(filters)]
    lacks_a_tap = are_zero.reshape(taps, len(filters) // taps, -1).all(1).any()
    return bool(lacks_a_tap or (are_zero.mean(0) > _MOST_ZEROS).any())


def _are_alive(filters: Array) -> Array:
    peaks = np.abs(filters).max(0, initial=0)
    return np.asarray(peaks > _NEGLIGIBLE * peaks.max(initial=0))


def _are_on_a_grid(filters: Array) -> Array:
    _, exponents = np.frexp(np.abs(filters).max(0, initial=0))
    steps = np.ldexp(filters, _GRID_BITS - exponents)
    return np.asarray((steps == np.rint(steps)).all(0))
