import numpy as np
import pytest

import tensorkiln
from tensorkiln.workbench.demo_model import demo_inputs, demo_model
from tests.random_graphs import RandomGraph
from tests.support import RUNNABLE, Net, assert_close, calls, normal, onnx_runtime, run, sparingly


@pytest.mark.parametrize("seed", sparingly(range(30), lambda seed: seed < 4))
def test_random_graphs_match_numpy(seed):
    case = RandomGraph(seed)
    if seed % 3:
        case.net.make_symbolic(shared=seed % 3 == 1)
    results = case.net.run(*case.outputs, target=RUNNABLE[seed % len(RUNNABLE)])
    for ours, expected in zip(results, case.expected, strict=True):
        np.testing.assert_allclose(ours, expected, 1e-3, 1e-3)


def test_a_transformer_layer_is_seven_calls_and_none_only_moves_data():
    model = tensorkiln.compile(demo_model(), dims={"batch": 1})
    assert_close(run(model, demo_inputs()), onnx_runtime(demo_model(), demo_inputs()))
    assert len(calls(model)) == 2 + 2 * 7 and all(calls(model))
    assert sum(ops.count("batch_matmul") == 2 for ops in calls(model)) == 2
    assert len({kernel.name for kernel in model.report.kernels}) == 8


def test_any_pointwise_work_and_a_transpose_become_an_epilogue():
    net = Net()
    y = net.Add(net.MatMul(net.input(normal(2, 7, 16)), normal(16, 40)), normal(40))
    y = net.Transpose(net.Reshape(net.Mul(y, net.Sigmoid(y)), [2, 7, 5, 8]), perm=[0, 2, 1, 3])
    assert len(calls(net.check(net.Add(y, net.input(normal(5, 1, 8)))))) == 1


@pytest.mark.parametrize(
    ("axes", "keepdims", "scale", "power", "kernels"),
    [
        ([-1], 1, (4,), 2, 1),
        ([0], 1, (4,), 2, None),
        ([-1], 0, (4,), 2, None),
        ([-1], 1, (4, 1), 4, 1),
    ],
)
def test_a_spelt_out_norm_and_its_lookalikes_mean_what_they_say(
    axes, keepdims, scale, power, kernels
):
    net = Net()
    x = net.input(normal(4, 4))
    centred = net.Sub(x, net.ReduceMean(x, axes, keepdims=keepdims))
    spread = net.ReduceMean(net.Pow(centred, float(power)), axes, keepdims=keepdims)
    model = net.check(net.Mul(net.Div(centred, net.Sqrt(net.Add(spread, 1e-5))), normal(*scale)))
    assert kernels in (None, len(calls(model)))


def test_inner_values_that_are_outputs_survive():
    net = Net()
    product = net.MatMul(net.input(normal(5, 6)), normal(6, 7))
    biased = net.Add(product, normal(7))
    net.check(product, biased, net.Relu(biased), net.Softmax(biased))


def test_index_arithmetic_through_a_chain_of_views():
    net = Net()
    x = net.input(np.arange(80, dtype=np.float32).reshape(1, 5, 2, 2, 4))
    y = net.Reshape(net.Transpose(x, perm=[0, 1, 4, 2, 3]), [1, 10, 2, 2, 2])
    assert len(calls(net.check(net.Transpose(y, perm=[0, 1, 3, 4, 2]), tolerance=0))) == 1


def test_long_chains_are_cut_into_kernels_of_bounded_size():
    net = Net()
    x = net.input(normal(6, 6))
    for _ in range(600):
        x = net.Sub(0.25, x)
    for _ in range(30):
        x = net.Mul(net.Add(x, net.Transpose(x)), 0.5)
    assert max(len(kernel.ops) for kernel in net.check(x).report.kernels) < 200


def test_the_memory_of_attention_is_linear_in_its_length():
    def workspace(length):
        net = Net()
        q, k, v = (net.input(normal(2, length, 16, seed=seed)) for seed in range(3))
        weights = net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1])))
        return net.check(net.MatMul(weights, v)).report.workspace_bytes

    assert workspace(1024) < 4.5 * workspace(256)
