"""Whole models with random weights, which end in, or consist of, such work."""

import itertools
import math

import numpy as np
import onnx

from bench.sweep.sketch import Data, Sketch, between, indices, weights

_CLASSES = 80


def detector(net: Sketch):
    """One stage on three scales. It decodes 2,100 boxes, suppresses them and gives the best 100."""
    x, heads = between(0, 1, "1 3 320 320"), []
    for stage, (inputs, outputs) in enumerate(itertools.pairwise([3, 16, 32, 64, 128, 256])):
        x = _swish(net, _conv(net, x, inputs, outputs, 3, 2))
        x = net.Add(x, _swish(net, _conv(net, x, outputs, outputs, 3))) if stage else x
        if stage >= 2:
            heads.append(
                net.Reshape(_conv(net, x, outputs, 4 + _CLASSES, 1), [1, 4 + _CLASSES, -1])
            )
    moves, sizes, logits = net.Split(
        net.Concat(*heads, axis=2), [2, 2, _CLASSES], axis=1, results=3
    )
    cells = [np.indices((n, n)).reshape(2, -1) * 320 / n for n in (40, 20, 10)]
    centres = net.Add(net.Mul(net.Tanh(moves), 8.0), np.hstack(cells))
    boxes = net.Transpose(
        net.Concat(centres, net.Mul(net.Sigmoid(sizes), 100.0), axis=1), perm=[0, 2, 1]
    )
    scores = net.Sigmoid(net.Sub(logits, 2.5))
    kept = net.NonMaxSuppression(boxes, scores, [100], [0.45], [0.25], center_point_box=1)
    best, order = net.TopK(net.GatherND(scores, kept), [100], results=2)
    return [best, net.Gather(boxes, net.Gather(net.Gather(kept, order), 2, axis=1), axis=1)]


def recommender(net: Sketch, tables: int = 100):
    """Each table has a size and an input of its own."""
    parts = []
    for number in range(tables):
        rows, bag = 1000 + 37 * number, 1 + number % 2 * 9
        found = net.Gather(weights(f"{rows} 16"), indices(rows, f"b=64 {bag}"))
        parts.append(net.ReduceSum(found, [1], keepdims=0))
    x = net.Concat(*parts, Data("b=64 13"), axis=1)
    for inputs, outputs in itertools.pairwise([16 * tables + 13, 128, 64]):
        x = net.Relu(net.MatMul(x, weights(f"{inputs} {outputs}")))
    return net.Sigmoid(net.MatMul(x, weights("64 1")))


def keras_lstm(leaves_open: bool) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """As tf2onnx writes it, which is a Loop."""
    import tensorflow as tf
    import tf2onnx

    tf.keras.utils.set_random_seed(0)
    layers, shape = tf.keras.layers, (1, 100, 64)
    keras = tf.keras.Sequential(
        [layers.LSTM(128, return_sequences=True), layers.GRU(128), layers.Dense(10)]
    )
    keras.build(shape)
    spec = tf.TensorSpec((None, None, 64) if leaves_open else shape, name="x")
    proto, _ = tf2onnx.convert.from_function(tf.function(keras), [spec], opset=17)
    return proto, {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}


def _conv(net: Sketch, x, inputs: int, outputs: int, taps: int, stride: int = 1):
    filters = weights(f"{outputs} {inputs} {taps} {taps}", math.sqrt(2.2 / (inputs * taps**2)))
    return net.Conv(x, filters, weights(str(outputs)), pads=[taps // 2] * 4, strides=[stride] * 2)


def _swish(net: Sketch, x: str):
    return net.Mul(x, net.Sigmoid(x))
