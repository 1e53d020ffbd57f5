from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorkiln import memory
from tensorkiln.base.dtypes import UINT8
from tensorkiln.codegen.loop import Builder
from tensorkiln.memory.checker import PlanFault
from tensorkiln.program import Buffer, Call, Program
from tests.support import Net, calls, normal

CALL = Call(name="k", kernel=Builder().finish([], []), inputs=(), outputs=(), source=None)


def program_of(steps):
    """A step is a size in cache lines, the steps that it reads, and whether it may overwrite."""
    buffers, made = [], []
    for lines, reads, in_place in steps:
        inputs = tuple(buffers[at % len(buffers)] for at in reads if buffers)
        buffers.append(Buffer(f"t{len(buffers)}", UINT8, (64 * lines,)))
        spare = {at for at, x in enumerate(inputs) if in_place and x.shape == buffers[-1].shape}
        made.append(
            replace(CALL, inputs=inputs, outputs=(buffers[-1],), overwritable=frozenset(spare))
        )
    return Program(name="p", inputs=(), outputs=(), steps=tuple(made))


def planned_lines(steps):
    program = memory.plan_memory(program_of(steps))
    memory.check_plan(program)
    return memory.footprint(program).workspace_bytes // 64


@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.lists(st.integers(-3, 50), max_size=3), st.booleans()),
        max_size=80,
    )
)
def test_every_plan_passes_the_checker(steps):
    assert planned_lines(steps) <= sum(lines for lines, _, _ in steps)


def test_gaps_are_filled():
    assert (
        planned_lines([(4, [], False), (1, [0], False), (2, [1], False), (2, [1, 2], False)]) == 5
    )


def test_a_chain_that_may_work_in_place_needs_one_buffer():
    assert planned_lines([(3, [-1], True)] * 5) == 3
    assert planned_lines([(3, [-1], False)] * 5) == 6


@pytest.mark.parametrize(
    ("steps", "offsets", "message"),
    [
        ([(1, [], False), (1, [], False), (1, [0], False)], [0, 0, 64], "not there any more"),
        ([(1, [], False), (1, [0], False)], [0, 0], "over its input"),
        ([(2, [], False), (2, [0], True)], [0, 64], "over its input"),
        ([(1, [], False), (1, [0], True), (1, [0], False)], [0, 0, 64], "not there any more"),
    ],
)
def test_the_checker_finds_planted_faults(steps, offsets, message):
    program = program_of(steps)
    offsets = {call.outputs[0]: offset for call, offset in zip(program.calls, offsets)}
    with pytest.raises(PlanFault, match=message):
        memory.check_plan(replace(program, offsets=offsets, shared_bytes=256))


def test_a_view_keeps_its_storage_alive():
    net = Net()
    a = net.Relu(net.input(normal(4, 4)))
    twice = net.MatMul(net.MatMul(a, normal(4, 4, seed=1)), normal(4, 4, seed=2))
    net.check(net.Add(net.Reshape(twice, [16]), net.Reshape(a, [16])))


def test_a_transposed_read_is_not_overwritten():
    net = Net()
    a = net.MatMul(net.input(normal(24, 24)), normal(24, 24, seed=1))
    net.check(
        net.MatMul(net.Add(net.MatMul(a, normal(24, 24, seed=2)), a), net.Add(a, net.Transpose(a)))
    )


def test_reshapes_cost_no_call_and_no_memory_even_first_and_last():
    net = Net()
    y = net.MatMul(net.Reshape(net.input(normal(48)), [6, 8]), normal(8, 4))
    model = net.check(net.Reshape(y, [2, 12]), net.Softmax(y))
    assert len(calls(model)) == 2 and all(calls(model))
    assert model.report.workspace_bytes == model.report.live_peak_bytes < 512


def test_an_input_or_a_constant_as_an_output_is_copied():
    net, x = Net(), normal(2, 3)
    net.input(x)
    results = net.run("x0", net.Reshape("x0", [6]), net.constant(x + 1), net.Identity("x0"))
    assert [y.tobytes() for y in results] == [y.tobytes() for y in (x, x, x + 1, x)]
    assert not any(np.shares_memory(x, y) for y in results)
