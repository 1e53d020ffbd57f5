import numpy as np
import pytest
from onnx import helper

import tensorkiln
from tensorkiln import ops, passes
from tensorkiln.graph import interpret
from tests.support import Net, assert_close, calls, normal, under_every_executor

YES, NO, ENDLESS = np.array(True), np.array(False), 2**63 - 1


def check(net, outputs, cases):
    """Each case is inputs and results. The interpreter has to agree too."""
    proto = net.model(*outputs)
    call, graph = under_every_executor(proto), tensorkiln.from_onnx(proto)
    for inputs, expected in cases:
        assert_close(call(*inputs), expected)
        assert_close(interpret(graph, list(map(np.asarray, inputs))), expected)
    return call


def has_branch(graph):
    return any(isinstance(node.op, ops.Cond) for node in graph.all_nodes())


def test_nested_branches_capture_from_two_scopes_up():
    net, x, weight = Net(), normal(3, 4), normal(4, 4)
    outer, inner, stored = net.input(YES), net.input(YES), net.constant(weight)
    seen = net.Identity(net.Tanh(net.input(x)))

    def nested():
        return [net.branch(inner, lambda: [net.Relu(net.MatMul(seen, stored))], lambda: [seen])]

    y = net.Add(
        net.branch(outer, nested, lambda: [net.Reshape(net.Reshape("x2", [12]), [3, 4])]), seen
    )
    net.nodes.reverse()
    t = np.tanh(x)
    check(
        net,
        [y],
        [
            ((NO, NO, x), [x + t]),
            ((YES, NO, x), [2 * t]),
            ((YES, YES, x), [np.maximum(t @ weight, 0) + t]),
        ],
    )
    assert ["dense", "max"] in calls(tensorkiln.compile(net.model(y)))


def test_branches_may_differ_in_size():
    net, x = Net(), np.float32([3, -1, 2])
    flag, given = net.input(YES), net.input(x, shape=["n"])
    y = net.branch(
        flag,
        lambda: [net.Concat(given, given, axis=0)],
        lambda: [net.Compress(given, net.Greater(given, 0.0))],
    )
    check(
        net,
        [net.Neg(y)],
        [((YES, x), [-np.tile(x, 2)]), ((NO, x), [[-3.0, -2]]), ((NO, -np.abs(x)), [x[:0]])],
    )
    graph = passes.dynamic_to_static(
        tensorkiln.from_onnx(net.model(y)).freeze({"x0": True}).specialize(dims={"n": 3})
    )
    assert graph.is_static and not has_branch(graph) and graph.outputs[0].shape == (6,)


def test_a_branch_that_shapes_decide_may_differ_in_rank():
    net, weight = Net(), normal(8, 5)
    x = net.input(normal(2, 1, 8), shape=["n", "m", 8])
    is_one = net.Equal(net.Gather(net.Shape(x), np.int64(1)), 1)
    proto = net.model(
        net.MatMul(net.branch(is_one, lambda: [net.Squeeze(x, [1])], lambda: [x]), weight)
    )
    assert not has_branch(tensorkiln.from_onnx(proto, dims={"m": 1}))
    assert_close(
        tensorkiln.compile(proto, dims={"m": 1})(normal(2, 1, 8)).values(),
        [normal(2, 1, 8)[:, 0] @ weight],
    )
    assert tensorkiln.from_onnx(proto, dims={"m": (2, 9)}).outputs[0].rank == 3
    with pytest.raises(tensorkiln.Error, match=r"rank must be known .* `dims`"):
        tensorkiln.from_onnx(proto)


@pytest.mark.parametrize("options", [{}, {"dims": {"n": 5}}])
def test_a_branch_that_does_not_fit_fails_only_when_taken(options):
    net = Net()
    flag, x = net.input(YES), net.input(normal(5), shape=["n"])
    proto = net.model(
        net.branch(flag, lambda: [net.Add(net.Reshape(x, [4]), 1.0)], lambda: [net.Neg(x)])
    )
    for source in (proto, tensorkiln.from_onnx(proto)):
        call = under_every_executor(source, **options)
        with pytest.raises(tensorkiln.Error, match=r"Reshape node .* cannot reshape"):
            call(YES, normal(5))
        assert_close(call(NO, normal(5)), [-normal(5)])


def test_a_loop_scans_its_old_state_and_its_counter():
    net = Net()
    body = net.subgraph(3, lambda trip, going, s: [going, net.Add(s, 1), s, trip])
    outputs = net.Loop(net.input(3), None, net.input(0), body=body, results=3)
    check(
        net, outputs, [((n, 0), [max(n, 0), np.arange(n), np.arange(n)]) for n in (3, 0, -2, 1000)]
    )


@pytest.mark.parametrize("limit", [None, 100, 2**31 - 1])
def test_a_loop_without_a_first_condition_stops_when_its_body_says_so(limit):
    net = Net()
    body = net.subgraph(3, lambda _, going, s: [net.Less(s := net.Add(s, 1), 5), s, s])
    outputs = net.Loop(limit, None, net.input(0), body=body, results=2)
    check(net, outputs, [((0,), [5, np.arange(1, 6)]), ((9,), [10, [10]])])


def test_a_counted_loop_stays_static():
    net = Net()
    body = net.subgraph(3, lambda _, going, s: [going, net.Add(s, 1)])
    assert tensorkiln.from_onnx(net.model(net.Loop(3, None, net.input(0), body=body))).is_static


