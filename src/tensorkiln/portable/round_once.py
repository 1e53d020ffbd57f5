"""A tensor that is rounded to half floats for a product is stored in that type alone, if it can be.

Its other readers must then do with the rounded numbers. Only additions are asked to, which are the
residual connections. A maximum of windows loses nothing if its input is rounded in place of it.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TypeAlias

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, DType
from tensorkiln.graph import Graph, Node, Plan, Renaming, Value, apply, with_replacements

RoundedOperands: TypeAlias = Callable[[Value], tuple[Value, ...]]
"""Those that a product takes as half floats."""


def round_once(graph: Graph, half: DType, rounded_operands: RoundedOperands) -> Graph:
    return with_replacements(graph, partial(_plan, half, rounded_operands))


def lowered(x: Value, half: DType) -> Value:
    """As the operand of a product. What was widened from that type needs no rounding."""
    source, views = ops.behind_views(x)
    if _is_widened(source, half):
        return ops.through_views(source.operands[0], views)
    return apply(ops.Lower(half), x)


def _plan(half: DType, rounded_operands: RoundedOperands, graph: Graph) -> Plan:
    rounded: set[Value] = set()

    def rounds(reader: Node | None, x: Value) -> bool:
        match reader and reader.results[0]:
            case Value(ops.Pool(combine="max")) as pool:
                return pool in rounded
            case Value(ops.Conv(), [data, _]):
                return x is data
            case Value() as product:
                return x in rounded_operands(product)
        return False

    for value in (node.results[0] for node in reversed(graph.nodes)):
        if value.dtype == FLOAT32 and _is_a_result(value):
            others = [x for x in _readers(graph, value) if not (x[0] and x[0].op == ops.Map("add"))]
            if others and all(rounds(*each) for each in others) and not _is_widened(value, half):
                rounded.add(value)
    narrowed = cache(partial(lowered, half=half))
    readers = {user for value in rounded for user in graph.users[value] if user}
    return {x.results[0]: partial(_reading_rounded, x, rounded, narrowed) for x in readers}


def _is_a_result(value: Value) -> bool:
    """Whether a kernel writes it."""
    is_given = isinstance(value.op, ops.View | ops.Recall | ops.Extern) or value.op.regions
    return bool(value.operands) and not (is_given or value.op.binds)


def _readers(graph: Graph, value: Value) -> Iterator[tuple[Node | None, Value]]:
    """Behind any views, each with what it reads. `None` stands for an output."""
    waiting = [value]
    while waiting:
        for user in graph.users[x := waiting.pop()]:
            if user and isinstance(user.op, ops.View) and not isinstance(user.op, ops.Reinterpret):
                waiting += user.results
            else:
                yield user, x


def _is_widened(value: Value, half: DType) -> bool:
    return isinstance(value.op, ops.Cast) and value.operands[0].dtype == half


def _reading_rounded(
    reader: Node, rounded: set[Value], narrowed: Callable[[Value], Value], new: Renaming
) -> Value:
    """Each reader widens for itself, so that the wide form is never stored."""
    operands = [
        ops.cast(narrowed(new[x]), FLOAT32) if x in rounded else new[x] for x in reader.operands
    ]
    return reader.rebuilt(reader.op, operands).results[0]
