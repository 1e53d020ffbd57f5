"""Writing an ONNX model in a few words."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass(frozen=True)
class Data:
    """An input. In a shape such as `n=1 3 h=224 w=224`, the sizes with names can be left open."""

    shape: str
    draw: Callable = lambda random, sizes: random.standard_normal(sizes, np.float32)
    dtype: str = "float32"
    is_weight: bool = False

    def of(self, dtype: str) -> "Data":
        return replace(self, dtype=dtype)


def weights(shape: str, scale: float = 0.05) -> Data:
    return Data(shape, lambda random, sizes: random.normal(0, scale, sizes), is_weight=True)


def between(low: float, high: float, shape: str) -> Data:
    return Data(shape, lambda random, sizes: random.uniform(low, high, sizes))


def indices(limit: int, shape: str) -> Data:
    return Data(shape, lambda random, sizes: random.integers(limit, size=sizes), "int64")


class Sketch:
    """`sketch.Add(a, b)` adds a node. An operand is a name, `Data`, `None` or a constant."""

    def __init__(self, leaves_open: bool = False) -> None:
        self.leaves_open, self.random = leaves_open, np.random.default_rng(0)
        self.nodes, self.inputs, self.constants, self.feeds = [], [], [], {}

    def __getattr__(self, operator: str):
        def add(*operands, results: int = 1, **attributes):
            names = [f"t{len(self.nodes)}_{at}" for at in range(results)]
            given = list(map(self.tensor, operands))
            self.nodes.append(helper.make_node(operator, given, names, **attributes))
            return names if results > 1 else names[0]

        return add

    def tensor(self, operand) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        if not isinstance(operand, Data):
            array = np.asarray(operand)
            return self._constant(array.astype("f") if array.dtype == float else array)
        axes = [word.rpartition("=") for word in operand.shape.split()]
        array = np.asarray(operand.draw(self.random, [int(x[2]) for x in axes]), operand.dtype)
        if operand.is_weight:
            return self._constant(array)
        shape = [label if label and self.leaves_open else int(size) for label, _, size in axes]
        name, kind = f"x{len(self.inputs)}", helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        self.feeds[name] = array
        return name

    def model(self, outputs: str | list[str]) -> onnx.ModelProto:
        names = [outputs] if isinstance(outputs, str) else outputs
        infos = list(map(helper.make_empty_tensor_value_info, names))
        graph = helper.make_graph(self.nodes, "sketch", self.inputs, infos, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)

    def _constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name
