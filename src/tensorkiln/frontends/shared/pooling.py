"""Pools of data that has its channels first, in any number of dimensions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import INT64
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.windows import Windows, per_axis, taps_inside
from tensorkiln.graph import Value
from tensorkiln.ops import Sliding, compute
from tensorkiln.symbolic import product

_MOST_TAPS_WITH_INDICES = 1024


def max_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: Sequence[int] = (),
    result_count: int,
) -> list[Value]:
    windows = Windows.given(taps_of(x, kernel_shape), auto_pad, strides, dilations, pads)
    data, windows = windows.over(x, ceil_mode)
    results = [ops.pool("max", data, windows.axes)]
    if result_count > 1:
        if np.prod(kernel_shape, dtype=float) > _MOST_TAPS_WITH_INDICES:
            raise UnsupportedError(f"indices need {_MOST_TAPS_WITH_INDICES} taps or fewer.")
        places = ops.move_axis(_positions(x, storage_order), 1, -1)
        results.append(_first_places(data, places, windows.axes, kernel_shape, results[0]))
    return [ops.move_axis(result, -1, 1) for result in results]


def average_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """What `ceil_mode` lets hang over the padding never counts, as in PyTorch and ONNX Runtime."""
    windows = Windows.given(taps_of(x, kernel_shape), auto_pad, strides, dilations, pads)
    x, windows = windows.over(x, ceil_mode)
    sums, counts = ops.pool("add", x, windows.axes), []
    for axis, (each, after) in enumerate(zip(windows.axes, windows.after), 1):
        size = x.shape[axis]
        if count_include_pad:
            each, size = replace(each, before=0), each.before + size + after
        counts.append(taps_inside(each, size, sums, axis))
    return ops.move_axis(compute("div", sums, reduce(partial(compute, "mul"), counts)), -1, 1)


def taps_of(x: Value, kernel_shape: Sequence[int]) -> Sequence[int]:
    fits = 0 < len(kernel_shape) == x.rank - 2
    require(fits, f"kernel_shape {list(kernel_shape)} does not fit {x.type}")
    return per_axis("kernel_shape", kernel_shape, x.rank - 2, 1)


def _positions(x: Value, storage_order: int) -> Value:
    """Where each element lies in the flat tensor. Order 1 reverses the spatial axes."""
    order = [0, 1, *(range(x.rank - 1, 1, -1) if storage_order else range(2, x.rank))]
    shape = [x.shape[axis] for axis in order]
    return ops.transpose(ops.reshape(ops.iota([product(shape)]), shape), order)


def _first_places(
    x: Value, places: Value, axes: Sequence[Sliding], taps: Sequence[int], peaks: Value
) -> Value:
    found = ops.full(peaks.shape, -1, INT64)
    for tap in reversed(list(np.ndindex(*taps))):
        seen, place = _seen_by(tap, x, axes, 0), _seen_by(tap, places, axes, -1)
        is_nan = compute("not", compute("equal", seen, seen))
        is_peak = compute("or", compute("equal", seen, peaks), is_nan)
        is_meant = compute("and", is_peak, compute("less_equal", 0, place))
        found = compute("select", is_meant, place, found)
    return found


def _seen_by(tap: Sequence[int], x: Value, axes: Sequence[Sliding], fill: int) -> Value:
    for axis, each in enumerate(axes, 1):
        after = each.extent - each.before - x.shape[axis]
        x = ops.pad(x, axis, each.before, after, ops.constant(fill, x.dtype))
    for axis, (at, each) in enumerate(zip(tap, axes), 1):
        x = ops.slice_axis(x, axis, at * each.dilation, each.count, each.stride)
    return x
