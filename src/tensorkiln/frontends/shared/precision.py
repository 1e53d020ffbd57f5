"""Narrow types at import. Operators compute in wide ones, and only a cast has to round."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.base.dtypes import FLOAT32, FLOAT64, INT32, DType, is_integer
from tensorkiln.graph import Graph, Value, apply
from tensorkiln.ops import compute
from tensorkiln.portable.products import PRODUCTS, is_deep


class Precisions:
    """Finds out whether a model has all its products in bfloat16, which the graph does not show."""

    def __init__(self) -> None:
        self._origins: defaultdict[DType, set[str | None]] = defaultdict(set)

    def note(self, origin: str | None, operands: Iterable[Value | None]) -> None:
        for operand in filter(None, operands):
            self._origins[operand.dtype].add(origin)

    def stated_in(self, graph: Graph) -> Graph:
        if narrow.BFLOAT16 not in self._origins:
            return graph
        products = (x.results[0] for x in graph.all_nodes() if isinstance(x.op, PRODUCTS))
        origins = {x.node.origin for x in products if x.dtype == FLOAT32 and is_deep(x)}
        rounded = self._origins[narrow.BFLOAT16] - self._origins[FLOAT32]
        return replace(graph, precision="bfloat16") if origins and origins <= rounded else graph


def widened(x: Value) -> Value:
    if not narrow.is_narrow(x.dtype):
        return x
    return x.operands[0] if isinstance(x.op, ops.Demote) else ops.cast(x, narrow.wide(x.dtype))


def demoted(x: Value, dtype: DType) -> Value:
    """As the result of an operator whose type is `dtype`."""
    x = ops.cast(x, narrow.wide(dtype))
    return apply(ops.Demote(dtype), x) if narrow.is_narrow(dtype) else x


def converted(x: Value, to: DType) -> Value:
    """Rounds once."""
    if x.dtype == to:
        return x
    x = widened(x)
    is_finer = x.dtype == FLOAT64 or (is_integer(x.dtype) and x.dtype.itemsize > 2)
    if is_finer and narrow.is_narrow(to) and narrow.wide(to) == FLOAT32:
        x = _rounded_to_odd(ops.cast(x, FLOAT64))
    return ops.cast(x, to)


def _rounded_to_odd(x: Value) -> Value:
    """The float32 that a second rounding takes to where one rounding would have."""
    near = ops.cast(x, FLOAT32)
    size, rounded = (compute("abs", each) for each in (x, ops.cast(near, FLOAT64)))
    above, below = (
        ops.cast(compute("less", *pair), INT32) for pair in ((size, rounded), (rounded, size))
    )
    towards_zero = compute("sub", compute("to_bits", near), above)
    return compute("from_bits", compute("bit_or", towards_zero, compute("bit_or", above, below)))
