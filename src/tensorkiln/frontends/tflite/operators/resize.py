"""Resizing images. Positions are worked out in float32 or in fixed point, as the references do."""

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.formula import Term, call, total
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.tflite.quantisation import nearest_integer
from tensorkiln.frontends.tflite.registry import moves
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Condition, Dim, maximum, one_if_above


def _checked(x: Value, size: Value, scope: Scope) -> tuple[Value, list[Dim]]:
    sizes = scope.sizes(size, "the size", 1)
    require(x.rank == 4 and len(sizes) == 2, "it needs an image and two sizes")
    for each in (*sizes, *x.shape[1:3]):
        x = ops.assume(x, Condition.at_most(1, each), "an image is empty")
    return x, sizes


def _ratio(length: Dim, size: Dim, align_corners: bool) -> tuple[Dim, Dim]:
    """A single pixel has no two corners to align."""
    fewer = one_if_above(size, 1) if align_corners else 0
    return length - fewer, maximum(size - fewer, 1)


def _positions(length: Dim, size: Dim, align_corners: bool, half_pixel: bool) -> Value:
    above, below = _ratio(length, size, align_corners)
    scale = compute("div", ops.full((size,), above, FLOAT32), below)
    return compute(
        "mul", compute("add", ops.cast(ops.iota([size]), FLOAT32), 0.5 * half_pixel), scale
    )


def _take(x: Value, axis: int, positions: Value) -> Value:
    inside = compute("max", compute("min", ops.cast(positions, INT64), x.shape[axis] - 1), 0)
    return ops.gather(x, [inside], axis)


def _blend(x: Value, axis: int, ends: tuple[Value, Value], weight: Value, whole: int) -> Value:
    weight = ops.reshape(ops.cast(weight, x.dtype), (*weight.shape, *[1] * (3 - axis)))
    parts = [_take(x, axis, end) for end in ends]
    weights = (
        ops.broadcast(each, parts[0].shape) for each in (compute("sub", whole, weight), weight)
    )
    return compute("add", *(compute("mul", a, b) for a, b in zip(parts, weights)))


@moves("RESIZE_NEAREST_NEIGHBOR")
def nearest(
    x: Value,
    size: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    scope: Scope,
) -> Value:
    x, sizes = _checked(x, size, scope)
    for axis, wanted in enumerate(sizes, 1):
        times = next((n for n in (1, 2, 4, 8) if x.shape[axis] * n == wanted), None)
        if times and not align_corners:
            x = ops.stretch(x, axis, times)
            continue
        at = _positions(x.shape[axis], wanted, align_corners, half_pixel_centers)
        x = _take(x, axis, nearest_integer(at, INT64) if align_corners else at)
    return x


@moves("RESIZE_BILINEAR")
def bilinear(
    x: Value,
    size: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    scope: Scope,
) -> Value:
    x, sizes = _checked(x, size, scope)
    if x.dtype == UINT8:
        return _bilinear_through_floats(x, sizes, align_corners, half_pixel_centers)
    if x.dtype in (INT8, INT16):
        return _bilinear_in_fixed_point(x, sizes, align_corners, half_pixel_centers)
    if x.dtype != FLOAT32:
        raise UnsupportedError(
            f"it is supported on float32, int8, uint8 and int16, not on {x.dtype}."
        )
    for axis, wanted in enumerate(sizes, 1):
        at = compute(
            "sub",
            _positions(x.shape[axis], wanted, align_corners, half_pixel_centers),
            0.5 * half_pixel_centers,
        )
        below = compute("floor", at)
        x = _blend(x, axis, (below, compute("ceil", at)), compute("sub", at, below), 1)
    return x


def _bilinear_in_fixed_point(
    x: Value, sizes: list[Dim], align_corners: bool, half_pixel: bool
) -> Value:
    """Ten bits after the point for each axis."""
    dtype, x = x.dtype, ops.cast(x, INT32 if x.dtype == INT8 else INT64)
    for axis, wanted in enumerate(sizes, 1):
        length, size = _ratio(x.shape[axis], wanted, align_corners)
        step = (1024 * length + size // 2) // size
        at = compute(
            "add", compute("mul", ops.iota([wanted]), step), (step // 2 - 512) * half_pixel
        )
        below = compute("shift_right", at, 10)
        x = _blend(x, axis, (below, compute("add", below, 1)), compute("bit_and", at, 1023), 1024)
    return call("shift_right", Term(x) + 2**19 - (Term(x) < 0).to(x.dtype), 20).to(dtype).value


def _bilinear_through_floats(
    x: Value, sizes: list[Dim], align_corners: bool, half_pixel: bool
) -> Value:
    """The four corners are summed in the reference's order, since the sum is rounded."""
    ends = []
    for axis, wanted in enumerate(sizes, 1):
        at = Term(_positions(x.shape[axis], wanted, align_corners, half_pixel)) - 0.5 * half_pixel
        below = call("max", call("floor", at), 0)
        share = (at - below).reshape(wanted, *[1] * (3 - axis))
        ends.append([(below.value, 1 - share), (call("ceil", at).value, share)])
    corners = (
        Term(_take(_take(x, 1, row), 2, column)).to(FLOAT32) * down * across
        for column, across in ends[1]
        for row, down in ends[0]
    )
    return (total(corners) + 0.5).to(INT32).to(UINT8).value
