"""Narrow types at import. Operators compute in wide ones, and only a cast has to round."""

from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.base.dtypes import FLOAT32, FLOAT64, INT32, DType, is_integer
from tensorkiln.graph import Value, apply
from tensorkiln.ops import compute


def widened(x: Value) -> Value:
    if not narrow.is_narrow(x.dtype):
        return x
    return x.operands[0] if isinstance(x.op, ops.Demote) else ops.cast(x, narrow.wide(x.dtype))


def demoted(x: Value, dtype: DType) -> Value:
    """As the result of an operator whose type is `dtype`."""
    x = ops.cast(x, narrow.wide(dtype))
    return apply(ops.Demote(dtype), x) if narrow.is_narrow(dtype) else x


def converted(x: Value, to: DType) -> Value:
    """Rounds once."""
    if x.dtype == to:
        return x
    x = widened(x)
    is_finer = x.dtype == FLOAT64 or (is_integer(x.dtype) and x.dtype.itemsize > 2)
    if is_finer and narrow.is_narrow(to) and narrow.wide(to) == FLOAT32:
        x = _rounded_to_odd(ops.cast(x, FLOAT64))
    return ops.cast(x, to)


def _rounded_to_odd(x: Value) -> Value:
    """The float32 that a second rounding takes to where one rounding would have."""
    near = ops.cast(x, FLOAT32)
    size, rounded = (compute("abs", each) for each in (x, ops.cast(near, FLOAT64)))
    above, below = (
        ops.cast(compute("less", *pair), INT32) for pair in ((size, rounded), (rounded, size))
    )
    towards_zero = compute("sub", compute("to_bits", near), above)
    return compute("from_bits", compute("bit_or", towards_zero, compute("bit_or", above, below)))
