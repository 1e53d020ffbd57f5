"""Each case runs twice: through generated code with its data as inputs, and through the folder."""

from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from tensorkiln.graph import interpret
from tensorkiln.tools import operator_list
from tests.frontends import common_cases, rare_cases, trap_cases
from tests.support import Net, assert_close, onnx_runtime

CASES = common_cases.CASES | rare_cases.CASES | trap_cases.CASES


def add_case(net, given, as_inputs):
    operator, operands, _, results, _, attributes = given
    is_data = lambda x: as_inputs and isinstance(x, np.ndarray | np.generic)  # noqa: E731
    operands = [net.input(x) if is_data(x) else x for x in operands]
    return net.node(operator, *operands, results=results or 1, **attributes)


def expected_results(given):
    if given[4] is not None:
        return [given[4]]
    net = Net(given[2])
    return onnx_runtime(net.model(*add_case(net, given, True)), net.feeds)


@pytest.mark.parametrize("family", CASES)
def test_in_generated_code(family):
    net = Net(CASES[family][0][2])
    outputs = [add_case(net, given, True) for given in CASES[family]]
    results = iter(net.run(*(name for names in outputs for name in names)))
    for given, names in zip(CASES[family], outputs):
        print(given[0], given[5])
        assert_close([next(results) for _ in names], expected_results(given))


@pytest.mark.parametrize(
    "given", [x for family in CASES.values() for x in family], ids=lambda x: x[0]
)
def test_in_the_constant_folder(given):
    net = Net(given[2])
    graph = tensorkiln.from_onnx(net.model(*add_case(net, given, False)))
    assert graph.is_static or any(node.op.regions for node in graph.nodes)
    assert_close(interpret(graph, []), expected_results(given))


@pytest.mark.parametrize(
    "given",
    [*CASES["sizes from data"], *CASES["selection"], *CASES["resizing"]],
    ids=lambda x: x[0],
)
def test_a_graph_becomes_static_once_its_operands_are_frozen(given):
    net = Net(given[2])
    graph = tensorkiln.from_onnx(net.model(*add_case(net, given, True)))
    assert_close(interpret(graph, [*net.feeds.values()]), expected_results(given))
    frozen = tensorkiln.passes.dynamic_to_static(graph.freeze(net.feeds))
    assert frozen.is_static
    assert_close(interpret(frozen, []), expected_results(given))


def test_the_manual_is_what_the_registry_gives():
    assert (
        Path(__file__).parents[2] / "docs/operators.md"
    ).read_text() == operator_list.page() + "\n"
