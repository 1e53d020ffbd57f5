"""Converts an ONNX graph node by node."""

from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeAlias

import onnx
from numpy.typing import ArrayLike
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto

import tensorkiln.frontends.onnx.operators  # noqa: F401 (registers the converters)
from tensorkiln.errors import ModelError, UnsupportedError, located, require
from tensorkiln.frontends.conventions import NeedsParameters
from tensorkiln.frontends.onnx import structure
from tensorkiln.frontends.onnx.interface import input_values
from tensorkiln.frontends.onnx.reader import ModelFile, Source, path_of
from tensorkiln.frontends.onnx.registry import find_converter
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Constant, Graph, Input, Op, Parameter, Value, apply
from tensorkiln.graph.signature import Dims, Shapes
from tensorkiln.passes.dynamic_to_static import dynamic_to_static, without_impossible_zeros

Names: TypeAlias = MutableMapping[str, Value | Callable[[], Value]]
"""An initializer is not read until a node uses it."""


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
    path = path_of(source)
    with located(str(path) if path else None):
        importer = _Importer(ModelFile(source), freeze_params)
        graph = importer.run(shapes or {}, dims or {}, constants or {})
    return replace(graph, name=path.stem if path else "model")


class _Importer:
    def __init__(self, file: ModelFile, freeze_params: bool) -> None:
        self.file, self.freeze_params = file, freeze_params
        self.opset = structure.opset_of(file.proto)
        self.graph = structure.with_functions_inlined(file.proto).graph
        self.frozen: set[str] = set()
        """Parameters that turned out to decide a rank or an axis."""

    def run(self, shapes: Shapes, dims: Dims, constants: Mapping[str, ArrayLike]) -> Graph:
        scope, stored = Scope(), {tensor.name for tensor in self.graph.initializer}
        given = structure.declared_names(self.graph)
        structure.require_supported(structure.live_nodes(self.graph, given), self.opset)
        fed = [x for x in self.graph.input if x.name not in stored or x.name in constants]
        values = input_values(fed, shapes, dims, constants)
        inputs = scope.settle(*(value for value in values.values() if isinstance(value.op, Input)))
        results = self.convert(self.graph, scope, {}, values)
        outputs = dict(zip((output.name for output in self.graph.output), results))
        graph = scope.sweep.run(Graph(inputs, tuple(outputs.values()), tuple(outputs)))
        kept = {op.label: op.evaluate() for op in graph.parameters() if op.label in self.frozen}
        if kept:
            graph = dynamic_to_static(graph.freeze(kept))
        return without_impossible_zeros(graph)

    def convert(
        self, graph: GraphProto, scope: Scope, outer: Names, inputs: Mapping[str, Value]
    ) -> list[Value]:
        if graph.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported. Store them dense.")
        replaceable = graph is self.graph and not self.freeze_params
        own: Names = {
            x.name: cache(partial(self._weight, x, replaceable)) for x in graph.initializer
        }
        own.update(inputs)
        names = ChainMap(own, outer)
        enclosing = scope.origin

        def value(name: str) -> Value:
            entry = names[name]
            return entry if isinstance(entry, Value) else entry()

        for node in structure.live_nodes(graph, names):
            scope.origin = origin = structure.describe(node)
            operands = [value(name) if name else None for name in node.input]
            with located(origin):
                results = self._convert_node(node, operands, scope, names)
            own.update(zip(node.output, scope.settle(*results)))
        scope.origin = enclosing
        return [value(output.name) for output in graph.output]

    def _weight(self, tensor: TensorProto, replaceable: bool) -> Value:
        weight = Constant.of(self.file.array(tensor))
        return apply(Parameter(tensor.name, weight) if replaceable else weight)

    def _convert_node(
        self, node: NodeProto, operands: list[Value | None], scope: Scope, names: Names
    ) -> list[Value]:
        converter = find_converter(node.op_type, self.opset)
        assert converter is not None
        while operands and operands[-1] is None:
            operands.pop()
        attributes = {each.name: self._attribute(node, each, names) for each in node.attribute}
        while True:
            try:
                results = list(
                    converter(operands, attributes, scope=scope, result_count=len(node.output))
                )
                break
            except NeedsParameters as needs:
                self.frozen |= needs.labels
                operands = [
                    x and scope.settle(_with_defaults(x, needs.labels))[0] for x in operands
                ]
        if any(node.output[len(results) :]):
            raise UnsupportedError(f"it has {len(node.output)} outputs, not {len(results)}.")
        return results[: len(node.output)]

    def _attribute(self, node: NodeProto, attribute: AttributeProto, names: Names) -> Any:
        expected = _attribute_types(node.op_type, self.opset).get(attribute.name)
        if expected is None or attribute.type != expected or attribute.ref_attr_name:
            raise ModelError(f"attribute {attribute.name!r} is not valid at opset {self.opset}.")
        if attribute.type == AttributeProto.TENSOR:
            return self.file.array(attribute.t)
        if attribute.type == AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
        if attribute.type == AttributeProto.GRAPH:
            return partial(self._convert_subgraph, attribute.g, names)
        return onnx.helper.get_attribute_value(attribute)

    def _convert_subgraph(
        self, graph: GraphProto, outer: Names, scope: Scope, *inputs: Value
    ) -> list[Value]:
        require(len(inputs) == len(graph.input), f"its subgraph should take {len(inputs)} inputs")
        return self.convert(
            graph, scope, outer, {info.name: x for info, x in zip(graph.input, inputs)}
        )


def _with_defaults(value: Value, labels: set[str]) -> Value:
    def frozen(op: Op) -> Op:
        return op.default if isinstance(op, Parameter) and op.label in labels else op

    return Graph((), (value,)).with_ops(frozen).outputs[0]


@cache
def _attribute_types(operator: str, opset: int) -> dict[str, int]:
    if not onnx.defs.has(operator, opset):
        return {}
    attributes: dict[str, Any] = onnx.defs.get_schema(operator, opset).attributes
    return {name: int(attribute.type) for name, attribute in attributes.items()}
