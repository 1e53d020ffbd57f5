"""Weights that are quantised in blocks. They stay so until a kernel has them in its registers.

A matrix is three constants: `codes`, a byte for each weight with one row for each column of the
product, and `scales` and `zeros`, a float for each `block` of a row. The last block may be short.
"""

from dataclasses import dataclass

from tensorkiln.base.dtypes import FLOAT32, Array, DType
from tensorkiln.graph import Op, TensorType
from tensorkiln.ops.contractions import Dense
from tensorkiln.ops.indexing import Gather


@dataclass(frozen=True)
class Blocked(Op):
    bits: int
    """How many of each code's are used: 2, 4 or 8."""
    block: int

    def real(self, codes: Array, scales: Array, zeros: Array) -> Array:
        scales, zeros = (x.repeat(self.block, -1)[..., : codes.shape[-1]] for x in (scales, zeros))
        weights: Array = (codes - zeros) * scales
        return weights


@dataclass(frozen=True)
class BlockDense(Blocked):
    """[M, K] times the transposed matrix."""

    activations: DType = FLOAT32
    """The left operand may be rounded to this type, with a scale for each block."""

    def infer(self, left: TensorType, codes: TensorType, *_: TensorType) -> TensorType:
        return Dense().infer(left, left.with_shape(codes.shape[::-1]))

    def evaluate(self, left: Array, *matrix: Array) -> Array:
        return left @ self.real(*matrix).T


@dataclass(frozen=True)
class BlockRows(Blocked):
    """The rows of the matrix at some indices, which are as for `Gather`."""

    def infer(self, indices: TensorType, codes: TensorType, *_: TensorType) -> TensorType:
        return Gather(0).infer(TensorType(FLOAT32, codes.shape), indices)

    def evaluate(self, indices: Array, *matrix: Array) -> Array:
        return self.real(*(Gather(0).evaluate(each, indices) for each in matrix))
