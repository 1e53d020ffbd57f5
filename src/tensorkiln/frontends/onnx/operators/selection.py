"""Operators that pick elements by their values, so that data decides an order or a size."""

from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.shared.selection import (
    compress,
    nonzero,
    top_k,
    top_k_by_attribute,
    unique,
)

converts("NonZero")(nonzero)
converts("Compress")(compress)
converts("TopK", since=10)(top_k)
converts("TopK")(top_k_by_attribute)
converts("Unique")(unique)
