"""The inputs and outputs of an ONNX graph, as the file declares them and the options change them.

A sequence or an optional is a few tensors, whose names `base.ports` gives.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from typing import Any

from numpy.typing import ArrayLike
from onnx import (
    GraphProto,
    ModelProto,
    TensorProto,
    TensorShapeProto,
    TypeProto,
    ValueInfoProto,
    helper,
)

from tensorkiln import ops
from tensorkiln.base import ports
from tensorkiln.base.dtypes import BOOL, INT64
from tensorkiln.errors import OptionError, UnsupportedError, located
from tensorkiln.frontends.onnx import containers
from tensorkiln.frontends.onnx.containers import Coded, Form, Item
from tensorkiln.frontends.onnx.reader import ModelFile, Source, dtype_of
from tensorkiln.frontends.onnx.structure import declared_names
from tensorkiln.graph import Input, TensorType, Value, apply
from tensorkiln.graph.signature import (
    Dims,
    Shapes,
    constant_for,
    parse_shape,
    require_known,
    require_tensors,
    symbol_values,
)
from tensorkiln.symbolic import Dim, Shape, symbol

_OVERRIDING = 4
"""Earlier versions of the format had to list every initializer as an input."""
_MEANINGLESS_NAMES = ("", "None", "?", "-1")


class NeedsRank(OptionError):
    def __init__(self, name: str) -> None:
        super().__init__("the file does not give its rank. Give its shape with `shapes`.")
        self.name = name


def fed(
    graph: GraphProto, stored: Mapping[str, Any], shapes: Shapes, constants: Mapping[str, ArrayLike]
) -> list[ValueInfoProto]:
    """An initializer is among them if the user gives its value, or its shape as an input's."""
    inputs = [x for x in graph.input if x.name not in stored or x.name in (*shapes, *constants)]
    replaced = constants.keys() - {x.name for x in inputs}
    return inputs + [
        helper.make_tensor_value_info(x.name, x.data_type, x.dims)
        for x in graph.initializer
        if x.name in replaced
    ]


def inputs(
    graph: GraphProto,
    declared: Sequence[ValueInfoProto],
    shapes: Shapes,
    dims: Dims,
    constants: Mapping[str, ArrayLike],
) -> tuple[list[Value], dict[str, Item]]:
    """An `Input`, or a constant where the user gave one, for each tensor; and what they make up."""
    require_known("input", [*shapes, *constants], [info.name for info in declared])
    forms, arrays, coded, parted = {}, {}, {}, _parted(declared, shapes)
    types: dict[str, TensorType] = {}
    chosen: dict[str, Sequence[int | str]] = {}
    for info in declared:
        name = info.name
        with located(f"input {name!r}"):
            if found := _as_numbers(graph, info):
                info, coded[name] = found
                if name in constants:
                    raise OptionError("strings and maps cannot be constants. Feed them.")
            form, tensor = _declared_form(info.type)
            type_ = TensorType(dtype_of(tensor.elem_type), ())
            if name in constants and not form.is_sequence:
                arrays[name] = constant_for(name, constants[name], {name: type_})
            given = arrays[name].shape if name in arrays else shapes.get(name)
            type_ = type_.with_shape(_shape(name, tensor, given, parted))
            if name in constants and form.is_sequence:
                raise OptionError("a sequence cannot be a constant. Feed it when the model runs.")
        common = tuple(size if isinstance(size, int) else None for size in type_.shape)
        forms[name] = replace(form, dtype=type_.dtype, common=common)
        types |= _part_types(name, forms[name], type_)
        chosen |= {name: given} if given is not None and not form.is_sequence else {}
    values = symbol_values(types, chosen, dims)
    tensors = [
        ops.constant(arrays[name]) if name in arrays else apply(Input(name, x).substitute(values))
        for name, x in types.items()
    ]
    parts = iter(tensors)
    items = {name: form.assemble(parts) for name, form in forms.items()}
    return tensors, items | {x: Coded(containers.tensor(items[x]), coded[x]) for x in coded}


def outputs(declared: Sequence[ValueInfoProto], items: Sequence[Item]) -> dict[str, Value]:
    tensors: dict[str, Value] = {}
    for info, item in zip(declared, items):
        item = item.tensor if isinstance(item, Coded) else item
        form = replace(Form.of(item), length=None)
        form = form if form.dtype is not None else replace(form, dtype=BOOL)
        tensors.update(zip(_part_names(info.name, form), form.parts(item)))
    return tensors


def ports_of(model: ModelProto, ends: Mapping[str, Item], vocabulary: list[str]) -> ports.Ports:
    """`ends` holds the inputs and the outputs."""
    coded = {name: x.keys for name, x in ends.items() if isinstance(x, Coded)}
    graph = model.graph
    stored = {each.name for each in graph.initializer if model.ir_version >= _OVERRIDING}
    return ports.Ports(
        declared={x.name: _declared(x.type) for x in (*graph.output, *graph.input)},
        overridable=[x.name for x in graph.input if x.name in stored],
        texts=[name for name, keys in coded.items() if keys is None],
        keys={name: list(keys) for name, keys in coded.items() if keys is not None},
        vocabulary=vocabulary,
    )


