"""Where sizes and tensors meet."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tensorkiln.base.dtypes import BOOL, INT64, Array
from tensorkiln.errors import require
from tensorkiln.graph import Op, TensorType, Value, apply
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import LARGEST_SIZE, Condition, Dim, Shape, Symbol, from_atom, interval

_MARK = TensorType(BOOL, (0,))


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


@dataclass(frozen=True)
class Bind(Op):
    """Gives symbols the values of a tensor's elements. It is the only way from data to a size.

    A value outside its symbol's bounds is an error. The result is empty, and only marks the node.
    """

    targets: tuple[Symbol, ...]
    at_most: Dim | None = None
    """Known to hold, and of use to the memory planner."""

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.targets

    @property
    def decides_at_run_time(self) -> bool:
        return True

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype == INT64 and x.size == len(self.targets), f"{x} cannot be bound")
        return _MARK

    def evaluate(self, x: Array) -> Array:
        return np.empty(0, BOOL)

    def bound_values(self, x: Array) -> dict[Symbol, Dim]:
        values: dict[Symbol, Dim] = dict(zip(self.targets, x.reshape(-1).tolist()))
        for target, value in values.items():
            low, high = interval(from_atom(target))
            require(
                low <= interval(value)[0] <= min(high, LARGEST_SIZE), f"{value} is no valid size"
            )
        return values


@dataclass(frozen=True)
class Draw(Op):
    """Binds the number of earlier draws, which is all the state that random operators have."""

    target: Symbol
    is_seeded: bool
    """If the operator has no seed of its own, the count starts where the running model's says."""

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.target,)

    def infer(self) -> TensorType:
        return _MARK

    def evaluate(self) -> Array:
        return np.empty(0, BOOL)

    def bound_values(self) -> dict[Symbol, Dim]:
        """The interpreter has no state, so to it every draw is the first."""
        return {self.target: 0}


def dims(elements: Iterable[Dim], type_: TensorType | None = None) -> Value:
    elements = tuple(elements)
    return apply(Dims(elements, type_ or TensorType(INT64, (len(elements),))))


def size(dim: Dim) -> Value:
    return dims([dim], TensorType(INT64, ()))


def iota(shape: Iterable[Dim], axis: int = 0) -> Value:
    return apply(Iota(tuple(shape), axis))


def assume(x: Value, condition: Condition, otherwise: str) -> Value:
    """Fail now if the condition cannot hold; if it may, check it once the sizes are known."""
    verdict = condition.decide()
    require(verdict is not False, otherwise)
    return x if verdict else apply(Assume(condition.otherwise(otherwise)), x)
