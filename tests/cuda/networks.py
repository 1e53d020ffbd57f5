"""Small whole models, and products at ragged sizes."""

import numpy as np

from tests.support import Net, normal


def weight(inputs, *others, seed=0):
    return normal(inputs, *others, seed=seed) / np.float32(inputs**0.5)


def conv(net, x, inputs, outputs, size, stride=1, group=1):
    filters = normal(outputs, inputs // group, size, size) / np.float32(
        size * (inputs / group) ** 0.5
    )
    window = {"strides": [stride] * 2, "pads": [size // 2] * 4}
    return net.Conv(x, filters, normal(outputs), group=group, **window)


def small_cnn():
    net = Net()
    x = net.Relu(conv(net, net.input(normal(2, 3, 33, 30), shape=["n", 3, 33, 30]), 3, 16, 7, 2))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = conv(net, net.Relu(conv(net, x, 16, 24, 3, 2)), 24, 40, 3)
    y = net.BatchNormalization(y, normal(40), normal(40, seed=1), normal(40), normal(40) ** 2 + 1)
    x = net.Relu(net.Add(y, conv(net, x, 16, 40, 1, 2)))
    x = net.Clip(conv(net, x, 40, 40, 3, group=40), 0.0, 6.0)
    x = net.Flatten(net.GlobalAveragePool(conv(net, x, 40, 64, 1)))
    return net, [net.Gemm(x, weight(64, 10), normal(10))]


def small_decoder(layers=2, width=64, heads=4, shared_heads=2, vocabulary=99):
    """Of Llama's kind, with a cache that goes in and out."""
    net, size, caches = Net(23), width // heads, []
    tokens = net.input(np.array([[5, 7, 9, 2, 98]]), "tokens", [1, "new"])
    places = net.input(np.arange(5)[None], "places", [1, "new"])
    angles = np.float32(np.arange(64)[:, None] * 100.0 ** -np.linspace(0, 1, size // 2))

    def norm(x):
        return net.RMSNormalization(x, 1 + normal(width) / 9)

    def project(x, count, seed):
        split = net.Reshape(
            net.MatMul(x, weight(width, count * size, seed=seed)), [1, -1, count, size]
        )
        return net.Transpose(split, perm=[0, 2, 1, 3])

    def rotate(x):
        return net.RotaryEmbedding(x, np.cos(angles), np.sin(angles), places)

    x = net.Gather(normal(vocabulary, width), tokens)
    for layer in range(layers):
        empty, shape = normal(1, shared_heads, 0, size), [1, shared_heads, "past", size]
        past = [net.input(empty, f"{kind}{layer}", shape) for kind in ("keys", "values")]
        counts, y = (heads, shared_heads, shared_heads), norm(x)
        q, k, v = (project(y, count, 9 * layer + at) for at, count in enumerate(counts))
        y, *present = net.Attention(rotate(q), rotate(k), v, None, *past, is_causal=1, results=3)
        y = net.Reshape(net.Transpose(y, perm=[0, 2, 1, 3]), [1, -1, width])
        x = net.Add(x, net.MatMul(y, weight(width, width, seed=9 * layer + 3)))
        gate, up = (net.MatMul(norm(x), weight(width, 150, seed=9 * layer + at)) for at in (4, 5))
        y = net.Mul(net.Mul(gate, net.Sigmoid(gate)), up)
        x = net.Add(x, net.MatMul(y, weight(150, width, seed=layer)))
        caches += present
    return net, [net.MatMul(norm(x), weight(width, vocabulary)), *caches]


def dense_layers(shapes):
    """Each has a bias and a residual. The expected results are in float64."""
    net, outputs, expected = Net(), [], []
    for m, k, n in shapes:
        x, matrix, bias, residual = normal(m, k), weight(k, n), normal(n), normal(m, n, seed=1)
        y = net.Add(net.MatMul(net.input(x), matrix), bias)
        outputs.append(net.Add(y, net.input(residual)))
        expected.append(x.astype(np.float64) @ matrix + bias + residual)
    return net, outputs, expected
