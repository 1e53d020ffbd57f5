"""Products on bytes and bfloat16, with each instruction or its twin. The oracle is ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from tensorkiln.targets import TARGETS
from tests.kernels.test_products import attention_sweep
from tests.support import (
    RUNNABLE,
    Net,
    assert_close,
    calls,
    compile_for,
    here,
    normal,
    onnx_runtime,
    run,
    sparingly,
    twin,
)

WITH_BFLOAT16 = ["x86-64-v4-amx", "x86-64-v4-bf16", "aarch64-bf16"]
WITH_BYTES = ["x86-64-v3", "x86-64-v4-amx", "x86-64-v4", "x86-64-v3-vnni", "aarch64-i8mm"]
PRODUCTS = [(33, 70, 40), (1, 64, 9), (7, 18, 33), (16, 131, 17), (49, 64, 130), (300, 36, 16)]
CONVOLUTIONS = [
    ((1, 3, 17, 15), (20, 3, 7, 7), {"pads": [3] * 4, "strides": [2, 2]}),
    ((2, 32, 7, 9), (35, 32, 3, 3), {"pads": [1] * 4}),
    ((1, 64, 9, 9), (16, 64, 1, 1), {"strides": [2, 2]}),
    ((1, 48, 40), (38, 24, 3), {"group": 2, "dilations": [2], "pads": [1, 2]}),
]


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


def bfloat16_sweep(prepared=rounded):
    """On operands that bfloat16 holds exactly, only the order of the sums can differ."""
    net = Net()
    outputs = [
        net.Relu(net.MatMul(net.input(prepared(normal(m, k))), prepared(normal(k, n))))
        for m, k, n in PRODUCTS
    ]
    outputs += [
        net.Conv(net.input(prepared(normal(*x))), prepared(normal(*w)), normal(w[0]), **more)
        for x, w, more in CONVOLUTIONS
    ]
    outputs += [
        net.MatMul(*(net.input(prepared(normal(2, *shape))) for shape in ((m, k), (k, n))))
        for m, k, n in PRODUCTS[2:5]
    ]
    return net, outputs, onnx_runtime(net.model(*outputs), net.feeds)


def integer_sweep(dtype=np.uint8):
    """The data is at its limits half of the time. The oracle multiplies floats, which is exact."""
    random, low, high = np.random.default_rng(0), np.iinfo(dtype).min, np.iinfo(dtype).max
    net, real, outputs, expected = Net(), Net(), [], []

    def add(exact, operator, x_shape, w_shape, spread, **more):
        x = random.integers(low - 128, high + 128, x_shape).clip(low, high).astype(dtype)
        w = random.normal(0, spread, w_shape).clip(-128, 127).astype(np.int8)
        outputs.append(net.node(exact, net.input(x), w, dtype(low + 7), **more))
        centred = real.input(np.float32(x) - (low + 7))
        expected.append(real.node(operator, centred, np.float32(w), **more))

    for (m, k, n), spread in zip(PRODUCTS, [12, 30, 500, 38, 25, 33]):
        add("MatMulInteger", "MatMul", (m, k), (k, n), spread)
    for x, w, more in CONVOLUTIONS:
        add("ConvInteger", "Conv", x, w, 30, **more)
    return net, outputs, list(map(np.int32, onnx_runtime(real.model(*expected), real.feeds)))


def on(names, quick=0):
    return pytest.mark.parametrize("name", sparingly(names, lambda x: x in names[:quick], str))


@on(WITH_BYTES)
def test_bytes_are_exact(name):
    net, outputs, expected = integer_sweep()
    assert_close(net.run(*outputs, target=here(name)), expected)


@on(WITH_BYTES[:2])
def test_signed_bytes_are_exact_with_open_sizes(name):
    net, outputs, expected = integer_sweep(np.int8)
    for info in net.inputs:
        info.type.tensor_type.shape.dim[0].dim_param = f"{info.name}_rows"
    assert_close(net.run(*outputs, target=here(name)), expected)


@pytest.mark.parametrize("target", [here("x86-64-v3"), twin("x86-64-v3")], ids=["own", "twin"])
def test_weights_at_the_edge_of_saturation(target):
    """Neighbours that add up to just below and above what 16 bits hold, times the largest data."""
    net, x = Net(), np.full((9, 512), 255, np.uint8)
    weights = np.random.default_rng(0).integers(-6, 7, (512, 24)).astype(np.int8)
    edges = [(64, 64), (64, 65), (127, 127), (-128, -128), (-64, -64), (-64, -65), (127, -128)]
    for at, pair in enumerate(edges):
        weights[8 * at : 8 * at + 2, at], weights[:256, 8 + at] = pair, 0
        weights[200:208, 16 + at] = np.tile(pair, 4) // 4
    model = compile_for(net.model(net.MatMulInteger(net.input(x), weights)), target)
    assert_close(run(model, net.feeds), [x.astype(np.int32) @ weights])
    assert model.report.weight_bytes < 1.5 * weights.size


@on(WITH_BFLOAT16)
def test_bfloat16_sums_in_float32(name):
    net, outputs, expected = bfloat16_sweep()
    results = net.run(*outputs, target=here(name), precision="bfloat16", disable=["winograd"])
    assert_close(results, expected)


@on(WITH_BFLOAT16[::2])
def test_bfloat16_with_open_sizes(name):
    net, outputs, expected = bfloat16_sweep()
    net.make_symbolic()
    assert_close(net.run(*outputs, target=here(name), precision="bfloat16"), expected, 2e-5)


@on(WITH_BFLOAT16[:2])
@pytest.mark.parametrize("is_open", [False, True])
def test_attention_in_bfloat16(name, is_open):
    net, outputs, expected = attention_sweep()
    if is_open:
        net.make_symbolic()
    assert_close(net.run(*outputs, target=here(name), precision="bfloat16"), expected, 2e-2)


@on(WITH_BFLOAT16, quick=1)
def test_operands_are_rounded_to_the_nearest(name):
    net, (x, weight) = Net(), (normal(20, 64), normal(64, 20))
    x[0, 0], x[1, 0] = np.nan, np.inf
    model = compile_for(
        net.model(net.MatMul(net.input(x), weight)), here(name), precision="bfloat16"
    )
    assert_close(run(model, net.feeds), [np.float64(rounded(x)) @ rounded(weight)])
    assert model.report.precision == "bfloat16"


@pytest.mark.thorough
@pytest.mark.parametrize("precision", ["tf32", "float16"])
def test_three_products_are_finer_than_asked_and_do_not_overflow(precision):
    net, outputs, expected = bfloat16_sweep(lambda x: x * 1e6)
    model = compile_for(net.model(*outputs), here("x86-64-v4-amx"), precision=precision)
    assert_close(run(model, net.feeds), expected, 1e-4)
    assert any("upper_half" in each for each in calls(model))


@pytest.mark.thorough
def test_tensors_between_products_are_stored_narrow():
    net = Net()
    y = net.input(normal(512, 64))
    for _ in range(3):
        y = net.Relu(net.MatMul(y, normal(64, 64) / 8))
    model = net.check(y, tolerance=2e-2, target=here("x86-64-v4-bf16"), precision="bfloat16")
    assert model.report.workspace_bytes < 2.5 * 512 * 64 * 2


@pytest.mark.thorough
@pytest.mark.parametrize("is_widened", [False, True])
def test_a_model_in_bfloat16_needs_no_option(is_widened):
    net, (x, weight) = Net(), (rounded(normal(20, 64)), rounded(normal(64, 20)))
    operands = [net.input(x.astype(ml_dtypes.bfloat16)), weight.astype(ml_dtypes.bfloat16)]
    if is_widened:
        operands = [net.Cast(each, to=TensorProto.FLOAT) for each in operands]
    model = compile_for(net.model(net.MatMul(*operands)), here("x86-64-v4-amx"))
    assert model.report.precision == ("float32" if is_widened else "bfloat16")
    assert_close([np.float32(run(model, net.feeds)[0])], [x @ weight], 4e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("target", [RUNNABLE[0], twin("x86-64-v3")], ids=["own", "twin"])
def test_float16_halves_the_weights_that_fit_and_nothing_overflows(target):
    net, x, small, large = Net(), normal(2, 300) * 1e9, normal(300, 300), normal(300, 301) * 1e5
    outputs = [net.MatMul(net.input(x), weight) for weight in (small, large)]
    model = compile_for(net.model(*outputs), target, precision="float16")
    exact = np.float64(x)
    assert_close(run(model, net.feeds), [exact @ np.float16(small), exact @ large])
    assert model.report.weight_bytes < 0.85 * (small.nbytes + large.nbytes)


def test_each_target_has_all_the_features_of_those_that_it_extends():
    for target in TARGETS.values():
        assert all(TARGETS[name].features < target.features for name in target.extends)
