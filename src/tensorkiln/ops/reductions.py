"""Operations that combine the elements along one axis. The axis stays in the result."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from tensorkiln.base import scalars
from tensorkiln.base.dtypes import FLOAT64, INT64, Array, is_float
from tensorkiln.errors import require
from tensorkiln.graph import Op, TensorType, Value, apply
from tensorkiln.ops.movement import reshape
from tensorkiln.symbolic import product, provably_le

_FEW_ROWS = 8


@dataclass(frozen=True)
class Reduce(Op):
    """With `greater_of` it is a cheaper `max` that may skip NaN."""

    combine: str
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        scalars.check_reduction(self.combine, x.dtype)
        return x.with_axis(self.axis, 1)

    def evaluate(self, x: Array) -> Array:
        start = scalars.identity_of(self.combine, x.dtype)
        wide = FLOAT64 if is_float(x.dtype) else x.dtype
        total: Array = scalars.REDUCTIONS[self.combine].reduce(
            x, self.axis, wide, keepdims=True, initial=start
        )
        return total.astype(x.dtype)


@dataclass(frozen=True)
class ArgReduce(Op):
    """The first position of the `max` or the `min`. NaN beats every number."""

    extreme: str
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        require(self.extreme in ("max", "min"), f"{self.extreme!r} is neither 'max' nor 'min'")
        scalars.result_dtype("less", x.dtype, x.dtype)
        require(x.shape[self.axis] != 0, f"an empty axis has no {self.extreme}")
        return TensorType(INT64, x.with_axis(self.axis, 1).shape)

    def evaluate(self, x: Array) -> Array:
        find = np.argmax if self.extreme == "max" else np.argmin
        return np.asarray(find(x, self.axis, keepdims=True), INT64)


@dataclass(frozen=True)
class Cumulate(Op):
    """Each element combines those up to and including its own position."""

    combine: str
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        scalars.check_reduction(self.combine, x.dtype)
        return x

    def evaluate(self, x: Array) -> Array:
        return scalars.REDUCTIONS[self.combine].accumulate(x, self.axis, x.dtype)


def reduces_rows(value: Value) -> bool:
    """Whether this is a `Reduce` of elements that lie next to each other."""
    return isinstance(value.op, Reduce) and product(value.shape[value.op.axis :]) == 1


def reduces_columns(value: Value) -> bool:
    """Whether this is a `Reduce` of many rows to one."""
    match value:
        case Value(Reduce(_, axis), [x]) if axis == x.rank - 2:
            return x.shape[-1] != 1 and not provably_le(x.shape[axis], _FEW_ROWS)
    return False


def reduce(combine: str, x: Value, axes: Iterable[int]) -> Value:
    """Neighbouring axes are merged and reduced as one."""
    chosen = set(axes)
    runs = [list(run) for inside, run in groupby(range(x.rank), chosen.__contains__) if inside]
    for run in reversed(runs):
        before, after = x.shape[: run[0]], x.shape[run[-1] + 1 :]
        merged = reshape(x, (*before, product(x.shape[axis] for axis in run), *after))
        x = reshape(apply(Reduce(combine, run[0]), merged), (*before, *[1] * len(run), *after))
    return x


def arg_reduce(extreme: str, x: Value, axis: int) -> Value:
    return apply(ArgReduce(extreme, axis), x)


def cumulate(combine: str, x: Value, axis: int) -> Value:
    return apply(Cumulate(combine, axis), x)
