"""The call for one fused node."""

from collections.abc import Container, Sequence
from dataclasses import replace

from tensorkiln import ops
from tensorkiln.base.dtypes import UINT8, Array
from tensorkiln.graph import Graph, Input, Node, unvisited
from tensorkiln.lower.catalogue import Catalogue
from tensorkiln.program import Buffer, Call, CallSource, Fault, Kernel, Place
from tensorkiln.symbolic import Dim, substitute


def origins_in(body: Graph) -> tuple[str, ...]:
    return tuple(dict.fromkeys(x.origin for x in body.nodes if x.origin and x.operands))


def ops_in(body: Graph) -> tuple[str, ...]:
    return tuple(node.op.name for node in body.nodes if node.operands)


def call_for(
    node: Node,
    catalogue: Catalogue,
    operands: Sequence[Buffer],
    result: Buffer,
    names_inputs: bool,
    changing: Container[Buffer],
) -> Call:
    assert isinstance(node.op, ops.Fused)
    body = node.op.body
    entry, sizes = catalogue.entry(body)
    only_reshapes = all(isinstance(each.op, Input | ops.Reshape) for each in body.nodes)
    return Call(
        name=entry.name,
        kernel=entry.kernel,
        inputs=tuple(operands),
        outputs=(result,),
        sizes=sizes,
        scratch=scratch_for(entry.kernel, sizes),
        overwritable=frozenset(node.op.overwritable),
        is_reshape=only_reshapes and operands[0] not in changing and result not in changing,
        faults=tuple(_explain(fault, node, body, names_inputs) for fault in entry.faults),
        key=entry.key,
        ops=ops_in(body),
        source=CallSource(entry.body, entry.choices, origins_in(body)),
    )


def scratch_for(kernel: Kernel, sizes: Sequence[Dim]) -> Buffer | None:
    if kernel.scratch_bytes == 0:
        return None
    nbytes = substitute(kernel.scratch_bytes, dict(zip(kernel.sizes, sizes)))
    return Buffer("scratch", UINT8, (nbytes,))


def in_prepare(call: Call, fused: ops.Fused) -> Call:
    """The call, writing to the weights. Its result for the defaults is folded like a constant."""

    def contents() -> Array:
        return fused.evaluate(*(operand.load() for operand in call.inputs if operand.load))

    return replace(call, outputs=(replace(call.outputs[0], place=Place.WEIGHTS, load=contents),))


def _explain(fault: Fault, node: Node, body: Graph, names_inputs: bool) -> str:
    """Names the node, and the model's inputs that the offending operand comes from."""
    culprit = body.nodes[fault.node]
    reached = set(unvisited([culprit.operands[fault.operand]]))
    operands = [outer for outer, inner in zip(node.operands, body.inputs) if inner.node in reached]
    inputs = [repr(each.op.label) for each in unvisited(operands) if isinstance(each.op, Input)]
    advice = f" Check the values of input {', '.join(inputs)}." if inputs and names_inputs else ""
    return f"{culprit.origin}: {fault.problem}.{advice}"
