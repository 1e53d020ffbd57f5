"""What dense products, convolutions and batched products have in common."""

from tensorkiln import ops
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, product, provably_le

PRODUCTS = ops.Dense, ops.Conv, ops.ConvTranspose, ops.BatchMatmul
_SHALLOW = 7


def depth_of(value: Value) -> Dim:
    left, right = value.operands
    return product(right.shape[:-2]) if isinstance(value.op, ops.Windowed) else left.shape[-1]


def rows_of(value: Value) -> Dim:
    """Those that share a right operand."""
    return value.shape[-2] if isinstance(value.op, ops.BatchMatmul) else product(value.shape[:-1])


def is_deep(value: Value) -> bool:
    """A shallow product gains nothing from fewer bits, and often holds positions or coordinates."""
    return not provably_le(depth_of(value), _SHALLOW)


def is_depthwise(value: Value) -> bool:
    """Whether it is a convolution in which each channel is a group."""
    shape = value.operands[1].shape
    return isinstance(value.op, ops.Conv) and shape[-3] == 1 and shape[-2] != 1


def as_convolution(value: Value) -> tuple[tuple[ops.Sliding, ...], Value, Value]:
    """The axes, the data and the weights. A dense product has one image, of one line."""
    x, weight = value.operands
    if isinstance(value.op, ops.Conv):
        return value.op.axes, x, weight
    depth, columns = weight.shape
    rows = ops.reshape(x, (1, *x.shape))
    return (ops.Sliding(1, x.shape[0]),), rows, ops.reshape(weight, (1, depth, 1, columns))
