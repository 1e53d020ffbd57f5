import re
from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from bench.litert import LiteRt
from tensorkiln.frontends.tflite.registry import CONVERTERS
from tensorkiln.graph import interpret
from tests.flatbuffers_support import Flat, Quantised, integers
from tests.support import assert_close, normal, under_every_executor
from tests.tflite.operator_cases import CASES, STEPS, B, F, I, add_case


def expected_results(given):
    """The reference kernel of that norm leaves out the last neighbour. The usual one is right."""
    flat, reference = Flat(), given[0] != "LOCAL_RESPONSE_NORMALIZATION"
    return LiteRt(flat.finish(*add_case(flat, given)), reference)(*flat.feeds.values())


@pytest.mark.parametrize("family", CASES)
def test_in_generated_code(family):
    flat = Flat()
    outputs = [add_case(flat, given) for given in CASES[family]]
    model = tensorkiln.compile(flat.finish(*(number for each in outputs for number in each)))
    results = iter(model.run(flat.feeds).values())
    for given, numbers in zip(CASES[family], outputs):
        print(given[0], given[4])
        assert_close([next(results) for _ in numbers], expected_results(given))


@pytest.mark.parametrize("given", [x for each in CASES.values() for x in each], ids=lambda x: x[0])
def test_with_constant_operands(given):
    flat = Flat()
    graph = tensorkiln.from_tflite(flat.finish(*add_case(flat, given)), constants=flat.feeds)
    assert graph.is_static
    assert_close(interpret(graph, []), expected_results(given))


def test_every_operator_has_a_case_and_is_in_the_manual():
    here = Path(__file__).parent
    named = set(
        re.findall(r'"([A-Z_0-9]+)"', "".join(x.read_text() for x in here.glob("test_*.py")))
    )
    built_in = {name for name in CONVERTERS if name.isupper()}
    assert {given[0] for each in CASES.values() for given in each} | named >= built_in
    manual = (here.parents[1] / "docs" / "tflite.md").read_text()
    assert re.findall(r"\w+", manual.split("## Operators")[1].split("\n\n")[1]) == sorted(built_in)
    assert len(CONVERTERS) >= 100


def needs_no_size(given):
    """Shapes tell how many groups a convolution has, and how many axes an index covers."""
    name, operands, *_ = given
    is_grouped = name == "CONV_2D" and operands[0].shape[-1] != operands[1].shape[-1]
    return not is_grouped and name not in ("SCATTER_ND", "SPARSE_TO_DENSE")


@pytest.mark.parametrize(
    "given", [*filter(needs_no_size, CASES["layers"] + CASES["indexing"])], ids=lambda x: x[0]
)
def test_with_every_axis_of_the_data_open(given):
    flat = Flat()
    outputs = add_case(flat, given)
    data = flat.graph.tensors[flat.graph.inputs[given[0] == "TRANSPOSE_CONV"]]
    data.shapeSignature = [-1] * len(data.shape)
    shapes = {data.name: list("abcde"[: len(data.shape)])}
    graph = tensorkiln.from_tflite(flat.finish(*outputs), shapes=shapes)
    assert_close(interpret(graph, list(flat.feeds.values())), expected_results(given))


def test_a_loop_around_a_branch():
    flat = Flat()
    going, body, then, otherwise = (Flat(flat) for _ in range(4))
    for branch, name in ((then, "SIN"), (otherwise, "NEG")):
        branch.graph.outputs = branch.op(name, [branch.input(normal(3))], [normal(3)])
    count, _ = going.input(I), going.input(normal(3))
    going.graph.outputs = going.op("LESS", [count, np.int32(5)], [B])
    count, x = body.input(I), body.input(normal(3))
    is_low = body.op("LESS", [count, np.int32(3)], [B])
    branches = {"thenSubgraphIndex": then.number, "elseSubgraphIndex": otherwise.number}
    body.graph.outputs = body.op("ADD", [count, np.int32(1)], [I], "Add") + body.op(
        "IF", [*is_low, x], [normal(3)], "If", **branches
    )
    regions = {"condSubgraphIndex": going.number, "bodySubgraphIndex": body.number}
    data = flat.finish(
        *flat.op(
            "WHILE", [flat.input(I), flat.input(normal(3))], [I, normal(3)], "While", **regions
        )
    )
    compiled = under_every_executor(data)
    for start in np.int32([0, 4, 7]):
        assert_close(compiled(start, normal(3)), LiteRt(data)(np.array(start), normal(3)))


