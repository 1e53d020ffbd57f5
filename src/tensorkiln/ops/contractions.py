"""Matrix products, and the weight layout that the register tile reads."""

from dataclasses import dataclass

import numpy as np

from tensorkiln import scalars
from tensorkiln.dtypes import Array, DType
from tensorkiln.errors import ModelError
from tensorkiln.graph import Op, TensorType, Value, apply
from tensorkiln.ops.movement import View, concrete
from tensorkiln.symbolic import Dim, Index, Shape, ceil_div, minimum


@dataclass(frozen=True)
class BatchMatmul(Op):
    """[..., M, K] x [..., K, N], with the same leading axes on both."""

    def infer(self, left: TensorType, right: TensorType) -> TensorType:
        fits = min(left.rank, right.rank) >= 2 and left.shape[:-2] == right.shape[:-2]
        return _product_type(left, right, fits and left.shape[-1] == right.shape[-2])

    def evaluate(self, left: Array, right: Array) -> Array:
        return left @ right


@dataclass(frozen=True)
class Dense(Op):
    """[M, K] x [K, N]."""

    def infer(self, left: TensorType, right: TensorType) -> TensorType:
        fits = left.rank == right.rank == 2 and left.shape[1] == right.shape[0]
        return _product_type(left, right, fits)

    def evaluate(self, left: Array, right: Array) -> Array:
        return left @ right


def _product_type(left: TensorType, right: TensorType, fits: bool) -> TensorType:
    if not fits:
        raise ModelError(f"cannot multiply {left} by {right}")
    scalars.result_dtype("mul", left.dtype, right.dtype)
    return left.with_shape((*left.shape[:-1], right.shape[-1]))


@dataclass(frozen=True)
class Pack(View):
    """[K, N] as panels of `width` columns, [panels, K, width]. The last column pads."""

    width: int

    def infer(self, x: TensorType) -> TensorType:
        depth, columns = x.shape
        return x.with_shape((ceil_div(columns, self.width), depth, self.width))

    def evaluate(self, x: Array) -> Array:
        depth, columns = x.shape
        whole, rest = divmod(columns, self.width)
        packed = np.empty((whole + bool(rest), depth, self.width), x.dtype)
        packed[:whole] = x[:, : columns - rest].reshape(depth, whole, self.width).swapaxes(0, 1)
        if rest:
            packed[whole] = x[:, np.minimum(np.arange(self.width) - rest, -1)]
        return packed

    def source_index(self, at: Index, source: Shape) -> Index:
        panel, row, column = at
        position = panel * self.width + column
        return row, position if source[1] % self.width == 0 else minimum(position, source[1] - 1)


@dataclass(frozen=True)
class PackedDense(Op):
    """`Dense` whose right operand, of `columns` columns, went through `Pack`."""

    columns: Dim
    half: DType | None = None
    """The type whose bits the panels hold, if it is not that of the data."""

    @property
    def name(self) -> str:
        return "dense"

    def infer(self, left: TensorType, panels: TensorType) -> TensorType:
        return Dense().infer(left, left.with_shape((panels.shape[1], self.columns)))

    def evaluate(self, left: Array, panels: Array) -> Array:
        panels = panels if self.half is None else panels.view(self.half).astype(left.dtype)
        return left @ unpack(panels, *concrete([self.columns]))


def unpack(panels: Array, columns: int) -> Array:
    count, depth, width = panels.shape
    return panels.swapaxes(0, 1).reshape(depth, count * width)[:, :columns]


def batch_matmul(left: Value, right: Value) -> Value:
    return apply(BatchMatmul(), left, right)


def dense(left: Value, right: Value) -> Value:
    return apply(Dense(), left, right)


def pack(x: Value, width: int) -> Value:
    return apply(Pack(width), x)
