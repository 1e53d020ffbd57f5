"""Integers that stand for real numbers, and the ways from one scale to another."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8, Array, DType, limits
from tensorkiln.base.scalars import ALMOST_HALF
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.graph import Value
from tensorkiln.ops import compute

ROUNDINGS = ("litert", "tflite-micro")

NO_ACTIVATION, RELU, RELU_N1_TO_1, RELU6, TANH, SIGN_BIT = range(6)
"""The file's numbers for fused activations."""

_CLAMPS = {RELU: (0, math.inf), RELU_N1_TO_1: (-1, 1), RELU6: (0, 6)}


@dataclass(frozen=True)
class Quantisation:
    scales: Array
    zeros: Array
    axis: int


@dataclass(frozen=True)
class Format:
    """How a tensor's elements are to be read."""

    dtype: DType
    quantisation: Quantisation | None

    @property
    def has_scale(self) -> bool:
        return self.quantisation is not None and self.dtype.kind in "iu"

    @property
    def is_quantised(self) -> bool:
        """Only QUANTIZE and DEQUANTIZE heed the scale of a wider integer."""
        return self.has_scale and self.dtype.itemsize <= 2

    @property
    def scale(self) -> np.float32:
        """Arithmetic on it is in float32, which the references use here and there."""
        scales, _ = self.along(None)
        return np.float32(scales.item())

    @property
    def zero(self) -> int:
        return int(self.along(None)[1].item())

    def along(self, axis: int | None, size: object = 1) -> tuple[Array, Array]:
        """Scales and zero points: one of each, or one for each position along this axis."""
        given = self.quantisation
        if given is None or not self.has_scale:
            raise UnsupportedError(
                f"an operand is plain {self.dtype} where a quantised one is needed."
            )
        fits = given.scales.size == 1 or (given.axis, given.scales.size) == (axis, size)
        require(fits, f"{given.scales.size} scales along axis {given.axis} do not fit here")
        low, high = limits(self.dtype)
        require(
            ((given.scales > 0) & (given.scales < np.inf)).all(), "a scale is not a positive number"
        )
        require(
            ((low <= given.zeros) & (given.zeros <= high)).all(), "a zero point is out of range"
        )
        return given.scales, given.zeros

    def spread_over(self, x: Value) -> tuple[Value, Value]:
        """Each element's scale and zero point."""
        axis = min(max(self.quantisation.axis if self.quantisation else 0, 0), x.rank - 1)
        scales, zeros = self.along(axis, x.shape[axis] if x.rank else 1)
        shape = (-1, *[1] * (x.rank - axis - 1)) if scales.size > 1 else ()
        return spread(scales.reshape(shape), x, FLOAT32), spread(zeros.reshape(shape), x)

    def saturated(self, x: Value, bounds: tuple[float, float] = (-math.inf, math.inf)) -> Value:
        """From int32 that has the zero point in it already. The bounds are real numbers."""
        low, high = limits(self.dtype)
        with np.errstate(over="ignore"):
            ends = np.clip(rounded(np.array(bounds, FLOAT32) / self.scale) + self.zero, low, high)
        return ops.cast(compute("min", compute("max", x, int(ends[0])), int(ends[1])), self.dtype)

    def finished(self, x: Value, bounds: tuple[float, float] = (-math.inf, math.inf)) -> Value:
        """From int32 at this scale."""
        return self.saturated(compute("add", x, self.zero), bounds)

    def requantised(
        self, x: Value, factor: ArrayLike, bounds: tuple[float, float], largest: float
    ) -> Value:
        """`finished(rescale(...))`, given that no element of `x` is larger than `largest`."""
        return self.saturated(rescale(x, factor, largest, self.zero, bounds[0] >= 0), bounds)


@dataclass(frozen=True)
class Tensor(Format):
    value: Value

    def centred(self) -> Value:
        """As int32, less the zero point."""
        return compute("sub", ops.cast(self.value, INT32), self.zero)

    def real(self) -> Value:
        if not self.has_scale:
            return self.value
        scales, zeros = self.spread_over(self.value)
        centred = compute("sub", ops.cast(self.value, INT32), zeros)
        return compute("mul", ops.cast(centred, FLOAT32), scales)

    def as_weights(self) -> Value:
        """For a layer on floats. LiteRT reads bytes as signed and symmetric, whatever they say."""
        if not (self.quantisation and self.dtype in (INT8, UINT8)):
            return self.real()
        symmetric = replace(self.quantisation, zeros=np.zeros_like(self.quantisation.zeros))
        return Tensor(INT8, symmetric, ops.cast(self.value, INT8)).real()

    def as_offset_weights(self) -> Value:
        """For the layers in which LiteRT refuses a zero point, so that it can only mean itself."""
        is_offset = self.quantisation and self.quantisation.zeros.any()
        return self.real() if is_offset else self.as_weights()


def activation_range(code: int) -> tuple[float, float]:
    """Most operators can only clamp, and LiteRT passes over their other activations."""
    require(NO_ACTIVATION <= code <= SIGN_BIT, f"there is no fused activation number {code}")
    return _CLAMPS.get(code, (-math.inf, math.inf))