def open_sizes(source: Source) -> list[tuple[str, str]]:
    """Those of a model's inputs, each with its name and its denotation."""
    return [
        (str(size), dim.denotation)
        for info in ModelFile(source).proto.graph.input
        for axis, dim in enumerate(info.type.tensor_type.shape.dim)
        if not isinstance(size := _declared_size(info.name, axis, dim), int)
    ]


def with_outputs(model: ModelProto, names: Sequence[str]) -> ModelProto:
    """A copy, since the model may be the caller's."""
    graph = model.graph
    made = (name for node in graph.node for name in node.output if name)
    require_tensors(names, [*declared_names(graph), *made])
    copy = ModelProto()
    copy.CopyFrom(model)
    del copy.graph.output[:]
    copy.graph.output.extend(ValueInfoProto(name=name) for name in names)
    return copy


def _as_numbers(
    graph: GraphProto, info: ValueInfoProto
) -> tuple[ValueInfoProto, tuple[int | str, ...] | None] | None:
    """For strings or a map, the tensor that stands for it, and the map's keys."""
    if info.type.tensor_type.elem_type == TensorProto.STRING:
        numbers = deepcopy(info)
        numbers.type.tensor_type.elem_type = TensorProto.INT64
        return numbers, None
    if not info.type.HasField("map_type"):
        return None
    users = [x for x in graph.node if x.op_type == "DictVectorizer" and info.name in x.input]
    listed: list[Any] = [x.ints or x.strings for user in users[:1] for x in user.attribute]
    keys = tuple(x.decode(errors="replace") if isinstance(x, bytes) else x for x in chain(*listed))
    if not keys:
        raise UnsupportedError("a map is supported only as the input of a DictVectorizer.")
    code = info.type.map_type.value_type.tensor_type.elem_type
    return helper.make_tensor_value_info(info.name, code, [1, len(keys)]), keys


def _declared(type_: TypeProto) -> ports.Declared:
    if not (tensor := type_.tensor_type).HasField("shape"):
        return _spelt(type_), None
    sizes = (
        x.dim_value if x.HasField("dim_value") else x.dim_param or -1 for x in tensor.shape.dim
    )
    return _spelt(type_), [None if isinstance(x, int) and x < 0 else x for x in sizes]


def _spelt(type_: TypeProto) -> str:
    """As ONNX's schemas spell it, or empty if the file does not say."""

    def element(code: int) -> str:
        return (
            TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else ""
        )

    match type_.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({element(type_.tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_spelt(type_.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_spelt(type_.optional_type.elem_type)})"
        case "map_type":
            return f"map({element(type_.map_type.key_type)},{_spelt(type_.map_type.value_type)})"
    return ""


def _part_names(name: str, form: Form) -> list[str]:
    if name.endswith((ports.SHAPES, ports.PRESENT)):
        raise UnsupportedError(f"the name {name!r} has an ending that is reserved. Rename it.")
    return [
        name,
        *([name + ports.SHAPES] if form.is_sequence else []),
        *([name + ports.PRESENT] if form.is_optional else []),
    ]


def _part_types(name: str, form: Form, tensor: TensorType) -> dict[str, TensorType]:
    types = [tensor]
    if form.is_sequence:
        shapes = TensorType(INT64, (symbol(f"{name}_length"), tensor.rank))
        types = [tensor.with_shape([symbol(f"{name}_elements")]), shapes]
    return dict(zip(_part_names(name, form), [*types, TensorType(BOOL, ())]))


def _declared_form(declared: TypeProto) -> tuple[Form, TypeProto.Tensor]:
    if is_optional := declared.HasField("optional_type"):
        declared = declared.optional_type.elem_type
    if is_sequence := declared.HasField("sequence_type"):
        declared = declared.sequence_type.elem_type
    if not declared.HasField("tensor_type"):
        raise UnsupportedError("only tensors, sequences of them and optionals are supported.")
    return Form(is_sequence=is_sequence, is_optional=is_optional), declared.tensor_type


def _parted(declared: Sequence[ValueInfoProto], shapes: Shapes) -> set[Dim]:
    """The named sizes to which the user gives several names, and so makes unrelated."""
    names: defaultdict[Dim, set[str]] = defaultdict(set)
    for info in (info for info in declared if info.name in shapes):
        given = zip(info.type.tensor_type.shape.dim, parse_shape(info.name, shapes[info.name]))
        for axis, (dim, new) in enumerate(given):
            names[_declared_size(info.name, axis, dim)] |= (
                set() if isinstance(new, int) else {str(new)}
            )
    return {size for size, given in names.items() if len(given) > 1}


def _shape(
    name: str, tensor: TypeProto.Tensor, given: Sequence[int | str] | None, parted: set[Dim]
) -> Shape:
    """The user's shape overrides fixed sizes in the file. Named ones carry over to other inputs."""
    if not tensor.HasField("shape"):
        if given is None:
            raise NeedsRank(name)
        return parse_shape(name, given)
    declared = tuple(_declared_size(name, axis, dim) for axis, dim in enumerate(tensor.shape.dim))
    if given is None or len(shape := parse_shape(name, given)) != len(declared):
        return declared
    return tuple(
        new if isinstance(old, int) or old in parted else old for old, new in zip(declared, shape)
    )


def _declared_size(name: str, axis: int, dim: TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return symbol(f"{name}_{axis}" if dim.dim_param in _MEANINGLESS_NAMES else dim.dim_param)
