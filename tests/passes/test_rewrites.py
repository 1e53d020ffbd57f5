import numpy as np
import pytest

import tensorkiln
from tensorkiln import ops, passes
from tensorkiln.graph import interpret, verify
from tensorkiln.symbolic import symbol
from tests.random_graphs import RandomGraph
from tests.support import Net, calls, normal

PASSES = [each for each in passes.ALL.values() if each is not passes.remove_reshapes]


def names(graph):
    return [node.op.name for node in graph.nodes if node.operands]


def simplified(net, *outputs):
    return passes.simplify(tensorkiln.from_onnx(net.model(*outputs)))


@pytest.mark.parametrize("seed", range(1000, 1060))
def test_every_pass_keeps_the_meaning(seed):
    case = RandomGraph(seed)
    graph = tensorkiln.from_onnx(case.net.model(*case.outputs))
    for each in (lambda graph: graph, *PASSES):
        graph = each(graph)
        verify(graph)
        for ours, expected in zip(interpret(graph, [*case.net.feeds.values()]), case.expected):
            np.testing.assert_allclose(ours, expected, 1e-3, 1e-3)


def test_views_that_cancel_disappear():
    net = Net()
    x = net.Transpose(net.Transpose(net.input(normal(2, 3, 4)), perm=[1, 2, 0]), perm=[2, 0, 1])
    y = net.Relu(net.Reshape(net.Reshape(net.Mul(x, 1.0), [6, 4]), [2, 3, 4]))
    assert names(simplified(net, y)) == ["broadcast", "max"]


def test_work_is_done_before_broadcasting():
    net = Net()
    y = net.Exp(net.Expand(net.input(normal(3, 1)), [5, 3, 4]))
    (exp,) = [node for node in simplified(net, y).nodes if node.op.name == "exp"]
    assert exp.results[0].type.size == 3


def test_a_chain_of_casts_keeps_its_losses():
    net = Net()
    truth = net.Cast(net.Cast(net.input(np.float32([-0.3, 0.9, 1.5])), to=6), to=9)
    wrapped = net.Cast(net.Cast(net.input(np.int32([-1])), to=2), to=6)
    assert [x.tolist() for x in net.run(truth, wrapped)] == [[False, False, True], [255]]


def test_a_neutral_operand_still_broadcasts():
    net = Net()
    net.check(
        net.Mul(net.input(normal(4, 1)), np.ones((4, 8), np.float32)),
        net.Mul("x0", np.float32([[[1]]])),
    )


def test_division_stays_exact_unless_the_reciprocal_is():
    net = Net()
    x = np.arange(0, 3000, 3, dtype=np.float32) * 7
    thirds, quarters = net.run(net.Div(net.input(x), 21.0), net.Div("x0", 4.0))
    assert np.array_equal(thirds, x / np.float32(21)) and np.array_equal(quarters, x / 4)


def test_equal_nodes_are_merged_and_dead_ones_dropped():
    net = Net()
    x = net.input(normal(4))
    net.Sin(x)
    graph = passes.merge_common_subexpressions(simplified(net, net.Sub(net.Exp(x), net.Exp(x))))
    assert names(graph) == ["exp", "sub"]


def test_constants_that_only_compare_equal_are_not_merged():
    net = Net()
    x = net.input(np.float32([1]))
    assert [y.item() for y in net.run(net.Div(x, 0.0), net.Div(x, -0.0))] == [np.inf, -np.inf]


def test_folding_does_not_blow_a_constant_up():
    net = Net()
    big = net.Add(net.ConstantOfShape([2048, 2048]), np.arange(2048, dtype=np.float32))
    model = net.check(net.ReduceMax(net.Add(big, net.input(np.float32(2)))))
    assert model.report.weight_bytes + model.report.workspace_bytes < 20_000


def test_constant_work_is_folded():
    net = Net()
    weight = net.Transpose(net.Tanh(normal(70, 90)))
    assert calls(net.check(net.MatMul(net.input(normal(3, 90)), weight))) == [["dense"]]


@pytest.mark.parametrize("constant", [True, False])
def test_matmul_by_one_matrix_is_one_dense_over_symbolic_rows(constant):
    net = Net()
    left = net.input(normal(2, 3, 8), shape=["b", "m", 8 if constant else "k"])
    right = normal(8, 5) if constant else net.input(normal(8, 5), shape=["k", "n"])
    graph = passes.matmul_to_dense(simplified(net, net.MatMul(left, right)))
    assert names(graph) == ["reshape", "dense", "reshape"]
    (dense,) = [node for node in graph.nodes if isinstance(node.op, ops.Dense)]
    assert dense.results[0].shape[0] == symbol("b") * symbol("m")


def test_a_matrix_for_each_batch_is_not_dense():
    net = Net()
    assert calls(net.check(net.MatMul(net.input(normal(2, 3, 8)), normal(2, 8, 5)))) == [
        ["batch_matmul"]
    ]


def test_the_build_does_not_repair_a_graph_that_is_not_static():
    """Shape arithmetic that a frontend leaves behind stays visible after every pass."""
    net = Net()
    size = net.ReduceProd(net.Shape(net.input(normal(2, 3), shape=["n", 3])))
    graph = tensorkiln.from_onnx(net.model(size)).specialize(dims={"n": 2})
    assert isinstance(passes.simplify(passes.fold_constants(graph)).outputs[0].op, ops.Dims)
    assert ops.literal(passes.dynamic_to_static(graph).outputs[0]) == 6
