"""Weights in 16 bits where memory sets the pace, if that loses nothing or `precision` allows it."""

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT16, Array, DType
from tensorkiln.base.narrow import BFLOAT16, FLOAT16, is_in_range
from tensorkiln.graph import Value
from tensorkiln.symbolic import provably_le

_MANY_ROWS = 33
_FEWEST_WEIGHTS = 2**16
_SAMPLE = 64


def half_type(product: Value, allowed: DType | None = None) -> DType | None:
    """It goes by the values, since models trained in half precision are often exported in full."""
    left, weight = product.operands
    if not (isinstance(product.op, ops.Dense) and weight.dtype == FLOAT32 and ops.is_known(weight)):
        return None
    if provably_le(_MANY_ROWS, left.shape[0]) or provably_le(weight.type.size, _FEWEST_WEIGHTS):
        return None
    numbers = ops.contents(weight)
    return exact_half(numbers) or (allowed if allowed and is_in_range(numbers, allowed) else None)


def exact_half(numbers: Array) -> DType | None:
    sample = numbers[:_SAMPLE, :_SAMPLE]
    return next((x for x in (BFLOAT16, FLOAT16) if _fits(sample, x) and _fits(numbers, x)), None)


def halved(numbers: Value, half: DType) -> Value:
    return ops.deferred(ops.bitcast(ops.cast(numbers, half), INT16))


def _fits(numbers: Array, dtype: DType) -> bool:
    if dtype == BFLOAT16:
        return not np.bitwise_or.reduce(numbers.view(np.uint32), None) & 0xFFFF
    with np.errstate(over="ignore"):
        return bool((numbers.astype(dtype) == numbers).all())
