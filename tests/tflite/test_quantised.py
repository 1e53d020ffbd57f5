"""Integer arithmetic equals each reference's, bit for bit, on every target and for both goals."""

from functools import partial

import numpy as np
import pytest

import tensorkiln
from bench.litert import ORACLES
from tensorkiln.graph import interpret
from tensorkiln.targets import TARGETS, runs_here
from tests.flatbuffers_support import ROUNDINGS, Flat, Quantised, integers
from tests.support import assert_close, normal, run, sparingly

_OTHERS = [{"target": x.name} for x in TARGETS.values() if runs_here(x) and not x.firmware][1:]
BUILDS = sparingly(
    [{}, {"target": "cortex-m4"}, {"goal": "memory"}, *_OTHERS], lambda x: x not in _OTHERS, str
)
for_each_rounding = pytest.mark.parametrize("rounding", ROUNDINGS)


def like(*shape, scale=0.05, zero=-7, dtype=np.int8, seed=0):
    return Quantised(
        integers(*shape, dtype=dtype, seed=seed), scale, zero + 128 * (dtype == np.uint8)
    )


def weights(shape, axis, x, per_channel=True):
    """Weights, their bias, and a scale at which the result does not often saturate."""
    count, is_signed = shape[axis], x.data.dtype == np.int8
    scales = np.float32(np.linspace(0.004, 0.011, count if per_channel and is_signed else 1))
    data = integers(*shape, most=127) if is_signed else integers(*shape, dtype=np.uint8)
    weight = Quantised(data, scales, 0 if is_signed else 97, axis)
    bias = Quantised(integers(count, dtype=np.int32, most=9000), scales * np.float32(x.scale))
    return weight, bias, x.scale * 0.9 * (data.size / count) ** 0.5


