"""Hands a node that we cannot convert to an external back end, as a model of its own."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from onnx import ModelProto, NodeProto, helper, numpy_helper

from tensorkiln import ops
from tensorkiln.errors import OptionError, UnsupportedError
from tensorkiln.frontends.onnx.reader import ModelFile
from tensorkiln.frontends.onnx.structure import subgraphs
from tensorkiln.frontends.onnx.survey import Opsets
from tensorkiln.graph import Node, Value
from tensorkiln.ops.movement import concrete

Adopt: TypeAlias = Callable[[ModelProto], ops.Foreign]

_IR_VERSION = 10


def adopted(
    adopt: Adopt, file: ModelFile, node: NodeProto, opsets: Opsets, operands: Sequence[Value | None]
) -> list[Value | None]:
    """Known operands become initializers, since they may decide the results' shapes."""
    given = {name: x for name, x in zip(node.input, operands) if x}
    if subgraphs(node):
        raise UnsupportedError("an operator with a subgraph cannot be offloaded.")
    if not all(x.type.is_static for x in given.values()):
        raise OptionError("it can be offloaded only with fixed sizes. Give them with `dims`.")
    fed = {name: x for name, x in given.items() if not ops.is_known(x)}
    graph = helper.make_graph(
        [node],
        "node",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), concrete(x.shape)
            )
            for name, x in fed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        [
            numpy_helper.from_array(ops.contents(x).astype(x.dtype), name)
            for name, x in given.items()
            if name not in fed
        ],
    )
    for attribute in (each for each in graph.node[0].attribute if each.t.external_data):
        attribute.t.CopyFrom(numpy_helper.from_array(file.array(attribute.t)))
    imports = [helper.make_opsetid(*each) for each in opsets.items()]
    op = adopt(helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION))
    results = iter(Node(op, list(fed.values())).results)
    return [next(results) if name else None for name in node.output]
