"""Only what the chosen outputs need has to be supported."""

import ast
import re

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tensorkiln
from tensorkiln.graph import interpret
from tests.flatbuffers_support import Flat
from tests.support import assert_close, normal

X = normal(3)


def test_the_refusal_names_a_cut_that_compiles():
    flat = Flat()
    x = flat.input(X)
    given = [*flat.op("SIN", [x], [X]), *flat.op("NEG", [x], [X]), sparse := flat.constant(X)]
    flat.graph.tensors[sparse].sparsity = schema.SparsityParametersT()
    data = flat.finish(*flat.op("ABS", flat.op("CUSTOM", given, [X], custom="Boxes"), [X]))
    with pytest.raises(tensorkiln.Error, match="Boxes") as refusal:
        tensorkiln.compile(data)
    names = ast.literal_eval(re.search(r"outputs=(\[.*\])", str(refusal.value))[1])
    assert_close(tensorkiln.compile(data, outputs=names)(X).values(), [np.sin(X), -X])


def test_no_cut_is_advised_if_nothing_comes_before_the_operator():
    flat = Flat()
    data = flat.finish(*flat.op("CUSTOM", [flat.input(X)], [X], custom="Boxes"))
    with pytest.raises(tensorkiln.Error, match=r"without them\. Or supply"):
        tensorkiln.from_tflite(data)


def test_a_subgraph_matters_only_if_it_is_called():
    flat = Flat()
    inner = Flat(flat)
    inner.graph.outputs = inner.op("CUSTOM", [inner.input(X)], [X], custom="Boxes")
    (y,) = flat.op("NEG", [flat.input(X)], [X])
    assert_close(interpret(tensorkiln.from_tflite(flat.finish(y)), [X]), [-X])
    branches = {"thenSubgraphIndex": inner.number, "elseSubgraphIndex": inner.number}
    data = flat.finish(*flat.op("IF", [np.True_, y], [X], "If", **branches))
    with pytest.raises(tensorkiln.Error, match=r"Boxes.*outputs=\['t1'\]"):
        tensorkiln.from_tflite(data)
    assert_close(interpret(tensorkiln.from_tflite(data, outputs=["t1"]), [X]), [-X])


def test_a_cut_keeps_the_later_updates_of_a_variable_that_it_reads():
    flat = Flat()
    setup = Flat(flat)

    def handle(graph, name):
        (number,) = graph.op("VAR_HANDLE", [], [X], "VarHandle", sharedName=name)
        graph.graph.tensors[number].type = schema.TensorType.RESOURCE
        return number

    setup.op("ASSIGN_VARIABLE", [handle(setup, "total"), X], [])
    setup.graph.outputs = []
    flat.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=setup.number)
    (before,) = flat.op("READ_VARIABLE", [handle(flat, "total")], [X])
    after = flat.op("ADD", [before, flat.input(X)], [X], "Add")
    flat.op("ASSIGN_VARIABLE", [handle(flat, "total"), *after], [])
    boxes = flat.op("CUSTOM", after, [X], custom="Boxes")
    flat.op("ASSIGN_VARIABLE", [handle(flat, "boxes"), *boxes], [])
    model = tensorkiln.compile(flat.finish(*boxes), outputs=[f"t{before}"])
    for times in (1, 2, 3):
        assert_close(model(X).values(), [X * times])
