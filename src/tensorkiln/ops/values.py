"""Making values that are known at compile time, and recognising them."""

import numpy as np
from numpy.typing import ArrayLike

from tensorkiln.base.dtypes import Array, DType
from tensorkiln.graph import Constant, Value, apply
from tensorkiln.ops.movement import Broadcast, concrete
from tensorkiln.ops.sizes import Dims, Iota


def constant(data: ArrayLike, dtype: DType | None = None) -> Value:
    return apply(Constant.of(np.asarray(data, dtype)))


def is_known(value: Value) -> bool:
    source = value.operands[0] if isinstance(value.op, Broadcast) else value
    is_source = isinstance(source.op, Constant | Iota | Dims)
    return is_source and source.type.is_static and value.type.is_static


def contents(value: Value) -> Array:
    """The elements of a known value. Symbolic sizes come as an array of objects."""
    if isinstance(value.op, Dims):
        return np.array(value.op.elements, object).reshape(concrete(value.shape))
    return np.asarray(value.op.evaluate(*map(contents, value.operands)))


def literal(value: Value) -> float | None:
    """The number that fills the value, if it is a one-element constant or a broadcast of one."""
    match value:
        case Value(Constant() as op) | Value(Broadcast(), [Value(Constant() as op)]):
            number: float | None = op.load().item() if op.type.size == 1 else None
            return number
    return None
