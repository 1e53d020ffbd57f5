"""Importing this package registers every converter.

Where ONNX has an operator of the same meaning, its converter does the work.
"""

from tensorkiln.frontends.tflite.operators import (  # noqa: F401
    activations,
    arithmetic,
    control,
    convolution,
    detection,
    indexing,
    pooling,
    products,
    recurrent,
    reductions,
    resize,
    shapes,
    slices,
)
