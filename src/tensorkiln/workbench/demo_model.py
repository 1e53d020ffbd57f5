"""A small transformer encoder with random weights, written the way an exporter would write it."""

from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from tensorkiln.base.dtypes import Array

VOCABULARY, LENGTH, WIDTH, HEADS, LAYERS = 1000, 64, 128, 4, 2


def demo_model() -> ModelProto:
    encoder = _Encoder()
    encoder.nodes.append(helper.make_node("Identity", [encoder.encode()], ["hidden"]))
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", LENGTH])
        for name in ("input_ids", "attention_mask")
    ]
    output = helper.make_tensor_value_info("hidden", TensorProto.FLOAT, ["batch", LENGTH, WIDTH])
    graph = helper.make_graph(encoder.nodes, "demo", inputs, [output], encoder.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def demo_inputs() -> dict[str, Array]:
    mask = (np.arange(LENGTH)[None] < LENGTH * 3 // 4).astype(np.int64)
    tokens = np.random.default_rng(1).integers(VOCABULARY, size=mask.shape)
    return {"input_ids": tokens * mask, "attention_mask": mask}


class _Encoder:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def encode(self) -> str:
        x = self.node("Gather", self.weight(VOCABULARY, WIDTH), "input_ids")
        x = self.norm(self.node("Add", x, self.weight(LENGTH, WIDTH)))
        seen = self.node("Cast", "attention_mask", to=TensorProto.BOOL)
        penalty = self.node(
            "Where", seen, self.constant(np.float32(0)), self.constant(np.float32(-1e9))
        )
        penalty = self.node("Unsqueeze", penalty, self.constant([1, 2]))
        for _ in range(LAYERS):
            x = self.norm(self.node("Add", x, self.attention(x, penalty)))
            wide = self.node("Gelu", self.linear(x, WIDTH, 4 * WIDTH))
            x = self.norm(self.node("Add", x, self.linear(wide, 4 * WIDTH, WIDTH)))
        return x

    def attention(self, x: str, penalty: str) -> str:
        split = self.node(
            "Concat", self.node("Shape", x, end=2), self.constant([HEADS, -1]), axis=0
        )
        query, key, value = (
            self.node(
                "Transpose", self.node("Reshape", self.linear(x, WIDTH, WIDTH), split), perm=order
            )
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scale = self.constant(np.float32((WIDTH / HEADS) ** -0.5))
        scores = self.node("Add", self.node("Mul", self.node("MatMul", query, key), scale), penalty)
        mixed = self.node("MatMul", self.node("Softmax", scores), value)
        merged = self.node(
            "Reshape", self.node("Transpose", mixed, perm=[0, 2, 1, 3]), self.node("Shape", x)
        )
        return self.linear(merged, WIDTH, WIDTH)

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.node(
            "Add", self.node("MatMul", x, self.weight(inputs, outputs)), self.weight(outputs)
        )

    def norm(self, x: str) -> str:
        return self.node("LayerNormalization", x, self.weight(WIDTH, mean=1), self.weight(WIDTH))

    def weight(self, *shape: int, mean: float = 0) -> str:
        return self.constant(self.random.normal(mean, 0.1, shape).astype(np.float32))

    def constant(self, data: Any) -> str:
        self.initializers.append(
            numpy_helper.from_array(np.asarray(data), f"w{len(self.initializers)}")
        )
        return str(self.initializers[-1].name)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name
