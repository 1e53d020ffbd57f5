"""What a loop's trips need not repeat is done once, and the results stay the same."""

import numpy as np
import pytest

import tensorkiln
from tensorkiln.pipeline.build import Build
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.stages import Stages
from tensorkiln.program.steps import Call, Copy, Repeat
from tests.support import Net, assert_close, normal, under_every_executor

pytestmark = pytest.mark.thorough


def checked_trip(net, outputs, expected):
    """The steps of the loop's body."""
    proto, options = net.model(*outputs), Options()
    assert_close(under_every_executor(proto)(*net.feeds.values()), expected)
    program = Build(proto, options, options.devices()[0], Stages()).program
    return next(step.body for step in program.steps if isinstance(step, Repeat))


def test_weights_that_are_handed_on_or_computed_are_packed_once():
    net, (a, b), items = Net(), normal(2, 40, 40) / 9, normal(5, 3, 40)
    given, expected = net.input(b), normal(3, 40)

    def step(weights, state, item):
        both = net.Add(net.MatMul(state, weights), net.MatMul(item, net.Tanh(given)))
        return [net.Reshape(weights, [40, 40]), net.Tanh(both)]

    start = a, net.input(expected), net.input(items)
    results = net.Scan(*start, body=net.subgraph(3, step), num_scan_inputs=1, results=2)
    for item in items:
        expected = np.tanh(expected @ a + item @ np.tanh(b))
    written = (x.nbytes for each in checked_trip(net, results, [a, expected]) for x in each.writes)
    assert max(written) == expected.nbytes


def test_a_bad_index_is_an_error_only_if_a_trip_reads_it():
    net = Net()
    trips, index, table = map(net.input, (np.int64(0), np.int64(0), normal(4, 8)))
    body = net.subgraph(3, lambda _, going, x: [going, net.Add(x, net.Gather(table, index))])
    model = tensorkiln.compile(net.model(net.Loop(trips, None, np.zeros(8, "f"), body=body)))
    assert_close(model(3, 1, normal(4, 8)).values(), [3 * normal(4, 8)[1]])
    assert_close(model(0, 9, normal(4, 8)).values(), [np.zeros(8, "f")])
    with pytest.raises(tensorkiln.Error, match="an index is outside"):
        model(1, 9, normal(4, 8))


def test_a_scatter_and_an_append_copy_nothing_that_was_there():
    net, row, table, rows = Net(), normal(1, 64), normal(9, 64), normal(2, 64)

    def step(number, going, table, rows):
        new = net.Mul(net.input(row), net.Cast(number, to=1))
        written = net.ScatterND(table, net.Reshape(number, [1, 1]), new)
        return [going, written, net.Concat(rows, new, axis=0)]

    start = net.input(np.int64(7)), None, net.input(table), net.input(rows)
    results, added = net.Loop(*start, body=net.subgraph(4, step), results=2), row * np.c_[:7]
    steps = checked_trip(net, results, [np.r_[added, table[7:]], np.r_[rows, added]])
    (scatter,) = (x for x in steps if isinstance(x, Call) and "scatter" in x.ops)
    assert scatter.outputs[0] in scatter.inputs
    assert [x.nbytes for x in steps if isinstance(x, Copy)] == [row.nbytes]


def test_a_carried_value_is_not_replaced_while_it_is_still_needed():
    net, (a, b), stacked = Net(), normal(2, 9, 9), []

    def step(_, going, a, b):
        return [going, net.Add(a, b), net.Transpose(b), net.Neg(a)]

    start = net.input(np.int64(5)), None, net.input(a), net.input(b)
    for _ in range(5):
        a, b, stacked = a + b, b.T, [*stacked, -a]
    checked_trip(net, net.Loop(*start, body=net.subgraph(4, step), results=3), [a, b, stacked])


def test_nested_loops_are_not_built_again_for_each_level_around_them():
    """Building each twice, to learn what grows, would take a million turns."""
    net = Net()
    trips = net.input(np.int64(1))

    def level(depth, x):
        if not depth:
            return net.Concat(x, net.Neg(x), axis=0)
        body = net.subgraph(3, lambda _, going, held: [going, level(depth - 1, held)])
        return net.Loop(trips, None, x, body=body)

    assert_close(net.run(level(20, net.input(normal(3)))), [np.r_[normal(3), -normal(3)]])


def test_nor_are_nested_loops_that_carry_a_sequence():
    net = Net()
    trips, x = net.input(np.int64(1)), net.input(normal(3))

    def level(depth, items):
        if not depth:
            return net.SequenceInsert(items, net.Neg(x))
        body = net.subgraph(3, lambda _, going, held: [going, level(depth - 1, held)])
        return net.Loop(trips, None, items, body=body)

    joined = net.ConcatFromSequence(level(20, net.SequenceConstruct(x)), axis=0)
    assert_close(net.run(joined), [np.r_[normal(3), -normal(3)]])
