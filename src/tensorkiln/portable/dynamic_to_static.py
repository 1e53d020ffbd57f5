"""Make a graph as static as it can be, in one sweep. No pass of the build does any of this."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace

from tensorkiln import ops
from tensorkiln.errors import ModelError, located
from tensorkiln.graph import Graph, Node, Op, Rewriter, Rule, Value
from tensorkiln.ops.control import failing_like
from tensorkiln.portable.common_subexpressions import reuse_equal_node
from tensorkiln.portable.continuations import continue_at_the_end
from tensorkiln.portable.fold_constants import fold_constant
from tensorkiln.portable.fold_dims import count_repeats, fold_dims, fold_numeric_dims
from tensorkiln.portable.rules.views import merge_broadcasts
from tensorkiln.symbolic import Condition, Dim, Symbol, as_symbol, symbol, symbols_in

_MOST_SYMBOLS = 8
"""A condition on more says little about any one of them."""


def dynamic_to_static(graph: Graph) -> Graph:
    """Frontends have done this already; it is for use after `freeze` or `specialize`."""
    return StaticSweep().run(graph)


def without_impossible_zeros(graph: Graph) -> Graph:
    """Where the conditions rule out an empty axis, say so in its symbol: much simplifies then."""
    positive: dict[Symbol, Dim] = {}
    for condition in (x for x in graph.conditions if len(x.symbols) <= _MOST_SYMBOLS):
        for each in (condition.symbols & graph.symbols) - positive.keys():
            if each.low == 0 and condition.substitute({each: 0}).decide() is False:
                positive[each] = symbol(each.name, 1, each.high)
    return dynamic_to_static(graph.substitute(positive)) if positive else graph


class StaticSweep(Rewriter):
    """Folds what is known, gives bound symbols their values, and takes branches that are decided.

    A frontend settles each node as it converts it, so that the next sees every known value.
    """

    def __init__(self, outer: StaticSweep | None = None) -> None:
        """The sweep of a region that is still being built may refer to what `outer` has settled."""
        folding = (fold_numeric_dims, merge_broadcasts, fold_constant, fold_dims, count_repeats)
        super().__init__(
            [
                Rule("collect_condition", (ops.Assume,), self._collect_condition),
                Rule("resolve_sizes", (ops.Bind,), self._resolve_sizes),
                Rule("take_branch", (ops.Cond,), self._take_branch),
                Rule("enter_regions", (ops.Cond, ops.Loop), self._enter_regions),
                *folding,
                continue_at_the_end,
                reuse_equal_node,
                Rule("note_binding", (Op,), self._note_binding),
            ]
        )
        if outer:
            self._settled = ChainMap({}, outer._settled)
        self.conditions: list[Condition] = []
        self.bindings: list[Value] = []
        self.entered: set[Op] = set()
        """Ops whose regions are as static as they can be."""
        self._sizes: dict[Symbol, Dim] = {}
        self._just_entered: Op | None = None
        """It has the sizes already. Putting them in again would make new regions without end."""

    def has_settled(self, node: Node) -> bool:
        return node in self._settled

    def run(self, graph: Graph) -> Graph:
        graph = replace(super().run(graph), bindings=tuple(self.bindings))
        conditions = (*graph.conditions, *self.conditions)
        return graph.with_conditions(each.substitute(self._sizes) for each in conditions)

    def update(self, op: Op) -> Op:
        return op.substitute(self._sizes) if self._sizes and op is not self._just_entered else op

    def _note_binding(self, value: Value) -> None:
        if value.op.binds:
            self.bindings.append(value)

    def _collect_condition(self, value: Value) -> Value:
        assert isinstance(value.op, ops.Assume)
        condition = value.op.condition
        self.conditions.append(condition.otherwise(f"{value.node.origin}: {condition.reason}"))
        return value.operands[0]

    def _resolve_sizes(self, value: Value) -> Value | None:
        (source,) = value.operands
        if not ops.is_known(source) or (numbers := ops.contents(source)).dtype == object:
            return None
        with located(value.node.origin):
            self._sizes |= value.op.bound_values(numbers)
        return ops.constant(value.op.evaluate(numbers))

    def _take_branch(self, value: Value) -> tuple[Value, ...] | None:
        assert isinstance(value.op, ops.Cond)
        condition, *operands = value.operands
        if not ops.is_known(condition):
            return None
        branch = value.op.then if ops.contents(condition).item() else value.op.otherwise
        inlined = branch.copy(lambda op: op, dict(zip(branch.inputs, operands)))
        self.conditions += branch.conditions
        self.settle([inlined[binding] for binding in branch.bindings])
        results = self.settle([inlined[output] for output in branch.outputs])
        for old, new in zip(value.node.results, results):
            pairs = ((as_symbol(a), b) for a, b in zip(old.shape, new.shape))
            self._sizes |= {each: size for each, size in pairs if each and each in value.op.sizes}
        return results

    def _enter_regions(self, value: Value) -> tuple[Value, ...] | None:
        op = value.op
        if op in self.entered:
            return None
        fixed = 1 if isinstance(op, ops.Cond) else op.carried if isinstance(op, ops.Loop) else 0
        own, captured = value.operands[:fixed], value.operands[fixed:]
        op = op.with_regions(lambda region: _swept(region, captured, isinstance(op, ops.Cond)))
        if isinstance(op, ops.Cond):
            op = self._with_agreed_sizes(op)
        self.entered.add(op)
        self._just_entered = op
        return Node(op, [*own, *(x for x in captured if not ops.is_known(x))]).results

    def _with_agreed_sizes(self, op: ops.Cond) -> ops.Cond:
        agreed: dict[Symbol, Dim] = {}
        for type_, a, b in zip(op.types, op.then.outputs, op.otherwise.outputs):
            for dim, size, other in zip(type_.shape, a.shape, b.shape):
                each = as_symbol(dim)
                if (
                    each
                    and each in op.sizes
                    and size == other
                    and symbols_in(size) <= op.then.symbols
                ):
                    agreed[each] = size
        self._sizes |= agreed
        types = (type_.substitute(agreed) for type_ in op.types)
        return replace(op, types=tuple(types), sizes=tuple(x for x in op.sizes if x not in agreed))


def _swept(region: Graph, captured: Sequence[Value], is_branch: bool) -> Graph:
    """The region, with what is known of the captured values moved inside."""
    pairs = zip(region.inputs[len(region.inputs) - len(captured) :], captured)
    known = {inner: outer for inner, outer in pairs if ops.is_known(outer)}
    region = region.with_values(region.copy(lambda op: op, known))
    try:
        return dynamic_to_static(region)
    except ModelError as error:
        if is_branch:
            return failing_like(region, str(error))
        raise
