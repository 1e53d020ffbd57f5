"""Group the nodes into kernels. `fusion_plan` decides; this builds the `Fused` nodes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tensorkiln import ops
from tensorkiln.codegen.anchor import AnchorOf
from tensorkiln.codegen.fusion_plan import FusionPlan, is_computed
from tensorkiln.graph import (
    Constant,
    Graph,
    GraphPass,
    Input,
    Node,
    Parameter,
    Pass,
    Value,
    apply,
    unvisited,
)


def fuse(anchor_of: AnchorOf, fuses_tables: bool = False) -> GraphPass:
    planned = partial(FusionPlan, anchor_of=anchor_of, fuses_tables=fuses_tables)
    return Pass(
        "fuse",
        lambda graph, _: _in_groups(planned, graph),
        "group the nodes into kernels",
        optional=False,
    )


def _in_groups(
    planned: Callable[[Graph], FusionPlan], graph: Graph, owner: str | None = None
) -> Graph:
    graph = _with_computed_outputs(graph, owner)
    plan = planned(graph)
    new: dict[Value, Value] = {}
    for node in (node for node in graph.nodes if node in plan.stored or not node.operands):
        op, operands = (
            node.op.with_regions(partial(_in_groups, planned, owner=node.origin)),
            list(node.operands),
        )
        if node in plan.stored and is_computed(op):
            op, operands = _fused(node.results[0], plan)
        new.update(zip(node.results, node.rebuilt(op, [new[x] for x in operands]).results))
    return graph.with_values(new)


def _with_computed_outputs(graph: Graph, owner: str | None) -> Graph:
    """Each output is a buffer of the caller's, so some kernel has to write it."""
    outputs: dict[Value, None] = {}
    for at, value in enumerate(graph.outputs):
        if value in outputs or isinstance(value.op, Input | Constant | Parameter | ops.Recall):
            origin = f"output {graph.output_names[at]!r}" if graph.output_names else owner
            (value,) = Node(ops.Reshape(value.shape), [value], origin).results
        outputs[value] = None
    return replace(graph, outputs=tuple(outputs))


def _fused(root: Value, plan: FusionPlan) -> tuple[ops.Fused, list[Value]]:
    """A copy of what `root` computes from stored values, and those values."""
    inside: dict[Value, Value] = {}
    operands: list[Value] = []
    for node in [*unvisited(root.operands, plan.stored), root.node]:
        for operand in node.operands:
            if operand not in inside:
                inside[operand] = apply(Input(f"x_{len(operands)}", operand.type))
                operands.append(operand)
        copy = node.rebuilt(node.op, [inside[operand] for operand in node.operands])
        inside[node.results[0]] = copy.results[0]
    body = Graph(tuple(inside[operand] for operand in operands), (inside[root],))
    spare = tuple(at for at, operand in enumerate(operands) if plan.may_overwrite(root, operand))
    return ops.Fused(body, spare), operands
