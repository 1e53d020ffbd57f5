"""What a report names can be listed, called and turned off, and options are declared alike."""

import inspect
import json
from dataclasses import fields

import numpy as np
import pytest
from typer.testing import CliRunner

import tensorkiln
from tensorkiln import passes
from tensorkiln.cli import app
from tensorkiln.graph import interpret, verify
from tensorkiln.pipeline.options import Options
from tensorkiln.workbench.demo_model import demo_inputs, demo_model
from tests.kernels.test_windows import conv
from tests.support import Net, assert_close, normal, onnx_runtime

NAMES = [*passes.ALL, *(rule.name for rule in passes.RULES)]


def mixed():
    """A network in which rules of every pass fire."""
    net = Net()
    x = net.Relu(net.Mul(net.input(normal(1, 32, 12, 12)), np.abs(normal(32, 1, 1))))
    y = net.Mul(net.Add(conv(net, x, 32, 32, (3, 3), pads=[1] * 4), normal(32, 1, 1)), 0.3)
    branches = [net.Relu(conv(net, y, 32, n, (1, 1))) for n in (8, 16)]
    joined = net.Concat(*branches, net.Tanh(conv(net, y, 32, 8, (2, 2), pads=[1, 1, 0, 0])), axis=1)
    scale, zero = np.float32(0.1), np.int8(0)
    data, weights = net.input(np.int8([[[5, 6]]])), np.int8([[1, 2], [3, 4]])
    product = net.MatMul(*(net.DequantizeLinear(each, scale, zero) for each in (data, weights)))
    return net, net.model(net.Reshape(joined, [1, 32, 144]), product)


def fired(proto, **options):
    return tensorkiln.compile(proto, library="source", **options).report.rules.keys()


def test_whatever_fires_is_listed_and_can_be_turned_off():
    net, proto = mixed()
    listing = json.loads(CliRunner().invoke(app, ["passes", "--json"]).output)
    names = fired(proto, target="x86-64-v3")
    assert names >= {
        "multiply_before_dequantising",
        "transpose_after_op",
        "fold_scale_backward",
        "shared_right_operand_is_dense",
        "combine_parallel_conv",
        "multiply_at_points",
        "concat_in_place",
    }
    assert names <= {*listing["passes"], *listing["rules"]}
    for name in names:
        assert name not in fired(proto, target="x86-64-v3", disable=[name])
    plain = tensorkiln.compile(proto, disable=[rule.name for rule in passes.RULES])
    assert plain.report.rules.keys() <= passes.OPTIONAL.keys()
    assert_close(plain.run(net.feeds).values(), onnx_runtime(proto, net.feeds))


@pytest.mark.parametrize("name", [name for name in NAMES if name != "remove_reshapes"])
def test_each_takes_any_graph_and_keeps_its_meaning(name):
    net, proto = mixed()
    for model, feeds in ((proto, net.feeds), (demo_model(), demo_inputs())):
        verify(graph := getattr(passes, name)(tensorkiln.from_onnx(model)))
        assert_close(interpret(graph, [*feeds.values()]), onnx_runtime(model, feeds), 1e-4)


def test_no_two_have_one_name():
    rules = {id(rule): rule.name for each in passes.ALL.values() for rule in each.rules}
    assert len({*passes.ALL, *rules.values()}) == len(passes.ALL) + len(rules)


def test_the_signature_of_compile_is_the_record_of_options():
    _, *keywords = inspect.signature(tensorkiln.compile).parameters.values()
    assert {x.name: x.default for x in keywords} == {x.name: x.default for x in fields(Options)}
