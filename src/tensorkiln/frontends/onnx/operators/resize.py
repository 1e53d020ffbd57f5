"""Resize, one axis after the other, as gathers at computed positions.

Coordinates are float64 and multiply before they divide, so that exact ties stay ties.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial, reduce
from typing import Any

from tensorkiln import ops
from tensorkiln.dtypes import FLOAT32, FLOAT64, INT64, is_float
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import wrap_axes
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Condition, Dim

_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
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


@dataclass(frozen=True)
class _Target:
    axis: int
    size: Dim
    exact: Value
    """The size before it was rounded down, as a float64."""
    times: int | None
    """The scale, if it is known to be a whole number."""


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
    """`roi` and `extrapolation_value` concern only tf_crop_and_resize, which is refused."""
    if (
        antialias
        or keep_aspect_ratio_policy != "stretch"
        or coordinate_transformation_mode not in _COORDINATES
    ):
        raise UnsupportedError(
            "antialiasing, cropping and keeping the aspect ratio are not supported."
        )
    require(
        mode in ("nearest", "linear", "cubic") and nearest_mode in _ROUNDINGS, "its mode is unknown"
    )
    dtype = x.dtype
    x = x if mode == "nearest" or is_float(dtype) else ops.cast(x, FLOAT64)
    for target in _targets(x, wrap_axes(axes or range(x.rank), x.rank), scales, sizes, scope):
        length = x.shape[target.axis]
        has_source = Condition.at_most(1, length) | Condition.equal(target.size, 0)
        x = ops.assume(
            ops.assume(x, has_source, "an empty axis cannot grow"),
            Condition.at_most(0, target.size),
            "a size is negative",
        )
        at = _coordinates(coordinate_transformation_mode, target, length)
        repeats = (mode, coordinate_transformation_mode, nearest_mode) in _REPEATING
        if repeats and target.times:
            x = ops.stretch(x, target.axis, target.times)
        elif mode == "nearest":
            function, shift = _ROUNDINGS[nearest_mode]
            x = _take(x, target.axis, compute(function, compute("add", at, shift)))
        else:
            x = _interpolate(
                x, target.axis, at, cubic_coeff_a if mode == "cubic" else None, exclude_outside
            )
    return ops.cast(x, dtype)


@converts("Upsample", since=9)
def upsample(x: Value, scales: Value, *, mode: str = "nearest", scope: Scope) -> Value:
    return resize(
        x,
        scales=scales,
        coordinate_transformation_mode="asymmetric",
        mode=mode,
        nearest_mode="floor",
        scope=scope,
    )


@converts("Resize", since=10)
def resize_like_upsample(x: Value, scales: Value, *, mode: str = "nearest", scope: Scope) -> Value:
    if mode == "nearest" and not (ops.is_known(scales) and (ops.contents(scales) >= 1).all()):
        raise UnsupportedError(
            "opset 10 does not say how to round where an axis may shrink. Export at 11 or later."
        )
    return upsample(x, scales, mode=mode, scope=scope)


@converts("Upsample")
def upsample_by_attribute(
    x: Value, *, scales: Sequence[float], mode: str = "nearest", scope: Scope
) -> Value:
    return upsample(x, ops.constant(scales, FLOAT32), mode=mode, scope=scope)


def _targets(
    x: Value, axes: list[int], scales: Value | None, sizes: Value | None, scope: Scope
) -> list[_Target]:
    """The axes that change, or may."""
    given = [each for each in (scales, sizes) if each is not None and each.type.size != 0]
    require(
        len(given) == 1 and given[0].shape == (len(axes),), f"it needs {len(axes)} scales or sizes"
    )
    if given[0] is sizes:
        pairs = zip(axes, scope.sizes(given[0], "the sizes"))
        return [
            _Target(at, n, ops.full((1,), n, FLOAT64), _whole_ratio(n, x.shape[at]))
            for at, n in pairs
            if n != x.shape[at]
        ]
    lengths = [x.shape[axis] for axis in axes]
    exact = compute("mul", ops.cast(given[0], FLOAT64), ops.cast(ops.dims(lengths), FLOAT64))
    known: list[Any] = (
        ops.contents(given[0]).tolist() if ops.is_known(given[0]) else [None] * len(axes)
    )
    if None in known:
        rounded = scope.sizes(ops.cast(compute("floor", exact), INT64), "the sizes")
    else:
        require(all(0 < scale < float("inf") for scale in known), f"the scales are {known}")
        rounded = [n * x.numerator // x.denominator for n, x in zip(lengths, map(Fraction, known))]
    changing = (at for at, scale in enumerate(known) if scale != 1)
    whole = [int(scale) if scale and scale % 1 == 0 else None for scale in known]
    return [
        _Target(axes[at], rounded[at], ops.slice_axis(exact, 0, at, 1), whole[at])
        for at in changing
    ]


def _whole_ratio(size: Dim, length: Dim) -> int | None:
    times = size // length
    return times if isinstance(times, int) and times > 0 and times * length == size else None


def _coordinates(mode: str, target: _Target, length: Dim) -> Value:
    """For each position of the result, where in the operand it lies."""
    at, exact = (
        ops.cast(ops.iota([target.size]), FLOAT64),
        ops.broadcast(target.exact, [target.size]),
    )
    is_single = compute("less_equal", ops.full(at.shape, target.size, FLOAT64), 1)
    if mode == "align_corners":
        spread = compute("div", compute("mul", at, length - 1), target.size - 1)
        return compute("select", is_single, 0, spread)
    shift = 0 if mode == "asymmetric" else 0.5
    source = compute(
        "sub", compute("div", compute("mul", compute("add", at, shift), length), exact), shift
    )
    if mode == "half_pixel_symmetric":
        unused = compute("sub", 1, compute("div", target.size, exact))
        return compute("add", source, compute("mul", compute("mul", unused, 0.5), length))
    if mode == "pytorch_half_pixel":
        return compute("select", is_single, 0, source)
    return source


def _take(x: Value, axis: int, positions: Value) -> Value:
    inside = compute("min", compute("max", ops.cast(positions, INT64), 0), x.shape[axis] - 1)
    return ops.gather(x, [inside], axis)


def _interpolate(
    x: Value, axis: int, at: Value, cubic: float | None, exclude_outside: int
) -> Value:
    taps = [
        compute("add", compute("floor", at), n)
        for n in (range(2) if cubic is None else range(-1, 3))
    ]
    weights = [_weight(compute("abs", compute("sub", at, tap)), cubic) for tap in taps]
    if exclude_outside:
        inside = (
            compute("and", compute("less_equal", 0, tap), compute("less", tap, x.shape[axis]))
            for tap in taps
        )
        weights = [compute("select", kept, weight, 0) for kept, weight in zip(inside, weights)]
        total = reduce(partial(compute, "add"), weights)
        weights = [compute("div", weight, total) for weight in weights]
    terms = []
    for tap, weight in zip(taps, weights):
        along = ops.reshape(ops.cast(weight, x.dtype), (*at.shape, *[1] * (x.rank - axis - 1)))
        taken = _take(x, axis, tap)
        terms.append(compute("mul", taken, ops.broadcast(along, taken.shape)))
    return reduce(partial(compute, "add"), terms)


def _weight(distance: Value, a: float | None) -> Value:
    """The tent, or Keys' cubic kernel with parameter `a`."""
    if a is None:
        return compute("sub", 1, distance)

    def polynomial(*coefficients: float) -> Value:
        total = ops.full(distance.shape, coefficients[0], FLOAT64)
        for coefficient in coefficients[1:]:
            total = compute("add", compute("mul", total, distance), coefficient)
        return total

    near, far = polynomial(a + 2, -a - 3, 0, 1), polynomial(a, -5 * a, 8 * a, -4 * a)
    return compute("select", compute("less_equal", distance, 1), near, far)
