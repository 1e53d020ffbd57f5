"""The inputs of an ONNX graph, as the file declares them and the user's options change them."""

from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike
from onnx import TensorShapeProto, ValueInfoProto

from tensorkiln import ops
from tensorkiln.errors import OptionError, UnsupportedError, located
from tensorkiln.frontends.onnx.reader import dtype_of
from tensorkiln.graph import Input, TensorType, Value, apply
from tensorkiln.graph.signature import (
    Dims,
    Shapes,
    constant_for,
    parse_shape,
    require_known,
    symbol_values,
)
from tensorkiln.symbolic import Dim, symbol

_MEANINGLESS_NAMES = ("", "None", "?", "-1")


def input_values(
    declared: Sequence[ValueInfoProto],
    shapes: Shapes,
    dims: Dims,
    constants: Mapping[str, ArrayLike],
) -> dict[str, Value]:
    """An `Input` for each, or a constant where the user gave one."""
    require_known("input", [*shapes, *constants], [info.name for info in declared])
    types = {
        info.name: _declared_type(info, info.name in {*shapes, *constants}) for info in declared
    }
    arrays = {name: constant_for(name, data, types) for name, data in constants.items()}
    chosen = {**shapes, **{name: array.shape for name, array in arrays.items()}}
    for info in declared:
        if info.name in chosen:
            types[info.name] = _loosened(info, types[info.name], chosen[info.name])
    values = symbol_values(types, chosen, dims)
    return {
        name: ops.constant(arrays[name])
        if name in arrays
        else apply(Input(name, type_).substitute(values))
        for name, type_ in types.items()
    }


def _loosened(info: ValueInfoProto, declared: TensorType, given: Sequence[int | str]) -> TensorType:
    """The user's shape overrides fixed sizes in the file. Named ones carry over to other inputs."""
    shape = parse_shape(info.name, given)
    if not info.type.tensor_type.HasField("shape"):
        return declared.with_shape(shape)
    if len(shape) != declared.rank:
        return declared
    return declared.with_shape(
        new if isinstance(old, int) else old for old, new in zip(declared.shape, shape)
    )


def _declared_type(info: ValueInfoProto, shape_given: bool) -> TensorType:
    with located(f"input {info.name!r}"):
        if not info.type.HasField("tensor_type"):
            raise UnsupportedError("only tensors are supported as inputs.")
        tensor = info.type.tensor_type
        if not (tensor.HasField("shape") or shape_given):
            raise OptionError("the file does not give its rank. Give its shape with `shapes`.")
        sizes = (_declared_size(info.name, axis, dim) for axis, dim in enumerate(tensor.shape.dim))
        return TensorType(dtype_of(tensor.elem_type), tuple(sizes))


def _declared_size(name: str, axis: int, dim: TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return symbol(f"{name}_{axis}" if dim.dim_param in _MEANINGLESS_NAMES else dim.dim_param)
