"""Importing this package registers every converter."""

from tensorkiln.frontends.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    control,
    convolution,
    creation,
    indexing,
    norms,
    pooling,
    products,
    random,
    recurrent,
    reductions,
    resize,
    selection,
    shapes,
)
