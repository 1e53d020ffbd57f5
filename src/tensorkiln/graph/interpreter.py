"""A graph's meaning in NumPy: the constant folder and the oracle, never a way to run a model."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.errors import located, require
from tensorkiln.graph.graph import Graph
from tensorkiln.graph.node import Node, Value
from tensorkiln.graph.sources import Input
from tensorkiln.symbolic import Dim, Symbol, as_symbol


def evaluate(
    node: Node, operands: Sequence[Array], sizes: Mapping[Symbol, Dim] | None = None
) -> list[Array]:
    with located(node.origin), np.errstate(all="ignore"):
        results = (node.op.substitute(sizes) if sizes else node.op).evaluate(*operands)
    return [np.asarray(each) for each in (results if isinstance(results, tuple) else [results])]


def interpret(
    graph: Graph, inputs: Sequence[Array], sizes: Mapping[Symbol, Dim] | None = None
) -> list[Array]:
    """`sizes` gives the symbols that cannot be read from the inputs' shapes."""
    arrays: dict[Value, Array] = dict(zip(graph.inputs, inputs, strict=True))
    known = dict(sizes or {}) | _sizes_of(graph.inputs, inputs)
    uses = Counter(operand for node in graph.nodes for operand in node.operands)
    uses.update(graph.outputs)
    _check(graph, known)
    for node in (node for node in graph.nodes if not isinstance(node.op, Input)):
        operands = [arrays[operand] for operand in node.operands]
        results = evaluate(node, operands, known)
        arrays.update(zip(node.results, results))
        if node.op.binds:
            known |= node.op.bound_values(*operands) | _sizes_of(node.results, results)
            _check(graph, known)
        for operand in node.operands:
            uses[operand] -= 1
            if not uses[operand]:
                del arrays[operand]
    return [arrays[output] for output in graph.outputs]


def _sizes_of(values: Sequence[Value], arrays: Sequence[Array]) -> dict[Symbol, Dim]:
    pairs = (pair for value, array in zip(values, arrays) for pair in zip(value.shape, array.shape))
    return {each: size for dim, size in pairs if (each := as_symbol(dim))}


def _check(graph: Graph, known: Mapping[Symbol, Dim]) -> None:
    for condition in graph.conditions:
        require(condition.substitute(known).decide() is not False, condition.reason)
