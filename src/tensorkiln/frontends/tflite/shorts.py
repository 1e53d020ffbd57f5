"""Activations of int16, which the references interpolate in tables."""

import math
from functools import partial

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, FLOAT64, INT16, INT32, Array
from tensorkiln.frontends.formula import Term, call, where
from tensorkiln.frontends.tflite.quantisation import Tensor, rescale, rounded
from tensorkiln.graph import Value

SHORT = (-(2**15), 2**15 - 1)


def squashed(name: str, x: Tensor) -> Value:
    """The result has 15 bits after the point, whatever the file says."""
    multiplier, places = float(x.scale) * 4096 * 3, 0
    power = math.log2(float(x.scale)) + 12
    if abs(power - round(power)) < 1e-3 and round(power) in (0, int(name == "tanh")):
        multiplier = 3 << round(power)
    else:
        while multiplier <= 32767 / 2 and places <= 30:
            multiplier, places = multiplier * 2, places + 1
    scaled = Term(x.value).to(INT32) * int(multiplier) + (1 << places >> 1)
    function = tanh_of_thirds if name == "tanh" else logistic_of_thirds
    return ops.cast(function(call("shift_right", scaled, places).value), INT16)


def logistic_of_thirds(x: Value) -> Value:
    """One is 3 * 4096 in `x`."""
    level = _in_logistic_table(x, 9, 0x7FFF << 10)
    return call("shift_right", where(Term(x) < 0, 2**25 - 1 - level, level) + 2**9, 10).value


def tanh_of_thirds(x: Value) -> Value:
    level = _in_logistic_table(x, 8, 0xFFFF << 8) - 2**23
    return call("shift_right", where(Term(x) < 0, -1 - level, level) + 2**7, 8).value


def _logistic_table() -> Array:
    """65536 * logistic(i / 24), each moved by half of the error that interpolating would make."""
    exact = 65536 / (1 + np.exp(-np.arange(-1, 256) / 24))
    return np.append(np.rint(exact[1:-1] - np.diff(exact, 2) / 16), 65535)


def _in_logistic_table(x: Value, places: int, beyond: int) -> Term:
    """At |x| / 2^places, with that many more bits."""
    size = call("abs", x)
    entry = call("shift_right", size, places)
    below, above = _neighbours(_logistic_table(), call("min", entry, 254))
    rise = call("bit_and", size, (1 << places) - 1) * (above - below)
    return where(entry < 255, call("shift_left", below, places) + rise, beyond)


def _neighbours(numbers: Array, entry: Term) -> tuple[Term, Term]:
    table = ops.constant(numbers, INT32)
    return Term(ops.gather(table, [entry.value])), Term(ops.gather(table, [(entry + 1).value]))


def softmax(x: Tensor, beta: float, rounding: str) -> Value:
    """The two references fill their tables in different precision."""
    steps_in = partial(np.linspace, num=1025, dtype=FLOAT64 if rounding == "litert" else FLOAT32)
    wide = Term(x.value).to(INT32)
    distance = rescale((wide - wide.reduce("max", -1)).value, float(x.scale) * beta * 6553.5)
    weights = _interpolated(np.exp(steps_in(-10, 0)), Term(distance) + 32767)
    total = weights.reduce("add", -1)
    headroom = call("leading_zeros", total)
    fraction = call("shift_right", call("shift_left", total, headroom - 1), 13)
    fraction = call("shift_right", fraction + 1, 1) - 3 * 2**15
    share = weights * _interpolated(1 / (1 + steps_in(0, 1)), fraction)
    steps = call("shift_right", call("shift_right", share, 30 - headroom) + 1, 1)
    return steps.clamp(0, SHORT[1]).to(INT16).value


def _interpolated(function: Array, x: Term) -> Term:
    """The function's values span all of int16. Each entry halves the error after it."""
    exact = function * 2**15
    ends, middles = rounded(exact[::2]), rounded(exact[1::2])
    errors = rounded((exact[2::2] + ends[:-1].astype(exact.dtype)) / 2) - middles
    table = np.clip(ends - np.append(rounded(errors / 2), 0), *SHORT)
    x = x.clamp(*SHORT)
    below, above = _neighbours(table, call("shift_right", x, 7) + 256)
    return below + call("shift_right", (above - below) * call("bit_and", x, 127) + 64, 7)
