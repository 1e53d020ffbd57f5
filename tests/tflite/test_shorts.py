"""16-bit activations with 8-bit weights, bit for bit."""

import numpy as np
import pytest

from tests.flatbuffers_support import ROUNDINGS, Flat, Quantised, integers

pytestmark = pytest.mark.thorough


def shorts(*shape, scale=1e-3, seed=0):
    return Quantised(integers(*shape, seed=seed, dtype=np.int16), scale)


def layers(bias_type=np.int64):
    flat, steps = Flat(), {"strideH": 1, "strideW": 2}
    x, scales = flat.input(shorts(1, 6, 7, 4)), np.linspace(0.004, 0.01, 4)

    def bias(scale):
        return Quantised(integers(4, dtype=bias_type, most=10**6), scale)

    filters = Quantised(integers(4, 3, 3, 4, most=127), scales)
    result = [shorts(1, 6, 4, 4, scale=0.009)]
    outputs = flat.op("CONV_2D", [x, filters, bias(scales * 1e-3)], result, "Conv2D", **steps)
    matrix = Quantised(integers(4, 168, most=127), 0.01)
    outputs += flat.op(
        "FULLY_CONNECTED", [x, matrix, bias(1e-5)], [shorts(1, 4, scale=0.02)], "FullyConnected"
    )
    if bias_type == np.int64:
        filters = Quantised(integers(1, 3, 3, 4, most=127), scales, axis=3)
        operands = [x, filters, bias(scales * 1e-3)]
        outputs += flat.op(
            "DEPTHWISE_CONV_2D", operands, result, "DepthwiseConv2D", depthMultiplier=1, **steps
        )
    return flat, outputs


@pytest.mark.parametrize("goal", ["speed", "memory"])
@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("bias_type", [np.int64, np.int32])
def test_layers(bias_type, rounding, goal):
    flat, outputs = layers(bias_type)
    flat.check(*outputs, rounding=rounding, goal=goal)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_sum_beyond_int32_and_its_weights_take_a_byte_each(rounding):
    flat = Flat()
    x = flat.input(Quantised(np.full((1, 2000), 32767, np.int16), 1e-3))
    matrix = Quantised(np.abs(integers(8, 2000, most=127)), 0.01)
    bias = Quantised(integers(8, dtype=np.int64, most=10**9), 1e-5)
    y = flat.op("FULLY_CONNECTED", [x, matrix, bias], [shorts(1, 8, scale=2.0)], "FullyConnected")
    assert flat.check(*y, rounding=rounding, goal="memory").report.weight_bytes < 17_000


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("scale", [2.0**-12, 2.0**-11, 3.3e-4, 1e-5])
def test_activations_on_every_number(scale, rounding):
    flat, every = Flat(), np.arange(-(2**15), 2**15).astype(np.int16).reshape(-1, 16)
    x, unit = flat.input(Quantised(every, scale)), [Quantised(every, 2.0**-15)]
    mixed = flat.input(shorts(*every.shape, scale=scale))
    outputs = [*flat.op("TANH", [x], unit), *flat.op("LOGISTIC", [x], unit)]
    flat.check(*outputs, *flat.op("SOFTMAX", [mixed], unit, "Softmax", beta=1.0), rounding=rounding)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("scales", [(1e-3, 7e-4, 1.5e-3), (2.0**-12, 2.0**-13, 2.0**-12)])
@pytest.mark.parametrize("name", ["Add", "Sub", "Mul", "SquaredDifference"])
def test_arithmetic(name, scales, rounding):
    if (name, rounding) == ("SquaredDifference", "litert"):
        pytest.skip("LiteRT has no such kernel")
    flat = Flat()
    operands = [flat.input(shorts(40, 9, scale=scales[at], seed=at)) for at in range(2)]
    result = shorts(40, 9, scale=scales[2] * (1 if len(name) == 3 else 16))
    operator = "SQUARED_DIFFERENCE" if len(name) > 3 else name.upper()
    flat.check(*flat.op(operator, operands, [result], name), rounding=rounding)


def test_pools_means_resizing_and_other_products():
    flat, steps = Flat(), {"strideH": 2, "strideW": 2}
    x, outputs = flat.input(shorts(1, 6, 6, 4)), []
    for pool in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        window = {"filterHeight": 3, "filterWidth": 3}
        outputs += flat.op(pool, [x], [shorts(1, 3, 3, 4)], "Pool2D", **steps, **window)
    outputs += flat.op("MEAN", [x, [1, 2]], [shorts(1, 4, scale=4e-4)], "Reducer")
    outputs += flat.op("SUM", [x, [1, 2]], [shorts(1, 4, scale=9e-3)], "Reducer")
    outputs += flat.op("RESIZE_BILINEAR", [x, [11, 9]], [shorts(1, 11, 9, 4)], "ResizeBilinear")
    result = [shorts(1, 6, 6, 6, scale=0.07)]
    outputs += flat.op("BATCH_MATMUL", [x, x], result, "BatchMatMul", adjY=True)
    operands = [[1, 12, 12, 2], Quantised(integers(2, 3, 3, 4, most=127), [0.01, 0.02]), x]
    result = [shorts(1, 12, 12, 2, scale=0.02)]
    flat.check(*outputs, *flat.op("TRANSPOSE_CONV", operands, result, "TransposeConv", **steps))