def test_what_a_loop_hands_on_unchanged_stays_known():
    net, x = Net(), normal(2, 3)
    body = net.subgraph(
        4, lambda _, going, axes, s: [going, axes, net.Sub(s, net.ReduceMax(s, axes)), s]
    )
    outputs = net.Loop(net.input(2), YES, [1], net.input(x), body=body, results=3)
    lowered = x - x.max(1, keepdims=True)
    check(net, outputs, [((2, x), [[1], lowered, np.stack([x, lowered])])])


def test_a_body_that_declares_its_counter_a_vector_gets_one():
    net = Net()
    body = net.subgraph(2, lambda trip, going: [going, trip])
    body.input[0].CopyFrom(helper.make_tensor_value_info(body.input[0].name, 7, [1]))
    check(net, [net.Loop(net.input(3), YES, body=body)], [((3,), [[[0], [1], [2]]])])


def test_a_loop_is_swept_once_its_trip_count_is_frozen():
    net = Net()
    body = net.subgraph(3, lambda _, going, s: [going, net.Add(s, s)])
    graph = tensorkiln.from_onnx(net.model(net.Loop(net.input(3), None, net.input(1), body=body)))
    frozen = passes.dynamic_to_static(graph.freeze({"x0": 3}))
    assert frozen.is_static and interpret(frozen, [np.array(1)]) == [8]


def test_a_loop_swaps_its_state():
    net, (a, b) = Net(), (normal(9), normal(9, seed=1))
    body = net.subgraph(4, lambda trip, going, a, b: [going, b, a])
    outputs = net.Loop(net.input(1), YES, net.input(a), net.input(b), body=body, results=2)
    check(net, outputs, [((1, a, b), [b, a]), ((4, a, b), [a, b])])


def test_a_condition_ends_an_endless_loop_whose_state_grows():
    net = Net()
    limit, going = net.input(np.float32(3)), net.input(YES)

    def trip(number, _, history):
        doubled = net.Mul(net.Gather(history, [-1]), 2.0)
        return [
            net.Less(net.Squeeze(doubled, [0]), limit),
            net.Concat(history, doubled, axis=0),
            doubled,
        ]

    outputs = net.Loop(ENDLESS, going, np.float32([1]), body=net.subgraph(3, trip), results=2)
    powers = np.float32(2) ** np.arange(101, dtype="f")
    cases = [((powers[n], YES), [powers[: n + 1], powers[1 : n + 1, None]]) for n in (1, 3, 100)]
    check(net, outputs, [*cases, ((powers[3], NO), [powers[:1], powers[:0, None]])])


def test_loops_and_branches_nest_and_keep_what_they_capture():
    net, x, weight = Net(), normal(5, 6), normal(6, 6) / 3
    kept = net.MatMul(net.input(x, shape=["n", 6]), weight)

    def outer(number, going, state):
        inner = net.subgraph(
            3, lambda _, going, s: [going, net.Tanh(net.Add(net.MatMul(s, weight), kept))]
        )
        is_odd = net.Cast(net.Mod(number, 2), to=9)
        return [
            going,
            net.branch(
                is_odd,
                lambda: [net.Loop(number, None, state, body=inner)],
                lambda: [net.Add(state, kept)],
            ),
        ]

    expected = x
    for number in range(5):
        for _ in range(number if number % 2 else 0):
            expected = np.tanh(expected @ weight + x @ weight)
        expected = expected if number % 2 else expected + x @ weight
    y = net.Loop(5, None, "x0", body=net.subgraph(3, outer))
    check(net, [y], [((x,), [expected]), ((x[:1],), [expected[:1]])])


def test_a_stacked_result_has_to_keep_its_shape():
    net = Net()
    size = net.input([2])
    body = net.subgraph(
        2, lambda trip, going: [going, net.ConstantOfShape(net.Add(size, net.Div(trip, 3)))]
    )
    call = check(net, [net.Loop(net.input(3), None, body=body)], [(([2], 3), [np.zeros((3, 2))])])
    with pytest.raises(tensorkiln.Error, match="changes its shape"):
        call([2], 4)


def test_scan_along_any_axis_in_either_direction():
    net = Net()
    body = net.subgraph(3, lambda total, a, b: [total := net.Add(total, net.Mul(a, b)), total])
    operands = (
        net.input(normal(3)),
        net.input(normal(3, 4), shape=[3, "t"]),
        net.input(normal(4, 3), shape=["u", 3]),
    )
    layout = {"scan_input_axes": [1, 0], "scan_input_directions": [0, 1], "scan_output_axes": [-1]}
    outputs = net.Scan(*operands, body=body, num_scan_inputs=2, results=2, **layout)
    start, a, b = normal(3), normal(3, 4), normal(4, 3)
    sums = start[:, None] + (a * b[::-1].T).cumsum(1)
    call = check(
        net,
        outputs,
        [((start, a, b), [sums[:, -1], sums]), ((start, a[:, :0], b[:0]), [start, a[:, :0]])],
    )
    with pytest.raises(tensorkiln.Error, match="differ in length"):
        call(start, a, b[:3])


@pytest.mark.thorough
def test_a_recurrent_layer_takes_any_length_and_is_static_at_a_fixed_one():
    net = Net()
    x = net.input(normal(5, 2, 3), shape=["t", "b", 3])
    outputs = net.LSTM(
        x, normal(2, 16, 3), normal(2, 16, 4), hidden_size=4, direction="bidirectional", results=3
    )
    net.check(*outputs)
    call = under_every_executor(net.model(*outputs), ("aot", "graph", "vm"), dims={"t": 5, "b": 2})
    assert_close(call(normal(5, 2, 3)), net.run(*outputs))
