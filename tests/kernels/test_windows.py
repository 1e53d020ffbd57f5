"""Convolutions and pools at sizes around every boundary of tiles, panels, bands and patches."""

import numpy as np
import pytest

import tensorkiln
from tensorkiln.cpu.kernels import depthwise as depthwise_kernel
from tests.random_cnns import RandomCnn
from tests.support import (
    RUNNABLE,
    Net,
    assert_close,
    calls,
    compile_for,
    normal,
    on_every_target,
    onnx_runtime,
    run,
    sparingly,
    under_every_executor,
)


def widths(target):
    lanes, panel = target.lanes(np.dtype("f")), target.panel_width(np.dtype("f"), None)
    return [1, max(lanes - 1, 2), lanes + 1, panel - 1, panel, panel + 1, 2 * panel + 3]


def conv(net, x, inputs, outputs, taps, group=1, **attributes):
    weight = (
        normal(outputs, inputs // group, *taps) / np.float32(np.prod(taps) * inputs / group) ** 0.5
    )
    return net.Conv(x, weight, normal(outputs), group=group, **attributes)


def checked(net, outputs):
    return net, outputs, onnx_runtime(net.model(*outputs), net.feeds)


def conv_sweep(target):
    net, outputs = Net(), []
    cases = [
        ((1, 3, 9, 7), (3, 3), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((2, 17, 1, 5), (1, 2), {"pads": [0, 3, 0, 0]}),
        ((3, 5, 13), (3,), {"dilations": [4], "pads": [4, 5]}),
        ((1, 4, 3, 4, 5), (2, 3, 2), {"strides": [1, 2, 3], "pads": [1, 0, 2, 0, 1, 1]}),
        ((3, 33, 21, 19), (3, 2), {"dilations": [2, 1], "pads": [2, 0, 2, 1]}),
        ((1, 8, 7, 7), (1, 1), {"strides": [2, 3]}),
        ((1, 300, 3, 3), (3, 3), {"strides": [1, 2], "pads": [1, 1, 1, 1]}),
    ]
    for width, (shape, taps, attributes) in zip(widths(target), cases):
        outputs.append(conv(net, net.input(normal(*shape)), shape[1], width, taps, **attributes))
    grouped = conv(net, net.input(normal(2, 6, 9, 5)), 6, 3 * widths(target)[5], (2, 2), group=3)
    in_place = conv(net, net.Relu(grouped), 3 * widths(target)[5], 5, (3, 2), strides=[2, 1])
    return checked(net, [*outputs, in_place])


def depthwise_sweep(target):
    net, outputs = Net(), []
    cases = [
        ((7, 7), (3, 3), {"pads": [1, 1, 1, 1]}),
        ((9, 17), (3, 3), {"strides": [2, 2], "pads": [0, 0, 1, 1]}),
        ((1, 1), (5, 5), {"pads": [2, 2, 2, 2]}),
        ((700,), (3,), {"dilations": [3], "pads": [2, 1]}),
        ((3, 4, 9), (2, 2, 2), {"pads": [1, 0, 1, 0, 1, 0]}),
        ((41, 33), (2, 9), {"pads": [1, 4, 0, 4]}),
        ((8, 8), (3, 1), {"strides": [3, 1]}),
    ]
    for width, (space, taps, attributes) in zip([n + (n == 1) for n in widths(target)], cases):
        x = net.input(normal(2, width, *space))
        outputs.append(conv(net, x, width, width, taps, width, **attributes))
        outputs.append(net.MaxPool(x, kernel_shape=taps, **attributes))
    return checked(net, [*outputs, conv(net, x, width, 2 * width, (3, 3), width)])


def winograd_sweep(target):
    net, outputs = Net(), []
    cases = [
        ((1, 15, 17), (3, 3)),
        ((3, 7, 8), (3, 3)),
        ((2, 301), (3,)),
        ((1, 24, 9), (5, 1)),
        ((1, 12, 20), (2, 5)),
    ]
    for at, ((batch, *space), taps) in enumerate(cases):
        inputs, width, pads = 95 + at, 95 + widths(target)[at + 2], [n // 2 for n in taps] * 2
        x = net.input(normal(batch, inputs, *space))
        outputs.append(conv(net, x, inputs, width, taps, pads=pads))
    return checked(net, outputs)


def strided_winograd_sweep(target):
    net, outputs = Net(), []
    cases = [
        ((1, 27, 30), (3, 3), (2, 2)),
        ((2, 201), (3,), (2,)),
        ((1, 200), (7,), (3,)),
        ((1, 26, 23), (2, 3), (2, 1)),
        ((1, 20, 31), (1, 5), (3, 2)),
    ]
    for at, ((batch, *space), taps, strides) in enumerate(cases):
        inputs, width, pads = 290 + at, 280 + widths(target)[at + 2], [n // 2 for n in taps] * 2
        x = net.input(normal(batch, inputs, *space))
        outputs.append(conv(net, x, inputs, width, taps, pads=pads, strides=strides))
    return checked(net, outputs)


def inverted_block_sweep(target):
    net, outputs = Net(), []
    for inputs, wide, stride in [(3, widths(target)[-1], 1), (17, widths(target)[4], 2)]:
        side = int((depthwise_kernel._CACHED_BYTES / 4 / wide) ** 0.5) + 2
        x = net.Clip(
            conv(net, net.input(normal(2, inputs, side, side + 1)), inputs, wide, (1, 1)), 0.0, 6.0
        )
        outputs.append(conv(net, x, wide, wide, (3, 3), wide, strides=[stride] * 2, pads=[1] * 4))
    return checked(net, outputs)


SWEEPS = {
    conv_sweep: ("conv", 9),
    depthwise_sweep: ("depthwise_conv", 8),
    winograd_sweep: ("winograd_conv", 5),
    strided_winograd_sweep: ("winograd_conv", 5),
    inverted_block_sweep: ("depthwise_conv", 2),
}


@on_every_target
@pytest.mark.parametrize("sweep", SWEEPS)
def test_sweep(sweep, target):
    (net, outputs, expected), (op, count) = sweep(target), SWEEPS[sweep]
    model = compile_for(net.model(*outputs), target)
    assert_close(run(model, net.feeds), expected, 2e-5)
    assert sum(op in ops for ops in calls(model)) == count
    if sweep is inverted_block_sweep:
        assert sum("conv" in ops and op in ops for ops in calls(model)) == count


@pytest.mark.parametrize("seed", sparingly(range(16), lambda seed: seed < 2))
def test_random_networks_match(seed):
    case = RandomCnn(seed, symbolic=seed % 3 == 0)
    case.net.check(*case.outputs, target=RUNNABLE[seed % len(RUNNABLE)], tolerance=1e-4)


@pytest.mark.thorough
def test_one_build_takes_any_batch_height_and_width():
    net = Net()
    x = net.input(normal(1, 3, 8, 8), shape=["n", 3, "h", "w"])
    x = net.Relu(conv(net, x, 3, 64, (3, 3), strides=[2, 2], pads=[1] * 4))
    y = net.MaxPool(conv(net, x, 64, 64, (3, 3), pads=[1] * 4), kernel_shape=[3, 3], pads=[1] * 4)
    y = conv(
        net, net.Relu(conv(net, net.Add(x, y), 64, 24, (1, 1))), 24, 24, (3, 3), 24, pads=[1] * 4
    )
    y = net.ConvTranspose(net.Concat(y, x, axis=1), normal(88, 5, 3, 3), strides=[2, 2])
    y = net.AveragePool(y, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    proto = net.model(net.Resize(y, None, np.float32([1, 1, 2, 2])), net.GlobalAveragePool(y))
    for compiled in (
        under_every_executor(proto),
        under_every_executor(proto, ["aot"], dims={"n": (1, 3), "h": (1, 90), "w": (1, 90)}),
    ):
        for batch, *space in [(1, 1, 1), (2, 1, 40), (3, 37, 1), (1, 15, 18), (2, 90, 67)]:
            image = normal(batch, 3, *space)
            assert_close(compiled(image), onnx_runtime(proto, {"x0": image}), 2e-5)
    assert under_every_executor(proto)(normal(0, 3, 4, 4))[1].shape == (0, 5, 1, 1)


@pytest.mark.thorough
def test_results_do_not_depend_on_the_thread_count():
    net, outputs, _ = winograd_sweep(RUNNABLE[0])
    proto = net.model(*outputs, conv(net, "x0", 95, 200, (3, 3), strides=[2, 2], pads=[1] * 4))
    runs = (run(compile_for(proto, threads=count), net.feeds) for count in (1, 2, 5))
    assert len({b"".join(x.tobytes() for x in results) for results in runs}) == 1


def test_no_window_is_copied():
    net = Net()
    x = net.input(normal(1, 16, 200, 200))
    model = net.check(conv(net, x, 16, 16, (7, 7), pads=[3] * 4))
    assert model.report.workspace_bytes < net.feeds[x].nbytes / 4


@pytest.mark.parametrize(
    "sweep", sparingly([conv_sweep, inverted_block_sweep], lambda x: x is conv_sweep)
)
def test_weights_may_be_inputs(sweep, monkeypatch):
    def convolve(net, x, weight, bias, **attributes):
        return net.node("Conv", x, net.input(weight), bias, **attributes)

    monkeypatch.setattr(Net, "Conv", convolve, raising=False)
    net, outputs, *_ = sweep(RUNNABLE[0])
    net.check(*outputs)


def test_weights_may_be_inputs_of_symbolic_size():
    net = Net()
    y = net.Conv(net.input(normal(2, 6, 9, 8)), net.input(normal(4, 3, 5, 7)), group=2)
    net.make_symbolic()
    net.check(y)


def test_a_nan_spreads_through_a_max_pool_from_any_position():
    net = Net()
    x = np.where(np.eye(17), np.nan, normal(17, 17)).astype("f")[None]
    (result,) = net.run(net.MaxPool(net.input(x), kernel_shape=[3]))
    np.testing.assert_array_equal(
        result, np.lib.stride_tricks.sliding_window_view(x, 3, -1).max(-1)
    )


@pytest.mark.parametrize(
    ("operator", "weight", "attributes", "problem"),
    [
        ("Conv", (5, 2, 3, 3), {"group": 2}, "2 groups do not divide"),
        ("Conv", (6, 2, 3, 3), {"group": 3}, "does not have the channels"),
        ("Conv", (6, 2, 3, 3), {"group": 0}, "0 groups"),
        ("Conv", (6, 4, 7, 3), {}, "window of 7 is larger than the padded spatial axis 0"),
        ("Conv", (6, 4, 3, 3), {"dilations": [1, 3]}, "window of 7 is larger"),
        ("Conv", (6, 4, 3, 3), {"strides": [1, 0]}, "strides must be"),
        ("Conv", (6, 4, 3, 3), {"pads": [1, 1]}, "pads must be 4"),
        ("Conv", (6, 4, 3, 3), {"kernel_shape": [3]}, "kernel_shape"),
        ("ConvTranspose", (4, 2, 3, 3), {"strides": [0, 0]}, "strides must be"),
        ("ConvTranspose", (4, 2, 3, 3), {"pads": [9] * 4}, "cut more than there is"),
        ("MaxPool", None, {"kernel_shape": [9, 1]}, "window of 9 is larger"),
        ("MaxPool", None, {"kernel_shape": [0, 1]}, "kernel_shape must be"),
        ("AveragePool", None, {"kernel_shape": [2]}, "does not fit"),
        ("AveragePool", None, {"kernel_shape": [2, 2], "strides": [0, 1]}, "strides must be"),
    ],
)
def test_impossible_attributes_name_the_node(operator, weight, attributes, problem):
    net = Net()
    y = net.node(operator, net.input(normal(1, 4, 5, 5)), weight and normal(*weight), **attributes)
    net.nodes[-1].name = "stem"
    with pytest.raises(tensorkiln.Error, match=f"stem.*{problem}"):
        tensorkiln.compile(net.model(y))


def test_an_image_that_is_too_small_for_a_window_is_an_error_at_run_time():
    net = Net()
    y = conv(net, net.input(normal(1, 2, 5), shape=[1, 2, "length"]), 2, 3, (4,))
    with pytest.raises(tensorkiln.Error, match="window of 4 is larger"):
        tensorkiln.compile(net.model(y))(normal(1, 2, 3))
