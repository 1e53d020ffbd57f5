"""Values at the ends of their ranges, and what is not known when compiling."""

import numpy as np
import pytest

import tensorkiln
from bench.litert import LiteRt
from tensorkiln.graph import interpret
from tests.flatbuffers_support import Flat
from tests.support import assert_close, normal
from tests.tflite.operator_cases import B, F, I, add_case, case


def test_casts_saturate_floats_and_wrap_integers():
    flat = Flat()
    reals = [np.nan, np.inf, -np.inf, 300, -5, -0.9, 17.5, 6e4, -3e9, 2**31, 2**32, 1e19]
    sources = [np.float16(reals[:8]), np.float32(reals), np.float64(reals)]
    sources += [np.int64([0, -1, 300, -129, 70_000, 2**40 + 1]), np.uint8([0, 200])]
    targets = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float16"]
    outputs = [
        flat.op("CAST", [x], [np.zeros((), dtype)])[0]
        for x in map(flat.input, sources)
        for dtype in targets
    ]
    flat.check(*outputs)


def test_a_range_of_floats_adds_up_its_steps():
    flat = Flat()
    data = flat.finish(*add_case(flat, case("RANGE", list(np.float32([0.1, 3000, 0.3])))))
    expected = LiteRt(data)(*flat.feeds.values())
    assert_close(tensorkiln.compile(data).run(flat.feeds).values(), expected, 0)


@pytest.mark.parametrize(
    "given",
    [
        case("GATHER", [normal(4, 3), np.int16([0, -1])], "Gather"),
        case("GATHER_ND", [normal(4, 3), np.int64([[1, -1]])]),
        case("EMBEDDING_LOOKUP", [np.int32([-4]), normal(4, 3)]),
        case("SCATTER_ND", [np.int32([[-1]]), normal(1), [4]]),
        case("SPARSE_TO_DENSE", [np.int32([-1]), [4], normal(1), F], "SparseToDense"),
    ],
    ids=lambda x: x[0],
)
def test_a_negative_index_is_an_error(given):
    flat = Flat()
    data = flat.finish(*add_case(flat, given))
    with pytest.raises(RuntimeError):
        LiteRt(data)(*flat.feeds.values())
    model = tensorkiln.compile(data)
    with pytest.raises(tensorkiln.Error, match="an index is outside"):
        model.run(flat.feeds)
    with pytest.raises(tensorkiln.Error, match=r"index -\d is negative"):
        tensorkiln.from_tflite(data, constants=flat.feeds)


def test_a_negative_amount_to_mirror_is_refused():
    flat = Flat()
    outputs = add_case(flat, case("MIRROR_PAD", [normal(4), [[-1, 0]]], "MirrorPad"))
    with pytest.raises(tensorkiln.Error, match="an amount is negative"):
        tensorkiln.from_tflite(flat.finish(*outputs))


def test_the_declared_rank_tells_what_a_squeeze_does_to_an_open_axis():
    flat = Flat()
    x, y = (flat.input(normal(n, 1, 3), shapeSignature=[-1, 1, 3]) for n in (2, 1))
    outputs = flat.op("SQUEEZE", [x], [normal(2, 3)]) + flat.op("SQUEEZE", [y], [normal(3)])
    model = flat.check(*outputs, shapes={"t0": ("m", 1, 3), "t1": ("n", 1, 3)})
    with pytest.raises(tensorkiln.Error, match="axis 0 is 1"):
        model(normal(1, 1, 3), normal(1, 1, 3))


def test_an_axis_that_a_loop_hands_on_stays_known():
    flat, x = Flat(), normal(2, 3)
    going, body = Flat(flat), Flat(flat)
    count, *_ = (going.input(each) for each in (I, I, x))
    going.graph.outputs = going.op("LESS", [count, np.int32(3)], [B])
    count, axis, sums = (body.input(each) for each in (I, I, x))
    following = body.op("ADD", [count, np.int32(1)], [I], "Add")
    body.graph.outputs = [*following, axis, *body.op("CUMSUM", [sums, axis], [x], "Cumsum")]
    regions = {"condSubgraphIndex": going.number, "bodySubgraphIndex": body.number}
    operands = [flat.input(I), np.int32(1), flat.input(x)]
    flat.check(*flat.op("WHILE", operands, [I, I, x], "While", **regions))


def test_advice_about_an_unknown_axis_names_the_input_and_works():
    flat = Flat()
    x, given = flat.input(normal(2, 3)), flat.input(np.int32(-1), name="along")
    data = flat.finish(*flat.op("CUMSUM", [x, *flat.op("NEG", [given], [I])], [F], "Cumsum"))
    with pytest.raises(tensorkiln.Error, match=r"input 'along'.*`constants`"):
        tensorkiln.from_tflite(data)
    graph = tensorkiln.from_tflite(data, constants={"along": np.int32(-1)})
    assert_close(interpret(graph, [normal(2, 3)]), [normal(2, 3).cumsum(1)])
