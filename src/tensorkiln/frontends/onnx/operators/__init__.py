"""Importing this package registers every converter."""

from tensorkiln.frontends.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    creation,
    indexing,
    products,
    reductions,
    shapes,
)
