"""Importing this package registers every converter."""

from tensorkiln.frontends.pytorch.operators import (  # noqa: F401
    complex_numbers,
    control,
    creation,
    indexing,
    movement,
    pointwise,
    products,
    quantisation,
    random,
    reductions,
    resizing,
    selection,
    vision,
    windows,
)
