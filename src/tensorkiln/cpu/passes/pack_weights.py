"""Give each product its weights in the panels that the target's tile reads."""

from collections.abc import Callable
from functools import cache

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import INT8, INT16, INT32, UINT8, Array, DType, limits
from tensorkiln.codegen.panels import pack
from tensorkiln.cpu.ops.packed import (
    DepthwiseConv,
    DirectConv,
    DirectPool,
    DotConv,
    PackedConv,
    PackedDense,
    weight_type,
)
from tensorkiln.cpu.passes.halves import half_type
from tensorkiln.graph import Graph, Value, apply, rewrite, rule
from tensorkiln.ops.movement import concrete
from tensorkiln.portable.integer_products import keep_bytes_narrow
from tensorkiln.portable.rules.algebra import merge_integer_shifts
from tensorkiln.symbolic import Dim, ceil_div, product
from tensorkiln.targets import Target


def pack_weights(graph: Graph, target: Target) -> Graph:
    @cache
    def packed(weight: Value, depth: Dim, groups: Dim, columns: Dim) -> Value:
        """Each group starts a panel."""
        width = target.panel_width(weight.dtype, columns)
        if groups != 1:
            padded = ceil_div(columns, width) * width
            by_group = ops.reshape(weight, (depth, groups, columns))
            weight, columns = apply(ops.Extend(2, 0, padded, "edge"), by_group), groups * padded
        return ops.deferred(pack(ops.reshape(weight, (depth, columns)), width))

    @cache
    def halved(panels: Value, half: DType) -> Value:
        return ops.deferred(ops.bitcast(ops.cast(panels, half), INT16))

    @rule(ops.Dense)
    def pack_dense(value: Value) -> Value:
        left, right = value.operands
        depth, columns = right.shape
        panels, half = packed(right, depth, 1, columns), half_type(value)
        if half is None or f"load_{half}" not in target.spellings:
            return apply(PackedDense(columns), left, panels)
        return apply(PackedDense(columns, half), left, halved(panels, half))

    @rule(ops.Conv, ops.IntegerConv)
    def pack_conv(value: Value) -> Value:
        assert isinstance(value.op, ops.Windowed)
        (x, weight), axes = value.operands, value.op.axes
        *_, inputs, groups, outputs = weight.shape
        depth, is_integer = product(weight.shape[:-2]), isinstance(value.op, ops.IntegerConv)
        zero = value.op.zero if isinstance(value.op, ops.IntegerConv) else 0
        has_no_form = is_integer and not (
            target.vector_bytes and ops.is_known(weight) and weight.type.size
        )
        if target.saves_memory or has_no_form:
            filters = ops.reshape(weight, (product(weight.shape[:-3]), inputs, groups, outputs))
            return apply(
                DirectConv(axes, zero), x, ops.deferred(ops.transpose(filters, [2, 3, 0, 1]))
            )
        if inputs == 1 and groups != 1 and isinstance(outputs, int):
            x, weight = ops.stretch(x, x.rank - 1, outputs), ops.cast(weight, value.dtype)
            return apply(DepthwiseConv(axes, zero), x, packed(weight, depth, 1, groups * outputs))
        if is_integer:
            return _as_dot_products(value, target, packed)
        return apply(PackedConv(axes, groups, outputs), x, packed(weight, depth, groups, outputs))

    @rule(ops.Pool)
    def pool_directly(value: Value) -> Value | None:
        assert isinstance(value.op, ops.Pool)
        if isinstance(value.op, DirectPool) or not target.saves_memory:
            return None
        return apply(DirectPool(value.op.axes, value.op.combine), *value.operands)

    return rewrite(
        graph, [keep_bytes_narrow, pack_dense, pack_conv, pool_directly, merge_integer_shifts]
    )


def _as_dot_products(
    value: Value, target: Target, packed: Callable[[Value, Dim, Dim, Dim], Value]
) -> Value:
    """The data moves into the range that the instruction takes, and a constant makes up for it."""
    assert isinstance(value.op, ops.IntegerConv)
    (x, weight), axes = value.operands, value.op.axes
    *taps, inputs, groups, outputs = concrete(weight.shape)
    run = inputs * (taps[-1] if axes[-1].dilation == 1 else 1)
    runs = ops.contents(weight).reshape(-1, run, groups * outputs)
    element = _element_type(runs, target)
    shift = 0 if element == INT16 else int(limits(element)[0] - limits(x.dtype)[0])
    data = ops.cast(ops.compute("add", ops.cast(x, INT32), shift) if shift else x, element)
    numbers = runs.astype(weight_type(element))
    padded = np.pad(numbers, [(0, 0), (0, -run % (4 // element.itemsize)), (0, 0)])
    words = np.ascontiguousarray(padded.reshape(-1, groups * outputs).T).view(INT32).T
    op = DotConv(axes, groups, outputs, value.op.zero + shift, run)
    sums = apply(op, data, packed(ops.constant(words), len(words), groups, outputs))
    excess = ops.constant(-op.fill * numbers.sum((0, 1), INT32), INT32)
    return ops.compute("add", sums, ops.broadcast(excess, sums.shape))


def _element_type(runs: Array, target: Target) -> DType:
    """The narrowest that the target multiplies by these weights without saturating."""
    if runs.dtype != INT8:
        return INT16
    if target.largest_pair is None:
        return target.dot_operand
    pairs = runs[:, :-1:2].astype(INT16) + runs[:, 1::2]
    return UINT8 if np.abs(pairs).max(initial=0) <= target.largest_pair else INT16
