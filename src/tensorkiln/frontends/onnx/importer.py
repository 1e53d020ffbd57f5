"""Converts an ONNX graph node by node."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import onnx
from numpy.typing import ArrayLike
from onnx import AttributeProto, NodeProto

import tensorkiln.frontends.onnx.operators  # noqa: F401 (registers the converters)
from tensorkiln import ops
from tensorkiln.errors import ModelError, UnsupportedError, located
from tensorkiln.frontends.onnx import structure
from tensorkiln.frontends.onnx.interface import input_values
from tensorkiln.frontends.onnx.reader import ModelFile, Source, path_of
from tensorkiln.frontends.onnx.registry import find_converter
from tensorkiln.graph import Graph, Input, Value
from tensorkiln.graph.signature import Dims, Shapes
from tensorkiln.passes.dynamic_to_static import StaticSweep


def from_onnx(
    source: Source,
    *,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    freeze_params: bool = True,
) -> Graph:
    """Read a model, given as a path, bytes or a `ModelProto`, into a graph as static as can be.

    The options are those of `tensorkiln.compile`.
    """
    if not freeze_params:
        raise UnsupportedError("replaceable parameters are not supported. Use freeze_params=True.")
    path = path_of(source)
    with located(str(path) if path else None):
        importer = _Importer(ModelFile(source))
        return importer.run(
            shapes or {}, dims or {}, constants or {}, path.stem if path else "model"
        )


class _Importer:
    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.opset = structure.opset_of(file.proto)
        self.graph = structure.with_functions_inlined(file.proto).graph
        self.initializers = {tensor.name: tensor for tensor in self.graph.initializer}
        self.values: dict[str, Value] = {}
        self.sweep = StaticSweep()

    def run(
        self, shapes: Shapes, dims: Dims, constants: Mapping[str, ArrayLike], name: str
    ) -> Graph:
        if self.graph.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported. Store them dense.")
        given = {info.name for info in self.graph.input} | self.initializers.keys()
        nodes = structure.live_nodes(self.graph, given)
        structure.require_supported(nodes, self.opset)
        fed = [
            x for x in self.graph.input if x.name not in self.initializers or x.name in constants
        ]
        self.values = input_values(fed, shapes, dims, constants)
        inputs = tuple(value for value in self.values.values() if isinstance(value.op, Input))
        for node in nodes:
            origin = structure.describe(node)
            with located(origin):
                results = self._convert(node)
            self.values.update(zip(node.output, self.sweep.settle(results, origin)))
        names = tuple(dict.fromkeys(output.name for output in self.graph.output))
        return self.sweep.run(Graph(inputs, tuple(map(self._value, names)), names, name=name))

    def _convert(self, node: NodeProto) -> list[Value]:
        converter = find_converter(node.op_type, self.opset)
        assert converter is not None
        inputs = [self._value(name) if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attributes = {each.name: self._attribute(node, each) for each in node.attribute}
        results = list(converter(inputs, attributes, len(node.output)))
        if any(node.output[len(results) :]):
            raise UnsupportedError(f"it has {len(node.output)} outputs, not {len(results)}.")
        return results[: len(node.output)]

    def _value(self, name: str) -> Value:
        if name not in self.values:
            self.values[name] = ops.constant(self.file.array(self.initializers[name]))
        return self.values[name]

    def _attribute(self, node: NodeProto, attribute: AttributeProto) -> Any:
        expected = _attribute_types(node.op_type, self.opset).get(attribute.name)
        if expected is None or attribute.type != expected or attribute.ref_attr_name:
            raise ModelError(f"attribute {attribute.name!r} is not valid at opset {self.opset}.")
        if attribute.type == AttributeProto.TENSOR:
            return self.file.array(attribute.t)
        if attribute.type == AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        return onnx.helper.get_attribute_value(attribute)


@cache
def _attribute_types(operator: str, opset: int) -> dict[str, int]:
    if not onnx.defs.has(operator, opset):
        return {}
    attributes: dict[str, Any] = onnx.defs.get_schema(operator, opset).attributes
    return {name: int(attribute.type) for name, attribute in attributes.items()}
