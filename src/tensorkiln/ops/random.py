"""Random numbers as a hash of the seed, the draw and the position, so any thread can make any."""

import math

from tensorkiln.base.dtypes import FLOAT32, FLOAT64, UINT64, DType
from tensorkiln.graph import Value
from tensorkiln.ops.movement import broadcast, reshape
from tensorkiln.ops.pointwise import cast, compute
from tensorkiln.ops.sizes import iota, size
from tensorkiln.symbolic import Dim, Shape, product

# The increment and the mixing steps of the SplitMix64 generator (Steele, Lea and Flood, 2014).
_INCREMENT = 0x9E3779B97F4A7C15
_STEPS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def uniform(shape: Shape, dtype: DType, seed: int, draw: Dim) -> Value:
    """From 0 up to but not including 1."""
    return _fraction(_bits(shape, seed, draw), dtype)


def normal(shape: Shape, dtype: DType, seed: int, draw: Dim) -> Value:
    """By the Box-Muller transform."""
    bits = _bits(shape, seed, draw)
    above_zero = compute("sub", 1, _fraction(bits, dtype))
    radius = compute("sqrt", compute("mul", compute("log", above_zero), -2))
    angle = compute("mul", _fraction(_mix(bits), dtype), 2 * math.pi)
    return compute("mul", radius, compute("cos", angle))


def _bits(shape: Shape, seed: int, draw: Dim) -> Value:
    start = _mix(compute("add", _mix(cast(size(draw + 1), UINT64)), seed * _INCREMENT % 2**64))
    steps = compute("mul", cast(iota([product(shape)]), UINT64), _INCREMENT)
    return reshape(_mix(compute("add", steps, broadcast(start, steps.shape))), shape)


def _mix(x: Value) -> Value:
    for shift, factor in _STEPS:
        x = compute("mul", compute("bit_xor", x, compute("shift_right", x, shift)), factor)
    return x


def _fraction(bits: Value, dtype: DType) -> Value:
    digits = {FLOAT32: 24, FLOAT64: 53}[dtype]
    return compute("mul", cast(compute("shift_right", bits, 64 - digits), dtype), 2.0**-digits)
