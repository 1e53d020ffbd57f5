"""The memory goal, pools and planners, through the public options."""

from dataclasses import replace

import numpy as np
import pytest

import tensorkiln
from tensorkiln import memory
from tensorkiln.memory import PlanFault, check_plan
from tests.kernels.test_windows import conv
from tests.random_cnns import RandomCnn
from tests.support import Net, assert_close, normal, onnx_runtime, run, sparingly

TENSOR = 4 * 24 * 24 * 8


def checked(net, *outputs, **options):
    proto = net.model(*outputs)
    model = tensorkiln.compile(proto, **options)
    before = [array.copy() for array in net.feeds.values()]
    assert_close(run(model, net.feeds), onnx_runtime(proto, net.feeds), 1e-4)
    assert_close(net.feeds.values(), before, 0)
    return model.report


def chain(**options):
    net = Net()
    x = net.Transpose(net.input(normal(1, 24, 24, 8)), perm=[0, 3, 1, 2])
    for group in (1, 8, 1):
        x = net.Relu(conv(net, x, 8, 8, (3, 3), group, pads=[1] * 4))
    return checked(net, net.Transpose(x, perm=[0, 2, 3, 1]), **options)


@pytest.mark.parametrize("seed", sparingly(range(200, 216), lambda seed: seed < 202))
def test_random_networks_match_with_the_memory_goal(seed):
    case = RandomCnn(seed, symbolic=seed % 4 == 0)
    options = {"target": ["native", "generic"][seed % 2], "io_in_workspace": seed % 4 > 1}
    checked(case.net, *case.outputs, goal="memory", **options)


@pytest.mark.parametrize("executor", ["aot", "graph", "vm"])
def test_layers_overwrite_the_lines_that_they_have_finished_with(executor):
    report = chain(goal="memory", io_in_workspace=True, executor=executor)
    if executor != "vm":
        assert report.live_peak_bytes == 2 * TENSOR
        assert report.workspace_bytes == TENSOR + 3 * (24 + 2) * 8 * 4


def test_the_checker_notices_a_lead_that_is_too_short(monkeypatch):
    def shifted(program):
        highest = next(x for x in program.calls[0].inputs if x.origin)
        check_plan(
            replace(program, offsets={**program.offsets, highest: program.offsets[highest] - 8})
        )

    monkeypatch.setattr(memory, "check_plan", shifted)
    with pytest.raises(PlanFault, match="written over its input"):
        chain(goal="memory", io_in_workspace=True)


def test_operators_are_reordered():
    net = Net()
    x = net.input(normal(8, 4))
    wide = [net.MatMul(x, normal(4, 500, seed=seed)) for seed in range(3)]
    totals = [net.MatMul(each, normal(500, 2)) for each in wide]
    last = [net.MatMul(net.Tanh(each), normal(500, 3)) for each in wide]
    reports = [
        checked(net, *totals, *last, goal=goal, target="generic") for goal in ("speed", "memory")
    ]
    assert reports[1].workspace_bytes <= 2 * 16_000 < 3 * 16_000 <= reports[0].workspace_bytes


def test_no_planner_beats_hill_climbing():
    sizes = [
        chain(goal="memory", io_in_workspace=True, planner=x).workspace_bytes
        for x in ("hill_climb", "greedy_by_size", "greedy_by_conflicts")
    ]
    assert sizes[0] == min(sizes) and max(sizes) <= 2 * TENSOR + 4096


def test_a_planner_of_the_user_is_followed_and_checked():
    def side_by_side(pieces):
        return np.cumsum([0, *(piece.size for piece in pieces)])[:-1].tolist()

    assert (
        chain(goal="memory", io_in_workspace=True, planner=side_by_side).workspace_bytes
        == 4 * TENSOR
    )
    with pytest.raises(tensorkiln.Error, match="plan is unsound"):
        chain(planner=lambda pieces: [0] * len(pieces))


@pytest.mark.parametrize("options", [{}, {"target": "cortex-m4"}, {"executor": "graph"}], ids=str)
def test_pools_are_filled_in_order(options):
    pools = [
        {"name": "fast", "size": TENSOR + 100, "alignment": 64},
        {"name": "slow"},
        {"name": "near", "size": 3000, "constant": True},
        {"name": "far", "constant": True, "alignment": 256},
    ]
    report = chain(goal="memory", pools=pools, disable=["chain_layers"], **options)
    assert (report.pools["fast"], report.pools["slow"]) == (TENSOR, TENSOR)
    assert 2304 < report.pools["near"] <= 3000 and report.pools["far"] > 0


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (
            {
                "pools": [{"name": "sram", "size": 9000}],
                "goal": "memory",
                "disable": ["chain_layers"],
            },
            r"(?s)'sram' has 9000 bytes, but needs 19264.*needs most.*18432 bytes: f.*Relu node",
        ),
        ({"pools": [{"name": "rom", "size": 900, "constant": True}]}, "'rom' has 900 bytes"),
        ({"pools": [{"name": "a"}, {"name": "a"}]}, "same name"),
        ({"pools": [{"name": "a", "alignment": 24}]}, "power of two"),
        ({"pools": [{"name": "a", "section": '"x'}]}, "plain name"),
        ({"pools": [{"name": "A b"}]}, "C name"),
        ({"pools": [{"name": "a", "size": -1}]}, "number of bytes"),
        ({"pools": ["sram"]}, "is no pool"),
        ({"pools": [{"name": "a"}], "executor": "vm"}, "fixed size"),
        ({"planner": "best"}, "no planner"),
        ({"planner": lambda pieces: [-1] * len(pieces)}, "must return an offset"),
        ({"goal": "size"}, "no goal"),
        ({"rounding": "exact"}, "no rounding"),
    ],
)
def test_mistakes_are_explained(options, problem):
    with pytest.raises(tensorkiln.Error, match=problem):
        chain(**options)


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"io_in_workspace": True}, "needs fixed sizes"), ({"target": "cortex-m4"}, "has no heap")],
)
def test_open_sizes_are_refused_where_they_cannot_work(options, problem):
    net = Net()
    y = net.MatMul(net.MatMul(net.input(normal(3, 4), shape=["n", 4]), normal(4, 4)), normal(4, 4))
    with pytest.raises(tensorkiln.Error, match=problem):
        tensorkiln.compile(net.model(y), **options)


def test_outputs_in_the_workspace_may_be_inputs_constants_or_repeats():
    net = Net()
    x, _ = net.input(normal(2, 3)), net.input(normal(5))
    y = net.Neg(x)
    outputs = net.Identity(x), net.Identity(normal(4)), y, net.Reshape(y, [6]), net.Exp(y)
    checked(net, *outputs, io_in_workspace=True)
