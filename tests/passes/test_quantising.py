"""`quantize="int8"`. The oracle is the float model in ONNX Runtime."""

import numpy as np
import pytest

import tensorkiln
from tests.generating.decoders import Decoder, logits_of
from tests.support import Net, compile_for, here, normal, onnx_runtime, run


def error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def samples(net, count=8, change=lambda x: x):
    return [
        {name: change(normal(*x.shape, seed=seed + 1)) for name, x in net.feeds.items()}
        for seed in range(count)
    ]


def errors(net, *outputs, **options):
    proto = net.model(*outputs)
    model = compile_for(proto, quantize="int8", **options)
    return model, list(map(error, run(model, net.feeds), onnx_runtime(proto, net.feeds)))


def small_cnn():
    def conv(x, *shape, **attributes):
        weight = normal(*shape) / np.sqrt(np.prod(shape[1:]), dtype="f")
        return net.Conv(x, weight, normal(shape[0]) / 4, pads=[shape[2] // 2] * 4, **attributes)

    net = Net()
    x = net.Relu(conv(net.input(normal(1, 3, 32, 32)), 32, 3, 3, 3))
    x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    inner = conv(net.Clip(conv(x, 32, 1, 3, 3, group=32), 0.0, 6.0), 32, 32, 1, 1)
    x = net.Relu(conv(net.Add(inner, x), 64, 16, 3, 3, group=2))
    return net, net.Gemm(net.Flatten(net.GlobalAveragePool(x)), normal(64, 10), normal(10))


def dense_layer():
    net = Net()
    return net, net.MatMul(net.input(normal(40, 64)), normal(64, 64))


def test_a_dense_layer_takes_a_byte_for_each_weight():
    net, y = dense_layer()
    model, (found,) = errors(net, y, target="generic")
    assert 1e-3 < found < 0.015 and model.report.weight_bytes < 1.3 * 64 * 64


@pytest.mark.thorough
@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4-amx", "generic"])
@pytest.mark.parametrize("is_calibrated", [True, False])
def test_a_convolutional_network(target, is_calibrated):
    net, y = small_cnn()
    calibration = iter(samples(net)) if is_calibrated else None
    assert 1e-4 < errors(net, y, target=here(target), calibration=calibration)[1][0] < 0.02


@pytest.mark.thorough
def test_firmware_stores_every_feature_map_in_bytes():
    net, y = small_cnn()
    model, (found,) = errors(net, y, target="cortex-m4", calibration=samples(net))
    assert found < 0.02 and model.report.workspace_bytes < 1.3 * 32 * 32 * 32


@pytest.mark.thorough
@pytest.mark.parametrize("is_calibrated", [True, False])
def test_outliers_of_a_norm_cost_the_other_channels_little(is_calibrated):
    """With one scale for all channels, the error would be about 0.2."""
    net, gain, weight = Net(), np.ones(256, "f"), normal(256, 64)
    gain[7], weight[7] = 100, weight[7] / 100
    y = net.MatMul(net.LayerNormalization(net.input(normal(200, 256)), gain, 0 * gain), weight)
    assert errors(net, y, calibration=samples(net) if is_calibrated else None)[1][0] < 0.04


@pytest.mark.thorough
@pytest.mark.parametrize("is_calibrated", [True, False])
def test_one_huge_row_costs_the_others_nothing(is_calibrated):
    def with_huge_row(x):
        return x * np.float32([1000, *[1] * 39])[:, None]

    net, y = dense_layer()
    calibration = samples(net, change=with_huge_row) if is_calibrated else None
    model = compile_for(net.model(y), quantize="int8", calibration=calibration)
    x = with_huge_row(normal(40, 64))
    x[1], x[2, 0] = 0, np.nan
    (ours,) = model(x).values()
    assert error(ours[3:], x[3:] @ normal(64, 64)) < 0.015
    assert not ours[1].any() and np.isnan(ours[2]).all()


@pytest.mark.thorough
def test_the_layer_that_costs_most_stays_in_float():
    """Its result is the small difference of two large columns."""
    net = Net()
    x = net.input(normal(300, 128))
    for seed in range(4):
        x = net.Tanh(net.MatMul(x, normal(128, 128, seed=seed) / 16))
    side, large = net.input(normal(300, 16)), normal(16, 1) * 30
    pair = net.MatMul(
        side, np.concatenate([large + normal(16, 1, seed=1) / 8, large], 1), name="frail"
    )
    y = net.Add(x, net.Sub(*net.Split(pair, axis=1, num_outputs=2, results=2)))
    model, (found,) = errors(net, y, calibration=samples(net))
    assert found < 0.04 and model.report.float_layers == ("MatMul node 'frail'",)


@pytest.mark.thorough
def test_products_in_a_branch_with_open_sizes():
    net = Net()
    x = net.MatMul(net.input(normal(9, 64), shape=["rows", 64]), normal(64, 32))
    y = net.branch(net.input(True), lambda: [net.MatMul(x, normal(32, 32))], lambda: [x])
    calibration = [{"x0": normal(rows, 64, seed=1), "x1": np.array(True)} for rows in (50, 70)]
    assert 1e-3 < errors(net, y, calibration=calibration)[1][0] < 0.03


@pytest.mark.thorough
def test_a_generator():
    proto, tokens = Decoder(is_fused=False, layers=1).proto(), np.arange(9)
    generator = tensorkiln.Generator(proto, context=16, quantize="int8")
    assert 1e-4 < error(generator.feed(tokens), logits_of(proto, tokens)[-1]) < 0.05


BAD_SAMPLES = {
    "calibration is empty": [],
    "iterable of input dicts": "folder",
    "over 4,096 samples": iter(lambda: {}, None),
    r"calibration sample 1: .*'x0'.*\[40, 64\]": [{"x0": normal(40, 64)}, {"x0": normal(4, 6)}],
    "calibration sample 0: .*'other'": [{"other": normal(40, 64)}],
    "sample 0: input 'x0' has NaN or infinity": [{"x0": normal(40, 64) * np.inf}],
}


@pytest.mark.parametrize("message", BAD_SAMPLES)
def test_bad_calibration_data_is_refused_by_name(message):
    net, y = dense_layer()
    with pytest.raises(tensorkiln.Error, match=message):
        compile_for(net.model(y), quantize="int8", calibration=BAD_SAMPLES[message])


def test_options_that_would_do_nothing_are_refused():
    net, y = dense_layer()
    with pytest.raises(tensorkiln.Error, match="calibration is for quantize='int8'"):
        compile_for(net.model(y), calibration=samples(net))
    with pytest.raises(tensorkiln.Error, match="no product or convolution"):
        compile_for(net.model(net.Relu("x0")), quantize="int8")
