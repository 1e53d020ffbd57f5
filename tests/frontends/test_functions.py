"""Functions of the model's, and operators of the user's."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorkiln
from tensorkiln.frontends.onnx import registry
from tests.support import Net, assert_close, normal

HEAD = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'


def with_functions(graph, *functions):
    bodies = "".join(f"\n{HEAD}\n{each}" for each in functions)
    head = '<ir_version: 10, opset_import: ["" : 17, "local" : 1]>'
    return onnx.parser.parse_model(f"{head} g (float[2] x) => (float[2] y) {{ {graph} }}{bodies}")


def test_attributes_pass_through_nested_calls_and_have_defaults():
    proto = with_functions(
        "t = local.outer <p = 1.0> (x) u = local.outer <p = 5.0> (t) y = local.outer(u)",
        "outer <p> (a) => (b) { b = local.inner <q: float = @p> (a) }",
        "inner <q: float = 100.0> (x, high) => (y) {"
        "t = Constant <value_float: float = @q> () u = Add(x, t) y = Clip(u, , high) }",
    )
    assert tensorkiln.compile(proto)([1, 2])["y"].tolist() == [107, 108]


def test_a_function_that_calls_itself_or_doubles_without_end_is_refused():
    with pytest.raises(tensorkiln.Error, match="function 'f' calls itself"):
        tensorkiln.compile(with_functions("y = local.f(x)", "f (a) => (b) { b = local.f(a) }"))
    doubling = [
        f"f{n} (a) => (c) {{ b = local.f{n + 1}(a) c = local.f{n + 1}(b) }}" for n in range(30)
    ]
    with pytest.raises(tensorkiln.Error, match="over 2,000,000 nodes"):
        tensorkiln.compile(
            with_functions("y = local.f0(x)", *doubling, "f30 (a) => (b) { b = Neg(a) }")
        )


@pytest.fixture
def own_registry():
    tensorkiln.from_onnx  # noqa: B018 (registers the built-in operators)
    before = {name: list(each) for name, each in registry.CONVERTERS.items()}
    yield
    registry.CONVERTERS.clear()
    registry.CONVERTERS.update(before)


def test_the_example_of_an_operator_runs(own_registry, capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples/own_operator.py", run_name="__main__")
    x = np.float32([0, 1, 2])
    printed = np.array(capsys.readouterr().out.strip("[]\n").split(), float)
    assert_close([printed], [x + np.sin(2 * x) ** 2 / 2])


def test_an_operator_of_the_users_has_its_signature_as_its_schema(own_registry):
    @tensorkiln.onnx_operator("Ends", domain="com.example")
    def ends(op, x, shift=None, *, count: int):
        top, places = op.TopK(op.Add(x, 1 if shift is None else shift), [count], outputs=2)
        return op.Gelu(top, domain="com.microsoft"), places

    net = Net()
    x = net.input(np.float32([[9, 7, 8]]))
    assert_close(
        net.run(*net.Ends(x, count=2, domain="com.example", results=2)),
        [[[10.0, 9]], np.int64([[0, 2]])],
    )
    for attributes, message in [
        ({}, "'count' is missing"),
        ({"count": 1.5}, "attribute 'count' of com.example.Ends"),
        ({"count": 1, "other": 1}, "attribute 'other'"),
        ({"count": 4}, "Ends node .*k does not fit"),
    ]:
        with pytest.raises(tensorkiln.Error, match=message):
            net.run(net.Ends(x, domain="com.example", **attributes))


def test_the_backend_builds_again_for_each_axis_but_not_for_data():
    net = Net()
    prepared = tensorkiln.onnx_backend.prepare(
        net.model(net.ReduceSum(net.input(normal(2, 3)), net.input(np.int64([0]))))
    )
    for axis in (0, 1):
        assert_close(
            prepared.run([normal(2, 3), np.int64([axis])]), [normal(2, 3).sum(axis, keepdims=True)]
        )
    assert prepared.fixed == ["x1"]
    node = onnx.helper.make_node("Neg", ["x"], ["y"])
    assert tensorkiln.onnx_backend.run_node(node, [np.int8([3])])["y"].tolist() == [-3]
    assert not tensorkiln.onnx_backend.supports_device("CUDA")
