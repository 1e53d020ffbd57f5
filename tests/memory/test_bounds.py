"""Only the user's bounds size a plan."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import tensorkiln
from tests.support import Net, assert_close, compile_for, normal

HUGE = 10**9


def stored_twice(net, x):
    return net.CumSum(net.CumSum(x, 0), 0)


def sliced(net, x):
    return net.Slice(x, [0], [HUGE])


def clipped(net, x):
    return net.Add(net.ConstantOfShape(net.Clip(net.Shape(x), 0, HUGE)), 1.0)


def best(net, x):
    return net.TopK(x, net.Min(net.Shape(x, end=1), [HUGE]), axis=0, results=2)[0]


def counted(net, x):
    rows = net.Range(0, net.Min(net.Squeeze(net.Shape(x, end=1), [0]), HUGE), 1)
    return net.Gather(x, rows)


def stacked(net, x):
    body = net.subgraph(2, lambda trip, going: [going, net.Gather(x, trip)])
    for info, code in zip(body.input, (TensorProto.INT64, TensorProto.BOOL)):
        info.CopyFrom(helper.make_tensor_value_info(info.name, code, []))
    return net.Loop(net.Min(net.Shape(x, end=1), [HUGE]), np.array(True), body=body)


@pytest.mark.parametrize("write", [sliced, clipped, best, counted, stacked])
@pytest.mark.thorough
def test_a_huge_constant_is_no_bound(write):
    net = Net()
    y = stored_twice(net, write(net, net.input(normal(3, 1024), shape=["n", 1024])))
    assert net.check(y).report.workspace_bytes is None
    assert compile_for(net.model(y), dims={"n": (1, 8)}).report.workspace_bytes < 2**19


@pytest.mark.frameworks
def test_a_least_size_from_pytorch_is_no_upper_bound():
    torch = pytest.importorskip("torch")
    x, shapes = normal(5, 64), [{0: torch.export.Dim("n", min=3)}]
    module = torch.nn.Sequential(torch.nn.Softmax(0), torch.nn.Softmax(0))
    model = tensorkiln.compile(
        tensorkiln.from_torch(module, (torch.tensor(x),), dynamic_shapes=shapes)
    )
    assert_close(model(x).values(), [module(torch.tensor(x)).numpy()])
    with pytest.raises(tensorkiln.Error, match="n must be at least 3"):
        model(x[:2])


def test_a_reshape_to_what_is_left_needs_no_more_than_its_operand():
    net = Net()
    x = net.input(normal(4, 6, 8), shape=[4, "h", "w"])
    shape = net.Concat([-1], net.Div(net.Shape(x, start=1), 2), axis=0)
    model = net.check(stored_twice(net, net.Reshape(x, shape)), dims={"h": (2, 512), "w": (2, 512)})
    assert model.report.workspace_bytes <= 2 * 4 * 512 * 512 * 4


def test_a_limit_out_of_all_proportion_is_not_reserved():
    net, x = Net(), np.zeros(1 << 20, "f")
    x[[5, 77]] = [1, 2]
    found = net.Unsqueeze(net.Compress(net.input(x), net.Greater("x0", 0.0)), [1])
    model = net.check(stored_twice(net, net.Mul(found, normal(4096))))
    assert model.report.workspace_bytes is None
