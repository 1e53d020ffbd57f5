import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tensorkiln
from bench import inputs, models
from bench.cases import Case
from tests.support import assert_close, onnx_runtime

pytestmark = pytest.mark.models


@pytest.mark.parametrize(
    "text",
    [
        "t5-small:2x23",
        "whisper-decoder:1x9",
        "detr:1x3x160x224",
        "dinov2-small:1x3x224x224",
        "smollm2-cache:2x3x17",
        "minilm-fused:2x77",
        "minilm-half:2x77",
        "minilm-4bit:2x77",
        "mobilenet-v2-qlinear:1x3x224x224",
    ],
)
def test_a_model_matches_onnx_runtime(text):
    case = Case(text)
    case.error(tensorkiln.compile(case.path, shapes=case.shapes))


def test_every_integer_product_of_quantised_minilm_is_exact():
    case = Case("minilm-int8:1x128")
    proto = onnx.load(case.path)
    weights = {x.name: numpy_helper.to_array(x) for x in proto.graph.initializer}
    products = [x for x in proto.graph.node if x.op_type == "MatMulInteger"]
    shown = dict.fromkeys(name for x in products for name in (*x.input[::2], *x.output))
    proto.graph.output.extend(map(helper.make_empty_tensor_value_info, shown))
    model = tensorkiln.compile(proto, shapes=case.shapes)
    tensors = weights | model.run(case.feeds)
    assert len(products) >= 36
    for node in products:
        x, weight, zero, weight_zero = (np.float64(tensors[name]) for name in node.input)
        np.testing.assert_array_equal(tensors[node.output[0]], (x - zero) @ (weight - weight_zero))
    case.error(tensorkiln.compile(case.path, shapes=case.shapes))


def test_kokoro_matches_on_both_sides_of_its_phases():
    """Rounding decides the phase of a number next to zero, so both sides get the same phases."""
    proto, phases = onnx.load(models.path_of("kokoro")), "/decoder/decoder/generator/Concat_3"
    (joined,) = (x for x in proto.graph.node if x.name == phases)
    proto.graph.output.extend(
        map(helper.make_empty_tensor_value_info, [joined.input[0], joined.output[0]])
    )
    feeds = inputs.for_case("kokoro", [], (1, 12))
    wave, magnitudes, spectrum = onnx_runtime(proto, feeds)
    proto.graph.input.append(helper.make_tensor_value_info(joined.output[0], 1, [1, 22, "frames"]))
    proto.graph.node.remove(joined)
    del proto.graph.output[-1]
    model = tensorkiln.compile(proto, shapes={"input_ids": (1, 12)})
    ours = list(model.run(feeds | {joined.output[0]: spectrum}).values())
    assert_close(ours[:1], [wave], 1e-3)
    assert_close(ours[1:], [magnitudes], 1e-2)
