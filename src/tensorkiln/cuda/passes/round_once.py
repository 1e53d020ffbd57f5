"""A tensor that is rounded to half floats for a product is stored in that type alone, if it can be.

Its other readers must then do with the rounded numbers. Only additions are asked to, which are the
residual connections. A maximum of windows loses nothing if its input is rounded in place of it.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, DType
from tensorkiln.codegen.fusion_plan import is_computed
from tensorkiln.cuda.ops import HALVES, PIECE_BYTES, CoreAttention
from tensorkiln.graph import (
    Graph,
    GraphPass,
    Node,
    Pass,
    PassContext,
    Plan,
    Renaming,
    Value,
    with_replacements,
)


def round_once(precision: str) -> GraphPass:
    def run(graph: Graph, _: PassContext) -> Graph:
        half = HALVES.get(precision)
        return with_replacements(graph, partial(_plan, half)) if half else graph

    summary = "store what products round as half floats only"
    return Pass("round_once", run, summary, optional=False, exact=False)


def rounded_operands(value: Value) -> tuple[Value, ...]:
    """The data that a product takes as half floats.

    What does not come in whole pieces stays float32, and so does a cache. That spares a copy.
    """
    piece = PIECE_BYTES // 2
    match value:
        case Value(ops.Dense() | ops.BlockDense(), [left, *_]) if left.shape[1] % piece == 0:
            return (left,) if left.dtype == FLOAT32 else ()
        case Value(ops.Conv(), [x, weight]) if x.dtype == FLOAT32:
            *_, inputs, groups, _ = weight.shape
            return (x,) if groups == 1 or inputs % piece == 0 else ()
        case Value(CoreAttention(half=None), operands):
            views = (view for x in operands[:3] for view in ops.behind_views(x)[1])
            return () if any(isinstance(view, ops.Held) for view in views) else tuple(operands[:3])
    return ()


def _plan(half: DType, graph: Graph) -> Plan:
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
        if value.dtype == FLOAT32 and is_computed(value.op) and not isinstance(value.op, ops.View):
            others = [x for x in _readers(graph, value) if not (x[0] and x[0].op == ops.Map("add"))]
            if others and all(rounds(*each) for each in others) and not _is_widened(value, half):
                rounded.add(value)
    narrowed = cache(partial(ops.cast, to=half))
    readers = {user for value in rounded for user in graph.users[value] if user}
    return {x.results[0]: partial(_reading_rounded, x, rounded, narrowed) for x in readers}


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
