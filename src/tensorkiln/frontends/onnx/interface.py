"""The inputs and outputs of an ONNX graph, as the file declares them and the options change them.

A sequence or an optional is a few tensors, whose names `tensorkiln.ports` gives.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from numpy.typing import ArrayLike
from onnx import ModelProto, TensorShapeProto, TypeProto, ValueInfoProto

from tensorkiln import ops
from tensorkiln.base import ports
from tensorkiln.base.dtypes import BOOL, INT64
from tensorkiln.errors import OptionError, UnsupportedError, located
from tensorkiln.frontends.onnx.containers import Form, Item
from tensorkiln.frontends.onnx.reader import dtype_of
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

_MEANINGLESS_NAMES = ("", "None", "?", "-1")


class NeedsRank(OptionError):
    def __init__(self, name: str) -> None:
        super().__init__("the file does not give its rank. Give its shape with `shapes`.")
        self.name = name


def inputs(
    declared: Sequence[ValueInfoProto],
    shapes: Shapes,
    dims: Dims,
    constants: Mapping[str, ArrayLike],
) -> tuple[list[Value], dict[str, Item]]:
    """An `Input`, or a constant where the user gave one, for each tensor; and what they make up."""
    require_known("input", [*shapes, *constants], [info.name for info in declared])
    forms, arrays = {}, {}
    types: dict[str, TensorType] = {}
    chosen: dict[str, Sequence[int | str]] = {}
    for info in declared:
        name = info.name
        with located(f"input {name!r}"):
            form, tensor = _declared_form(info.type)
            type_ = TensorType(dtype_of(tensor.elem_type), ())
            if name in constants and not form.is_sequence:
                arrays[name] = constant_for(name, constants[name], {name: type_})
            given = arrays[name].shape if name in arrays else shapes.get(name)
            type_ = type_.with_shape(_shape(name, tensor, given))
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
    return tensors, {name: form.assemble(parts) for name, form in forms.items()}


def outputs(declared: Sequence[ValueInfoProto], items: Sequence[Item]) -> dict[str, Value]:
    tensors: dict[str, Value] = {}
    for info, item in zip(declared, items):
        form = replace(Form.of(item), length=None)
        form = form if form.dtype is not None else replace(form, dtype=BOOL)
        tensors.update(zip(_part_names(info.name, form), form.parts(item)))
    return tensors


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


def _shape(name: str, tensor: TypeProto.Tensor, given: Sequence[int | str] | None) -> Shape:
    """The user's shape overrides fixed sizes in the file. Named ones carry over to other inputs."""
    if not tensor.HasField("shape"):
        if given is None:
            raise NeedsRank(name)
        return parse_shape(name, given)
    declared = tuple(_declared_size(name, axis, dim) for axis, dim in enumerate(tensor.shape.dim))
    if given is None or len(shape := parse_shape(name, given)) != len(declared):
        return declared
    return tuple(new if isinstance(old, int) else old for old, new in zip(declared, shape))


def _declared_size(name: str, axis: int, dim: TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return symbol(f"{name}_{axis}" if dim.dim_param in _MEANINGLESS_NAMES else dim.dim_param)
