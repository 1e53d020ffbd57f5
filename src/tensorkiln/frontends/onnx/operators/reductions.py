"""Reductions, and the layers that are built on them."""

from collections.abc import Callable, Sequence
from functools import partial

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT64, is_float
from tensorkiln.frontends.conventions import (
    known_ints,
    wrap_axes,
    wrap_axis,
)
from tensorkiln.frontends.onnx.operators.shapes import flatten
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.shared.reductions import arg_reduce, cumulative, keeping_axes
from tensorkiln.graph import Value
from tensorkiln.ops import compute

Reduction = Callable[[Value, Sequence[int]], Value]


def _sum_of_squares(x: Value, axes: Sequence[int]) -> Value:
    return ops.reduce("add", compute("mul", x, x), axes)


def _in_floats(function: str, x: Value) -> Value:
    return ops.cast(compute(function, x if is_float(x.dtype) else ops.cast(x, FLOAT64)), x.dtype)


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    real = x if is_float(x.dtype) else ops.cast(x, FLOAT64)
    peak = ops.reduce("max", real, axes)
    shift = compute("select", compute("less", compute("abs", peak), float("inf")), peak, 0)
    weights = compute("exp", compute("sub", real, ops.broadcast(shift, x.shape)))
    return ops.cast(
        compute("add", compute("log", ops.reduce("add", weights, axes)), shift), x.dtype
    )


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": partial(ops.reduce, "add"),
    "ReduceProd": partial(ops.reduce, "mul"),
    "ReduceMax": partial(ops.reduce, "max"),
    "ReduceMin": partial(ops.reduce, "min"),
    "ReduceMean": ops.mean,
    "ReduceSumSquare": _sum_of_squares,
    "ReduceL1": lambda x, axes: ops.reduce("add", compute("abs", x), axes),
    "ReduceL2": lambda x, axes: _in_floats("sqrt", _sum_of_squares(x, axes)),
    "ReduceLogSum": lambda x, axes: _in_floats("log", ops.reduce("add", x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def reduce(
    reduction: Reduction,
    x: Value,
    axes: Value | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = [] if axes is None else known_ints(axes, "the axes")
    if not chosen and noop_with_empty_axes:
        return reduction(x, [])
    return reduce_by_attribute(reduction, x, axes=chosen, keepdims=keepdims)


def reduce_by_attribute(
    reduction: Reduction, x: Value, *, axes: Sequence[int] = (), keepdims: int = 1
) -> Value:
    chosen = wrap_axes(axes or range(x.rank), x.rank)
    return keeping_axes(reduction(x, chosen), chosen, keepdims)


for name, reduction in _REDUCTIONS.items():
    converts(name, since=13 if name == "ReduceSum" else 18)(partial(reduce, reduction))
    converts(name)(partial(reduce_by_attribute, reduction))


converts("ArgMax")(partial(arg_reduce, "max"))
converts("ArgMin")(partial(arg_reduce, "min"))


converts("CumSum")(partial(cumulative, "add"))
converts("CumProd")(partial(cumulative, "mul"))


def _hardmax(x: Value, axis: int) -> Value:
    if x.shape[axis] == 0:
        return x
    first = ops.broadcast(arg_reduce("max", x, axis=axis), x.shape)
    return ops.cast(compute("equal", ops.iota(x.shape, axis), first), x.dtype)


def distribution(layer: Callable[[Value, int], Value], x: Value, *, axis: int = -1) -> Value:
    return layer(x, wrap_axis(axis, x.rank))


def distribution_of_trailing_axes(
    layer: Callable[[Value, int], Value], x: Value, *, axis: int = 1
) -> Value:
    """Before opset 13, all axes from `axis` on form one distribution."""
    cut = wrap_axis(axis, x.rank)
    if cut == x.rank - 1:
        return layer(x, cut)
    return ops.reshape(layer(flatten(x, axis=cut), 1), x.shape)


for name, layer in (
    ("Softmax", ops.softmax),
    ("LogSoftmax", ops.log_softmax),
    ("Hardmax", _hardmax),
):
    converts(name, since=13)(partial(distribution, layer))
    converts(name)(partial(distribution_of_trailing_axes, layer))
