"""Give each dense product its right operand in the panels that the target's tile reads."""

from functools import cache

from tensorkiln import ops
from tensorkiln.graph import Constant, Graph, Value, apply, rewrite, rule
from tensorkiln.targets import Target


def pack_weights(graph: Graph, target: Target) -> Graph:
    @cache
    def packed(right: Value) -> Value:
        pack = ops.Pack(target.panel_width(right.dtype, right.shape[1]))
        weight = right.op
        if not isinstance(weight, Constant):
            return apply(pack, right)
        # The panels are made one weight at a time, as the weights file is written.
        return apply(
            Constant(pack.infer(right.type), object(), lambda: pack.evaluate(weight.load()))
        )

    @rule(ops.Dense)
    def pack_right_operand(value: Value) -> Value:
        left, right = value.operands
        return apply(ops.PackedDense(right.shape[1]), left, packed(right))

    return rewrite(graph, [pack_right_operand])