def variable(flat, *shape):
    return flat.tensor(np.zeros(shape, np.float32), isVariable=True)


def lstm_operands(flat, x, extras):
    """With the extras: peepholes, a projection and norms, but no input gate."""
    seeds, size = iter(range(99)), 3 if extras else 5

    def four(*shape, skip=False):
        return [
            None if (at == 0 and extras) or skip else normal(*shape, seed=next(seeds))
            for at in range(4)
        ]

    projection = [normal(3, 5), normal(3)] if extras else [None, None]
    state = [variable(flat, 2, size), variable(flat, 2, 5)]
    gates = [*four(5, 4), *four(5, size), *four(5, skip=not extras)[:3], *four(5)]
    return [flat.input(x), *gates, *projection, *state, *four(5, skip=not extras)]


@pytest.mark.parametrize("executor", ["aot", "graph", "vm"])
def test_recurrent_layers_keep_their_state_until_a_reset(executor):
    flat, tanh = Flat(), {"fusedActivationFunction": 4}
    sequence, kind = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
    rnn = [normal(5, 4), normal(5, 5) / 3, normal(5)]
    outputs = [
        *flat.op(
            sequence, lstm_operands(flat, normal(2, 3, 4), False), [F], kind, cellClip=0.8, **tanh
        ),
        *flat.op(
            sequence,
            lstm_operands(flat, normal(3, 2, 4), True),
            [F],
            kind,
            timeMajor=True,
            projClip=1.0,
            **tanh,
        ),
        *flat.op("LSTM", lstm_operands(flat, normal(2, 4), True), [F], "LSTM", **tanh),
        *flat.op("RNN", [flat.input(normal(2, 4)), *rnn, variable(flat, 2, 5)], [F], "RNN", **tanh),
        *flat.op(
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            [flat.input(normal(2, 3, 4)), *rnn, variable(flat, 2, 5)],
            [F],
            "SequenceRNN",
            **tanh,
        ),
        *flat.op(
            "SVDF",
            [
                flat.input(normal(2, 4)),
                normal(6, 4),
                normal(6, 3),
                normal(3),
                variable(flat, 2, 18),
            ],
            [F],
            "SVDF",
            rank=2,
        ),
    ]
    model = flat.check(*outputs, calls=4, executor=executor)
    model.reset()
    assert_close(
        model.run(flat.feeds).values(), LiteRt(flat.finish(*outputs))(*flat.feeds.values())
    )


def test_an_lstm_with_diagonal_recurrence_a_flat_state_and_an_open_batch():
    flat = Flat()
    operands = lstm_operands(flat, normal(2, 3, 4), False)
    operands[5:9] = [normal(5, seed=seed) for seed in range(4)]
    flat.graph.tensors[operands[0]].shapeSignature = [-1, 3, -1]
    flat.graph.tensors[operands[19]].shape = [10]
    fields = {"fusedActivationFunction": 4, "diagonalRecurrentTensors": True}
    outputs = flat.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [F], "UnidirectionalSequenceLSTM", **fields
    )
    flat.check(*outputs, calls=2, shapes={next(iter(flat.feeds)): ("batch", 3, "features")})


