"""What each node of a model means, and all that is not supported, found before any is converted."""

import types
import typing
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import onnx
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, OperatorSetIdProto
from onnx.defs import OpSchema

from tensorkiln.errors import ModelError, UnsupportedError
from tensorkiln.frontends.onnx.functions import defining_opset
from tensorkiln.frontends.onnx.registry import OnnxConverter, find_converter
from tensorkiln.frontends.onnx.structure import label, with_inner_nodes

Opsets: TypeAlias = Mapping[str, int]
OPSETS = range(7, 30)
REFUSED = {
    **dict.fromkeys(
        ("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"),
        "it looks inside strings",
    ),
    "ImageDecoder": "it decodes images",
    **{
        f"ai.onnx.preview.training.{name}": "it is for training"
        for name in ("Adagrad", "Adam", "Gradient", "Momentum")
    },
}
_NEWEST = {"": OPSETS[-1], "com.microsoft": 1, "ai.onnx.ml": 5, "ai.onnx.preview": 1}
_MOST_NODES = 2_000_000
_DEEPEST_CALLS = 32
_NAMED_NODES = 5
_KINDS: dict[Any, tuple[int, ...]] = {
    int: (AttributeProto.INT,),
    float: (AttributeProto.FLOAT,),
    str: (AttributeProto.STRING,),
    Sequence[int]: (AttributeProto.INTS,),
    Sequence[float]: (AttributeProto.FLOATS,),
    Sequence[str]: (AttributeProto.STRINGS,),
}


def opsets_of(imports: Iterable[OperatorSetIdProto], outer: Opsets | None = None) -> Opsets:
    return {**(outer or {}), **{_domain(each.domain): int(each.version) for each in imports}}


def _domain(given: str) -> str:
    return "" if given == "ai.onnx" else str(given)


