"""Let products write their parts of a concatenation straight into its result."""

from functools import partial

from tensorkiln import ops
from tensorkiln.codegen.fusion_plan import epilogues
from tensorkiln.cpu.kernels import anchor_of
from tensorkiln.graph import (
    Graph,
    GraphPass,
    Pass,
    PassContext,
    Plan,
    Renaming,
    RuleLog,
    Value,
    apply,
    with_replacements,
)
from tensorkiln.symbolic import Dim, provably_le
from tensorkiln.targets import Target

_SMALL = 4096
_FEW = 8


def concat_in_place(target: Target) -> GraphPass:
    def run(graph: Graph, context: PassContext) -> Graph:
        return with_replacements(graph, partial(_plan, target, context.log))

    return Pass("concat_in_place", run, "write the parts of a concatenation where they belong")


def _plan(target: Target, log: RuleLog, graph: Graph) -> Plan:
    ends = {value for value in epilogues(graph, anchor_of) if len(graph.users[value]) == 1}
    found = (node.results[0] for node in graph.nodes if _has_no_empty_part(node.results[0]))
    chosen = [x for x in found if not ends.isdisjoint(x.operands) or _is_slow_as_one(x, target)]
    log.fired.update("concat_in_place" for _ in chosen)
    return {value: partial(_inserted, value) for value in chosen}


def _has_no_empty_part(value: Value) -> bool:
    """A kernel counts on having something to write."""
    match value:
        case Value(ops.Concat(axis), parts):
            return all(provably_le(1, part.shape[axis]) for part in parts)
    return False


def _is_slow_as_one(value: Value, target: Target) -> bool:
    """Whether its kernel would search many parts for each element, or they end inside vectors."""
    if len(value.operands) > _FEW and not provably_le(value.type.size, _FEW * len(value.operands)):
        return True
    lanes, widths = target.lanes(value.dtype), [part.shape[-1] for part in value.operands]
    if value.op != ops.Concat(value.rank - 1) or provably_le(value.type.size, _SMALL):
        return False
    return any(each % lanes != 0 for each in widths[:-1]) and provably_le(lanes, value.shape[-1])


def _inserted(value: Value, new: Renaming) -> Value:
    assert isinstance(value.op, ops.Concat)
    axis = value.op.axis
    so_far: list[Value] = []
    start: Dim = 0
    for part in value.operands:
        so_far = [apply(ops.Insert(axis, start, value.shape[axis]), *so_far, new[part])]
        start += part.shape[axis]
    return so_far[0]
