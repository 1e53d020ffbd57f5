"""Models that need no download: the classic CNNs that ship with `onnx`, and two made up."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

CLASSICS = {
    "alexnet": "bvlc_alexnet",
    "densenet121": "densenet121",
    "inception-v1": "inception_v1",
    "inception-v2": "inception_v2",
    "resnet50-caffe": "resnet50",
    "shufflenet": "shufflenet",
    "squeezenet": "squeezenet",
    "vgg19": "vgg19",
    "zfnet512": "zfnet512",
}


def shipped(name: str) -> Path:
    return Path(onnx.__file__).parent / f"backend/test/data/light/light_{CLASSICS[name]}.onnx"


def classic(name: str, path: Path) -> None:
    """As shipped, all weights are equal and so are all outputs. This has random ones."""
    model, random = onnx.load(shipped(name)), np.random.default_rng(0)
    graph = model.graph
    shapes = {x.name: numpy_helper.to_array(x) for x in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = tuple(shapes[node.input[0]])
        spread = np.sqrt(1.5 * shape[0] / np.prod(shape)) if len(shape) > 1 else 0
        data = (
            random.standard_normal(shape, "f") * spread if spread else random.uniform(0.5, 1, shape)
        )
        graph.initializer.append(numpy_helper.from_array(np.float32(data), node.output[0]))
        graph.node.remove(node)
    if graph.node[-1].op_type == "Softmax":
        graph.node[-1].op_type = "Identity"
    model.ir_version = max(model.ir_version, 4)
    fed = [x for x in graph.input if x.name not in shapes]
    del graph.input[:]
    graph.input.extend(fed)
    onnx.save(model, path)


def grouped_heads(path: Path) -> None:
    """Attention with separate projections for each head. No real model here has such products."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[8, n, 256] x) => (float[8, n, 32] y) {
            q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
            keys = Transpose<perm = [0, 2, 1]>(k) scores = MatMul(q, keys)
            weights = Softmax(scores) y = MatMul(weights, v)
        }
    """)
    weights = np.random.default_rng(0).standard_normal((3, 8, 256, 32), np.float32) / 32
    model.graph.initializer.extend(map(numpy_helper.from_array, weights, ["wq", "wk", "wv"]))
    onnx.save(model, path)


def stacked_lstm(path: Path) -> None:
    """Two layers as PyTorch exports them. Fusion cannot absorb the reshapes around their loops."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[n, 1, 64] x) => (float[n, 1, 64] y) <int64[1] axis = {1}> {
            a = LSTM<hidden_size = 64>(x, w0, r0) between = Squeeze(a, axis)
            b = LSTM<hidden_size = 64>(between, w1, r1) y = Squeeze(b, axis)
        }
    """)
    weights = np.random.default_rng(0).standard_normal((4, 1, 256, 64), np.float32) / 8
    model.graph.initializer.extend(map(numpy_helper.from_array, weights, ["w0", "r0", "w1", "r1"]))
    onnx.save(model, path)
