"""A static region of float32 as an ONNX model, for back ends that read that format."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.graph import Constant, Graph, Node, Value
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Dim

_OPSET, _IR_VERSION = 17, 8
_SAME_NAME = "add sub mul div max min neg abs sqrt exp log erf tanh sin cos floor ceil"
_MAPS = {name: name.title() for name in _SAME_NAME.split()}
_OTHERS = (
    *(ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice, ops.Concat),
    *(ops.Dense, ops.BatchMatmul, ops.Softmax, ops.Attention),
)


def can_write(node: Node) -> bool:
    tensors = (*node.operands, *node.results)
    if not all(x.dtype == FLOAT32 and x.type.size != 0 for x in tensors):
        return False
    match node.op:
        case ops.Map(function):
            return function in (*_MAPS, "normal_cdf")
        case ops.Reduce(combine):
            return combine == "add"
        case ops.Norm(axis, _, is_centred):
            return is_centred and axis == len(tensors[0].shape) - 1
        case ops.Conv(axes):
            return len(axes) == 2 and isinstance(tensors[1].op, Constant)
        case ops.Pool(axes, combine):
            is_plain = all(x.dilation == 1 for x in axes) and len(axes) == 2
            return combine == "max" and is_plain
    return isinstance(node.op, _OTHERS)


def as_onnx(region: Graph) -> ModelProto:
    """Its inputs are `x_0` and so on, and its outputs `y_0` and so on."""
    writer = _Writer({x: f"x_{at}" for at, x in enumerate(region.inputs)})
    for node in (node for node in region.nodes if node.operands):
        writer.names[node.results[0]] = writer.write(node.results[0])
    for at, x in enumerate(region.outputs):
        writer.nodes.append(helper.make_node("Identity", [writer.name(x)], [f"y_{at}"]))
    inputs, outputs = (
        [
            helper.make_tensor_value_info(f"{letter}_{at}", TensorProto.FLOAT, concrete(x.shape))
            for at, x in enumerate(side)
        ]
        for letter, side in (("x", region.inputs), ("y", region.outputs))
    )
    graph = helper.make_graph(writer.nodes, "region", inputs, outputs, writer.constants)
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


class _Writer:
    def __init__(self, names: dict[Value, str]) -> None:
        self.names, self.nodes, self.constants = names, list[NodeProto](), list[TensorProto]()

    def name(self, value: Value) -> str:
        if value not in self.names:
            self.names[value] = self._floats(ops.contents(value))
        return self.names[value]

    def write(self, value: Value) -> str:
        if isinstance(value.op, ops.Windowed):
            return self._windowed(value, value.op.axes)
        x, *others = map(self.name, value.operands)
        match value.op:
            case ops.Map("normal_cdf"):
                erf = self._node("Erf", self._node("Mul", x, self._floats(0.5**0.5)))
                return self._node("Mul", self._node("Add", erf, self._floats(1)), self._floats(0.5))
            case ops.Map(function):
                return self._node(_MAPS[function], x, *others)
            case ops.Reshape():
                return self._node("Reshape", x, self._sizes(value.shape))
            case ops.Broadcast():
                return self._node("Expand", x, self._sizes(value.shape))
            case ops.Transpose(order):
                return self._node("Transpose", x, perm=order)
            case ops.Slice(axis, start, count, step):
                first, end, by = concrete((start, start + count * step, step))
                bounds = (first, end if end >= 0 else -(2**31), axis, by)
                return self._node("Slice", x, *(self._sizes([each]) for each in bounds))
            case ops.Concat(axis):
                return self._node("Concat", x, *others, axis=axis)
            case ops.Reduce(_, axis):
                return self._node("ReduceSum", x, self._sizes([axis]))
            case ops.Softmax(axis, is_guarded):
                return self._softmax(x, axis, is_guarded)
            case ops.Norm(_, epsilon):
                ones = np.ones(concrete(value.shape[-1:]))
                scale, shift = self._floats(ones), self._floats(0 * ones)
                return self._node("LayerNormalization", x, scale, shift, epsilon=epsilon)
            case ops.Attention() as op:
                return self._attention(op, x, *others)
        return self._node("MatMul", x, *others)

    def _softmax(self, x: str, axis: int, is_guarded: bool) -> str:
        weights = self._node("Softmax", x, axis=axis)
        if not is_guarded:
            return weights
        is_empty = self._node(
            "Equal", self._node("ReduceMax", x, axes=[axis]), self._floats(-np.inf)
        )
        return self._node("Where", is_empty, self._floats(0), weights)

    def _attention(
        self, op: ops.Attention, queries: str, keys: str, values: str, *masks: str
    ) -> str:
        scores = self._node("Mul", self._node("MatMul", queries, keys), self._floats(op.scale))
        for mask in masks:
            scores = self._node("Add", scores, mask)
        return self._node("MatMul", self._softmax(scores, -1, op.is_guarded), values)

    def _windowed(self, value: Value, axes: tuple[ops.Sliding, ...]) -> str:
        """ONNX has the channels before the pixels."""
        image = value.operands[0]
        after = (x.extent - x.before - size for x, size in zip(axes, image.shape[1:]))
        window = {
            "kernel_shape": concrete(x.taps for x in axes),
            "strides": [x.stride for x in axes],
            "pads": [*concrete(x.before for x in axes), *(max(n, 0) for n in concrete(after))],
        }
        x = self._node("Transpose", self.name(image), perm=[0, 3, 1, 2])
        if isinstance(value.op, ops.Pool):
            y = self._node("MaxPool", x, **window)
        else:
            filters = ops.contents(value.operands[1])
            by_output = filters.reshape(*filters.shape[:3], -1).transpose(3, 2, 0, 1)
            window |= {"dilations": [x.dilation for x in axes]}
            y = self._node("Conv", x, self._floats(by_output), group=filters.shape[3], **window)
        y = self._node("Transpose", y, perm=[0, 2, 3, 1])
        return self._node("Slice", y, self._sizes([0] * 4), self._sizes(value.shape))

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"t_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def _floats(self, data: ArrayLike) -> str:
        return self._constant(np.asarray(data, np.float32))

    def _sizes(self, sizes: Iterable[Dim]) -> str:
        return self._constant(np.array(concrete(sizes), np.int64))

    def _constant(self, data: Any) -> str:
        self.constants.append(numpy_helper.from_array(data, f"c_{len(self.constants)}"))
        return self.constants[-1].name
