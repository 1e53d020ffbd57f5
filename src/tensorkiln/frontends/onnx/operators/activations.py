"""Activations, and dropout at inference."""

from collections.abc import Callable
from functools import partial

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL
from tensorkiln.errors import UnsupportedError
from tensorkiln.frontends.conventions import elementwise
from tensorkiln.frontends.formula import Term, call
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.activations import (
    clip_by_attributes,
    elu,
    gelu,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    prelu,
    sigmoid,
)
from tensorkiln.graph import Value
from tensorkiln.ops import compute

converts("LeakyRelu")(leaky_relu)
converts("PRelu")(prelu)
converts("Elu")(elu)
converts("Sigmoid")(sigmoid)
converts("HardSigmoid")(hard_sigmoid)
converts("HardSwish")(hard_swish)
converts("Gelu")(gelu)
converts("Clip")(clip_by_attributes)


@converts("Relu")
def relu(x: Value) -> Value:
    return compute("max", x, 0)


@converts("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return compute("mul", x, sigmoid(compute("mul", x, alpha)))


@converts("Softplus")
def softplus(x: Value) -> Value:
    """Written so that the exponential cannot overflow."""
    small = compute("exp", compute("neg", compute("abs", x)))
    return compute("add", relu(x), compute("log1p", small))


@converts("Clip", since=11)
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = x if low is None else elementwise("max", x, low)
    return x if high is None else elementwise("min", x, high)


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
