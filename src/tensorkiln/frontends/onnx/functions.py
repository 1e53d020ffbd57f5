"""Functions, the model's own and those by which ONNX defines operators, as graphs to inline."""

from collections.abc import Mapping, Sequence

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto, helper
from onnx.defs import OpSchema

from tensorkiln.errors import ModelError, require
from tensorkiln.graph import Value


def defining_opset(schema: OpSchema, opset: int) -> int | None:
    """That of the body to use, if the operator has one."""
    versions = (*schema.function_opset_versions, *schema.context_dependent_function_opset_versions)  # type: ignore[attr-defined]
    return max((each for each in versions if each <= opset), default=min(versions, default=None))


def definition(
    schema: OpSchema, opset: int, node: NodeProto, operands: Sequence[Value | None]
) -> FunctionProto:
    require(schema.min_input <= len(operands) <= schema.max_input, f"it has {len(operands)} inputs")
    require(None not in operands[: schema.min_input], "an input is missing")
    for name, attribute in schema.attributes.items():
        is_given = any(each.name == name for each in node.attribute)
        require(is_given or not attribute.required, f"attribute {name!r} is missing")
    version = defining_opset(schema, opset)
    types = [_type_of(x).SerializeToString() for x in operands]
    try:
        if version in schema.function_opset_versions:  # type: ignore[attr-defined]
            body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
        else:
            body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version, node.SerializeToString(), types
            )
    except Exception as error:  # the C++ library raises types of its own
        raise ModelError(f"its inputs and attributes do not fit: {error}") from error
    function = FunctionProto.FromString(body)
    require(function.output, "its inputs and attributes do not fit")
    defaults = (each.default_value for each in schema.attributes.values())
    function.attribute_proto.extend(each for each in defaults if each.type)
    return function


def _type_of(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def instantiated(function: FunctionProto, call: NodeProto) -> GraphProto:
    """With the call's attributes put in, and only the outputs that it names."""
    require(len(call.input) <= len(function.input), f"it has {len(call.input)} inputs")
    require(len(call.output) <= len(function.output), f"it has {len(call.output)} outputs")
    graph = GraphProto(node=function.node)
    for name in function.input:
        graph.input.add(name=name)
    for name, wanted in zip(function.output, call.output):
        if wanted:
            graph.output.add(name=name)
    _resolve(graph, {each.name: each for each in (*function.attribute_proto, *call.attribute)})
    return graph


def _resolve(graph: GraphProto, given: Mapping[str, AttributeProto]) -> None:
    for node in graph.node:
        for at, attribute in reversed(list(enumerate(node.attribute))):
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in given:
                attribute.CopyFrom(given[reference])
                attribute.name = name
            elif reference:
                del node.attribute[at]
            elif attribute.HasField("g"):
                _resolve(attribute.g, given)
