"""Operations on each element alone. Operands have one shape: broadcasting is a node of its own."""

from dataclasses import dataclass

import numpy as np

from tensorkiln.base import scalars
from tensorkiln.base.dtypes import Array, DType
from tensorkiln.base.narrow import FLOAT16
from tensorkiln.errors import ModelError, require
from tensorkiln.graph import Op, TensorType, Value, apply
from tensorkiln.ops.movement import broadcast
from tensorkiln.ops.sizes import size
from tensorkiln.ops.values import constant
from tensorkiln.symbolic import Dim, Polynomial, Shape

BEYOND_FLOAT16 = "a value is beyond the range of float16, so use the precision bfloat16 or tf32"


@dataclass(frozen=True)
class Map(Op):
    function: str
    """A name in `scalars.SCALARS`."""

    @property
    def name(self) -> str:
        return self.function

    def infer(self, *operands: TensorType) -> TensorType:
        if any(operand.shape != operands[0].shape for operand in operands):
            raise ModelError(f"{self.function} needs one shape, not {list(operands)}")
        dtype = scalars.result_dtype(self.function, *(operand.dtype for operand in operands))
        return TensorType(dtype, operands[0].shape)

    def evaluate(self, *operands: Array) -> Array:
        return scalars.SCALARS[self.function].evaluate(*operands)


@dataclass(frozen=True)
class Cast(Op):
    to: DType

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.to, x.shape)

    def evaluate(self, x: Array) -> Array:
        return scalars.convert(x, self.to)


@dataclass(frozen=True)
class Demote(Cast):
    """A result put into the narrow type that the model gives it. Users may skip the rounding."""


@dataclass(frozen=True)
class Lower(Cast):
    """A rounding that only `precision` asks for. It may flush denormals, and must not overflow."""

    def evaluate(self, x: Array) -> Array:
        rounded = super().evaluate(x)
        require(self.to != FLOAT16 or (np.isinf(rounded) == np.isinf(x)).all(), BEYOND_FLOAT16)
        return rounded


@dataclass(frozen=True)
class CheckedHalf(Map):
    """The bits of a float16. A finite number that would become infinite ends the run."""

    function: str = "to_float16"


def compute(function: str, *operands: Value | float | Dim) -> Value:
    """A plain number or size takes the type of the last tensor among the operands."""
    like = next(operand for operand in reversed(operands) if isinstance(operand, Value))
    values = (x if isinstance(x, Value) else full(like.shape, x, like.dtype) for x in operands)
    return apply(Map(function), *values)


def cast(x: Value, to: DType) -> Value:
    return x if x.dtype == to else apply(Cast(to), x)


def full(shape: Shape, fill: float | Dim, dtype: DType) -> Value:
    if isinstance(fill, Polynomial):
        return broadcast(cast(size(fill), dtype), shape)
    try:
        return broadcast(constant(fill, dtype), shape)
    except OverflowError:
        raise ModelError(f"it needs the number {fill}, which {dtype} cannot hold") from None
