"""A graph's meaning in NumPy: the constant folder and the oracle, never a way to run a model."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tensorkiln.dtypes import Array
from tensorkiln.errors import located
from tensorkiln.graph.graph import Graph
from tensorkiln.graph.node import Node, Value
from tensorkiln.graph.sources import Input


def evaluate(node: Node, operands: Sequence[Array]) -> list[Array]:
    with located(node.origin), np.errstate(all="ignore"):
        results = node.op.evaluate(*operands)
    return [np.asarray(each) for each in (results if isinstance(results, tuple) else [results])]


def interpret(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    graph = graph.specialize({name: x.shape for name, x in zip(graph.named_inputs, inputs)})
    arrays: dict[Value, Array] = dict(zip(graph.inputs, inputs, strict=True))
    uses = Counter(operand for node in graph.nodes for operand in node.operands)
    uses.update(graph.outputs)
    for node in graph.nodes:
        if not isinstance(node.op, Input):
            arrays.update(zip(node.results, evaluate(node, [arrays[x] for x in node.operands])))
        for operand in node.operands:
            uses[operand] -= 1
            if not uses[operand]:
                del arrays[operand]
    return [arrays[output] for output in graph.outputs]
