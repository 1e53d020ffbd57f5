"""The primitives, each with a type rule and a NumPy meaning, and functions that apply them."""

from tensorkiln.ops.bits import Reinterpret, bitcast
from tensorkiln.ops.blocks import BlockDense, Blocked, BlockRows
from tensorkiln.ops.cache import Append, Cache, Continue, Held
from tensorkiln.ops.composites import layer_norm, log_softmax, mean, softmax
from tensorkiln.ops.contractions import (
    BatchMatmul,
    Dense,
    batch_matmul,
    dense,
)
from tensorkiln.ops.control import Cond, Loop
from tensorkiln.ops.convolution import (
    Conv,
    ConvTranspose,
    IntegerConv,
    conv,
    conv_transpose,
)
from tensorkiln.ops.deferred import are_fixed, deferred
from tensorkiln.ops.external import CCode, Extern, Foreign, Handle
from tensorkiln.ops.fused import Fused
from tensorkiln.ops.indexing import Gather, Sample, Scatter, gather, scatter
from tensorkiln.ops.layers import Attention, Norm, Softmax
from tensorkiln.ops.looking import behind_views, through_views, unreshaped
from tensorkiln.ops.movement import (
    Broadcast,
    Concat,
    Insert,
    Reshape,
    Slice,
    Stretch,
    Transpose,
    View,
    broadcast,
    concat,
    move_axis,
    reshape,
    slice_axis,
    stretch,
    transpose,
)
from tensorkiln.ops.padding import Extend, Pad, pad
from tensorkiln.ops.pointwise import Cast, CheckedHalf, Demote, Lower, Map, cast, compute, full
from tensorkiln.ops.quantisation import Dequantise, centred, quantise
from tensorkiln.ops.random import normal, uniform
from tensorkiln.ops.reductions import (
    ArgReduce,
    Cumulate,
    Reduce,
    arg_reduce,
    cumulate,
    reduce,
    reduces_columns,
    reduces_rows,
)
from tensorkiln.ops.selection import Compact, Sort, Suppress, ranks
from tensorkiln.ops.sizes import Assume, Bind, Dims, Draw, Iota, assume, dims, iota, size
from tensorkiln.ops.sliding import Pool, Sliding, Windowed, pool
from tensorkiln.ops.state import Recall, Remember
from tensorkiln.ops.trees import Forest
from tensorkiln.ops.values import constant, contents, is_known, literal

__all__ = [
    "Append",
    "ArgReduce",
    "Assume",
    "Attention",
    "BatchMatmul",
    "Bind",
    "BlockDense",
    "BlockRows",
    "Blocked",
    "Broadcast",
    "CCode",
    "Cache",
    "Cast",
    "CheckedHalf",
    "Compact",
    "Concat",
    "Cond",
    "Continue",
    "Conv",
    "ConvTranspose",
    "Cumulate",
    "Demote",
    "Dense",
    "Dequantise",
    "Dims",
    "Draw",
    "Extend",
    "Extern",
    "Foreign",
    "Forest",
    "Fused",
    "Gather",
    "Handle",
    "Held",
    "Insert",
    "IntegerConv",
    "Iota",
    "Loop",
    "Lower",
    "Map",
    "Norm",
    "Pad",
    "Pool",
    "Recall",
    "Reduce",
    "Reinterpret",
    "Remember",
    "Reshape",
    "Sample",
    "Scatter",
    "Slice",
    "Sliding",
    "Softmax",
    "Sort",
    "Stretch",
    "Suppress",
    "Transpose",
    "View",
    "Windowed",
    "are_fixed",
    "arg_reduce",
    "assume",
    "batch_matmul",
    "behind_views",
    "bitcast",
    "broadcast",
    "cast",
    "centred",
    "compute",
    "concat",
    "constant",
    "contents",
    "conv",
    "conv_transpose",
    "cumulate",
    "deferred",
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
    "normal",
    "pad",
    "pool",
    "quantise",
    "ranks",
    "reduce",
    "reduces_columns",
    "reduces_rows",
    "reshape",
    "scatter",
    "size",
    "slice_axis",
    "softmax",
    "stretch",
    "through_views",
    "transpose",
    "uniform",
    "unreshaped",
]
