"""Compute at compile time what depends on no input, unless that would make the model grow."""

from tensorkiln import ops
from tensorkiln.graph import (
    Constant,
    Op,
    Value,
    rule,
    rule_pass,
)
from tensorkiln.graph.interpreter import evaluate
from tensorkiln.symbolic import Dim, provably_le

SMALL = 4096
"""A constant of this many elements is always worth having."""


@rule(Op, exact=False)
def fold_constant(value: Value) -> tuple[Value, ...] | None:
    node = value.node
    if not node.operands or node.op.binds or node.op.regions or _is_compact_form(value):
        return None
    if not all(map(ops.is_known, node.operands)) or node.op.symbols() or _grows(value):
        return None
    arrays = [ops.contents(operand) for operand in node.operands]
    if any(array.dtype == object for array in arrays):
        return None
    return tuple(map(ops.constant, evaluate(node, arrays)))


def _is_compact_form(value: Value) -> bool:
    if isinstance(value.op, ops.Dequantise):
        return value.rank > 1
    return isinstance(value.op, ops.Broadcast) and value.type.size != value.operands[0].type.size


def _grows(value: Value) -> bool:
    """Also true where only the work would be large, as for the sum of a huge broadcast."""
    allowed = SMALL + sum(map(_stored_size, value.operands))
    involved = (*value.node.results, *value.operands)
    return not all(provably_le(each.type.size, allowed) for each in involved)


def _stored_size(value: Value) -> Dim:
    source = value.operands[0] if isinstance(value.op, ops.Broadcast) else value
    return source.type.size if isinstance(source.op, Constant) else 0


fold_constants = rule_pass(
    "fold_constants", "compute what depends on no input", [fold_constant], exact=False
)
