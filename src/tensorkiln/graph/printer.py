"""Graphs as text, one node a line."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorkiln.graph.node import Node, Value
from tensorkiln.graph.sources import Constant, Input
from tensorkiln.symbolic import provably_le

if TYPE_CHECKING:
    from tensorkiln.graph.graph import Graph

_SHOWN_ELEMENTS = 8


def format_graph(graph: Graph) -> str:
    return "\n".join(_lines(graph, f"graph {graph.name}"))


def _lines(graph: Graph, title: str) -> list[str]:
    names = {value: f"%{name}" for name, value in graph.named_inputs.items()}
    lines = [f"{title}({', '.join(f'{names[x]}: {x.type}' for x in graph.inputs)}):"]
    lines += [f"  require {condition}" for condition in graph.conditions]
    for node in graph.nodes:
        if isinstance(node.op, Input):
            continue
        for result in node.results:
            names[result] = f"%{len(names) - len(graph.inputs)}"
        lines += [f"  {line}" for line in _node_lines(node, names, type(graph))]
    labels = [f"{name}=" for name in graph.output_names] or [""] * len(graph.outputs)
    return [*lines, f"  return {', '.join(a + names[b] for a, b in zip(labels, graph.outputs))}"]


def _node_lines(node: Node, names: dict[Value, str], region: type[Graph]) -> list[str]:
    arguments, regions = [names[operand] for operand in node.operands], []
    implied = node.results[0].type, node.results[0].shape
    for key, attribute in node.op.attributes().items():
        if isinstance(attribute, region):
            regions += [f"  {line}" for line in _lines(attribute, key)]
        elif key not in ("function", "types") and not (
            key in ("type", "shape") and attribute in implied
        ):
            arguments.append(f"{key}={attribute}")
    if isinstance(node.op, Constant) and provably_le(node.op.type.size, _SHOWN_ELEMENTS):
        arguments.append(" ".join(map(str, node.op.load().flat)))
    results = ", ".join(f"{names[result]}: {result.type}" for result in node.results)
    return [f"{results} = {node.op.name}({', '.join(arguments)})", *regions]
