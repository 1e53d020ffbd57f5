"""Normalisations, in their inference forms."""

from functools import partial, reduce

from tensorkiln import ops
from tensorkiln.dtypes import FLOAT32
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import broadcast_to, conform, wrap_axis
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import product

_MOST_NEIGHBOURS = 1024


@converts("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Value, Value, Value]:
    """Statistics have the precision of `x`, which is never less than `stash_type` asks for."""
    result, mean, spread = ops.layer_norm(x, range(wrap_axis(axis, x.rank), x.rank), epsilon)
    result = compute("mul", result, broadcast_to(scale, x.shape))
    result = result if bias is None else compute("add", result, broadcast_to(bias, x.shape))
    return result, ops.cast(mean, FLOAT32), ops.cast(spread, FLOAT32)


@converts("RMSNormalization")
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    power = ops.mean(compute("mul", x, x), range(wrap_axis(axis, x.rank), x.rank))
    spread = compute("div", 1, compute("sqrt", compute("add", power, epsilon)))
    result = ops.cast(compute("mul", x, ops.broadcast(spread, x.shape)), scale.dtype)
    return compute("mul", result, broadcast_to(scale, x.shape))


@converts("BatchNormalization")
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    result_count: int,
) -> Value:
    """One scale and one shift, which fold into the weights beside them."""
    if training_mode or result_count > 1:
        raise UnsupportedError("it is in training mode. Export the model in evaluation mode.")
    if not spatial:
        raise UnsupportedError("statistics for each position are not supported.")
    scale, bias, mean, variance = (_per_channel(each, x) for each in (scale, bias, mean, variance))
    slope = compute("div", scale, compute("sqrt", compute("add", variance, epsilon)))
    return _affine(x, slope, compute("sub", bias, compute("mul", mean, slope)))


@converts("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    result, *_ = ops.layer_norm(x, range(2, x.rank), epsilon)
    return _affine(result, _per_channel(scale, x), _per_channel(bias, x))


@converts("GroupNormalization", since=21)
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    scale, bias = _per_channel(scale, x), _per_channel(bias, x)
    require(num_groups > 0, f"num_groups is {num_groups}")
    size = x.shape[1] // num_groups
    whole = conform(x, 1, size * num_groups, f"{num_groups} groups do not divide {x.type}")
    grouped = ops.reshape(whole, (x.shape[0], num_groups, size * product(x.shape[2:])))
    return _affine(ops.reshape(ops.layer_norm(grouped, [2], epsilon)[0], x.shape), scale, bias)


@converts("LRN")
def local_response_normalization(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    require(x.rank > 1 and 0 < size <= _MOST_NEIGHBOURS, f"size {size} does not fit {x.type}")
    squares = ops.pad(compute("mul", x, x), 1, (size - 1) // 2, size // 2, ops.constant(0, x.dtype))
    shifted = (ops.slice_axis(squares, 1, at, x.shape[1]) for at in range(size))
    base = compute(
        "add", compute("mul", reduce(partial(compute, "add"), shifted), alpha / size), bias
    )
    if beta != 0.75:
        return compute("div", x, compute("pow", base, beta))
    root = compute("sqrt", base)
    return compute("div", x, compute("mul", root, compute("sqrt", root)))


def _per_channel(numbers: Value, x: Value) -> Value:
    problem = f"{numbers.type} is not one number for each channel of {x.type}"
    require(numbers.rank == 1 and x.rank > 1, problem)
    numbers = ops.cast(conform(numbers, 0, x.shape[1], problem), x.dtype)
    return ops.reshape(numbers, (x.shape[1], *[1] * (x.rank - 2)))


def _affine(x: Value, scale: Value, shift: Value) -> Value:
    scaled = compute("mul", x, ops.broadcast(scale, x.shape))
    return compute("add", scaled, ops.broadcast(shift, x.shape))
