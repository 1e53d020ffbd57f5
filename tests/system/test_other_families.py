import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tensorkiln
from bench.cases import Case

pytestmark = pytest.mark.models


@pytest.mark.parametrize(
    "text",
    [
        "t5-small:2x23",
        "whisper-decoder:1x9",
        "detr:1x3x160x224",
        "dinov2-small:1x3x224x224",
        "smollm2-cache:2x3x17",
        "kokoro-cut:1x12",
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
