"""The primitives, each with a type rule and a NumPy meaning, and functions that apply them."""

from tensorkiln.ops.composites import layer_norm, log_softmax, mean, softmax
from tensorkiln.ops.contractions import (
    BatchMatmul,
    Dense,
    Pack,
    PackedDense,
    batch_matmul,
    dense,
)
from tensorkiln.ops.fused import Fused
from tensorkiln.ops.indexing import Gather, gather
from tensorkiln.ops.movement import (
    Broadcast,
    Concat,
    Reshape,
    Slice,
    Transpose,
    View,
    broadcast,
    concat,
    move_axis,
    reshape,
    slice_axis,
    transpose,
)
from tensorkiln.ops.pointwise import Cast, Map, cast, compute, full
from tensorkiln.ops.reductions import (
    ArgReduce,
    Cumulate,
    Reduce,
    arg_reduce,
    cumulate,
    reduce,
    reduces_rows,
)
from tensorkiln.ops.sizes import Assume, Dims, Iota, assume, dims, iota
from tensorkiln.ops.values import constant, contents, is_known, literal

__all__ = [
    "ArgReduce",
    "Assume",
    "BatchMatmul",
    "Broadcast",
    "Cast",
    "Concat",
    "Cumulate",
    "Dense",
    "Dims",
    "Fused",
    "Gather",
    "Iota",
    "Map",
    "Pack",
    "PackedDense",
    "Reduce",
    "Reshape",
    "Slice",
    "Transpose",
    "View",
    "arg_reduce",
    "assume",
    "batch_matmul",
    "broadcast",
    "cast",
    "compute",
    "concat",
    "constant",
    "contents",
    "cumulate",
    "dense",
    "dims",
    "full",
    "gather",
    "iota",
    "is_known",
    "layer_norm",
    "literal",
    "log_softmax",
    "mean",
    "move_axis",
    "reduce",
    "reduces_rows",
    "reshape",
    "slice_axis",
    "softmax",
    "transpose",
]
