"""Sorting, suppression and sampling, at sizes that reach each of their algorithms."""

import numpy as np
import pytest

from tests.kernels.test_windows import checked
from tests.support import Net, assert_close, normal


def boxes(images, count):
    corners = np.random.default_rng(0).integers(0, 60, (images, count, 2))
    return np.dstack([corners, corners + 9 + corners % 7]).astype(np.float32)


def selection_sweep():
    net, scores = Net(), np.round(normal(2, 3, 203), 1)
    keys = net.input(np.round(normal(3, 1003) * 20))
    outputs = [x for k in (1, 9, 40, 700) for x in net.TopK(keys, [k], largest=k % 2, results=2)]
    given = net.input(boxes(2, 203)), net.input(scores)
    outputs += [net.NonMaxSuppression(*given, [most], 0.2, -0.5) for most in (3, 999)]
    outputs += net.Unique(net.input(np.int64(normal(150, 2) * 2) << 40), axis=0, results=4)
    image, regions = net.input(normal(2, 11, 14, 9)), net.input(boxes(1, 5)[0] / 6 - 1)
    outputs.append(net.RoiAlign(image, regions, [0, 1, 1, 0, 1], output_height=3, output_width=2))
    outputs.append(net.GridSample(image, net.input(normal(2, 9, 7, 2))))
    return checked(net, outputs)


@pytest.mark.thorough
def test_ties_go_as_in_onnx_runtime():
    net, outputs, expected = selection_sweep()
    assert_close(net.run(*outputs), expected)


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "u4", "i8", "u8"])
def test_extremes_of_each_type_have_their_place(dtype):
    """NaN is the greatest, both zeros are equal, and the first of equals comes first."""
    is_float, random = dtype[0] == "f", np.random.default_rng(0)
    info = (np.finfo if is_float else np.iinfo)(dtype)
    special = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 1e-42] if is_float else [info.max // 2 + 1]
    x = random.choice(np.array([info.min, info.max, 0, 1, *special], dtype), (2, 90))
    ranks, net = np.unique(x, return_inverse=True)[1].reshape(x.shape), Net()
    net.input(x)
    ways = [(k, largest) for k in (30, 90) for largest in (0, 1)]
    found = net.run(*(net.TopK("x0", [k], largest=way, results=2)[1] for k, way in ways))
    assert_close(found, [np.argsort(ranks * (-1) ** way, kind="stable")[:, :k] for k, way in ways])


def test_nan_suppresses_nothing_and_is_never_chosen_as_a_score():
    corners = np.float32(
        [[[0, 0, 1, 1], [0, 0, np.nan, 1], [0, 0, 1, 1], [5, 5, 6, 6], [7, 7, 8, 8]]]
    )
    net = Net()
    given = net.input(corners), net.input(np.float32([[[2, 3, 1, np.nan, -np.inf]]]))
    outputs = net.NonMaxSuppression(*given, [9], 0.5), net.NonMaxSuppression(*given, [9], 0.5, 4.0)
    assert_close(net.run(*outputs), [[[0, 0, 1], [0, 0, 0], [0, 0, 4]], np.empty((0, 3), int)])
