"""Operations that rearrange elements without computing any."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.errors import ModelError, require
from tensorkiln.graph import Op, TensorType, Value, apply
from tensorkiln.symbolic import (
    Condition,
    Dim,
    Index,
    Shape,
    flatten,
    minimum,
    product,
    unflatten,
)


def concrete(dims: Iterable[Any]) -> tuple[int, ...]:
    return tuple(int(dim) for dim in dims)


@dataclass(frozen=True)
class View(Op):
    """Each element of the result is one element of the only operand."""

    def source_index(self, at: Index, source: Shape) -> Index:
        raise NotImplementedError


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        before, after = x.size, product(self.shape)
        if before != after and Condition.equal(before, after).decide() is False:
            raise ModelError(f"cannot reshape {list(x.shape)} to {list(self.shape)}")
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(concrete(self.shape))

    def source_index(self, at: Index, source: Shape) -> Index:
        """Axes that stay as they are at either end keep their index, which keeps it simple."""
        head = _common_length(self.shape, source)
        tail = _common_length(self.shape[head:][::-1], source[head:][::-1])
        end = len(at) - tail
        offset = flatten(at[head:end], self.shape[head:end])
        return (*at[:head], *unflatten(offset, source[head : len(source) - tail]), *at[end:])


def _common_length(a: Shape, b: Shape) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b)) if x != y), min(len(a), len(b)))


@dataclass(frozen=True)
class Transpose(View):
    """Result axis i is operand axis order[i]."""

    order: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        is_permutation = sorted(self.order) == list(range(x.rank))
        require(is_permutation, f"{list(self.order)} is not an order of {x.rank} axes")
        return x.with_shape(x.shape[axis] for axis in self.order)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.order)

    def source_index(self, at: Index, source: Shape) -> Index:
        return tuple(at[self.order.index(axis)] for axis in range(len(at)))


@dataclass(frozen=True)
class Broadcast(View):
    """Repeats axes of size 1, and adds axes in front."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        fits = x.rank <= len(self.shape) and not any(
            isinstance(old, int) and isinstance(new, int) and old not in (1, new)
            for old, new in zip(reversed(x.shape), reversed(self.shape))
        )
        if not fits:
            raise ModelError(f"cannot broadcast {list(x.shape)} to {list(self.shape)}")
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, concrete(self.shape))

    def source_index(self, at: Index, source: Shape) -> Index:
        added = len(at) - len(source)
        return tuple(
            0 if old == 1 else position if old == new else minimum(position, old - 1)
            for position, old, new in zip(at[added:], source, self.shape[added:])
        )


@dataclass(frozen=True)
class Slice(View):
    """`count` elements along an axis, `step` apart, from `start`. All lie inside the operand."""

    axis: int
    start: Dim
    count: Dim
    step: Dim = 1

    def infer(self, x: TensorType) -> TensorType:
        return x.with_axis(self.axis, self.count)

    def evaluate(self, x: Array) -> Array:
        start, count, step = concrete((self.start, self.count, self.step))
        before = (slice(None),) * self.axis
        return x[(*before, slice(start, None, step))][(*before, slice(count))]

    def source_index(self, at: Index, source: Shape) -> Index:
        return (*at[: self.axis], self.start + at[self.axis] * self.step, *at[self.axis + 1 :])


@dataclass(frozen=True)
class Stretch(View):
    """Each element along an axis comes `times` times in a row."""

    axis: int
    times: int

    def infer(self, x: TensorType) -> TensorType:
        return x.with_axis(self.axis, x.shape[self.axis] * self.times)

    def evaluate(self, x: Array) -> Array:
        return x.repeat(self.times, self.axis)

    def source_index(self, at: Index, source: Shape) -> Index:
        return (*at[: self.axis], at[self.axis] // self.times, *at[self.axis + 1 :])


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        if len({part.with_axis(self.axis, 0) for part in parts}) != 1:
            raise ModelError(f"cannot join {list(parts)} along axis {self.axis}")
        return parts[0].with_axis(self.axis, sum(part.shape[self.axis] for part in parts))

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)


@dataclass(frozen=True)
class Insert(Op):
    """One part of a concatenation, written from `start` into an axis that is `size` long.

    The operands are the result so far, unless this is the first part, and the part. The former
    has no other use, and the result takes its storage.
    """

    axis: int
    start: Dim
    size: Dim

    def infer(self, *operands: TensorType) -> TensorType:
        return operands[-1].with_axis(self.axis, self.size)

    def evaluate(self, *operands: Array) -> Array:
        *so_far, part = operands
        start, size = concrete((self.start, self.size))
        shape = (*part.shape[: self.axis], size, *part.shape[self.axis + 1 :])
        whole = so_far[0].copy() if so_far else np.zeros(shape, part.dtype)
        whole[(*[slice(None)] * self.axis, slice(start, start + part.shape[self.axis]))] = part
        return whole


def reshape(x: Value, shape: Iterable[Dim]) -> Value:
    shape = tuple(shape)
    return x if shape == x.shape else apply(Reshape(shape), x)


def transpose(x: Value, order: Iterable[int]) -> Value:
    order = tuple(order)
    return x if order == tuple(range(x.rank)) else apply(Transpose(order), x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(destination % x.rank, order.pop(source))
    return transpose(x, order)


def broadcast(x: Value, shape: Iterable[Dim]) -> Value:
    shape = tuple(shape)
    return x if shape == x.shape else apply(Broadcast(shape), x)


def slice_axis(x: Value, axis: int, start: Dim, count: Dim, step: Dim = 1) -> Value:
    whole = start == 0 and count == x.shape[axis] and step == 1
    return x if whole else apply(Slice(axis, start, count, step), x)


def stretch(x: Value, axis: int, times: int) -> Value:
    return x if times == 1 else apply(Stretch(axis, times), x)


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else apply(Concat(axis), *parts)
