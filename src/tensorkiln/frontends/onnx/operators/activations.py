"""Activations, and dropout at inference."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import broadcast_to, elementwise
from tensorkiln.frontends.formula import Term, call
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value
from tensorkiln.ops import compute

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


@converts("Relu")
def relu(x: Value) -> Value:
    return compute("max", x, 0)


@converts("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return compute("select", compute("less", x, 0), compute("mul", x, alpha), x)


@converts("PRelu")
def prelu(x: Value, slope: Value) -> Value:
    scaled = compute("mul", x, broadcast_to(slope, x.shape))
    return compute("select", compute("less", x, 0), scaled, x)


@converts("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    negative = compute("mul", compute("sub", compute("exp", x), 1), alpha)
    return compute("select", compute("less", x, 0), negative, x)


@converts("Sigmoid")
def sigmoid(x: Value) -> Value:
    return compute("div", 1, compute("add", compute("exp", compute("neg", x)), 1))


@converts("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return compute("mul", x, sigmoid(compute("mul", x, alpha)))


@converts("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return clip_by_attributes(compute("add", compute("mul", x, alpha), beta), min=0, max=1)


@converts("HardSwish")
def hard_swish(x: Value) -> Value:
    return compute("mul", x, hard_sigmoid(x, alpha=1 / 6))


@converts("Softplus")
def softplus(x: Value) -> Value:
    """Written so that the exponential cannot overflow."""
    small = compute("exp", compute("neg", compute("abs", x)))
    return compute("add", relu(x), compute("log1p", small))


@converts("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    require(approximate in ("none", "tanh"), f"there is no approximation {approximate!r}")
    if approximate == "none":
        return compute("mul", x, compute("normal_cdf", x))
    scale = 2 * math.sqrt(2 / math.pi)
    slope = compute("add", compute("mul", compute("mul", x, x), 0.044715 * scale), scale)
    return compute("mul", x, sigmoid(compute("mul", x, slope)))


@converts("Clip", since=11)
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = x if low is None else elementwise("max", x, low)
    return x if high is None else elementwise("min", x, high)


@converts("Clip")
def clip_by_attributes(
    x: Value, *, min: float = -_LARGEST_FLOAT, max: float = _LARGEST_FLOAT
) -> Value:
    return compute("min", compute("max", x, min), max)


@converts("Softsign")
def softsign(x: Value) -> Value:
    return compute("div", x, compute("add", compute("abs", x), 1))


@converts("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return compute("select", compute("less", alpha, x), x, 0)


@converts("Selu")
def selu(
    x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return compute("mul", elu(x, alpha=alpha), gamma)


def _affine(x: Value, *, alpha: float = 1, beta: float = 0) -> Value:
    return (Term(x) * alpha + beta).value


def _scaled_tanh(x: Value, *, alpha: float = 1, beta: float = 1) -> Value:
    return (call("tanh", Term(x) * beta) * alpha).value


_NAMED: dict[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    "affine": (_affine, ("alpha", "beta")),
    "elu": (elu, ("alpha",)),
    "hardsigmoid": (hard_sigmoid, ("alpha", "beta")),
    "hardswish": (hard_swish, ()),
    "leakyrelu": (leaky_relu, ("alpha",)),
    "relu": (relu, ()),
    "scaledtanh": (_scaled_tanh, ("alpha", "beta")),
    "selu": (selu, ("alpha", "gamma")),
    "sigmoid": (sigmoid, ()),
    "softplus": (softplus, ()),
    "softsign": (softsign, ()),
    "tanh": (partial(compute, "tanh"), ()),
    "thresholdedrelu": (thresholded_relu, ("alpha",)),
}


def named(name: str) -> tuple[Callable[..., Value], tuple[str, ...]]:
    """One that a recurrent or a fused layer asks for, and the keywords that it takes."""
    if name.lower() not in _NAMED:
        raise UnsupportedError(f"activation {name!r} is not supported.")
    return _NAMED[name.lower()]


@converts("Dropout", since=12)
def dropout(
    x: Value,
    ratio: Value | None = None,
    training: Value | None = None,
    *,
    seed: int = 0,
    scope: Scope,
) -> tuple[Value, Value]:
    if training is not None:
        drops = Term(training) & (Term(ratio or ops.constant(0.5)) > 0)
        scope.require((~drops).value, "it is in training mode. Export the model in evaluation mode")
    return dropout_by_attribute(x)


@converts("Dropout")
def dropout_by_attribute(x: Value, *, ratio: float = 0.5) -> tuple[Value, Value]:
    return x, ops.full(x.shape, True, BOOL)
