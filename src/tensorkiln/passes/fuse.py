"""Group the nodes into kernels. `fusion_plan` decides; this builds the `Fused` nodes."""

from dataclasses import replace

from tensorkiln import ops
from tensorkiln.graph import Constant, Graph, Input, Node, Value, apply, unvisited
from tensorkiln.passes.fusion_plan import FusionPlan


def fuse(graph: Graph) -> Graph:
    graph = _with_computed_outputs(graph)
    plan = FusionPlan(graph)
    new: dict[Value, Value] = {}
    for node in graph.nodes:
        (value,) = node.results
        if isinstance(node.op, Input | Constant):
            new[value] = value
        elif node in plan.stored:
            body, operands = _extract(value, plan)
            spare = tuple(at for at, x in enumerate(operands) if plan.may_overwrite(value, x))
            (new[value],) = Node(
                ops.Fused(body, spare), [new[x] for x in operands], node.origin
            ).results
    return graph.with_values(new)


def _with_computed_outputs(graph: Graph) -> Graph:
    """Each output is a buffer of the caller's, so some kernel has to write it."""
    outputs: dict[Value, None] = {}
    for value in graph.outputs:
        needs_copy = isinstance(value.op, Input | Constant) or value in outputs
        outputs[apply(ops.Reshape(value.shape), value) if needs_copy else value] = None
    return replace(graph, outputs=tuple(outputs))


def _extract(root: Value, plan: FusionPlan) -> tuple[Graph, list[Value]]:
    """A copy of what `root` computes from stored values, and those values."""
    inside: dict[Value, Value] = {}
    operands: list[Value] = []
    for node in [*unvisited(root.operands, plan.stored), root.node]:
        for operand in node.operands:
            if operand not in inside:
                inside[operand] = apply(Input(f"x{len(operands)}", operand.type))
                operands.append(operand)
        copy = node.rebuilt(node.op, [inside[operand] for operand in node.operands])
        inside[node.results[0]] = copy.results[0]
    return Graph(tuple(inside[x] for x in operands), (inside[root],)), operands