def qualified(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if _domain(node.domain) else str(node.op_type)


@cache
def schema_of(operator: str, opset: int, domain: str = "") -> OpSchema | None:
    is_plain = (operator + domain).isascii() and 0 < opset < 2**31
    if not (is_plain and onnx.defs.has(operator, opset, domain)):
        return None
    return onnx.defs.get_schema(operator, opset, domain)


@dataclass(frozen=True)
class Meaning:
    """The first of function, converter and the schema's body that there is."""

    opset: int
    function: FunctionProto | None
    converter: OnnxConverter | None
    schema: OpSchema | None


class Survey:
    def __init__(self, model: ModelProto) -> None:
        self.opsets = opsets_of(model.opset_import)
        if not self.opsets:
            raise ModelError("it does not say which ONNX opset it uses. Export it again.")
        self._functions = {(x.domain, x.name, x.overload): x for x in model.functions}
        self._problems: defaultdict[str, list[str]] = defaultdict(list)
        self._sizes: dict[int, int | None] = {}

    def meaning(self, node: NodeProto, opsets: Opsets) -> Meaning:
        domain = _domain(node.domain)
        opset = opsets.get(domain, int(bool(domain)))
        return Meaning(
            opset,
            self._functions.get((node.domain, node.op_type, node.overload)),
            find_converter(qualified(node), opset),
            schema_of(str(node.op_type), opset, domain),
        )

    def problems(self, nodes: Iterable[NodeProto]) -> list[str]:
        if self._walk(nodes, self.opsets, 0) > _MOST_NODES:
            raise UnsupportedError(
                f"it has over {_MOST_NODES:,} nodes, counting those of functions. Use a Loop."
            )
        return [f"{problem}: {_listed(nodes)}" for problem, nodes in sorted(self._problems.items())]

    def require_supported(self, nodes: Iterable[NodeProto]) -> None:
        if problems := self.problems(nodes):
            raise UnsupportedError(
                "\n  ".join(["these are not supported:", *problems])
                + "\nExport the model without them. docs/operators.md lists what is supported, "
                "and docs/onnx.md shows how to add an operator or leave it to ONNX Runtime."
            )

    def _walk(self, nodes: Iterable[NodeProto], opsets: Opsets, depth: int) -> int:
        """Gives the number of nodes once functions are inlined."""
        total = 0
        for node in with_inner_nodes(nodes):
            meaning = self.meaning(node, opsets)
            for problem in problems_of(node, meaning):
                self._problems[problem].append(label(node))
            total += self._size(meaning.function, opsets, depth + 1) if meaning.function else 1
        return total

    def _size(self, function: FunctionProto, opsets: Opsets, depth: int) -> int:
        if id(function) not in self._sizes:
            if depth > _DEEPEST_CALLS:
                raise UnsupportedError(f"its functions nest over {_DEEPEST_CALLS} deep.")
            self._sizes[id(function)] = None
            inner = opsets_of(function.opset_import, opsets)
            self._sizes[id(function)] = 1 + self._walk(function.node, inner, depth)
        if (size := self._sizes[id(function)]) is None:
            raise ModelError(f"function {function.name!r} calls itself.")
        return size


def problems_of(node: NodeProto, meaning: Meaning) -> Iterator[str]:
    name, schema, opset = qualified(node), meaning.schema, meaning.opset
    has_body = schema is not None and defining_opset(schema, opset) is not None
    if not (meaning.function or meaning.converter or has_body):
        yield f"operator {name} ({REFUSED[name]})" if name in REFUSED else f"operator {name}"
    elif not (meaning.function or _is_known_opset(node, meaning)):
        domain = _domain(node.domain)
        known = f"{domain} up to {_NEWEST[domain]}" if domain else f"{OPSETS[0]} to {OPSETS[-1]}"
        yield f"opset {opset} (supported: {known})"
    else:
        for each in node.attribute:
            if not _takes(meaning, each):
                yield f"attribute {each.name!r} of {name}, of this type and at opset {opset}"
            elif not _takes_value(meaning, each):
                yield f"attribute {each.name!r} of {name}, with the value {_plain_value(each)!r}"


def _is_known_opset(node: NodeProto, meaning: Meaning) -> bool:
    """An older one will do for an operator that had not changed by the oldest that we know."""
    domain, schema = _domain(node.domain), meaning.schema
    if domain or meaning.opset >= OPSETS[0]:
        return meaning.opset <= _NEWEST.get(domain, meaning.opset)
    later = schema_of(str(node.op_type), OPSETS[0])
    return bool(schema and later and schema.since_version == later.since_version)


def _takes(meaning: Meaning, attribute: AttributeProto) -> bool:
    name, function, converter = attribute.name, meaning.function, meaning.converter
    if function:
        return name in function.attribute or any(x.name == name for x in function.attribute_proto)
    if name in ("scope", "result_count", "products") or not isinstance(name, str):
        return False
    if converter and not (converter.passes_on or converter.names(name)):
        return False
    if meaning.schema:
        declared = _attribute_types(meaning.schema).get(name)
        return declared == attribute.type or bool(declared and attribute.ref_attr_name)
    if not (converter and converter.names(name)) or attribute.ref_attr_name:
        return True
    return attribute.type in _kinds(converter.annotation(name), attribute.type)


def _takes_value(meaning: Meaning, attribute: AttributeProto) -> bool:
    if meaning.function or not meaning.converter or attribute.ref_attr_name:
        return True
    return meaning.converter.takes(attribute.name, _plain_value(attribute))


def _plain_value(attribute: AttributeProto) -> int | str:
    is_text = attribute.type == AttributeProto.STRING
    return attribute.s.decode(errors="replace") if is_text else attribute.i


@cache
def _attribute_types(schema: OpSchema) -> dict[str, int]:
    attributes: dict[str, Any] = schema.attributes
    return {name: int(each.type) for name, each in attributes.items()}


def _kinds(annotation: Any, otherwise: int) -> tuple[int, ...]:
    if isinstance(annotation, types.UnionType) or typing.get_origin(annotation) is typing.Union:
        annotation = typing.get_args(annotation)[0]
    if typing.get_origin(annotation) is typing.Literal:
        annotation = type(typing.get_args(annotation)[0])
    return _KINDS.get(annotation, (otherwise,))


def _listed(nodes: list[str]) -> str:
    rest = f" and {len(nodes) - _NAMED_NODES} more" if len(nodes) > _NAMED_NODES else ""
    noun = "nodes" if len(nodes) > 1 else "node"
    return f"{noun} {', '.join(nodes[:_NAMED_NODES])}{rest}"
