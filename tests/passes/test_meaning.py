"""Rewrites may change roundings, but not what is exactly zero, whole, or finite."""

import numpy as np
import pytest

import tensorkiln
from tests.support import Net, calls, compile_for, normal, on_every_target, onnx_runtime, run

CHANNELS = 64
CROSS = np.float32([[0, 1, 0], [1, 1, 1], [0, 1, 0]])
TRAINED = normal(CHANNELS, CHANNELS, 3, 3) / 24


def sparse_mask(*shape):
    return np.float32(np.random.default_rng(shape).random(shape) < 0.01 / CHANNELS * 4)


def both(net, *outputs, **options):
    proto = net.model(*outputs)
    model = compile_for(proto, **options)
    uses_winograd = any("winograd_conv" in ops for ops in calls(model))
    return run(model, net.feeds), onnx_runtime(proto, net.feeds), uses_winograd


GEOMETRIES = [
    ((2, CHANNELS, 30, 27), TRAINED, {"pads": [1] * 4}),
    ((1, CHANNELS, 301), TRAINED[..., 0], {}),
    ((1, 290, 28, 30), normal(280, 290, 3, 3) / 50, {"strides": [2, 2]}),
]


@on_every_target
@pytest.mark.parametrize(
    ("shape", "weight", "attributes"), GEOMETRIES, ids=["2-D", "1-D", "strided"]
)
def test_winograd_keeps_what_happens_in_one_window_out_of_the_others(
    target, shape, weight, attributes
):
    net = Net()
    y = net.Conv(net.input(sparse_mask(*shape)), weight, **attributes)
    model = compile_for(net.model(y), target)
    assert any("winograd_conv" in ops for ops in calls(model))
    (ours,), (theirs,) = run(model, net.feeds), onnx_runtime(net.model(y), net.feeds)
    assert 0 < (theirs == 0).mean() < 1 and np.array_equal(ours == 0, theirs == 0)
    for missing in (np.nan, np.inf, -3e38, 1e20, -9999):
        feeds = {"x0": np.where(sparse_mask(*shape), np.float32(missing), normal(*shape))}
        feeds["x0"][(-1,) * len(shape)] = missing
        (ours,), (theirs,) = run(model, feeds), onnx_runtime(net.model(y), feeds)
        is_finite = np.isfinite(theirs)
        assert np.array_equal(ours[~is_finite], theirs[~is_finite], equal_nan=True)
        ours, theirs = (np.where(is_finite, x, 0) for x in (ours, theirs))
        assert (np.abs(ours - theirs) <= 2e-4 * np.abs(theirs).max(1, keepdims=True)).all()


@pytest.mark.parametrize(
    "weight",
    [
        np.ones_like(TRAINED),
        np.rint(TRAINED * 240) / 8,
        np.abs(TRAINED) * CROSS,
        np.abs(TRAINED) * np.eye(CHANNELS, dtype="f")[..., None, None],
        np.concatenate([TRAINED[1:], np.abs(TRAINED[:1]) * CROSS]),
    ],
    ids=["ones", "eighths", "cross", "diagonal", "one cross"],
)
def test_a_designed_filter_keeps_its_exact_results(weight):
    net = Net()
    y = net.Conv(net.input(sparse_mask(1, CHANNELS, 40, 40)), weight, pads=[1] * 4)
    (ours,), (theirs,), _ = both(net, y)
    is_short = theirs == np.rint(theirs * 8) / 8
    assert is_short.any() and np.array_equal(ours[is_short], theirs[is_short])


def test_trained_filters_in_fewer_bits_or_with_dead_ones_still_use_winograd():
    dying = TRAINED * np.float32([0, 1e-7, *[1] * (CHANNELS - 2)])[:, None, None, None]
    for weight in (np.float32(np.float16(dying)), np.rint(TRAINED * 700) * np.float32(0.0013)):
        net = Net()
        assert both(net, net.Conv(net.input(normal(1, CHANNELS, 24, 24)), weight))[2]


def test_a_filter_that_can_be_replaced_by_a_designed_one_stays_exact():
    net = Net()
    y = net.Conv(net.input(np.ones((1, CHANNELS, 24, 24), "f")), TRAINED)
    model = tensorkiln.compile(net.model(y), freeze_params=False)
    model.set_params({"c0": np.ones_like(TRAINED)})
    assert (model.run(net.feeds)[y] == 9 * CHANNELS).all()


@pytest.mark.parametrize("count", [7, 49, 98])
def test_a_count_over_its_greatest_value_is_exactly_one(count):
    net, divisor = Net(), float(count)
    row, column = (net.input(np.ones(shape, "f")) for shape in [(2, 1, count), (2, count, 1)])
    sums = [net.MatMul(row, np.ones((count, 3), "f")), net.MatMul(row, column)]
    sums.append(net.Conv(row, np.ones((1, 1, count), "f")))
    results = net.run(*(net.Floor(net.Div(x, divisor)) for x in sums))
    assert all((each == 1).all() for each in results)


@pytest.mark.parametrize(
    ("taps", "attributes"),
    [
        ((3, 3), {"strides": [2, 2]}),
        ((2, 5), {"strides": [3, 3], "pads": [0, 1, 0, 2], "group": 2}),
        ((3, 2), {"strides": [2, 4], "dilations": [3, 2]}),
        ((2, 2), {"dilations": [2, 3]}),
    ],
)
def test_a_transposed_convolution_spreads_nan_only_where_its_taps_reach(taps, attributes):
    net, x = Net(), normal(1, 4, 5, 6)
    x[0, 1, 2, 3] = np.nan
    (ours,), (theirs,), _ = both(
        net, net.ConvTranspose(net.input(x), normal(4, 3, *taps), **attributes)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_the_log_of_a_softmax_is_finite_and_so_is_that_of_one_probability():
    net, logits = Net(), np.float32([[0, -87.5, -95, -500, -np.inf], [3, 1, 2, -1e9, 0]])
    shares = net.Softmax(net.input(logits))
    picked = net.Gather(shares, net.input([1, 2]), axis=1)
    whole, turned, some = net.run(net.Log(shares), net.Log(net.Transpose(shares)), net.Log(picked))
    exact = logits - np.logaddexp.reduce(np.float64(logits), 1, keepdims=True)
    np.testing.assert_allclose([whole, turned.T], [exact, exact], 1e-6, 1e-6)
    np.testing.assert_allclose(some, exact[:, 1:3], 1e-5)


def test_numpys_print_options_change_no_constant():
    net, amounts = Net(), np.float32([1234567, 1234568, 0.12345678])
    sums = [net.Add(net.input(np.zeros(3, "f")), amount) for amount in amounts]
    with np.printoptions(legacy="1.13", precision=2):
        assert [each[0] for each in net.run(*sums)] == list(amounts)
