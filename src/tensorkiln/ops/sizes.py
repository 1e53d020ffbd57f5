"""Where sizes and tensors meet."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tensorkiln.dtypes import INT64, Array
from tensorkiln.errors import require
from tensorkiln.graph import Op, TensorType, Value, apply
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Condition, Dim, Shape


@dataclass(frozen=True)
class Dims(Op):
    """A small integer tensor whose elements, in row-major order, are symbolic sizes."""

    elements: tuple[Dim, ...]
    type: TensorType

    def infer(self) -> TensorType:
        return self.type

    def evaluate(self) -> Array:
        array = np.array(self.elements, INT64).astype(self.type.dtype)
        return array.reshape(concrete(self.type.shape))


@dataclass(frozen=True)
class Iota(Op):
    """Each element is its own position along `axis`."""

    shape: Shape
    axis: int

    def infer(self) -> TensorType:
        return TensorType(INT64, self.shape)

    def evaluate(self) -> Array:
        shape = concrete(self.shape)
        positions = np.arange(shape[self.axis], dtype=INT64)
        return np.broadcast_to(positions.reshape(-1, *[1] * (len(shape) - self.axis - 1)), shape)


@dataclass(frozen=True)
class Assume(Op):
    """The operand itself. `dynamic_to_static` moves the condition to the graph."""

    condition: Condition

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return x


def dims(elements: Iterable[Dim], type_: TensorType | None = None) -> Value:
    elements = tuple(elements)
    return apply(Dims(elements, type_ or TensorType(INT64, (len(elements),))))


def iota(shape: Iterable[Dim], axis: int = 0) -> Value:
    return apply(Iota(tuple(shape), axis))


def assume(x: Value, condition: Condition, otherwise: str) -> Value:
    """Fail now if the condition cannot hold; if it may, check it once the sizes are known."""
    verdict = condition.decide()
    require(verdict is not False, otherwise)
    return x if verdict else apply(Assume(condition.otherwise(otherwise)), x)
