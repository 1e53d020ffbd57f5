"""Activations."""

import math

import numpy as np

from tensorkiln.errors import require
from tensorkiln.frontends.conventions import broadcast_to
from tensorkiln.graph import Value
from tensorkiln.ops import compute

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return compute("select", compute("less", x, 0), compute("mul", x, alpha), x)


def prelu(x: Value, slope: Value) -> Value:
    scaled = compute("mul", x, broadcast_to(slope, x.shape))
    return compute("select", compute("less", x, 0), scaled, x)


def elu(x: Value, *, alpha: float = 1.0) -> Value:
    negative = compute("mul", compute("sub", compute("exp", x), 1), alpha)
    return compute("select", compute("less", x, 0), negative, x)


def sigmoid(x: Value) -> Value:
    return compute("div", 1, compute("add", compute("exp", compute("neg", x)), 1))


def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return clip_by_attributes(compute("add", compute("mul", x, alpha), beta), min=0, max=1)


def hard_swish(x: Value) -> Value:
    return compute("mul", x, hard_sigmoid(x, alpha=1 / 6))


def gelu(x: Value, *, approximate: str = "none") -> Value:
    require(approximate in ("none", "tanh"), f"there is no approximation {approximate!r}")
    if approximate == "none":
        return compute("mul", x, compute("normal_cdf", x))
    scale = 2 * math.sqrt(2 / math.pi)
    slope = compute("add", compute("mul", compute("mul", x, x), 0.044715 * scale), scale)
    return compute("mul", x, sigmoid(compute("mul", x, slope)))


def clip_by_attributes(
    x: Value, *, min: float = -_LARGEST_FLOAT, max: float = _LARGEST_FLOAT
) -> Value:
    return compute("min", compute("max", x, min), max)
