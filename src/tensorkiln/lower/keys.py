"""The key under which a tuning database knows a fused group.

It is a hash of a text that belongs to the database's format, so that text must never change. An
attribute that an op gains later is left out while it has its default, which keeps old keys valid.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import fields

from tensorkiln.base.dtypes import short_name
from tensorkiln.graph import Graph, Input, Node, TensorType, Value
from tensorkiln.ops import Sliding

_NEVER_SPELT = ("function", "types")
_SPELT_AT_THEIR_DEFAULTS = {
    ("slice", "step"),
    ("dense", "half"),
    ("conv", "zero"),
    ("depthwise_conv", "zero"),
}
_OPERANDS_THAT_COUNT = {"winograd_conv": 2}


def key_of(body: Graph) -> str:
    """It depends on ops and types, but not on the model's names or the values of constants."""
    return hashlib.sha256("\n".join(_lines(body)).encode()).hexdigest()[:16]


def _lines(body: Graph) -> Iterator[str]:
    operands = {
        node: node.operands[: _OPERANDS_THAT_COUNT.get(node.op.name)] for node in body.nodes
    }
    read = {operand for each in operands.values() for operand in each}
    names = {x: f"%x_{at}" for at, x in enumerate(x for x in body.inputs if x in read)}
    yield f"graph {body.name}({_declared(list(names), names)}):"
    input_count = len(names)
    for node in (node for node in body.nodes if not isinstance(node.op, Input)):
        for result in node.results:
            names[result] = f"%{len(names) - input_count}"
        arguments = [*(names[x] for x in operands[node]), *_attributes(node)]
        yield f"  {_declared(node.results, names)} = {node.op.name}({', '.join(arguments)})"
    yield f"  return {', '.join(names[x] for x in body.outputs)}"


def _declared(values: Sequence[Value], names: dict[Value, str]) -> str:
    return ", ".join(f"{names[x]}: {_spelt(x.type)}" for x in values)


def _attributes(node: Node) -> Iterator[str]:
    result = node.results[0]
    for field in fields(node.op):
        name, attribute = field.name, getattr(node.op, field.name)
        is_implied = name in ("type", "shape") and attribute in (result.type, result.shape)
        is_default = (
            _is_default(attribute, field.default)
            and (node.op.name, name) not in _SPELT_AT_THEIR_DEFAULTS
        )
        if field.repr and not (name in _NEVER_SPELT or is_implied or is_default):
            yield f"{name}={_spelt(attribute)}"


def _is_default(attribute: object, default: object) -> bool:
    """The types are compared too, since NumPy takes `None` for float64."""
    return type(attribute) is type(default) and attribute == default


def _spelt(attribute: object) -> str:
    match attribute:
        case TensorType(dtype, shape):
            return f"{short_name(dtype)}[{', '.join(map(str, shape))}]"
        case Sliding(taps, count, stride, dilation, before):
            return f"<{count} of {taps} taps, stride {stride} dilation {dilation} before {before}>"
        case (only,):
            return f"({_spelt(only)},)"
        case tuple():
            return f"({', '.join(map(_spelt, attribute))})"
    return str(attribute)
