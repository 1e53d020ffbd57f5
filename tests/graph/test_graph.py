import numpy as np
import pytest

import tensorkiln
from tensorkiln import Error, ops
from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.graph import (
    Graph,
    Input,
    Node,
    Rewriter,
    TensorType,
    apply,
    interpret,
    rule,
    verify,
)
from tensorkiln.symbolic import symbol


def tensor(name, *shape):
    return apply(Input(name, TensorType(FLOAT32, shape)))


def graph_of(inputs, output):
    return Graph(tuple(inputs), (output,), ("y",))


@rule(ops.Map)
def cancel_negations(value):
    match value:
        case tensorkiln.graph.Value(ops.Map("neg"), [tensorkiln.graph.Value(ops.Map("neg"), [x])]):
            return x


def test_a_graph_prints_one_typed_node_a_line():
    x = tensor("x", symbol("n"), 4)
    graph = graph_of([x], ops.transpose(ops.compute("mul", x, 0.5), (1, 0)))
    assert str(graph).splitlines() == [
        "graph model(%x: f32[n, 4]):",
        "  %0: f32[] = constant(0.5)",
        "  %1: f32[n, 4] = broadcast(%0)",
        "  %2: f32[n, 4] = mul(%x, %1)",
        "  %3: f32[4, n] = transpose(%2, order=(1, 0))",
        "  return y=%3",
    ]


def test_a_rewrite_infers_no_type_again_unless_one_changed(monkeypatch):
    x = tensor("x", 2, 3)
    graph = graph_of([x], ops.transpose(ops.compute("neg", ops.compute("neg", x)), (1, 0)))
    monkeypatch.setattr(ops.Transpose, "infer", lambda *_: pytest.fail("inferred again"))
    rewriter = Rewriter([cancel_negations])
    assert [node.op.name for node in rewriter.run(graph).nodes] == ["input", "transpose"]
    assert rewriter.log.fired == {"cancel_negations": 1}
    assert len(graph.nodes) == 4


def test_a_rule_may_not_change_a_type():
    x = tensor("x", 2, 3)
    forget = rule(ops.Transpose)(lambda value: value.operands[0])
    with pytest.raises(Error, match="turned"):
        Rewriter([forget]).run(graph_of([x], ops.transpose(x, (1, 0))))


def test_depth_is_not_limited_by_recursion():
    x = y = tensor("x", symbol("n"))
    for _ in range(5001):
        y = ops.compute("neg", y)
    graph = graph_of([x], y)
    assert len(Rewriter([cancel_negations]).run(graph).nodes) == 2
    assert interpret(graph, [np.float32([1, 2])])[0].tolist() == [-1, -2]


def test_the_verifier_finds_a_stale_type_and_a_stray_input():
    x = tensor("x", 2, 3)
    (stale,) = Node(ops.Transpose((1, 0)), [x], types=[x.type]).results
    with pytest.raises(AssertionError, match="holds types"):
        verify(graph_of([x], stale))
    with pytest.raises(AssertionError, match="not a declared input"):
        verify(graph_of([], x))


def test_specializing_gives_values_bounds_or_names():
    x = tensor("x", symbol("n"), symbol("m"))
    graph = graph_of([x], ops.reshape(x, [x.type.size]))
    assert graph.specialize(dims={"n": 3, "m": 5}).outputs[0].shape == (15,)
    assert graph.specialize({"x": ("k", 2)}).outputs[0].shape == (symbol("k") * 2,)
    assert graph.specialize(dims={"n": (1, 8), "m": 1}).outputs[0].shape == (symbol("n", 1, 8),)
    assert not graph.is_static


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"k": 1}}, "no dimension named 'k'. It has: 'n'"),
        ({"shapes": {"z": (1, 4)}}, "no input named 'z'"),
        ({"shapes": {"x": (1, 5)}}, "cannot become"),
        ({"shapes": {"x": (1,)}}, "cannot become"),
        ({"shapes": {"x": 4}}, "sequence of sizes"),
        ({"dims": {"n": -1}}, "whole number"),
        ({"dims": {"n": 1.5}}, "whole number"),
        ({"dims": {"n": (4, 2)}}, "lower one first"),
        ({"shapes": {"x": (2, 4)}, "dims": {"n": 3}}, "both 2 and 3"),
    ],
)
def test_sizes_that_make_no_sense_are_refused(options, message):
    x = tensor("x", symbol("n"), 4)
    with pytest.raises(tensorkiln.Error, match=message):
        graph_of([x], x).specialize(**options)


def test_bounds_that_a_graph_relies_on_survive_specializing():
    x, y = tensor("x", symbol("n", 1, 8)), tensor("y", symbol("m", 0, 5))
    graph = graph_of([x, y], ops.concat([x, y], 0))
    assert graph.specialize(dims={"n": (0, 4)}).inputs[0].shape == (symbol("n", 1, 4),)
    assert graph.specialize({"x": ["m"]}).outputs[0].shape == (2 * symbol("m", 1, 5),)
    for options in ({"dims": {"n": 0}}, {"dims": {"n": (9, 10)}}, {"shapes": {"x": [9]}}):
        with pytest.raises(tensorkiln.Error, match="'n' must be from 1 to 8"):
            graph.specialize(**options)
