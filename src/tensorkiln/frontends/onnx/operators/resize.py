"""Resize, one axis after the other, as gathers at computed positions.

Coordinates are float64 and multiply before they divide, so that exact ties stay ties. The last axis
cannot be read in vectors, so it comes when rows are fewest: first, unless a filter shrinks them.
"""

from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, FLOAT32, FLOAT64, is_float, limits
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import with_shape, wrap_axes
from tensorkiln.frontends.formula import Term, call, number, positions, where
from tensorkiln.frontends.onnx.operators.scales import Target, targets
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.interpolation import (
    filtered,
    interpolate,
    take_nearest,
)
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Condition, Dim

_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
)
_ROUNDINGS = {
    "round_prefer_floor": ("ceil", -0.5),
    "round_prefer_ceil": ("floor", 0.5),
    "floor": ("floor", 0),
    "ceil": ("ceil", 0),
}
_REPEATING = {
    ("nearest", "asymmetric", "floor"),
    *(("nearest", x, y) for x in _COORDINATES[:3] for y in _ROUNDINGS if y.startswith("round")),
}
"""With these, enlarging by a whole factor repeats each element."""


@converts("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    scope: Scope,
) -> Value:
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    known = mode in ("nearest", "linear", "cubic") and nearest_mode in _ROUNDINGS
    require(
        known and (crops or coordinate_transformation_mode in _COORDINATES), "its mode is unknown"
    )
    dtype, chosen = x.dtype, wrap_axes(axes or range(x.rank), x.rank)
    if mode != "nearest" and not is_float(dtype):
        x = ops.cast(x, FLOAT32 if dtype.itemsize == 1 else FLOAT64)
    repeats = (mode, coordinate_transformation_mode, nearest_mode) in _REPEATING
    outside = number(False, BOOL)
    wanted = targets(x, chosen, scales, sizes, keep_aspect_ratio_policy, scope)
    is_copy = None if mode == "cubic" or antialias else _keeps_its_shape(x, wanted)
    for target in sorted(wanted, key=lambda each: each.axis, reverse=not antialias):
        if not crops and target.times == 1:
            continue
        x, length = _with_a_source(x, target), x.shape[target.axis]
        if crops:
            at = _cropped(roi, chosen, target, length)
            outside |= ((Term(at) < 0) | (Term(at) > length - 1)).reshape(
                target.size, *[1] * (x.rank - target.axis - 1)
            )
        else:
            at = _coordinates(coordinate_transformation_mode, target, length)
            at = where(is_copy, positions(target.size, 0, FLOAT64), at).value if is_copy else at
        cubic = cubic_coeff_a if mode == "cubic" else None
        if repeats and target.times:
            x = ops.stretch(x, target.axis, target.times)
        elif mode == "nearest":
            function, shift = _ROUNDINGS[nearest_mode]
            x = take_nearest(x, target.axis, compute(function, compute("add", at, shift)))
        elif antialias:
            x = filtered(
                x, target.axis, target.above / target.below, at, cubic, exclude_outside, scope
            )
        else:
            x = interpolate(x, target.axis, at, cubic, exclude_outside)
    x = where(outside, extrapolation_value, x).value if crops else x
    return x if x.dtype == dtype else ops.cast(call("round", x).clamp(*limits(dtype)).value, dtype)


def _keeps_its_shape(x: Value, wanted: Sequence[Target]) -> Term | None:
    """Scales too close to 1 to add an element shift nothing either. `None` if that is no matter."""
    if not any(each.is_rounded for each in wanted):
        return None
    sizes = ops.dims(each.size - x.shape[each.axis] for each in wanted)
    return Term(sizes).equals(0).reduce("min", 0)


def _with_a_source(x: Value, target: Target) -> Value:
    has_source = Condition.at_most(1, x.shape[target.axis]) | Condition.equal(target.size, 0)
    x = ops.assume(x, has_source, "an empty axis cannot grow")
    return ops.assume(x, Condition.at_most(0, target.size), "a size is negative")


@converts("Resize", since=10)
@converts("Upsample", since=9)
def upsample(x: Value, scales: Value, *, mode: str = "nearest", scope: Scope) -> Value:
    """The text names no rounding. Every framework that wrote these rounds down."""
    return resize(
        x,
        scales=scales,
        coordinate_transformation_mode="asymmetric",
        mode=mode,
        nearest_mode="floor",
        scope=scope,
    )


@converts("Upsample")
def upsample_by_attribute(
    x: Value, *, scales: Sequence[float], mode: str = "nearest", scope: Scope
) -> Value:
    return upsample(x, ops.constant(scales, FLOAT32), mode=mode, scope=scope)


def _coordinates(mode: str, target: Target, length: Dim) -> Value:
    """For each position of the result, where in the operand it lies."""
    at, is_single = positions(target.size, 0, FLOAT64), number(target.size) <= 1
    if mode == "align_corners":
        return where(is_single, 0, at * (length - 1) / (target.size - 1)).value
    shift = 0 if mode == "asymmetric" else 0.5
    source = (at + shift) * target.below / target.above
    if mode == "half_pixel_symmetric":
        source += (-(target.below * target.size / target.above) + length) * 0.5
    source -= 0 if mode == "tf_half_pixel_for_nn" else shift
    return (where(is_single, 0, source) if mode == "pytorch_half_pixel" else source).value


def _cropped(roi: Value | None, axes: list[int], target: Target, length: Dim) -> Value:
    require(roi, "it needs a region to crop")
    assert roi
    region = Term(with_shape(roi, [2 * len(axes)], "the region")).to(FLOAT64)
    start, end = (region.part(0, axes.index(target.axis) + at) for at in (0, len(axes)))
    span = (end - start) * (length - 1)
    spread = positions(target.size, 0, FLOAT64) * span / (target.size - 1)
    return (where(number(target.size) > 1, spread, span * 0.5) + start * (length - 1)).value
