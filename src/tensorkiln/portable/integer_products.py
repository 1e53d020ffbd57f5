"""Products of 8-bit data with known weights go to the integer kernels.

Frontends spell such a product in int32, or on dequantised operands. Both end as an `IntegerConv`.
"""

from dataclasses import replace

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import INT8, INT16, INT32, UINT8, Array, limits
from tensorkiln.graph import (
    Graph,
    PassContext,
    Value,
    apply,
    graph_pass,
    rewrite,
    rule,
)
from tensorkiln.portable.block_weights import keep_weights_quantised, with_tied_tables
from tensorkiln.portable.fold_constants import fold_constant
from tensorkiln.portable.rules.views import compute_before_broadcasting
from tensorkiln.symbolic import provably_le

_BYTES = (INT8, UINT8)
_DEEPEST = 2**31 // 255**2
"""No sum of this many products overflows."""


@rule(ops.BatchMatmul, ops.Conv, ops.ConvTranspose, exact=False)
def multiply_before_dequantising(value: Value) -> Value | None:
    """The data needs one scale, and the weights one for each column."""
    (data, above), (weight, views) = map(ops.behind_views, value.operands)
    if not all(x.op == ops.Dequantise() and x.operands[0].dtype in _BYTES for x in (data, weight)):
        return None
    zero, scale = map(_one_number, data.operands[1:])
    if not (zero and scale and all(map(ops.is_known, weight.operands))):
        return None
    spread = views.pop() if views and isinstance(views[-1], ops.Broadcast) else None
    if any(view.symbols() for view in views):
        return None
    numbers, zeros, scales = (_seen_through(views, ops.contents(x)) for x in weight.operands)
    if isinstance(spread, ops.Broadcast) and spread.shape[-2:] != numbers.shape:
        return None
    column_axes = 1 if isinstance(value.op, ops.BatchMatmul) else 2
    by_column = scales.reshape(-1, np.prod(scales.shape[-column_axes:]) or 1)
    if not 0 < len(by_column) <= _DEEPEST or (by_column != by_column[0]).any():
        return None
    left = ops.through_views(data.operands[0], above)
    right = ops.constant(numbers.astype(INT32) - zeros)
    left = ops.centred(left, ops.broadcast(zero, left.shape))
    sums = apply(value.op, left, apply(spread, right) if spread else right)
    columns = ops.constant(by_column[0].copy())
    factors = ops.compute("mul", columns, ops.broadcast(scale, columns.shape))
    return ops.compute("mul", ops.cast(sums, value.dtype), ops.broadcast(factors, sums.shape))


_KEEPING = (multiply_before_dequantising, keep_weights_quantised)


@graph_pass(
    "keep the operands of products quantised, and write other dequantisation as arithmetic",
    optional=False,
    exact=False,
    rules=_KEEPING,
)
def integer_products(graph: Graph, context: PassContext) -> Graph:
    if any(isinstance(node.op, ops.Dequantise) for node in graph.all_nodes()):
        graph = rewrite(graph, _KEEPING, context.log)
        graph = rewrite(graph, [spell_dequantise, compute_before_broadcasting, fold_constant])
    return with_tied_tables(graph)


@rule(ops.Dequantise)
def spell_dequantise(value: Value) -> Value:
    q, zero, scale = value.operands
    return ops.deferred(ops.compute("mul", ops.cast(ops.centred(q, zero), scale.dtype), scale))


@rule(ops.Dense, ops.Conv)
def keep_bytes_narrow(value: Value) -> Value | None:
    x, weight = value.operands
    found = _centred_bytes(x) if x.dtype == INT32 and ops.is_known(weight) else None
    if not found or not provably_le(1, weight.type.size):
        return None
    numbers = ops.contents(weight)
    fitting = (kind for kind in (INT8, INT16) if (numbers.astype(kind) == numbers).all())
    if (kind := next(fitting, None)) is None:
        return None
    data, zero = found
    if isinstance(value.op, ops.Conv):
        return _convolved(data, zero, numbers.astype(kind), value.op.axes)
    filters = numbers.astype(kind)[None, :, None]
    rows = ops.reshape(data, (1, *data.shape))
    return ops.reshape(_convolved(rows, zero, filters, (ops.Sliding(1, x.shape[0]),)), value.shape)


def _convolved(x: Value, zero: Value, weight: Array, axes: tuple[ops.Sliding, ...]) -> Value:
    """A zero point that is not known pads the data, and its share of the sums is taken off."""
    if (known := ops.literal(zero)) is not None:
        return apply(ops.IntegerConv(axes, int(known)), x, ops.constant(weight))
    for axis, each in enumerate(axes, 1):
        x = ops.pad(x, axis, each.before, each.extent - each.before - x.shape[axis], zero)
    unpadded = tuple(replace(each, before=0) for each in axes)
    sums = apply(ops.IntegerConv(unpadded, 0), x, ops.constant(weight))
    totals = ops.constant(-weight.reshape(-1, *weight.shape[-2:]).sum(0, INT32).ravel())
    excess = ops.compute("mul", totals, ops.broadcast(ops.cast(zero, INT32), totals.shape))
    return ops.compute("add", sums, ops.broadcast(excess, sums.shape))


def _centred_bytes(value: Value) -> tuple[Value, Value] | None:
    """The bytes, and the scalar of their type that is taken from them."""
    value, views = ops.behind_views(value)
    value, shift = value.operands if value.op == ops.Map("sub") else (value, ops.constant(0))
    value, inner = ops.behind_views(value)
    if not (isinstance(value.op, ops.Cast) and (data := value.operands[0]).dtype in _BYTES):
        return None
    data = ops.through_views(data, inner + views)
    (low, high), known = limits(data.dtype), ops.literal(shift)
    if known is not None:
        return (data, ops.constant(known, data.dtype)) if low <= known <= high else None
    wide, _ = ops.behind_views(shift)
    zero = _one_number(wide.operands[0]) if isinstance(wide.op, ops.Cast) else None
    return (data, zero) if zero and zero.dtype == data.dtype else None


def _one_number(value: Value) -> Value | None:
    source, _ = ops.behind_views(value)
    return ops.reshape(source, ()) if source.type.size == 1 else None


def _seen_through(views: list[ops.View], array: Array) -> Array:
    for view in views:
        array = view.evaluate(array)
    return array