def layers(dtype=np.int8):
    """Channel counts around words, vectors and panels, with every kind of edge."""
    flat, outputs = Flat(), []
    convolutions = [
        (1, 8, 4, 2, 1),
        (3, 17, 3, 2, 1),
        (6, 65, 2, 1, 2),
        (16, 4, 1, 1, 1),
        (37, 33, 3, 1, 1),
    ]
    for at, (inputs, width, taps, stride, dilation) in enumerate(convolutions):
        x = like(2, 7, 6, inputs, dtype=dtype, zero=[-128, 127, 5, -7, 0][at])
        fields = {
            "strideH": stride,
            "strideW": stride,
            "dilationWFactor": dilation,
            "padding": at == 2,
        }
        fields["fusedActivationFunction"] = at % 4
        size = (2, 6, 4) if at == 2 else (2, -(-7 // stride), -(-6 // stride))
        *pair, scale = weights((width, taps, taps, inputs), 0, x)
        (y,) = flat.op(
            "CONV_2D",
            [flat.input(x), *pair],
            [result := like(*size, width, scale=scale, dtype=dtype)],
            "Conv2D",
            **fields,
        )
        times = 1 + (at == 0)
        *pair, scale = weights((1, 3, 3, width * times), 3, result)
        out = like(*size, width * times, scale=scale, dtype=dtype)
        outputs += [
            y,
            *flat.op(
                "DEPTHWISE_CONV_2D",
                [y, *pair],
                [out],
                "DepthwiseConv2D",
                strideH=1,
                strideW=1,
                depthMultiplier=times,
            ),
        ]
    for rows, depth, width, per_channel in [
        (1, 130, 70, False),
        (9, 7, 3, True),
        (30, 64, 17, False),
    ]:
        *pair, scale = weights((width, depth), 0, x := like(rows, depth, dtype=dtype), per_channel)
        outputs += flat.op(
            "FULLY_CONNECTED",
            [flat.input(x), *pair],
            [like(rows, width, scale=scale, dtype=dtype)],
            "FullyConnected",
        )
    x = like(2, 7, 6, 19, dtype=dtype)
    for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        fields = {"filterHeight": 3, "filterWidth": 2, "strideH": 2, "strideW": 2}
        outputs += flat.op(
            name, [flat.input(x)], [like(2, 4, 3, 19, dtype=dtype)], "Pool2D", **fields
        )
    return flat, outputs


def pointwise():
    flat, outputs = Flat(), []
    every = Quantised(np.arange(-128, 128, dtype=np.int8).reshape(1, 4, 4, 16), 0.043, 11)
    a, b = flat.input(every), flat.input(like(1, 4, 4, 16, scale=0.09, seed=1))
    shape = every.data.shape

    def add(name, operands, options=None, scale=0.037, zero=-20, size=shape, **fields):
        outputs.extend(
            flat.op(name, operands, [like(*size, scale=scale, zero=zero)], options, **fields)
        )

    for name in ("RELU", "RELU6", "HARD_SWISH", "QUANTIZE", "ABS"):
        add(name, [a])
    add("LOGISTIC", [a], scale=1 / 256, zero=-128)
    add("TANH", [a], scale=1 / 128, zero=0)
    add("SOFTMAX", [b], "Softmax", 1 / 256, -128, beta=1.0)
    add("LEAKY_RELU", [a], "LeakyRelu", alpha=0.21)
    add("LEAKY_RELU", [a], "LeakyRelu", 0.043, alpha=-0.5)
    add("PRELU", [a, like(1, 1, 16, scale=0.004)])
    for name in ("Add", "Sub", "Mul"):
        add(name.upper(), [a, b], name, 0.13, fusedActivationFunction=name == "Sub")
    add("SQUARED_DIFFERENCE", [a, b], scale=0.9, zero=-128)
    add("MEAN", [b, [1, 2]], "Reducer", size=(1, 16))
    add("SUM", [b, [3]], "Reducer", 0.5, size=(1, 4, 4))
    add("PAD", [a, [[0, 0], [1, 0], [0, 2], [0, 0]]], None, 0.043, 11, (1, 5, 6, 16))
    add(
        "RESIZE_BILINEAR",
        [a, [7, 9]],
        "ResizeBilinear",
        0.043,
        11,
        (1, 7, 9, 16),
        halfPixelCenters=True,
    )
    add("QUANTIZE", [flat.input(np.float32(np.arange(256).reshape(shape) - 128) / 8)], scale=0.25)
    add("BATCH_MATMUL", [a, b], "BatchMatMul", 1.1, size=(1, 4, 4, 4), adjY=True)
    *pair, scale = weights((5, 3, 3, 16), 0, every)
    add(
        "TRANSPOSE_CONV",
        [[1, 8, 8, 5], pair[0], a, pair[1]],
        "TransposeConv",
        scale,
        size=(1, 8, 8, 5),
        strideH=2,
        strideW=2,
    )
    outputs += flat.op("LESS", [a, b], [np.zeros(shape, bool)])
    return flat, outputs + flat.op("DEQUANTIZE", [a], [normal(*shape)])


def lstm():
    flat, x, seeds = Flat(), like(2, 6, 9, scale=0.02), iter(range(99))
    hidden = Quantised(np.zeros((2, 20), np.int8), 1 / 140, 3)
    matrices = [
        Quantised(integers(20, depth, seed=next(seeds), most=127), 0.006)
        for depth in [9] * 4 + [20] * 4
    ]
    biases = [
        Quantised(integers(20, dtype=np.int32, most=5000, seed=seed), 0.02 * 0.006)
        for seed in range(4)
    ]
    state = [
        flat.tensor(each, isVariable=True)
        for each in (hidden, Quantised(np.zeros((2, 20), np.int16), 2.0**-11))
    ]
    operands = [
        flat.input(x),
        *matrices,
        None,
        None,
        None,
        *biases,
        None,
        None,
        *state,
        *[None] * 4,
    ]
    between = [np.zeros(0, np.float32)] * 4 + [Quantised(np.zeros(0, np.int8), hidden.scale, 3)]
    out = [like(2, 6, 20, scale=hidden.scale, zero=3)]
    fields = {"fusedActivationFunction": 4, "cellClip": 10.0}
    return flat, flat.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        operands,
        out,
        "UnidirectionalSequenceLSTM",
        between,
        **fields,
    )


@for_each_rounding
@pytest.mark.parametrize("options", BUILDS)
@pytest.mark.parametrize("build", [layers, pytest.param(pointwise, marks=pytest.mark.thorough)])
def test_int8(build, options, rounding):
    flat, outputs = build()
    model = flat.check(*outputs, rounding=rounding, **options)
    assert all(len(np.unique(result)) > 1 for result in run(model, flat.feeds))


@pytest.mark.parametrize("options", [{}, {"goal": "memory"}], ids=str)
def test_uint8(options):
    flat, outputs = layers(np.uint8)
    flat.check(*outputs, **options)


def test_uint8_pointwise_operators():
    flat, narrow = Flat(), partial(like, dtype=np.uint8)
    a = flat.input(narrow(1, 4, 4, 16))
    b = flat.input(narrow(1, 4, 4, 16, scale=0.09, zero=30, seed=1))
    out = [narrow(1, 4, 4, 16, scale=0.11)]
    chances = [narrow(1, 4, 4, 16, scale=1 / 256, zero=-128)]
    flat.check(
        *(flat.op(name.upper(), [a, b], out, name)[0] for name in ("Add", "Sub", "Mul")),
        *(flat.op(name, [a], out)[0] for name in ("RELU", "HARD_SWISH", "QUANTIZE")),
        *flat.op("LOGISTIC", [a], chances),
        *flat.op("SOFTMAX", [b], chances, "Softmax", beta=1.0),
        *flat.op("MEAN", [b, [1, 2]], out, "Reducer", keepDims=True),
        *flat.op("CONCATENATION", [a, b], out, "Concatenation", axis=3),
    )


@pytest.mark.parametrize("goal", ["speed", "memory"])
def test_a_pool_shares_a_computed_operand_with_another_kernel(goal):
    flat = Flat()
    (x,) = flat.op("QUANTIZE", [flat.input(normal(1, 3, 2, 1))], [like(1, 3, 2, 1)])
    mean = flat.op("MEAN", [x, [0, 3]], [like(3, 2, scale=0.03)], "Reducer")
    fields = {"filterHeight": 1, "filterWidth": 2, "strideH": 1, "strideW": 2}
    pooled = flat.op("MAX_POOL_2D", [x], [like(1, 3, 1, 1)], "Pool2D", **fields)
    flat.check(*mean, *pooled, goal=goal)


def test_a_transposed_convolution_widens_no_tensor():
    flat, x = Flat(), like(1, 16, 16, 32)
    *pair, scale = weights((2, 2, 2, 32), 0, x)
    operands = [[1, 32, 32, 2], pair[0], flat.input(x), pair[1]]
    y = flat.op(
        "TRANSPOSE_CONV",
        operands,
        [like(1, 32, 32, 2, scale=scale)],
        "TransposeConv",
        strideH=2,
        strideW=2,
    )
    assert flat.check(*y, goal="memory").report.workspace_bytes < x.data.nbytes


@for_each_rounding
def test_an_integer_lstm(rounding):
    flat, outputs = lstm()
    flat.check(*outputs, rounding=rounding, calls=3)


@for_each_rounding
@pytest.mark.parametrize("build", [layers, pointwise, lstm])
def test_the_interpreter_agrees(build, rounding):
    flat, outputs = build()
    data, feeds = flat.finish(*outputs), list(flat.feeds.values())
    assert_close(
        interpret(tensorkiln.from_tflite(data, rounding=rounding), feeds),
        ORACLES[rounding](data)(*feeds),
    )


@pytest.mark.parametrize("name", ["ELU", "EXP", "LOG", "GELU"])
def test_tabulated_functions(name):
    flat = Flat()
    x = flat.input(
        Quantised(np.arange(-128, 128, dtype=np.int8), 0.02, -128 if name == "LOG" else 9)
    )
    flat.check(*flat.op(name, [x], [like(256, scale=0.03)], "Gelu" if name == "GELU" else None))


def test_a_mean_over_open_axes():
    flat = Flat()
    x = flat.input(like(2, 7, 5, 3), shapeSignature=[2, -1, -1, 3])
    outputs = [
        flat.op("MEAN", [x, axes], [like(2, 3, scale=scale)], "Reducer")[0]
        for axes, scale in [([1, 2], 0.05), ([1], 0.004), ([2], 0.3)]
    ]
    flat.check(*outputs, shapes={"t0": (2, "height", "width", 3)})


def test_changes_of_scale_by_channel_and_from_32_bits():
    flat, by_channel = Flat(), Quantised(integers(4, 3), [0.1, 0.02, 0.3], 1, axis=1)
    wide = Quantised(integers(9, dtype=np.int32, most=999), 0.01)
    flat.check(
        *flat.op("QUANTIZE", [flat.input(normal(4, 3))], [by_channel]),
        *flat.op("DEQUANTIZE", [flat.input(by_channel)], [normal(4, 3)]),
        *flat.op("QUANTIZE", [flat.input(wide)], [like(9, scale=0.11)]),
    )


def test_a_dense_layer_rounds_once_for_litert_and_twice_for_tflite_micro():
    flat = Flat()
    operands = [flat.input(Quantised(np.int8([[1]]), 1.0)), Quantised(np.int8([[1]]), 0.25), None]
    data = flat.finish(
        *flat.op("FULLY_CONNECTED", operands, [like(1, 1, scale=1.0, zero=0)], "FullyConnected")
    )
    results = [
        run(tensorkiln.compile(data, rounding=x), flat.feeds)[0].item()
        for x in ("litert", "tflite-micro")
    ]
    assert results == [0, 1]


@pytest.mark.parametrize("options", BUILDS)
def test_the_largest_products_do_not_saturate(options):
    flat = Flat()
    x = flat.input(Quantised(np.full((2, 64), 127, np.int8), 1.0, -128))
    weight = Quantised(np.full((16, 64), 127, np.int8), 1.0)
    data = flat.finish(
        *flat.op(
            "FULLY_CONNECTED",
            [x, weight, None],
            [like(2, 16, scale=2_072_640 / 100, zero=0)],
            "FullyConnected",
        )
    )
    assert (run(tensorkiln.compile(data, **options), flat.feeds)[0] == 100).all()
