"""Where ONNX's text and ONNX Runtime differ, as docs/onnx-decisions.md lists it."""

from fractions import Fraction

import numpy as np
import pytest

import tensorkiln
from tensorkiln.graph import interpret
from tests.support import Net, assert_close, compile_for, normal, run

f32 = np.float32
TYPED = [Fraction(x) for x in ("0.7", "1/3", "0.9", "1.3", "5/3", "224/1080")]
ROUNDING_DOWN = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def nearest(length, scale):
    size = int(length * scale)
    return f32([at if size == length else int(at / scale) for at in range(size)])


def test_a_scale_is_the_fraction_that_was_typed():
    net = Net()
    x, fed = net.input(f32([]), shape=["n"]), net.input(f32([1]))
    scales = (*(f32([float(each)]) for each in TYPED), fed)
    model = compile_for(net.model(*(net.Resize(x, None, s, **ROUNDING_DOWN) for s in scales)))
    for length in (3, 10, 12, 30, 90, 1080):
        for scale in TYPED:
            results = run(model, {"x0": f32(range(length)), "x1": f32([float(scale)])})
            assert_close(results, [nearest(length, each) for each in (*TYPED, scale)], 0)


def test_a_scale_that_adds_no_element_copies():
    net = Net()
    x = net.input(normal(1, 1, 10, 10), shape=[1, 1, "h", "w"])
    net.check(*(net.Resize(x, None, f32([1, 1, s, 1.05]), mode="linear") for s in (1.05, 1.2)))


def test_nearest_rounds_down_at_opset_10():
    net = Net(10)
    x, scales = net.input(f32(range(10))), [Fraction(1, 2), Fraction(3, 5)]
    results = net.run(*(net.Resize(x, f32([float(each)])) for each in scales))
    assert_close(results, [nearest(10, each) for each in scales])


def test_a_range_of_floats_stops_before_its_limit():
    net = Net()
    model = compile_for(net.model(net.Range(*(net.input(f32(0)) for _ in range(3)))))
    for limit, step in [(1, 0.02), (1, 0.01), (0.3, 0.1), (-1, -0.02), (1, 0.3)]:
        assert_close(model(0, limit, step).values(), [np.arange(0, limit, step)])


def test_clip_bounds_the_gates_of_an_lstm_and_not_its_memory():
    net = Net()
    x, weights = net.input(np.abs(normal(9, 2, 3))), (normal(1, 16, 3) + 1, normal(1, 16, 4))
    net.check(*net.LSTM(x, *weights, hidden_size=4, clip=0.5, results=3))


def test_an_empty_row_keeps_its_first_state():
    net, first = Net(), normal(1, 2, 4)
    x, lengths = net.input(normal(3, 2, 3)), net.input(np.int32([0, 3]))
    weights = normal(1, 12, 3), normal(1, 12, 4), None
    (last,) = net.run(net.GRU(x, *weights, lengths, first, hidden_size=4, results=2)[1])
    assert_close([last[0, 0]], [first[0, 0]])


def test_the_limits_of_int32_mean_the_ends_of_an_axis():
    net = Net()
    x = net.input(normal(5), shape=["n"])
    slices = net.Slice(x, [0], [2**31 - 1]), net.Slice(x, [2**31 - 1], [-(2**31)], [0], [-1])
    assert [each.shape for each in net.check(*slices).outputs] == [("n",), ("n",)]


def test_a_vector_is_one_channel_to_a_batch_norm():
    net = Net()
    net.check(net.BatchNormalization(net.input(normal(7)), *np.abs(normal(4, 1))))


def test_statistics_are_taken_in_doubles_on_request():
    net, x = Net(23), normal(2, 8) * f32(1e25)
    (y,) = net.run(net.RMSNormalization(net.input(x), np.ones(8, f32), stash_type=11))
    assert_close([y], [x / np.sqrt((np.float64(x) ** 2).mean(1, keepdims=True))])


@pytest.mark.frameworks
@pytest.mark.parametrize(("scale", "mode"), [(0.7, "bilinear"), (1 / 3, "nearest")])
def test_interpolation_is_pytorchs(scale, mode):
    """In doubles, 90 times 0.7 falls just short of 63."""
    torch = pytest.importorskip("torch")
    module, x = torch.nn.Upsample(scale_factor=scale, mode=mode), normal(1, 1, 30, 90)
    graph = tensorkiln.from_torch(module, (torch.from_numpy(x),))
    assert_close(interpret(graph, [x]), [module(torch.from_numpy(x)).numpy()], 1e-4)
