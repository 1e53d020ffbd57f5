"""Converts an ONNX graph node by node."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeAlias

import onnx
from numpy.typing import ArrayLike
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
)

import tensorkiln.frontends.onnx.microsoft
import tensorkiln.frontends.onnx.operators  # noqa: F401 (registers the converters)
from tensorkiln.base import host, narrow
from tensorkiln.errors import UnsupportedError, located, require
from tensorkiln.frontends.causes import Undecided
from tensorkiln.frontends.onnx import foreign, functions, interface, precision, strings, structure
from tensorkiln.frontends.onnx.containers import Coded, Item, tensor, with_parts
from tensorkiln.frontends.onnx.operators.control import Subgraph
from tensorkiln.frontends.onnx.reader import ModelFile, Source, path_of
from tensorkiln.frontends.onnx.survey import Meaning, Opsets, Survey, opsets_of, problems_of
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.precision import demoted, widened
from tensorkiln.graph import Constant, Graph, Input, Op, Parameter, Value, apply
from tensorkiln.graph.signature import Dims, Shapes
from tensorkiln.portable.dynamic_to_static import dynamic_to_static, without_impossible_zeros

Names: TypeAlias = MutableMapping[str, Item | Callable[[], Item] | None]
"""An initializer is not read until a node uses it. A function's input may be absent."""

_DEEPEST = 40


def from_onnx(
    source: Source,
    *,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    freeze_params: bool = True,
    outputs: Sequence[str] | None = None,
) -> Graph:
    """Read a model, given as a path, bytes or a `ModelProto`, into a graph as static as can be.

    The options are those of `tensorkiln.compile`.
    """
    return import_onnx(source, shapes or {}, dims or {}, constants or {}, freeze_params, outputs)


@host.default_arithmetic()
def import_onnx(
    source: Source | ModelFile,
    shapes: Shapes,
    dims: Dims,
    constants: Mapping[str, ArrayLike],
    freeze_params: bool,
    outputs: Sequence[str] | None,
    adopt: foreign.Adopt | None = None,
) -> Graph:
    path = source.path if isinstance(source, ModelFile) else path_of(source)
    with located(str(path) if path else None):
        file = source if isinstance(source, ModelFile) else ModelFile(source)
        if outputs is not None:
            file.proto = interface.with_outputs(file.proto, outputs)
        graph = Importer(file, freeze_params, adopt).run(shapes, dims, constants)
    return replace(graph, name=path.stem if path else "model")