def limited(x: Value, code: int) -> Value:
    return clamped(x, activation_range(code))


def activated(x: Value, code: int) -> Value:
    """For the dense and recurrent layers, which have every activation."""
    if code == SIGN_BIT:
        return ops.cast(compute("less", compute("to_bits", x), 0), x.dtype)
    return compute("tanh", x) if code == TANH else limited(x, code)


def clamped(x: Value, bounds: tuple[float, float]) -> Value:
    for function, bound in zip(("max", "min"), bounds):
        x = compute(function, x, bound) if math.isfinite(bound) else x
    return x


def spread(numbers: ArrayLike, like: Value, dtype: DType = INT32) -> Value:
    array = np.asarray(numbers, dtype)
    is_uniform = array.size and (array == array.flat[0]).all()
    return ops.broadcast(ops.constant(array.flat[0] if is_uniform else array), like.shape)


def rounded(x: ArrayLike) -> Array:
    """With ties going away from zero."""
    wide = np.asarray(x, np.float64)
    return np.asarray(np.trunc(wide + np.copysign(0.5, wide)))


def nearest_integer(x: Value, dtype: DType) -> Value:
    """Of float32 that fits the type, with ties going away from zero."""
    almost_half = float(np.nextafter(np.float32(0.5), np.float32(0)))
    return ops.cast(compute("add", x, compute("mul", compute("sign", x), almost_half)), dtype)


def as_fixed_point(factor: ArrayLike) -> tuple[Array, Array]:
    """`multiplier / 2^31 * 2^shift`, with the multiplier as large as fits."""
    require((np.abs(factor) < 2.0**31).all(), "the scales of its tensors are too far apart")
    fraction, shift = np.frexp(np.asarray(factor, np.float64))
    multiplier = rounded(fraction * 2**31).astype(np.int64)
    overflows = multiplier == 2**31
    multiplier, shift = np.where(overflows, 2**30, multiplier), shift + overflows
    return np.where(shift < -31, 0, multiplier), np.where(shift < -31, 0, shift)


def rescale(
    x: Value,
    factor: ArrayLike,
    largest: float = math.inf,
    plus: int = 0,
    drops_negatives: bool = False,
) -> Value:
    """Multiply int32 by a factor, or by one for each channel, rounding twice. Then add `plus`.

    With room to spare in `x`, both roundings and `plus` are one addition before one shift. Only
    ties below zero need more than that.
    """
    multiplier, shift = as_fixed_point(factor)
    most_shift = 0 if drops_negatives else -1
    if not (
        largest < 2**29
        and abs(plus) < 256
        and (shift <= most_shift).all()
        and (multiplier > 0).all()
        and shift.min() > -22
    ):
        return compute("add", rescale_by(x, multiplier, shift), plus)
    fine = compute("mul_upper", compute("shift_left", x, 2), spread(multiplier, x))
    fine = compute(
        "add", fine, spread(1 + np.where(shift < 0, 1 << -shift, 0) + (plus << 1 - shift), x)
    )
    if not drops_negatives:
        fine = compute("add", fine, compute("bit_and", compute("shift_within", x, 31), -2))
    return compute("shift_within", fine, spread(1 - shift, x))


def rescale_by(x: Value, multiplier: ArrayLike, shift: ArrayLike) -> Value:
    left, right = np.maximum(shift, 0), np.maximum(np.negative(shift), 0)
    x = compute("shift_left", x, spread(left, x)) if left.any() else x
    x = compute("mul_high", x, spread(multiplier, x))
    return compute("shift_rounding", x, spread(right, x)) if right.any() else x


def rescale_once(x: Value, factor: ArrayLike) -> Value:
    """The same through float64."""
    if x.dtype == INT64:
        real = compute("mul", ops.cast(x, FLOAT64), spread(factor, x, FLOAT64))
        real = clamped(real, (-(2.0**30), 2.0**30))
        return ops.cast(
            compute("add", real, compute("mul", compute("sign", real), ALMOST_HALF)), INT32
        )
    halves = np.atleast_1d(np.asarray(factor, "<f8")).view("<i4").reshape(-1, 2)
    return compute("mul_double", x, spread(halves[:, 1], x), spread(halves[:, 0], x))


def rescale_long(x: Value, factor: ArrayLike) -> Value:
    """From int64, with a multiplier of 16 bits. The result saturates far outside of int16."""
    multiplier, shift = as_fixed_point(factor)
    require((shift < 8).all(), "the scales of its tensors are too far apart")
    short = spread(np.minimum(multiplier + 2**15 >> 16, 2**15 - 1), x, INT64)
    scaled = compute(
        "add", compute("mul", x, short), spread(1 << 14 - shift.astype(INT64), x, INT64)
    )
    whole = compute("shift_right", scaled, spread(15 - shift, x, INT64))
    return ops.cast(clamped(whole, (-(2**30), 2**30)), INT32)
