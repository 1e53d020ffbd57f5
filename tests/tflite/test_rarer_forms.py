"""Roots, quotients, packed constants, hybrid layers, detectors, signatures and custom operators."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers

import tensorkiln
from bench.litert import LiteRt
from tests.flatbuffers_support import ROUNDINGS, Flat, Quantised, integers
from tests.support import assert_close, normal

pytestmark = pytest.mark.thorough
EVERY = np.arange(-128, 128).astype(np.int8)


@pytest.mark.parametrize("name", ["RSQRT", "SQRT"])
@pytest.mark.parametrize("scale", [0.003, 0.02, 0.7])
def test_roots(name, scale):
    flat, unit = (
        Flat(),
        scale ** (0.5 if name == "SQRT" else -0.5) / (15 if name == "SQRT" else 300),
    )
    flat.check(
        *flat.op(name, [flat.input(Quantised(EVERY, scale, -128))], [Quantised(EVERY, unit, -128)])
    )


def test_the_root_of_a_negative_integer_is_an_error():
    flat, like = Flat(), Quantised(EVERY, 0.1)
    model = tensorkiln.compile(flat.finish(*flat.op("RSQRT", [flat.input(like)], [like])))
    with pytest.raises(tensorkiln.Error, match="negative"):
        model(EVERY)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quotients(dtype):
    flat, zero = Flat(), 3 + 128 * (dtype == np.uint8)
    above, below = np.meshgrid(EVERY.view(dtype), EVERY.view(dtype)[EVERY.view(dtype) != zero])
    operands = [
        flat.input(Quantised(x, scale, zero)) for x, scale in ((above, 0.05), (below, 0.03))
    ]
    data = flat.finish(*flat.op("DIV", operands, [Quantised(above, 0.11, zero)], "Div"))
    model, (theirs,) = tensorkiln.compile(data), LiteRt(data)(above, below)
    (ours,), real = (
        model(above, below).values(),
        (above * 1.0 - zero) / (below * 1.0 - zero) / 0.066,
    )
    is_defined = np.abs(real) > 1  # for less, LiteRT shifts by more than 31 places
    np.testing.assert_array_equal(ours[is_defined], theirs[is_defined])
    assert np.abs(ours - real - zero)[~is_defined].max() < 0.501
    with pytest.raises(tensorkiln.Error, match="divisor is zero"):
        model(above, np.full_like(below, zero))


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("width", [1, 3, 40])
@pytest.mark.parametrize("scale", [0.01, 0.09, 0.6])
def test_norms_and_logarithms_of_softmax(width, scale, rounding):
    flat, data = Flat(), integers(900, width)
    x = flat.input(Quantised(data, scale, -9))
    unit = flat.op("L2_NORMALIZATION", [x], [Quantised(data, 1 / 128)], "L2Norm")
    logarithms = flat.op("LOG_SOFTMAX", [x], [Quantised(data, 1 / 16, 127)], "LogSoftmax")
    flat.check(*unit, *logarithms, rounding=rounding)


def test_norms_of_uint8():
    flat, data = Flat(), integers(900, 5, dtype=np.uint8)
    x = flat.input(Quantised(data, 0.1, 120))
    flat.check(*flat.op("L2_NORMALIZATION", [x], [Quantised(data, 1 / 128, 128)], "L2Norm"))


@pytest.mark.parametrize("mode", [{}, {"alignCorners": True}, {"halfPixelCenters": True}])
@pytest.mark.parametrize("size", [[33, 21], [4, 5]])
def test_bilinear_resizing_of_uint8(mode, size):
    flat = Flat()
    x = flat.input(Quantised(integers(1, 9, 7, 16, dtype=np.uint8), 0.1, 128))
    result = Quantised(integers(1, *size, 16, dtype=np.uint8), 0.1, 128)
    flat.check(*flat.op("RESIZE_BILINEAR", [x, size], [result], "ResizeBilinear", **mode))


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_an_integer_svdf_keeps_its_history(rounding):
    flat = Flat()
    operands = [
        flat.input(Quantised(integers(2, 9), 0.02, -5)),
        Quantised(integers(6, 9, most=127), 0.01),
        Quantised(integers(6, 5, dtype=np.int16, most=3000), 2e-4),
        Quantised(integers(3, dtype=np.int32, most=999), 2e-7),
        flat.tensor(Quantised(np.zeros((2, 30), np.int16), 1e-3), isVariable=True),
    ]
    result = [Quantised(integers(2, 3), 0.09, 4)]
    y = flat.op("SVDF", operands, result, "SVDF", rank=2, fusedActivationFunction=1)
    flat.check(*y, rounding=rounding, calls=7)


def stored_as(flat, like, data, **fields):
    number = flat.constant(like)
    vars(flat.graph.tensors[number]).update(fields)
    flat.model.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
    return number


def test_int4_weights():
    flat, numbers = Flat(), integers(3, 3, 3, 5, most=7)
    halves = np.append(numbers, np.int8(0)).view(np.uint8).reshape(-1, 2) & 15
    like, packed = Quantised(numbers, [0.1, 0.2, 0.15]), halves[:, 0] | halves[:, 1] << 4
    filters = stored_as(flat, like, packed, type=schema.TensorType.INT4)
    x, bias = (
        flat.input(Quantised(integers(1, 4, 4, 5), 0.02, 7)),
        Quantised(np.int32([1, 2, 3]), [1] * 3),
    )
    result = [Quantised(integers(1, 4, 4, 3), 0.2)]
    flat.check(*flat.op("CONV_2D", [x, filters, bias], result, "Conv2D", strideH=1, strideW=1))


def level(size=0, segments=None, indices=None):
    found = schema.DimensionMetadataT()
    found.denseSize = size
    if segments:
        found.format = schema.DimensionType.SPARSE_CSR
        found.arraySegmentsType = found.arrayIndicesType = schema.SparseIndexVector.Uint16Vector
        found.arraySegments, found.arrayIndices = schema.Uint16VectorT(), schema.Uint16VectorT()
        found.arraySegments.values, found.arrayIndices.values = segments, indices
    return found


def with_sparse_blocks(columns):
    flat, like, sparsity = Flat(), normal(4, 6), schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.blockMap = [0, 1, 2, 3], [0, 1]
    sparsity.dimMetadata = [level(2), level(0, [0, 2, 3], columns), level(2), level(2)]
    dense = flat.op("DENSIFY", [stored_as(flat, like, normal(12), sparsity=sparsity)], [like])
    return flat, flat.op("ADD", [flat.input(like), *dense], [like], "Add")


def test_sparse_blocks():
    flat, outputs = with_sparse_blocks([0, 2, 1])
    flat.check(*outputs)
    flat, outputs = with_sparse_blocks([0, 3, 1])
    with pytest.raises(tensorkiln.Error, match="indices do not fit"):
        tensorkiln.compile(flat.finish(*outputs))


@pytest.mark.parametrize("by_channel", [False, True])
@pytest.mark.parametrize("is_asymmetric", [False, True])
def test_hybrid_layers_round_their_data(by_channel, is_asymmetric):
    flat, image, steps = Flat(), normal(2, 5, 5, 4) + 0.7, {"strideH": 1, "strideW": 1}
    x, bias, scales = flat.input(image), normal(4), np.linspace(0.01, 0.02, 4)
    filters = Quantised(integers(4, 3, 3, 4, most=127), scales if by_channel else 0.01)
    outputs = flat.op("CONV_2D", [x, filters, bias], [image], "Conv2D", **steps)
    filters = Quantised(integers(1, 3, 3, 4, most=127), scales, axis=3)
    outputs += flat.op(
        "DEPTHWISE_CONV_2D",
        [x, filters, bias],
        [image],
        "DepthwiseConv2D",
        depthMultiplier=1,
        **steps,
    )
    option = {"asymmetricQuantizeInputs": is_asymmetric}
    matrix = Quantised(integers(4, 100, most=127), scales if by_channel else 0.01)
    outputs += flat.op(
        "FULLY_CONNECTED", [x, matrix, bias], [normal(2, 4)], "FullyConnected", **option
    )
    matrix = Quantised(integers(4, 4, most=127), 0.01)
    operands = [flat.input(image[0]), matrix]
    flat.check(*outputs, *flat.op("BATCH_MATMUL", operands, [image[0]], "BatchMatMul", **option))


def boxes(count):
    corners = np.abs(normal(count, 2)) / 3
    return np.concatenate([corners, corners + 0.3 + np.abs(normal(2, count).T) / 5], 1)


@pytest.mark.parametrize("name", ["NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"])
@pytest.mark.parametrize(("most", "overlap"), [(5, 0.5), (60, 0.3), (60, 1.0), (9, 0.0)])
def test_suppression(name, most, overlap):
    flat, twice, version = Flat(), np.concatenate([boxes(20)] * 2), int(name[-1])
    given = [
        flat.input(twice),
        flat.input(normal(40)),
        np.int32(most),
        flat.input(np.float32(overlap)),
    ]
    given += [np.float32(-0.5), np.float32(0)][: version - 3]
    results = [np.zeros(most, np.int32), *[normal(most)] * (version - 4), np.int32(0)]
    flat.check(*flat.op(name, given, results))


@pytest.mark.parametrize(("is_regular", "ranked"), [(False, 1), (True, 1), (False, 2)])
@pytest.mark.parametrize("threshold", [0.0, 0.93])
def test_the_end_of_a_detector(is_regular, ranked, threshold):
    flat, room = Flat(), 12 * ranked
    given = [
        flat.input(normal(1, 30, 4)),
        flat.input(np.abs(np.tanh(normal(1, 30, 4) * 0.6))),
        boxes(30),
    ]
    results = [normal(1, room, 4), normal(1, room), normal(1, room), normal(1)]
    outputs = flat.op("CUSTOM", given, results, custom="TFLite_Detection_PostProcess")
    settings = {
        **{"max_detections": 12, "max_classes_per_detection": ranked, "num_classes": 3},
        **{"use_regular_nms": is_regular, "detections_per_class": 5, "nms_iou_threshold": 0.4},
        **{"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0},
        "nms_score_threshold": threshold,
    }
    flat.graph.operators[0].customOptions = list(flexbuffers.Dumps(settings))
    data = flat.finish(*outputs)
    *theirs, count = LiteRt(data)(*flat.feeds.values())
    *ours, own_count = tensorkiln.compile(data).run(flat.feeds).values()
    used = int(count[0]) * ranked  # LiteRT leaves the other places as it finds them
    assert_close([own_count, *(x[:, :used] for x in ours)], [count, *(x[:, :used] for x in theirs)])
    assert not any(x[:, used:].any() for x in ours)


def with_signatures():
    first, x = Flat(), normal(5)
    first.model.signatureDefs = []
    for flat, name in ((first, "ABS"), (Flat(first), "NEG")):
        flat.graph.outputs = flat.op(name, [flat.input(x)], [x])
        signature, source, result = schema.SignatureDefT(), schema.TensorMapT(), schema.TensorMapT()
        source.name, result.name, result.tensorIndex = "given", "made", 1
        signature.signatureKey, signature.subgraphIndex = name.lower(), flat.number
        signature.inputs, signature.outputs = [source], [result]
        first.model.signatureDefs.append(signature)
    return first.finish(*first.graph.outputs), x


@pytest.mark.parametrize("name", ["abs", "neg"])
def test_a_signature_chooses_the_subgraph_and_the_names(name):
    data, x = with_signatures()
    theirs = Interpreter(model_content=data).get_signature_runner(name)(given=x)
    np.testing.assert_equal(tensorkiln.compile(data, signature=name)(given=x), theirs)


def test_an_unknown_signature_gets_the_choices():
    with pytest.raises(tensorkiln.Error, match="'abs', 'neg'"):
        tensorkiln.compile(with_signatures()[0], signature="serve")


DECODER = """
static int My_Decoder(const float *x, const int32_t *order, float *y) {
    for (int at = 0; at < 4; at++) y[at] = x[order[at]];
    return x[0] > 100;
}
"""


@pytest.mark.parametrize("target", ["native", "cortex-m4"])
def test_a_custom_operator_in_c(target):
    flat, x = Flat(), np.float32([-1, 2, -3, 4])
    y = flat.op("ABS", [flat.input(x)], [x])
    for _ in range(2):
        y = flat.op("CUSTOM", [*y, [1, 2, 3, 0]], [x], custom="My-Decoder")
    data = flat.finish(*flat.op("NEG", y, [x]))

    def built(source):
        return tensorkiln.compile(data, target=target, custom=source and {"My-Decoder": source})

    np.testing.assert_array_equal(*built(DECODER)(x).values(), [-3, -4, -1, -2])
    for attempt, message in [
        (lambda: built(DECODER)(x * 1000), "custom failed"),
        (lambda: built(None), "supply them in C"),
        (lambda: built("int other(void);"), "no function My_Decoder"),
        (lambda: built(DECODER.replace("float *y", "double *y"))(x), "incompatible"),
    ]:
        with pytest.raises(tensorkiln.Error, match=message):
            attempt()
