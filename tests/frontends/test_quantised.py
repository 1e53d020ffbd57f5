"""Quantised ONNX models: exact on every instruction set, and on the integer kernels."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tensorkiln.frontends.onnx.operators.gguf import FORMATS
from tests.support import (
    RUNNABLE,
    Net,
    assert_close,
    calls,
    compile_for,
    normal,
    on_every_target,
    run,
)

f32, u8, i8 = np.float32, np.uint8, np.int8


def integers(dtype, *shape):
    """Half of them are at an end of the range."""
    info = np.iinfo(dtype)
    return (
        np.random.default_rng(shape)
        .integers(info.min - 128, info.max + 128, shape)
        .clip(info.min, info.max)
        .astype(dtype)
    )


def is_narrow(model):
    return any("conv" in ops for ops in calls(model)) and not any(
        {"dense", "batch_matmul"} & {*ops} for ops in calls(model)
    )


@on_every_target
@pytest.mark.parametrize(("data", "weight"), [(u8, i8), (i8, u8)])
def test_a_product_is_exact_at_any_size_with_a_zero_point_from_data(target, data, weight):
    net, w, zeros = Net(), integers(weight, 203, 70), integers(weight, 70) // 2 * (weight == u8)
    x = net.input(integers(data, 1, 1, 203), shape=["b", "n", 203])
    model = compile_for(net.model(net.MatMulInteger(x, w, net.input(data(0)), zeros)), target)
    assert is_narrow(model)
    for batch, rows, zero in ((1, 1, 127), (1, 2, 0), (3, 5, 99), (2, 77, 3)):
        given = integers(data, batch, rows, 203)
        expected = (given.astype(np.int32) - zero) @ (w.astype(np.int32) - zeros)
        assert_close(run(model, {"x0": given, "x1": data(zero)}), [expected])


@on_every_target
@pytest.mark.parametrize(("group", "inputs"), [(1, 6), (2, 3), (6, 1)])
def test_a_convolution_pads_with_its_zero_point(target, group, inputs):
    net = Net()
    x, w = net.input(integers(u8, 2, 6, 9, 8)), integers(i8, 18, inputs, 3, 2)
    options = {"group": group, "pads": [1, 2, 0, 1], "strides": [2, 1]}
    outputs = [net.ConvInteger(x, w, zero, **options) for zero in (u8(77), net.input(u8(201)))]
    expected = ReferenceEvaluator(net.model(*outputs)).run(None, net.feeds)
    assert_close(net.run(*outputs, target=target), expected)


def through_bytes(net, x, scale, zero):
    return net.DequantizeLinear(net.QuantizeLinear(x, f32(scale), zero), f32(scale), zero)


@pytest.mark.parametrize("layer", ["Conv", "ConvTranspose", "MatMul", "Gemm"])
def test_dequantised_operands_are_multiplied_as_integers(layer):
    net = Net()
    shapes = {
        "Conv": ((1, 5, 8, 8), (5, 5, 3, 3), 0),
        "ConvTranspose": ((1, 5, 8, 8), (5, 5, 2, 2), 1),
        "MatMul": ((2, 7, 5), (5, 5), 1),
        "Gemm": ((7, 5), (5, 5), 0),
    }
    data, weight, axis = shapes[layer]
    x = through_bytes(net, net.input(normal(*data)), 0.03, u8(120))
    w = net.DequantizeLinear(integers(i8, *weight), np.abs(normal(5)), axis=axis)
    model = net.check(net.node(layer, x, w, **({"transB": 1} if layer == "Gemm" else {})))
    assert model.report.rules["multiply_before_dequantising"] == 1 and is_narrow(model)


def test_scales_along_the_depth_stay_in_floats():
    net = Net()
    x = through_bytes(net, net.input(normal(4, 5)), 0.03, u8(120))
    model = net.check(
        net.MatMul(x, net.DequantizeLinear(integers(i8, 5, 5), np.abs(normal(5)), axis=0))
    )
    assert "multiply_before_dequantising" not in model.report.rules


@pytest.mark.parametrize("as_input", [False, True])
def test_nothing_beside_a_quantiser_is_dropped_or_moved_wrongly(as_input):
    net, cube = Net(), integers(i8, 3, 3, 3)
    given = net.input if as_input else net.constant
    clamped = through_bytes(net, net.Relu(given(f32([-1, 1]))), 0.125, i8(0))
    twice = through_bytes(net, through_bytes(net, given(f32([0.9, 1.6])), 1, i8(0)), 0.375, i8(0))
    moved = net.DequantizeLinear(net.Transpose(given(cube), perm=[1, 2, 0]), f32([1, 2, 4]), axis=1)
    assert_close(
        net.run(clamped, twice, moved),
        [[0.0, 1], [1.125, 1.875], cube.transpose(1, 2, 0) * f32([[1], [2], [4]])],
        0,
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("as_input", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_packed_formats_match_the_reference(as_input):
    net, outputs = Net(29), []
    for name, (elements, nbytes, _) in FORMATS.items():
        data = np.random.default_rng(nbytes).integers(0, 256, 6 * nbytes).astype(u8)
        outputs.append(
            net.DequantizePacked(
                net.input(data) if as_input else data,
                format=f"gguf:{name}",
                shape=[3, 2 * elements],
            )
        )
    expected = ReferenceEvaluator(net.model(*outputs)).run(None, net.feeds)
    for name, ours, theirs in zip(FORMATS, net.run(*outputs), expected):
        np.testing.assert_array_equal(ours, theirs, name)


@pytest.mark.thorough
@pytest.mark.parametrize("target", RUNNABLE, ids=lambda x: x.name)
@pytest.mark.parametrize("pair", [(64, 64), (65, 64), (-64, -64), (-128, -1), (127, -128)])
def test_a_pair_of_weights_at_the_edge_of_saturating_is_exact(target, pair):
    weights = np.random.default_rng(0).integers(-64, 65, (11, 50), np.int8)
    weights[4:6, 33] = pair
    net, data = Net(), np.full((7, 11), 255, np.uint8)
    (result,) = net.run(net.MatMulInteger(net.input(data), weights), target=target)
    np.testing.assert_array_equal(result, data.astype(np.int32) @ weights, strict=True)
