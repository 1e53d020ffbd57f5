"""Gives each stored value a buffer and each fused node a call."""

from tensorkiln import ops
from tensorkiln.dtypes import UINT8
from tensorkiln.graph import Constant, Graph, Input, Node, Value, unvisited
from tensorkiln.kernels import Fault
from tensorkiln.loop import Buffer, Call, Place, Program
from tensorkiln.lower.catalogue import Catalogue
from tensorkiln.targets import Target


def lower(graph: Graph, target: Target) -> Program:
    buffers = {
        x: Buffer(name, x.dtype, x.shape, Place.INPUT) for name, x in graph.named_inputs.items()
    }
    for name, value in zip(graph.output_names, graph.outputs):
        buffers[value] = Buffer(name, value.dtype, value.shape, Place.OUTPUT)
    catalogue, calls = Catalogue(target), []
    for node in graph.nodes:
        (value,) = node.results
        if value not in buffers:
            buffers[value] = _buffer(value, len(buffers))
        if isinstance(node.op, ops.Fused) and value.type.size != 0:
            calls.append(_call(node, node.op, buffers, catalogue))
    inputs, outputs = (tuple(buffers[x] for x in each) for each in (graph.inputs, graph.outputs))
    return Program(graph.name, inputs, outputs, tuple(calls))


def _buffer(value: Value, number: int) -> Buffer:
    if isinstance(value.op, Constant):
        return Buffer(f"w{number}", value.dtype, value.shape, Place.WEIGHTS, value.op.load)
    return Buffer(f"t{number}", value.dtype, value.shape)


def _call(node: Node, fused: ops.Fused, buffers: dict[Value, Buffer], catalogue: Catalogue) -> Call:
    entry, result = catalogue.entry(fused.body), buffers[node.results[0]]
    scratch = Buffer("scratch", UINT8, (entry.kernel.scratch_bytes,))
    return Call(
        entry.name,
        entry.kernel,
        tuple(buffers[operand] for operand in node.operands),
        (result,),
        scratch if entry.kernel.scratch else None,
        frozenset(fused.overwritable),
        is_reshape=all(isinstance(each.op, Input | ops.Reshape) for each in fused.body.nodes),
        faults=tuple(_explain(fault, node, fused.body) for fault in entry.faults),
        key=entry.key,
        ops=entry.ops,
    )


def _explain(fault: Fault, node: Node, body: Graph) -> str:
    """Names the node, and the model's inputs that the offending operand comes from."""
    culprit = body.nodes[fault.node]
    reached = set(unvisited([culprit.operands[fault.operand]]))
    operands = [outer for outer, inner in zip(node.operands, body.inputs) if inner.node in reached]
    inputs = [repr(each.op.label) for each in unvisited(operands) if isinstance(each.op, Input)]
    advice = f" Check the values of input {', '.join(inputs)}." if inputs else ""
    return f"{culprit.origin}: {fault.problem}.{advice}"
