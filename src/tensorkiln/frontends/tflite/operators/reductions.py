"""Reductions and norms."""

from functools import partial, reduce

from tensorkiln import ops
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import known_ints, known_number, wrap_axis
from tensorkiln.frontends.onnx.operators import reductions as onnx
from tensorkiln.frontends.tflite.operators.arithmetic import require_bytes
from tensorkiln.frontends.tflite.quantisation import (
    Format,
    Tensor,
    activated,
    as_fixed_point,
    rescale_by,
)
from tensorkiln.frontends.tflite.registry import computes, converts, moves
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Dim, product

_MOST_NEIGHBOURS = 512


def _reduced(combine: str, x: Value, axes: Value, keep_dims: bool) -> tuple[Value, Dim]:
    """The result, and how many elements went into each of its own."""
    chosen = {wrap_axis(axis, x.rank) for axis in known_ints(axes, "the axes")} if x.rank else set()
    result = ops.reduce(combine, x, chosen)
    kept = (size for axis, size in enumerate(result.shape) if keep_dims or axis not in chosen)
    return ops.reshape(result, kept), product(x.shape[axis] for axis in chosen)


def plain(combine: str, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    return _reduced(combine, x, axes, keep_dims)[0]


moves("REDUCE_MAX", "REDUCE_ANY")(partial(plain, "max"))
moves("REDUCE_MIN", "REDUCE_ALL")(partial(plain, "min"))
computes("REDUCE_PROD")(partial(plain, "mul"))


def total(
    averages: bool, x: Tensor, axes: Tensor, *, keep_dims: bool = False, out: Format
) -> Value:
    sums, count = _reduced("add", x.centred() if x.is_quantised else x.value, axes.value, keep_dims)
    if not x.is_quantised:
        return compute("div", sums, count) if averages else sums
    require_bytes(x)
    multiplier, shift = map(int, as_fixed_point(float(x.scale) / float(out.scale)))
    if averages:
        if not (isinstance(count, int) and count):
            raise UnsupportedError(
                f"a quantised mean needs a fixed count, not {count}. Fix it with `dims`."
            )
        spare = min(count.bit_length() - 1, 32, 31 + shift)
        multiplier, shift = (multiplier << spare) // count, shift - spare
    return out.finished(rescale_by(sums, multiplier, shift))


converts("SUM")(partial(total, False))
converts("MEAN")(partial(total, True))


def arg_reduce(extreme: str, x: Value, axis: Value, *, output_type: int = 0) -> Value:
    return onnx.arg_reduce(extreme, x, axis=int(known_number(axis, "the axis")), keepdims=0)


moves("ARG_MAX")(partial(arg_reduce, "max"))
moves("ARG_MIN")(partial(arg_reduce, "min"))
computes("CUMSUM")(onnx.cumulative_sum)


@computes("L2_NORMALIZATION")
def l2_normalization(x: Value, *, fused_activation_function: int = 0) -> Value:
    length = compute("sqrt", ops.reduce("add", compute("mul", x, x), [wrap_axis(-1, x.rank)]))
    unit = compute("div", x, ops.broadcast(compute("max", length, 1e-6), x.shape))
    return activated(unit, fused_activation_function)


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
