"""Normalisations."""

from collections.abc import Sequence
from functools import partial, reduce

from onnx import TensorProto

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, FLOAT64
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import broadcast_to, conform, with_shape, wrap_axes, wrap_axis
from tensorkiln.frontends.formula import Term, call, where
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
    axes = range(wrap_axis(axis, x.rank), x.rank)
    result, mean, spread = ops.layer_norm(_stashed(x, stash_type), axes, epsilon)
    result = compute("mul", ops.cast(result, x.dtype), broadcast_to(scale, x.shape))
    result = result if bias is None else compute("add", result, broadcast_to(bias, x.shape))
    return result, ops.cast(mean, FLOAT32), ops.cast(spread, FLOAT32)


def _stashed(x: Value, stash_type: int) -> Value:
    """Statistics never have less precision than the data."""
    return ops.cast(x, FLOAT64) if stash_type == TensorProto.DOUBLE else x


@converts("RMSNormalization")
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    x = _stashed(x, stash_type)
    power = ops.mean(compute("mul", x, x), range(wrap_axis(axis, x.rank), x.rank))
    spread = compute("div", 1, compute("sqrt", compute("add", power, epsilon)))
    result = ops.cast(compute("mul", x, ops.broadcast(spread, x.shape)), scale.dtype)
    return compute("mul", result, broadcast_to(scale, x.shape))


@converts("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    require(p in (1, 2), f"p is {p}, not 1 or 2")
    powers = call("abs", x) if p == 1 else Term(x) * x
    norm = powers.reduce("add", wrap_axis(axis, x.rank))
    norm = norm if p == 1 else call("sqrt", norm)
    return (Term(x) / where(norm.equals(0), 1, norm)).value


@converts("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    centred, variance = _centred(x, wrap_axes(axes or range(x.rank), x.rank))
    return (centred / (call("sqrt", variance) + epsilon)).value


def _centred(x: Value, axes: Sequence[int]) -> tuple[Term, Value]:
    centred = Term(x) - ops.mean(x, axes)
    return centred, ops.mean((centred * centred).value, axes)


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
) -> list[Value]:
    """One scale and one shift, which fold into the weights beside them."""
    if result_count > 1 and not training_mode:
        raise UnsupportedError("it is in training mode. Export the model in evaluation mode.")
    given = (scale, bias, mean, variance)
    if spatial:
        gain, shift, centre, spread = (Term(_per_channel(each, x)) for each in given)
    else:
        gain, shift, centre, spread = (
            Term(with_shape(each, x.shape[1:], "a statistic")) for each in given
        )
    running = []
    if training_mode:
        axes = [0, *range(2, x.rank)]
        found = [
            Term(each).reshape(*centre.shape) for each in (ops.mean(x, axes), _centred(x, axes)[1])
        ]
        pairs = zip((centre, spread), found)
        running = [
            (a * momentum + b * (1 - momentum)).reshape(*mean.shape).to(mean.dtype).value
            for a, b in pairs
        ]
        centre, spread = found
    slope = gain / call("sqrt", spread + epsilon)
    return [_affine(x, slope.value, (shift - centre * slope).value), *running]


@converts("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    require(x.rank > 1, f"{x.type} has no channels")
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
    require(x.rank > 1 and num_groups > 0, f"{num_groups} groups do not divide {x.type}")
    size = x.shape[1] // num_groups
    whole = conform(x, 1, size * num_groups, f"{num_groups} groups do not divide {x.type}")
    grouped = ops.reshape(whole, (x.shape[0], num_groups, size * product(x.shape[2:])))
    result, *_ = ops.layer_norm(_stashed(grouped, stash_type), [2], epsilon)
    return _affine(ops.reshape(ops.cast(result, x.dtype), x.shape), scale, bias)


@converts("GroupNormalization")
def group_normalization_by_group(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    """Before opset 21, there is one scale and one bias for each group."""
    require(x.rank > 1 and num_groups > 0, f"{num_groups} groups do not divide {x.type}")
    shape = (num_groups, x.shape[1] // num_groups)
    by_group = (
        Term(with_shape(each, [num_groups], "scale and bias")).reshape(num_groups, 1)
        for each in (scale, bias)
    )
    scale, bias = (ops.reshape(each.spread(shape), [product(shape)]) for each in by_group)
    return group_normalization(x, scale, bias, num_groups=num_groups, epsilon=epsilon)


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
    """A vector has one channel."""
    problem = f"{numbers.type} is not one number for each channel of {x.type}"
    require(numbers.rank == 1 and x.rank, problem)
    channels = x.shape[1] if x.rank > 1 else 1
    numbers = ops.cast(conform(numbers, 0, channels, problem), x.dtype)
    return ops.reshape(numbers, (channels, *[1] * (x.rank - 2)))


def _affine(x: Value, scale: Value, shift: Value) -> Value:
    scaled = compute("mul", x, ops.broadcast(scale, x.shape))
    return compute("add", scaled, ops.broadcast(shift, x.shape))