class Importer:
    def __init__(
        self, file: ModelFile, freeze_params: bool, adopt: foreign.Adopt | None = None
    ) -> None:
        self.file, self.freeze_params, self.adopt = file, freeze_params, adopt
        self.graph, self.survey = file.proto.graph, Survey(file.proto)
        self.frozen: set[str] = set()
        """Parameters that turned out to decide a rank or an axis."""
        self._depth = 0

    def run(self, shapes: Shapes, dims: Dims, constants: Mapping[str, ArrayLike]) -> Graph:
        """It starts again if a parameter decides a rank through sizes that are already bound."""
        given = structure.declared_names(self.graph)
        check = self.survey.problems if self.adopt else self.survey.require_supported
        check(structure.live_nodes(self.graph, given))
        while True:
            scope, frozen = Scope(), set(self.frozen)
            try:
                with scope.lineage.advising():
                    return self._graph(scope, shapes, dims, constants)
            except Undecided as error:
                if error.roots.worth_freezing <= frozen:
                    raise
                self.frozen |= error.roots.worth_freezing

    def _graph(
        self, scope: Scope, shapes: Shapes, dims: Dims, constants: Mapping[str, ArrayLike]
    ) -> Graph:
        stored = _initializers(self.graph)
        fed = interface.fed(self.graph, stored, shapes, constants)
        tensors, items = interface.inputs(self.graph, fed, shapes, dims, constants)
        inputs = scope.settle(*(value for value in tensors if isinstance(value.op, Input)))
        results = self.convert(self.graph, self.survey.opsets, scope, {}, items)
        outputs = interface.outputs(self.graph.output, results)
        graph = scope.sweep.run(Graph(inputs, scope.settle(*outputs.values()), tuple(outputs)))
        kept = {op.label: op.evaluate() for op in graph.parameters() if op.label in self.frozen}
        if kept:
            graph = dynamic_to_static(graph.freeze(kept))
        ends = items | {info.name: x for info, x in zip(self.graph.output, results)}
        ports = interface.ports_of(self.file.proto, ends, list(scope.vocabulary))
        graph = replace(graph, metadata=replace(self.file.metadata, ports=ports))
        return scope.precisions.stated_in(without_impossible_zeros(graph))

    def convert(
        self,
        graph: GraphProto,
        opsets: Opsets,
        scope: Scope,
        outer: Names,
        inputs: Mapping[str, Item | None],
        is_hidden: bool = False,
    ) -> list[Item]:
        """Messages do not name the nodes of a hidden graph, which the user has never seen."""
        replaceable = graph is self.graph and not self.freeze_params
        own: Names = {
            name: self._weight(name, stored, replaceable, scope)
            for name, stored in _initializers(graph).items()
        }
        own.update(inputs)
        names, enclosing = ChainMap(own, outer), scope.origin

        def item(name: str) -> Item | None:
            entry = names[name] if name else None
            return entry() if callable(entry) else entry

        for node in structure.live_nodes(graph, names):
            scope.origin = enclosing if is_hidden else structure.describe(node)
            with located(None if is_hidden else scope.origin):
                results = self.convert_node(node, list(map(item, node.input)), opsets, scope, names)
            own.update(zip(node.output, results))
        scope.origin = enclosing
        outputs = [each for output in graph.output if (each := item(output.name))]
        require(len(outputs) == len(graph.output), "an output is an input that was not given")
        return outputs

    def convert_node(
        self,
        node: NodeProto,
        operands: list[Item | None],
        opsets: Opsets,
        scope: Scope,
        names: Names,
    ) -> list[Item | None]:
        meaning = self.survey.meaning(node, opsets)
        while operands and operands[-1] is None:
            operands.pop()
        if self.adopt and any(problems_of(node, meaning)):
            found = foreign.adopted(self.adopt, self.file, node, opsets, _tensors(operands))
            return [x and scope.settle(x)[0] for x in found]
        if meaning.function:
            return self._inline(meaning.function, node, operands, opsets, scope, is_hidden=False)
        if meaning.converter is None:
            require(meaning.schema, f"operator {node.op_type} is not supported")
            assert meaning.schema
            body = functions.definition(meaning.schema, meaning.opset, node, _tensors(operands))
            return self._inline(body, node, operands, opsets, scope, is_hidden=True)
        attributes = {x.name: self._attribute(x, opsets, names) for x in node.attribute}
        results = self._with_needed_parameters(
            partial(_converted, meaning, attributes, scope, len(node.output)), operands, scope
        )
        if any(node.output[len(results) :]):
            raise UnsupportedError(f"it has {len(node.output)} outputs, not {len(results)}.")
        wanted = zip(node.output, results)
        return [
            with_parts(x, lambda part: scope.settle(part)[0]) if name else None
            for name, x in wanted
        ]

    def _with_needed_parameters(
        self,
        convert: Callable[[Sequence[Item | None]], list[Item]],
        operands: Sequence[Item | None],
        scope: Scope,
    ) -> list[Item]:
        while True:
            try:
                return convert(operands)
            except Undecided as error:
                if (labels := scope.lineage.roots(*error.causes).worth_freezing) <= self.frozen:
                    raise
                self.frozen |= labels
                frozen = partial(_with_defaults, scope, labels)
                operands = [x and with_parts(x, frozen) for x in operands]

    def _inline(
        self,
        function: FunctionProto,
        call: NodeProto,
        operands: list[Item | None],
        opsets: Opsets,
        scope: Scope,
        is_hidden: bool,
    ) -> list[Item | None]:
        body = functions.instantiated(function, call)
        inner = opsets_of(function.opset_import, opsets)
        inputs = dict.fromkeys(function.input) | dict(zip(function.input, operands))
        with self._nested():
            results = iter(self.convert(body, inner, scope, {}, inputs, is_hidden))
        return [next(results) if name else None for name in call.output]

    def _weight(
        self, name: str, stored: TensorProto | SparseTensorProto, replaceable: bool, scope: Scope
    ) -> Callable[[], Item]:
        @cache
        def read(is_parameter: bool) -> Item:
            if (array := self.file.array(stored)).dtype == object:
                return strings.table_of(array, scope)
            weight = Constant.of(array)
            return apply(Parameter(name, weight) if is_parameter else weight)

        return lambda: read(replaceable and name not in self.frozen)

    def _attribute(self, attribute: AttributeProto, opsets: Opsets, names: Names) -> Any:
        require(not attribute.ref_attr_name, f"attribute {attribute.name!r} is outside a function")
        match attribute.type:
            case AttributeProto.TENSOR:
                return self.file.array(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self.file.array(attribute.sparse_tensor)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
            case AttributeProto.GRAPH:
                convert = partial(self._convert_subgraph, attribute.g, opsets, names)
                return Subgraph(convert, attribute.g)
        return onnx.helper.get_attribute_value(attribute)

    def _convert_subgraph(
        self, graph: GraphProto, opsets: Opsets, outer: Names, scope: Scope, *inputs: Item
    ) -> list[Item]:
        require(len(inputs) == len(graph.input), f"its subgraph should take {len(inputs)} inputs")
        named = {info.name: x for info, x in zip(graph.input, inputs)}
        with self._nested():
            return self.convert(graph, opsets, scope, outer, named)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        if self._depth == _DEEPEST:
            raise UnsupportedError(
                f"subgraphs and functions nest over {_DEEPEST} deep. Flatten them."
            )
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1


def _initializers(graph: GraphProto) -> dict[str, TensorProto | SparseTensorProto]:
    sparse = {each.values.name: each for each in graph.sparse_initializer}
    return {**{each.name: each for each in graph.initializer}, **sparse}


def _tensors(operands: Sequence[Item | None]) -> list[Value | None]:
    return [tensor(x) if x else None for x in operands]


def _converted(
    meaning: Meaning,
    attributes: Mapping[str, Any],
    scope: Scope,
    count: int,
    operands: Sequence[Item | None],
) -> list[Item]:
    assert meaning.converter
    convert = partial(meaning.converter, attributes=attributes, scope=scope, result_count=count)
    sees, has_strings = meaning.converter.sees, any(isinstance(x, Coded) for x in operands)
    if sees in ("anything", "strings" if has_strings else "containers"):
        return list(convert(operands))
    if has_strings:
        on_numbers = partial(_converted, meaning, attributes, scope, count)
        return strings.on_numbers(
            meaning.schema.name if meaning.schema else "", on_numbers, operands
        )
    tensors = _tensors(operands)
    scope.precisions.note(scope.origin, tensors)
    if sees != "wide" or not any(x and narrow.is_narrow(x.dtype) for x in tensors):
        return list(convert(tensors))
    results = convert([x and scope.settle(widened(x))[0] for x in tensors])
    types = precision.result_types(
        meaning.schema, [x.dtype if x else None for x in tensors], len(results)
    )
    return [
        demoted(x, to) if to is not None and x.dtype == narrow.wide(to) else x
        for x, to in zip(results, types)
    ]


def _with_defaults(scope: Scope, labels: set[str], value: Value) -> Value:
    def frozen(op: Op) -> Op:
        return op.default if isinstance(op, Parameter) and op.label in labels else op

    return scope.settle(*Graph((), (value,)).with_ops(frozen).outputs)[0]
