"""Checks that incremental typing kept a graph consistent. Only tests call it."""

from tensorkiln.graph.graph import Graph
from tensorkiln.graph.node import Node
from tensorkiln.graph.sources import Input


def verify(graph: Graph) -> None:
    """Raises `AssertionError`, since a failure is a fault of the compiler."""
    assert len(graph.named_inputs) == len(graph.inputs), "inputs need distinct names"
    assert len(graph.output_names) in (0, len(graph.outputs)), "outputs and their names differ"
    for node in graph.nodes:
        if isinstance(node.op, Input):
            assert node.results[0] in graph.inputs, f"{node.op.label!r} is not a declared input"
        held = [result.type for result in node.results]
        inferred = [result.type for result in Node(node.op, node.operands).results]
        assert held == inferred, f"{node.op.name} holds types {held}, not {inferred}"
        for attribute in node.op.attributes().values():
            if isinstance(attribute, Graph):
                verify(attribute)
