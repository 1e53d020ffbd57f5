"""Searches and running totals along an axis."""

from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.frontends.conventions import (
    known_number,
    reversed_along,
    wrap_axis,
)
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Condition, minimum


def keeping_axes(x: Value, axes: Sequence[int], keepdims: int) -> Value:
    return x if keepdims else ops.reshape(x, (n for at, n in enumerate(x.shape) if at not in axes))


def arg_reduce(
    extreme: str, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis = wrap_axis(axis, x.rank)
    x = ops.assume(x, Condition.at_most(1, x.shape[axis]), f"an empty axis has no {extreme}")
    found = ops.arg_reduce(extreme, reversed_along(x, axis) if select_last_index else x, axis)
    position = compute("sub", x.shape[axis] - 1, found) if select_last_index else found
    return keeping_axes(position, [axis], keepdims)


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
