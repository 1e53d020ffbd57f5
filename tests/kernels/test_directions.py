"""Kernels whose vectors do not run along the result's last axis, or not straight through memory."""

import numpy as np
import pytest

import tensorkiln
from tests.kernels.test_windows import checked, conv
from tests.support import RUNNABLE, Net, assert_close, calls, normal, sparingly

pytestmark = pytest.mark.thorough


def turning_sweep():
    net = Net(19)
    orders = [((67, 131), (1, 0)), ((2, 3, 19, 21), (0, 2, 3, 1)), ((2, 7, 7, 37), (0, 3, 1, 2))]
    outputs = [net.Transpose(net.input(normal(*shape)), perm=order) for shape, order in orders]
    image = net.input((normal(40, 43, 2) * 50).astype(np.int8))
    outputs.append(net.Cast(net.Transpose(image, perm=[2, 0, 1]), to=1))
    outputs.append(net.Transpose(net.Exp(net.input(normal(33, 35, dtype="d")))))
    pairs, triples = net.input(normal(601, 2)), net.input(normal(601, 3))
    outputs += [net.Softmax(pairs), net.ReduceSum(triples, [1]), net.Concat(pairs, triples, axis=1)]
    wide = net.input(normal(19, 70))
    outputs += [net.Pad(wide, [0, 5, 0, 11], mode=mode) for mode in ("reflect", "constant")]
    outputs += [net.Slice(wide, [-2], [-99], [1], [-3]), net.ReduceMax(wide, [1])]
    outputs += [net.CumSum(wide, 0), net.ArgMin(wide, axis=0), net.ReduceMean(wide, [0])]
    outputs += [net.ArgMax(net.input(normal(3, 777)), axis=1), net.Less(wide, 0.0)]
    outputs.append(net.Pow(net.Abs(wide), net.Cast(net.input(normal(19, 70, dtype="e")), to=1)))
    outputs.append(net.Cast(wide, to=10))
    return checked(net, outputs)


def planes_sweep():
    net, outputs = Net(19), []
    for shape, width, taps, attributes in [
        ((2, 1, 9, 75), 2, (3, 3), {"pads": [1, 2, 0, 1]}),
        (
            (1, 17, 40, 19),
            3,
            (2, 3),
            {"strides": [1, 2], "dilations": [2, 1], "pads": [3, 0, 0, 4]},
        ),
        ((2, 1, 1100), 1, (11,), {"strides": [3], "pads": [5, 20]}),
        ((1, 6, 3, 4, 21), 6, (2, 3, 2), {"group": 3, "pads": [1, 0, 2, 0, 1, 1]}),
        ((1, 9, 5, 33), 18, (3, 3), {"group": 9}),
    ]:
        outputs.append(conv(net, net.input(normal(*shape)), shape[1], width, taps, **attributes))
    features = net.Relu(conv(net, net.input(normal(1, 5, 25, 23)), 5, 19, (1, 1)))
    outputs += [features, net.Tanh(conv(net, features, 19, 1, (3, 3), pads=[1] * 4))]
    x = net.input(normal(2, 11, 37, 45))
    outputs.append(net.MaxPool(x, kernel_shape=[3, 5], strides=[2, 2], pads=[1, 2, 1, 0]))
    outputs.append(net.AveragePool(x, kernel_shape=[4, 2], dilations=[1, 3], pads=[0, 1, 3, 1]))
    return checked(net, outputs)


def thin_sweep():
    net = Net()
    shapes = [
        ((70, 131), (131, 1)),
        ((5003,), (5003,)),
        ((1500, 3), (3, 3)),
        ((300, 4, 4), (300, 4, 2)),
        ((3, 1, 67), (3, 67, 29)),
        ((3, 21, 67), (3, 67, 2)),
    ]
    outputs = [net.MatMul(net.input(normal(*a)), net.input(normal(*b, seed=1))) for a, b in shapes]
    outputs.append(net.MatMul(net.input(normal(70, 131, seed=2)), normal(131, 2)))
    outputs.append(net.MatMul(net.input(normal(9, 31, dtype="d")), normal(31, 27, dtype="d")))
    return checked(net, outputs)


SWEEPS = [turning_sweep, planes_sweep, thin_sweep]


@pytest.mark.parametrize("target", sparingly(RUNNABLE, lambda _: False, lambda x: x.name))
@pytest.mark.parametrize("sweep", SWEEPS)
def test_at_sizes_around_blocks_and_vectors(sweep, target):
    net, outputs, expected = sweep()
    assert_close(net.run(*outputs, target=target), expected)


@pytest.mark.parametrize("sweep", SWEEPS)
def test_with_open_sizes(sweep):
    net, outputs, expected = sweep()
    for info in net.inputs:
        for dim in (x for x in info.type.tensor_type.shape.dim if x.dim_value > 19):
            dim.dim_param = f"n{dim.dim_value}"
    assert_close(net.run(*outputs), expected)


def test_an_axis_that_may_be_broadcast_is_right_either_way():
    net = Net()
    total = net.Add(
        net.input(normal(3, 21), shape=[3, "n"]), net.input(normal(3, 21), shape=[3, "m"])
    )
    model = tensorkiln.compile(net.model(total))
    for n, m in [(21, 21), (1, 21), (21, 1), (1, 1)]:
        a, b = normal(3, n), normal(3, m, seed=1)
        assert_close(model(a, b).values(), [a + b])


def test_batched_products_of_bytes_are_exact():
    net, random = Net(), np.random.default_rng(0)
    a, b = (
        random.integers(256, size=(2, 9, 35), dtype="u1"),
        random.integers(-128, 128, (2, 35, 19), "i1"),
    )
    product = net.MatMulInteger(net.input(a), net.input(b), net.input(np.uint8(255)), np.int8(127))
    assert_close(net.run(product), [(a.astype("i4") - 255) @ (b.astype("i4") - 127)])


def test_no_workspace_is_out_of_proportion():
    net = Net()
    long, square = (net.input(np.empty(shape, "f")) for shape in (4_000_000, (2000, 2000)))
    chained = net.Einsum(square, square, net.input(np.empty(2000, "f")), equation="ij,jk,k->i")
    report = tensorkiln.compile(net.model(net.MatMul(long, long), chained), library="source").report
    assert report.workspace_bytes < 100_000


@pytest.mark.parametrize(("channels", "groups"), [(48, 4), (24, 4), (24, 1)])
def test_a_shuffle_of_channels_goes_into_the_weights(channels, groups):
    net = Net()
    x = net.Relu(conv(net, net.input(normal(2, 8, 6, 5)), 8, channels, (1, 1)))
    turned = net.Transpose(net.Reshape(x, [2, 4, -1, 6, 5]), perm=[0, 2, 1, 3, 4])
    x = net.Reshape(turned, [2, channels, 6, 5])
    x = net.Relu(conv(net, x, channels, channels, (3, 3), channels, pads=[1] * 4))
    model = net.check(conv(net, x, channels, 40, (1, 1), groups))
    assert len(calls(model)) == 3
    assert model.report.rules["absorb_shuffle"] == 1 + (channels // groups % 4 == 0)
