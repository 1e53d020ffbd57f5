"""Pools."""

from functools import partial

from tensorkiln import ops
from tensorkiln.base.dtypes import INT32, is_integer
from tensorkiln.frontends.tflite.operators.convolution import windows_over
from tensorkiln.frontends.tflite.quantisation import (
    Format,
    Tensor,
    activation_range,
    limited,
)
from tensorkiln.frontends.tflite.registry import converts
from tensorkiln.frontends.windows import per_axis, taps_inside
from tensorkiln.graph import Value
from tensorkiln.ops import Sliding, compute


def pool(
    kind: str,
    x: Tensor,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
    fused_activation_function: int,
    out: Format,
) -> Value:
    taps = per_axis("the filter", (filter_height, filter_width), 2, 1)
    data, axes = windows_over(x.value, taps, padding, (stride_h, stride_w))
    if kind == "max":
        result = ops.pool("max", data, axes)
    elif kind == "mean":
        result = _mean(ops.cast(data, INT32) if is_integer(x.dtype) else data, axes)
    else:
        result = compute("sqrt", _mean(compute("mul", data, data), axes))
    if x.is_quantised:
        return out.saturated(ops.cast(result, INT32), activation_range(fused_activation_function))
    return limited(ops.cast(result, x.dtype), fused_activation_function)


def _mean(x: Value, axes: list[Sliding]) -> Value:
    """Integers round to the nearest, with ties going away from zero."""
    sums = ops.pool("add", x, axes)
    count = compute(
        "mul", *(taps_inside(each, x.shape[at], sums, at) for at, each in enumerate(axes, 1))
    )
    if x.dtype == INT32:
        sums = compute(
            "add", sums, compute("mul", compute("sign", sums), compute("shift_right", count, 1))
        )
    return compute("div", sums, count)


for name, kind in {"MAX_POOL_2D": "max", "AVERAGE_POOL_2D": "mean", "L2_POOL_2D": "l2"}.items():
    converts(name)(partial(pool, kind))
