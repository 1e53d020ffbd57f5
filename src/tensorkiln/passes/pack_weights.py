"""Give each product its weights in the panels that the target's tile reads."""

from functools import cache

from tensorkiln import ops
from tensorkiln.graph import Graph, Value, apply, rewrite, rule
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
        return ops.deferred(ops.pack(ops.reshape(weight, (depth, columns)), width))

    @rule(ops.Dense)
    def pack_dense(value: Value) -> Value:
        left, right = value.operands
        depth, columns = right.shape
        return apply(ops.PackedDense(columns), left, packed(right, depth, 1, columns))

    @rule(ops.Conv)
    def pack_conv(value: Value) -> Value:
        assert isinstance(value.op, ops.Conv)
        (x, weight), axes = value.operands, value.op.axes
        *_, inputs, groups, outputs = weight.shape
        depth = product(weight.shape[:-2])
        if inputs == 1 and groups != 1 and isinstance(outputs, int):
            x = ops.stretch(x, x.rank - 1, outputs)
            return apply(ops.DepthwiseConv(axes), x, packed(weight, depth, 1, groups * outputs))
        return apply(
            ops.PackedConv(axes, groups, outputs), x, packed(weight, depth, groups, outputs)
        )

    return rewrite(graph, [pack_dense, pack_conv])
