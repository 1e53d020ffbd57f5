"""Matrix products."""

from dataclasses import dataclass

from tensorkiln.base import scalars
from tensorkiln.base.dtypes import Array
from tensorkiln.errors import ModelError
from tensorkiln.graph import Op, TensorType, Value, apply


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


def batch_matmul(left: Value, right: Value) -> Value:
    return apply(BatchMatmul(), left, right)


def dense(left: Value, right: Value) -> Value:
    return apply(Dense(), left, right)
