"""Random operators. One without a seed takes its place in the model, and the run-time seed."""

import struct
from collections.abc import Callable, Sequence

from onnx.helper import np_dtype_to_tensor_dtype

from tensorkiln import ops
from tensorkiln.base.dtypes import DType, is_float
from tensorkiln.base.narrow import wide
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import elementwise
from tensorkiln.frontends.onnx.reader import dtype_of
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.precision import demoted, widened
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Dim, Shape


def _sample(
    distribution: Callable[[Shape, DType, int, Dim], Value],
    shape: Sequence[Dim],
    dtype: DType,
    seed: float | None,
    scope: Scope,
) -> Value:
    require(is_float(wide(dtype)), f"it cannot make {dtype}")
    require(not any(isinstance(size, int) and size < 0 for size in shape), "the shape is negative")
    number = next(scope.numbers) if seed is None else int.from_bytes(struct.pack(">d", seed))
    return distribution(tuple(shape), wide(dtype), number, scope.draw(seed is not None))


@converts("RandomNormal")
def random_normal(
    *,
    shape: Sequence[Dim],
    dtype: int = 1,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
    scope: Scope,
) -> Value:
    sample = _sample(ops.normal, shape, dtype_of(dtype), seed, scope)
    return demoted(compute("add", compute("mul", sample, scale), mean), dtype_of(dtype))


@converts("RandomUniform")
def random_uniform(
    *,
    shape: Sequence[Dim],
    dtype: int = 1,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
    scope: Scope,
) -> Value:
    sample = _sample(ops.uniform, shape, dtype_of(dtype), seed, scope)
    return demoted(compute("add", compute("mul", sample, high - low), low), dtype_of(dtype))


@converts("RandomNormalLike", sees="narrow")
def random_normal_like(
    x: Value,
    *,
    dtype: int = 0,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
    scope: Scope,
) -> Value:
    code = dtype or np_dtype_to_tensor_dtype(x.dtype)
    return random_normal(shape=x.shape, dtype=code, mean=mean, scale=scale, seed=seed, scope=scope)


@converts("RandomUniformLike", sees="narrow")
def random_uniform_like(
    x: Value,
    *,
    dtype: int = 0,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
    scope: Scope,
) -> Value:
    code = dtype or np_dtype_to_tensor_dtype(x.dtype)
    return random_uniform(shape=x.shape, dtype=code, low=low, high=high, seed=seed, scope=scope)


@converts("Bernoulli", sees="narrow")
def bernoulli(chance: Value, *, dtype: int = 0, seed: float | None = None, scope: Scope) -> Value:
    hit = compute(
        "less", _sample(ops.uniform, chance.shape, chance.dtype, seed, scope), widened(chance)
    )
    return demoted(hit, dtype_of(dtype) if dtype else chance.dtype)


@converts("Multinomial")
def multinomial(
    logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, scope: Scope
) -> Value:
    """A sample is the number of classes whose running share does not pass a uniform number."""
    require(logits.rank == 2, f"the logits are {logits.type}")
    batch, classes = logits.shape
    shares = ops.cumulate("add", ops.softmax(logits, 1), 1)
    marks = _sample(ops.uniform, (batch, sample_size, 1), logits.dtype, seed, scope)
    marks = elementwise("mul", marks, ops.reshape(ops.reduce("max", shares, [1]), (batch, 1, 1)))
    passed = elementwise("less_equal", ops.reshape(shares, (batch, 1, classes)), marks)
    counts = compute("min", ops.reduce("add", ops.cast(passed, dtype_of(dtype)), [2]), classes - 1)
    return ops.reshape(counts, (batch, sample_size))
