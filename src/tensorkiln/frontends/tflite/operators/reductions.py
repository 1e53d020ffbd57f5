"""Reductions and norms."""

from functools import partial, reduce

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, INT32, INT64, UINT8, is_integer
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import known_ints, known_number, wrap_axis
from tensorkiln.frontends.formula import Term, call, number
from tensorkiln.frontends.shared import reductions as shared
from tensorkiln.frontends.tflite.fixed_point import inverse_root
from tensorkiln.frontends.tflite.operators.arithmetic import require_bytes, skipping_nan
from tensorkiln.frontends.tflite.quantisation import (
    Format,
    Tensor,
    as_fixed_point,
    limited,
    rescale,
    rescale_by,
)
from tensorkiln.frontends.tflite.registry import computes, converts, moves
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Dim, maximum, product

_MOST_NEIGHBOURS = 512


def _reduced(combine: str, x: Value, axes: Value, keep_dims: bool) -> tuple[Value, Dim]:
    """The result, and how many elements went into each of its own."""
    chosen = {wrap_axis(axis, x.rank) for axis in known_ints(axes, "the axes")} if x.rank else set()
    result = ops.reduce(combine, x, chosen)
    kept = (size for axis, size in enumerate(result.shape) if keep_dims or axis not in chosen)
    return ops.reshape(result, kept), product(x.shape[axis] for axis in chosen)


def plain(combine: str, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    return _reduced(combine, skipping_nan(combine, x), axes, keep_dims)[0]


moves("REDUCE_MAX", "REDUCE_ANY")(partial(plain, "max"))
moves("REDUCE_MIN", "REDUCE_ALL")(partial(plain, "min"))
computes("REDUCE_PROD")(partial(plain, "mul"))


@converts("SUM")
def total(x: Tensor, axes: Tensor, *, keep_dims: bool = False, out: Format) -> Value:
    if not x.is_quantised:
        return plain("add", x.value, axes.value, keep_dims=keep_dims)
    sums = plain("add", x.centred(), axes.value, keep_dims=keep_dims)
    return out.finished(rescale(sums, float(x.scale) / float(out.scale)))


@converts("MEAN")
def mean(x: Tensor, axes: Tensor, *, keep_dims: bool = False, out: Format) -> Value:
    """The mean of no integers is zero."""
    if x.is_quantised:
        sums, count = _reduced("add", x.centred(), axes.value, keep_dims)
        return out.finished(_shared(sums, float(x.scale) / float(out.scale), maximum(count, 1)))
    if is_integer(x.dtype):
        sums, count = _reduced("add", ops.cast(x.value, INT64), axes.value, keep_dims)
        return ops.cast(compute("div", sums, maximum(count, 1)), x.dtype)
    return compute("div", *_reduced("add", x.value, axes.value, keep_dims))


def _shared(sums: Value, factor: float, count: Dim) -> Value:
    """Times `factor / count`. The multiplier is first given the bits that the division takes."""
    multiplier, shift = map(int, as_fixed_point(factor))
    if isinstance(count, int):
        spare = min(count.bit_length() - 1, 32, 31 + shift)
        return rescale_by(sums, (multiplier << spare) // count, shift - spare)
    bits = call("min", 31 - call("leading_zeros", number(count, INT32)), 31 + shift)
    share = (call("shift_left", multiplier, bits.to(INT64)) / count).to(INT32)
    scaled = call("mul_high", call("shift_left", sums, call("max", shift - bits, 0)), share)
    return call("shift_rounding", scaled, call("max", bits - shift, 0)).value


def arg_reduce(extreme: str, x: Value, axis: Value, *, output_type: int = 0) -> Value:
    numbers = ops.cast(x, UINT8) if x.dtype == BOOL else skipping_nan(extreme, x)
    return shared.arg_reduce(extreme, numbers, axis=int(known_number(axis, "the axis")), keepdims=0)


moves("ARG_MAX")(partial(arg_reduce, "max"))
moves("ARG_MIN")(partial(arg_reduce, "min"))
computes("CUMSUM")(partial(shared.cumulative, "add"))


@converts("L2_NORMALIZATION")
def l2_normalization(x: Tensor, *, fused_activation_function: int = 0, out: Format) -> Value:
    """A quantised result is in 128ths."""
    require(x.value.rank, "it needs an axis")
    data = Term(x.centred() if x.is_quantised else x.value)
    squares = (data * data).reduce("add", -1)
    if not x.is_quantised:
        unit = data / call("max", call("sqrt", squares), 1e-6)
        return limited(unit.value, fused_activation_function)
    require_bytes(x)
    multiplier, places = inverse_root(squares.value)
    left = 7 if x.dtype == UINT8 else call("max", 7 - places, 0)
    scaled = call("mul_high", call("shift_left", data, left), multiplier)
    steps = call("shift_rounding", scaled, places - 7 + left)
    return out.saturated((steps + 128 * (x.dtype == UINT8)).value)


@computes("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(
    x: Value, *, radius: int, bias: float, alpha: float, beta: float
) -> Value:
    require(0 <= radius <= _MOST_NEIGHBOURS, f"the radius is {radius}")
    last = wrap_axis(-1, x.rank)
    squares = ops.pad(compute("mul", x, x), last, radius, radius, ops.constant(0, x.dtype))
    near = (ops.slice_axis(squares, last, at, x.shape[last]) for at in range(2 * radius + 1))
    base = compute("add", compute("mul", reduce(partial(compute, "add"), near), alpha), bias)
    return compute("mul", x, compute("pow", base, -beta))
