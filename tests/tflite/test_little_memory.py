"""Quantised tensors at their own width, chains of layers, and budgets."""

import re

import numpy as np
import pytest

import tensorkiln
from bench.litert import LiteRt
from tests.flatbuffers_support import Flat, Quantised, integers
from tests.quantised_networks import Network, random_network
from tests.random_cnns import RandomCnn
from tests.support import assert_close, onnx_runtime

pytestmark = pytest.mark.thorough


def checked(data, x, target="cortex-m4", **options):
    options = {"rounding": "litert", "goal": "memory", "io_in_workspace": True} | options
    model = tensorkiln.compile(data, target=target, **options)
    assert_close(model(x).values(), LiteRt(data)(x))
    return model.report


def chained_layers(report):
    return sum(each.ops.count("lines") for each in report.kernels)


def least_for(data, **options):
    with pytest.raises(tensorkiln.Error, match=r"operator \d+.* needs most") as refusal:
        tensorkiln.compile(data, pools=[{"name": "ram", "size": 64}], **options)
    return int(re.search(r"but needs (\d+)", str(refusal.value))[1])


@pytest.mark.parametrize("seed", range(36))
def test_random_networks_in_the_least_memory_that_a_refusal_names(seed):
    data, x = random_network(seed)
    target = ("cortex-m4", "cortex-m55", "riscv32", "native")[seed % 4]
    options = {"target": target, "goal": "memory", "io_in_workspace": seed % 3 != 0}
    least = least_for(data, rounding="litert", **options)
    assert checked(data, x, pools=[{"name": "ram", "size": least}], **options).pools["ram"] <= least


def test_a_budget_gets_no_more_chains_than_it_needs():
    net = Network(0, 32, 32, 3)
    for width in (16, 32):
        net.conv(width, 3, 2)
        net.residual(6 * width)
    data, x = net.finish()
    plain, least = checked(data, x, disable=["chain_layers"]), checked(data, x)
    assert least.workspace_bytes < plain.workspace_bytes / 2.5
    sizes = (
        plain.workspace_bytes + 512,
        plain.workspace_bytes * 3 // 4,
        least.workspace_bytes + 64,
    )
    counts = [chained_layers(checked(data, x, pools=[{"name": "ram", "size": n}])) for n in sizes]
    assert 0 == counts[0] < counts[1] < counts[2]


@pytest.mark.parametrize("seed", range(8))
def test_chains_of_float_layers(seed):
    case = RandomCnn(seed)
    proto, feeds = case.net.model(*case.outputs), case.net.feeds
    shapes = {name: array.shape for name, array in feeds.items()}
    model = tensorkiln.compile(proto, goal="memory", shapes=shapes, io_in_workspace=True)
    assert_close(model.run(feeds).values(), onnx_runtime(proto, feeds), 1e-4)


@pytest.mark.parametrize(
    ("after", "maps"),
    [
        (lambda net: net.pool("MAX_POOL_2D", 2, 2), 1.25),
        (lambda net: net.pool("AVERAGE_POOL_2D", 2, 2), 1.25),
        (Network.silu, 2),
        (Network.excitation, 2),
    ],
)
def test_a_feature_map_is_stored_in_bytes_whatever_reads_it(after, maps):
    net = Network(0, 32, 32, 1)
    net.conv(16, 3)
    after(net)
    report = checked(*net.finish(), disable=["chain_layers"])
    assert max(report.workspace_bytes, report.live_peak_bytes) <= maps * 32 * 32 * 16 + 256


def test_uint8_weights_take_a_byte_each():
    flat, like = Flat(), Quantised(integers(1, 128, dtype=np.uint8), 0.3, 128)
    x = flat.input(Quantised(like.data, 0.02, 128))
    weights = Quantised(integers(128, 128, dtype=np.uint8), 0.01, 121)
    y = flat.op("FULLY_CONNECTED", [x, weights, None], [like], "FullyConnected")
    assert checked(flat.finish(*y), like.data).weight_bytes < 1.1 * 128 * 128
