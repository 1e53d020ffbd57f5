"""Activations. On 8-bit tensors, the costly ones are looked up in a table of all 256 results."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import INT16, INT32, Array, limits
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import elementwise
from tensorkiln.frontends.formula import Term, call, where
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared import activations as real
from tensorkiln.frontends.tflite import shorts
from tensorkiln.frontends.tflite.fixed_point import FixedPoint, inverse_root, logarithm, shifted
from tensorkiln.frontends.tflite.operators.arithmetic import require_bytes
from tensorkiln.frontends.tflite.quantisation import (
    Format,
    Tensor,
    as_fixed_point,
    clamped,
    rescale,
    rescale_by,
    rounded,
)
from tensorkiln.frontends.tflite.registry import converts
from tensorkiln.graph import Graph, Value, interpret
from tensorkiln.ops import compute


def _evaluated(value: Value) -> Array:
    return interpret(Graph((), (value,)), [])[0]


def _tabulated(x: Tensor, function: Callable[[Tensor], Value]) -> Value:
    require_bytes(x)
    low = int(limits(x.dtype)[0])
    table = function(replace(x, value=ops.constant(np.arange(low, low + 256), x.dtype)))
    return ops.gather(ops.deferred(table), [compute("sub", ops.cast(x.value, INT32), low)])


def through_floats(function: Callable[[Value], Value], x: Tensor, *, out: Format) -> Value:
    def entries(every: Tensor) -> Value:
        with np.errstate(over="ignore"):
            steps = rounded(_evaluated(function(every.real())) * (1 / out.scale))
        return out.finished(
            ops.constant(np.clip(np.nan_to_num(steps, nan=-np.inf), -512, 512), INT32)
        )

    return _tabulated(x, entries) if x.is_quantised else function(x.value)


converts("ELU")(partial(through_floats, real.elu))
converts("EXP")(partial(through_floats, partial(compute, "exp")))
converts("LOG")(partial(through_floats, partial(compute, "log")))


@converts("GELU")
def gelu(x: Tensor, *, approximate: bool = False, out: Format) -> Value:
    return through_floats(
        partial(real.gelu, approximate="tanh" if approximate else "none"), x, out=out
    )


@converts("SQRT")
def sqrt(x: Tensor, *, out: Format, scope: Scope) -> Value:
    def entries(every: Tensor) -> Value:
        steps = call("sqrt", call("max", every.real(), 0)) / float(out.scale)
        return out.finished(call("min", steps, 512).to(INT32).value)  # LiteRT rounds down

    return (
        _tabulated(_not_negative(x, scope), entries) if x.is_quantised else compute("sqrt", x.value)
    )


@converts("RSQRT")
def rsqrt(x: Tensor, *, out: Format, scope: Scope) -> Value:
    def entries(every: Tensor) -> Value:
        multiplier, places = inverse_root(every.centred())
        root = call("mul_high", call("shift_left", 1, 20 - places), multiplier)
        factor = 1 / float(np.sqrt(x.scale) * out.scale) / 2**20
        steps = Term(rescale(root.value, factor))
        return out.finished(where(Term(every.centred()) <= 0, 512, steps).value)

    if not x.is_quantised:
        return compute("div", 1, compute("sqrt", x.value))
    return _tabulated(_not_negative(x, scope), entries)


def _not_negative(x: Tensor, scope: Scope) -> Tensor:
    """No integer stands for NaN, so the references fail."""
    if x.is_quantised and x.zero > limits(x.dtype)[0]:
        scope.require(compute("less_equal", x.zero, x.value), "a number under a root is negative")
    return x


def squashing(name: str, x: Tensor, *, out: Format, rounding: str) -> Value:
    """TFLite Micro computes these in fixed point, and LiteRT tabulates the real function."""

    def entries(every: Tensor) -> Value:
        multiplier, shift = as_fixed_point(float(x.scale) * 2**27)
        radius, centred = min(math.floor(15 * 2.0 ** (27 - shift)), 256), every.centred()
        scaled = rescale_by(centred, multiplier, shift)
        if name == "tanh":
            result = shifted(FixedPoint().tanh(scaled, 4), 24)
        else:
            result = compute("sub", shifted(FixedPoint().logistic(scaled, 4), 23), 128)
        result = compute("select", compute("less_equal", radius, centred), 127, result)
        return out.saturated(
            compute("select", compute("less_equal", centred, -radius), -128, result)
        )

    if x.is_quantised and x.dtype == INT16:
        return shorts.squashed(name, x)
    if x.is_quantised and rounding == "tflite-micro" and x.dtype.kind == "i":
        return _tabulated(x, entries)
    return through_floats(partial(compute, "tanh") if name == "tanh" else real.sigmoid, x, out=out)


converts("TANH")(partial(squashing, "tanh"))
converts("LOGISTIC")(partial(squashing, "logistic"))


def clamp(bounds: tuple[float, float], x: Tensor, *, out: Format, rounding: str) -> Value:
    if not x.is_quantised:
        return clamped(x.value, bounds)
    if rounding == "tflite-micro" and bounds == (0, 6):
        return x.saturated(ops.cast(x.value, INT32), bounds)  # it ignores the result's scale
    return out.finished(rescale(x.centred(), x.scale / out.scale), bounds)


for name, bounds in {
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}.items():
    converts(name)(partial(clamp, bounds))


@converts("ABS")
def absolute(x: Tensor, *, out: Format) -> Value:
    if not x.is_quantised:
        return compute("abs", x.value)
    return out.finished(rescale(compute("abs", x.centred()), x.scale / out.scale))


@converts("LEAKY_RELU")
def leaky_relu(x: Tensor, *, alpha: float, out: Format) -> Value:
    if not x.is_quantised:
        return real.leaky_relu(x.value, alpha=alpha)
    centred = x.centred()
    below, above = (
        rescale(centred, x.scale * np.float32(slope) / out.scale) for slope in (abs(alpha), 1)
    )
    below = compute("neg", below) if alpha < 0 else below
    return out.finished(compute("select", compute("less", centred, 0), below, above))


@converts("PRELU")
def prelu(x: Tensor, slope: Tensor, *, out: Format, rounding: str) -> Value:
    if not x.is_quantised:
        return real.prelu(x.value, slope.value)
    require_bytes(x, slope)
    centred, number = x.centred(), np.float32 if rounding == "litert" else np.float64
    factors = [number(x.scale) * number(each) / number(out.scale) for each in (slope.scale, 1)]
    below = rescale(elementwise("mul", centred, slope.centred()), factors[0])
    return out.finished(
        elementwise("select", compute("less", centred, 0), below, rescale(centred, factors[1]))
    )


@converts("HARD_SWISH")
def hard_swish(x: Tensor, *, out: Format) -> Value:
    def narrow(factor: np.float32) -> tuple[int, int]:
        multiplier, shift = as_fixed_point(factor)
        return min((int(multiplier) + 2**15) >> 16, 2**15 - 1), int(shift)

    def entries(every: Tensor) -> Value:
        short, unit, fine = FixedPoint(16), x.scale / 128, compute("mul", every.centred(), 128)
        (to_output, last_shift) = narrow(unit / out.scale)
        (to_gate, shift) = narrow(unit / np.float32(3 / 2**15))
        require(last_shift <= 0 and shift < 16, "the scales of its tensors are too far apart")
        gate = short.times(short.doubled(fine, max(shift - 1, 0)), to_gate)
        gate = short.doubled(gate, 1) if shift > 0 else shifted(gate, -shift)
        gate = compute("shift_right", compute("add", gate, 2**15), 1)
        product = compute("div", compute("mul", gate, short.times(fine, to_output)), 2**15)
        return out.finished(shifted(product, -last_shift))

    return _tabulated(x, entries) if x.is_quantised else real.hard_swish(x.value)


@converts("SOFTMAX")
def softmax(x: Tensor, *, beta: float, out: Format, rounding: str) -> Value:
    require(x.value.rank, "it needs an axis")
    last, fixed = x.value.rank - 1, FixedPoint()
    if not x.is_quantised:
        return ops.softmax(compute("mul", x.value, beta), last)
    require(out.is_quantised, f"its result cannot be {out.dtype}")
    if x.dtype == INT16:
        return shorts.softmax(x, beta, rounding)
    weights = ops.gather(_exponentials(beta * float(x.scale)), [_below_peak(x)])
    reciprocal, headroom = fixed.reciprocal(ops.reduce("add", shifted(weights, 12), [last]))
    share = fixed.times(weights, ops.broadcast(reciprocal, weights.shape))
    places = ops.broadcast(compute("sub", 43 - 8 * out.dtype.itemsize, headroom), weights.shape)
    steps = compute("shift_rounding", share, compute("min", places, 31))
    steps = compute("select", compute("less", 31, places), 0, steps)
    return out.saturated(compute("add", steps, int(limits(out.dtype)[0])))


def _below_peak(x: Tensor) -> Value:
    wide = Term(x.value).to(INT32)
    return (wide.reduce("max", -1) - wide).value


def _exponents(unit: float) -> tuple[Value, Array]:
    """For each distance below the peak, with five bits before the point, and whether it fits."""
    if not 2.0**-26 < unit < math.inf:
        raise UnsupportedError(f"beta times the scale is {unit}, which fixed point cannot hold.")
    multiplier, shift = as_fixed_point(min(unit * 2**26, 2**31 - 1))
    distances = np.arange(256)
    counts = distances <= math.floor(31 * 2.0 ** (26 - shift))
    return rescale_by(ops.constant(-distances * counts, INT32), multiplier, shift), counts


def _exponentials(unit: float) -> Value:
    scaled, counts = _exponents(unit)
    return ops.constant(_evaluated(FixedPoint().exp(scaled, 5)) * counts)


@converts("LOG_SOFTMAX")
def log_softmax(x: Tensor, *, out: Format) -> Value:
    """A quantised result is in sixteenths below the greatest integer."""
    require(x.value.rank, "it needs an axis")
    if not x.is_quantised:
        return ops.log_softmax(x.value, x.value.rank - 1)
    require_bytes(x)
    distances, (scaled, counts) = _below_peak(x), _exponents(float(x.scale))
    weights = ops.gather(_exponentials(float(x.scale)), [distances])
    total = logarithm(Term(shifted(weights, 12)).reduce("add", -1).value)
    table = np.where(counts, np.maximum(_evaluated(scaled), -(2**30)), -(2**30))
    own = Term(ops.gather(ops.constant(table, INT32), [distances])) - total
    return out.saturated((call("shift_rounding", own, 22) + int(limits(out.dtype)[1])).value)
