"""Seeing the same bits as another type."""

from dataclasses import dataclass

import numpy as np

from tensorkiln.base import narrow
from tensorkiln.base.dtypes import Array, DType, is_float
from tensorkiln.errors import require
from tensorkiln.graph import TensorType, Value, apply
from tensorkiln.ops.movement import View
from tensorkiln.ops.pointwise import cast, compute
from tensorkiln.symbolic import Index, Shape


@dataclass(frozen=True)
class Reinterpret(View):
    """Between a narrow type and its storage."""

    to: DType

    def infer(self, x: TensorType) -> TensorType:
        assert narrow.storage(x.dtype) == narrow.storage(self.to)
        return TensorType(self.to, x.shape)

    def evaluate(self, x: Array) -> Array:
        return x.view(self.to)

    def source_index(self, at: Index, source: Shape) -> Index:
        return at


def bitcast(x: Value, to: DType) -> Value:
    fits = x.dtype.itemsize == to.itemsize
    require(fits, f"{x.dtype} and {to} do not have the same number of bits")
    if x.dtype == to:
        return x
    if narrow.is_narrow(x.dtype):
        return bitcast(apply(Reinterpret(narrow.storage(x.dtype)), x), to)
    if narrow.is_narrow(to):
        return apply(Reinterpret(to), bitcast(x, narrow.storage(to)))
    if is_float(to):
        return compute("from_bits", cast(x, np.dtype(f"i{to.itemsize}")))
    return cast(compute("to_bits", x) if is_float(x.dtype) else x, to)
