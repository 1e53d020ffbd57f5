"""Reductions, and the layers that are built on them."""

from collections.abc import Callable, Sequence
from functools import partial

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT64, is_float
from tensorkiln.frontends.conventions import (
    known_ints,
    known_number,
    reversed_along,
    wrap_axes,
    wrap_axis,
)
from tensorkiln.frontends.onnx.operators.shapes import flatten
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Condition, minimum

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
    return _keeping(reduction(x, chosen), chosen, keepdims)


def _keeping(x: Value, axes: Sequence[int], keepdims: int) -> Value:
    return x if keepdims else ops.reshape(x, (n for at, n in enumerate(x.shape) if at not in axes))


for name, reduction in _REDUCTIONS.items():
    converts(name, since=13 if name == "ReduceSum" else 18)(partial(reduce, reduction))
    converts(name)(partial(reduce_by_attribute, reduction))


def arg_reduce(
    extreme: str, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis = wrap_axis(axis, x.rank)
    x = ops.assume(x, Condition.at_most(1, x.shape[axis]), f"an empty axis has no {extreme}")
    found = ops.arg_reduce(extreme, reversed_along(x, axis) if select_last_index else x, axis)
    position = compute("sub", x.shape[axis] - 1, found) if select_last_index else found
    return _keeping(position, [axis], keepdims)


converts("ArgMax")(partial(arg_reduce, "max"))
converts("ArgMin")(partial(arg_reduce, "min"))


def cumulative(
    combine: str, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    along = wrap_axis(int(known_number(axis, "the axis")), x.rank)
    x = reversed_along(x, along) if reverse else x
    if exclusive:
        first = minimum(x.shape[along], 1)
        start = ops.full(x.type.with_axis(along, first).shape, int(combine == "mul"), x.dtype)
        x = ops.concat([start, ops.slice_axis(x, along, 0, x.shape[along] - first)], along)
    sums = ops.cumulate(combine, x, along)
    return reversed_along(sums, along) if reverse else sums


converts("CumSum")(cumulative_sum := partial(cumulative, "add"))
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