def test_resource_variables_form_a_delay_line():
    flat, like = Flat(), normal(3)
    setup = Flat(flat)

    def handle(graph, name):
        (number,) = graph.op("VAR_HANDLE", [], [I], "VarHandle", container="", sharedName=name)
        graph.graph.tensors[number].type = 13
        return number

    for seed, name in enumerate("ab"):
        setup.op("ASSIGN_VARIABLE", [handle(setup, name), normal(3, seed=seed + 1)], [])
    setup.graph.outputs = []
    flat.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=setup.number)
    a, b = handle(flat, "a"), handle(flat, "b")
    newer, older = (flat.op("READ_VARIABLE", [each], [like])[0] for each in (a, b))
    flat.op("ASSIGN_VARIABLE", [a, *flat.op("ADD", [older, flat.input(like)], [like], "Add")], [])
    flat.op("ASSIGN_VARIABLE", [b, newer], [])
    flat.check(older, calls=5)


def test_half_precision_and_hybrid_weights():
    flat, x, half = Flat(), normal(3, 20), normal(7, 20).astype(np.float16)
    coarse = Quantised(integers(7, 20, most=127), np.linspace(0.01, 0.02, 7))
    weights = (*flat.op("DEQUANTIZE", [half], [F]), coarse)
    outputs = [
        flat.op("FULLY_CONNECTED", [flat.input(x), each, None], [F], "FullyConnected")[0]
        for each in weights
    ]
    flat.check(*outputs)


@pytest.mark.parametrize(("dtype", "zero"), [(np.uint8, 0), (np.uint8, 128), (np.int8, 20)])
def test_hybrid_weights_are_signed_and_symmetric(dtype, zero):
    flat = Flat()
    x, image = flat.input(normal(2, 16)), flat.input(normal(1, 4, 3, 2))

    def coarse(*shape):
        return Quantised(integers(*shape, most=127).view(dtype), 0.004, zero)

    rnn = [coarse(5, 16), coarse(5, 5), normal(5), variable(flat, 2, 5)]
    svdf = [coarse(6, 16), coarse(6, 3), normal(3), variable(flat, 2, 18)]
    gates = [*[coarse(5, 16)] * 4, *[coarse(5, 3)] * 4, *[coarse(5)] * 3, *[normal(5)] * 4]
    lstm = [*gates, coarse(3, 5), None, variable(flat, 2, 3), variable(flat, 2, 5)]
    outputs = [
        *flat.op("CONV_2D", [image, coarse(3, 2, 2, 2), normal(3)], [F], "Conv2D", **STEPS),
        *flat.op("RNN", [x, *rnn], [F], "RNN"),
        *flat.op("SVDF", [x, *svdf], [F], "SVDF", rank=2),
        *flat.op("LSTM", [x, *lstm], [F], "LSTM", fusedActivationFunction=4),
    ]
    if not zero:
        outputs += flat.op("FULLY_CONNECTED", [x, coarse(4, 16), None], [F], "FullyConnected")
        outputs += flat.op("EMBEDDING_LOOKUP", [flat.input(np.int32([3, 0])), coarse(4, 6)], [F])
    flat.check(*outputs, calls=3)


def test_a_shape_that_the_graph_computes_is_static_and_an_open_axis_can_change():
    flat = Flat()
    x = flat.input(normal(1, 4, 3), shapeSignature=[-1, 4, 3])
    batch = flat.op(
        "STRIDED_SLICE",
        [*flat.op("SHAPE", [x], [I], "Shape", outType=2), [0], [1], [1]],
        [I],
        "StridedSlice",
        shrinkAxisMask=1,
    )
    data = flat.finish(
        *flat.op(
            "RESHAPE",
            [x, *flat.op("PACK", [*batch, np.int32(12)], [I], "Pack", valuesCount=2)],
            [F],
        )
    )
    graph = tensorkiln.from_tflite(data)
    assert graph.is_static and graph.outputs[0].shape == (1, 12)
    for batch in (5, "n"):
        model = tensorkiln.compile(data, shapes={"t0": (batch, 4, 3)})
        assert_close(model(normal(5, 4, 3)).values(), [normal(5, 4, 3).reshape(5, 12)], 0)
    with pytest.raises(tensorkiln.Error, match=r"takes shapes \['any', 4, 3\]"):
        tensorkiln.compile(data, shapes={"t0": (1, 6, 2)})
