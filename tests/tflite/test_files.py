"""Files that are damaged or unsupported, and the public ones."""

import contextlib

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tensorkiln
from bench import litert
from tests.flatbuffers_support import ROUNDINGS, Flat, Quantised, integers
from tests.support import assert_close, normal
from tests.tflite.operator_cases import F
from tests.tflite.test_quantised import like, weights

PUBLIC = sorted(litert.folder().glob("*.tflite"))
needs_public_models = pytest.mark.skipif(
    not PUBLIC, reason="docs/performance.md says how to get MLPerf Tiny's models"
)


def small_model():
    flat, x = Flat(), like(1, 5, 5, 4)
    *pair, scale = weights((3, 2, 2, 4), 0, x)
    y = flat.op(
        "CONV_2D",
        [flat.input(x), *pair],
        [like(1, 5, 5, 3, scale=scale)],
        "Conv2D",
        strideH=1,
        strideW=1,
    )
    y = flat.op("RESHAPE", [*y, [1, -1]], [like(1, 75, scale=scale)])
    return flat, flat.op("SOFTMAX", y, [like(1, 75, scale=1 / 256, zero=-128)], "Softmax", beta=1.0)


def test_the_format_is_told_from_the_content_and_scales_are_kept(tmp_path):
    flat, outputs = small_model()
    (tmp_path / "model.bin").write_bytes(flat.finish(*outputs))
    tensorkiln.compile(tmp_path / "model.bin").save(tmp_path / "saved")
    assert tensorkiln.load(tmp_path / "saved").outputs[0].quantisation == (1 / 256, -128)


def test_all_missing_operators_are_listed():
    flat = Flat()
    y = flat.op("CUSTOM", [flat.input(normal(2))], [F], custom="Landmarks")
    with pytest.raises(tensorkiln.Error, match=r"'Landmarks' \(custom\), RFFT2D"):
        tensorkiln.compile(flat.finish(*flat.op("RFFT2D", y, [F])))


def test_a_cut_off_file_is_refused_at_any_length():
    flat, outputs = small_model()
    data = flat.finish(*outputs)
    for length in range(0, len(data) - 8, 7):
        with pytest.raises(tensorkiln.Error):
            tensorkiln.from_tflite(data[:length])


@pytest.mark.thorough
def test_a_damaged_byte_gives_a_graph_or_our_error():
    flat, outputs = small_model()
    data, random, graphs = flat.finish(*outputs), np.random.default_rng(0), 0
    for _ in range(300):
        damaged = bytearray(data)
        damaged[random.integers(len(data))] = random.choice([0, 1, 2, 7, 127, 128, 255])
        with contextlib.suppress(tensorkiln.Error):
            graphs += bool(tensorkiln.from_tflite(bytes(damaged)))
    assert 0 < graphs < 300


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda graph: setattr(graph.tensors[1], "shape", [3, 2, 2, 9]), "does not hold"),
        (lambda graph: setattr(graph.tensors[0].quantization, "scale", [0.0]), "positive"),
        (lambda graph: setattr(graph.tensors[1].quantization, "quantizedDimension", 3), "axis 3"),
        (
            lambda graph: setattr(graph.operators[0].builtinOptions, "strideH", 0),
            "CONV_2D.*strides",
        ),
        (lambda graph: setattr(graph.operators[0], "inputs", [99]), "out of range"),
        (lambda graph: graph.operators.reverse(), "read before it is written"),
        (lambda graph: setattr(graph.tensors[0], "type", 5), "type STRING"),
    ],
)
def test_an_inconsistent_model_is_explained(change, problem):
    flat, outputs = small_model()
    change(flat.graph)
    with pytest.raises(tensorkiln.Error, match=problem):
        tensorkiln.compile(flat.finish(*outputs))


def test_a_quantised_form_that_would_not_be_exact_is_refused():
    flat = Flat()
    x = flat.input(Quantised(integers(4), 0.1))
    with pytest.raises(tensorkiln.Error, match=r"COS.*not supported on quantised"):
        tensorkiln.compile(flat.finish(*flat.op("COS", [x], [like(4)])))


def with_inner_tensors_as_outputs(data):
    """Random inputs give a classifier few distinct outputs."""
    flat = Flat()
    flat.model = schema.ModelT.InitFromPackedBuf(data)
    flat.graph = flat.model.subgraphs[0]
    return flat.finish(*(int(operator.outputs[0]) for operator in flat.graph.operators))


@needs_public_models
@pytest.mark.models
@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("path", PUBLIC, ids=[path.stem for path in PUBLIC])
def test_a_public_model_matches_in_every_tensor(path, rounding):
    is_hybrid = path.stem == "kws_ref_model_float32"
    if (path.stem, rounding) == ("person_detect", "litert") or (is_hybrid and rounding != "litert"):
        pytest.skip("this reference refuses the file")
    for data in (path.read_bytes(), with_inner_tensors_as_outputs(path.read_bytes())):
        for options in ({}, {"target": "cortex-m4", "io_in_workspace": True}):
            model = tensorkiln.compile(data, rounding=rounding, **options)
            oracle = litert.ORACLES[rounding](data)
            for inputs in (litert.random_inputs(model, seed) for seed in range(10)):
                assert_close(model(*inputs).values(), oracle(*inputs), 5e-2 if is_hybrid else 1e-4)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda weight, _: setattr(weight, "externalBuffer", 1), "Tensor in it has a field"),
        (lambda _, options: setattr(options, "quantSpec", [1]), "Options in it has a field"),
        (lambda weight, _: setattr(weight.quantization, "detailsType", 2), "by blocks"),
    ],
)
def test_what_a_newer_schema_added_is_not_passed_over(change, problem):
    flat = Flat()
    x, weight = flat.input(normal(1, 8)), flat.constant(Quantised(integers(3, 8), 0.1))
    outputs = flat.op("FULLY_CONNECTED", [x, weight], [normal(1, 3)], "FullyConnected")
    change(flat.graph.tensors[weight], flat.graph.operators[0].builtinOptions)
    with pytest.raises(tensorkiln.Error, match=problem):
        tensorkiln.from_tflite(flat.finish(*outputs))


def test_the_description_and_the_entries_that_are_text_are_kept(tmp_path):
    flat, outputs = small_model()
    flat.model.description, flat.model.metadata = "a keyword spotter", []
    for name, data in {"labels": "yes\nnö\0\0".encode(), "binary": b"\x1c\0\xff"}.items():
        flat.model.buffers.append(buffer := schema.BufferT())
        flat.model.metadata.append(entry := schema.MetadataT())
        buffer.data, entry.name, entry.buffer = list(data), name, len(flat.model.buffers) - 1
    tensorkiln.compile(flat.finish(*outputs)).save(tmp_path)
    metadata = tensorkiln.load(tmp_path).metadata
    assert metadata.description == "a keyword spotter"
    assert metadata.custom_metadata_map == {"labels": "yes\nnö"}
