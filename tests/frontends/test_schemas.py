"""The converters' signatures against ONNX Runtime's schemas, and the files that it saves."""

import ast
import inspect
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import AttributeProto, helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import tensorkiln
from tensorkiln.frontends.onnx.operators import recurrent
from tensorkiln.frontends.onnx.registry import find_converter
from tensorkiln.frontends.onnx.survey import OPSETS, Meaning, problems_of, schema_of
from tensorkiln.frontends.shared import convolution
from tests.support import Net, assert_close, normal, onnx_runtime, run

STRINGS = {"pool_strings", "value_string", "value_strings"}
LISTS_OF_TREES = ("nodes_", "class_", "target_", "base_values")
"""These are read as the columns of a table, and not as keywords."""
WITHOUT_EFFECT = {
    ("ai.onnx.ml.LinearClassifier", "multi_class"): "it tells how the model was trained",
    ("com.microsoft.Attention", "rotary_embedding_dim"): "do_rotary is refused",
    ("com.microsoft.EmbedLayerNormalization", "mask_index_type"): "it says which outputs are used",
    ("com.microsoft.MatMulNBits", "accuracy_level"): "it allows less precision",
    ("Dropout", "ratio"): "training is refused",
    ("Dropout", "seed"): "training is refused",
    ("Optional", "type"): "an empty optional needs none",
    ("Range", "stash_type"): "16-bit floats are computed in float32",
    ("TopK", "sorted"): "a sorted result will do",
}
SYNONYMS = {"bilinear": "linear"}


def supported():
    """Each with its operator's full name and its converter."""
    for schema in get_all_operator_schema():
        name, since = f"{schema.domain}.{schema.name}".lstrip("."), schema.since_version
        if not schema.domain and since < OPSETS[0]:
            standard = schema_of(name, OPSETS[0])
            if standard.since_version != since if standard else onnx.defs.has(name):
                continue
        if converter := find_converter(name, since):
            yield name, schema, converter


def keywords(name, converter):
    """Recurrent layers and integer convolutions pass theirs on."""
    shared = (convolution.conv,) if "Conv" in name else (recurrent._layer, recurrent.lstm)
    inner = shared if converter.passes_on else ()
    signatures = map(inspect.signature, (*inner, converter.function))
    found = (each for signature in signatures for each in signature.parameters.values())
    return {each.name: each for each in found if each.kind == each.KEYWORD_ONLY}


def attributes():
    """Each with its default as a file would hold it, whose type is 0 if there is none."""
    for name, schema, converter in supported():
        for key in schema.attributes.keys() - STRINGS:
            default = AttributeProto.FromString(schema.attributes[key]._default_value)
            yield name, schema, converter, key, default


def comparable(value):
    if isinstance(value, bytes | str):
        text = value if isinstance(value, str) else value.decode()
        return SYNONYMS.get(text, text)
    return np.float32(value).tolist()


def reads(function, keyword):
    function = function.func if isinstance(function, partial) else function
    body = ast.parse(inspect.getsource(function).lstrip()).body[0].body
    return any(getattr(x, "id", None) == keyword for line in body for x in ast.walk(line))


def test_every_attribute_is_taken_and_has_the_schemas_default():
    wrong = []
    for name, schema, converter, key, default in attributes():
        ours = keywords(name, converter).get(key)
        if ours is None and "TreeEnsemble" in name:
            assert key.startswith(LISTS_OF_TREES) and not default.type
        elif ours is None:
            wrong.append(f"{name} lacks {key}")
        elif default.type:
            node = helper.make_node(schema.name, [], [], domain=schema.domain)
            node.attribute.append(default)
            opset = schema.since_version if schema.domain else max(schema.since_version, OPSETS[0])
            meaning = Meaning(opset, None, converter, schema_of(schema.name, opset, schema.domain))
            wrong += problems_of(node, meaning)
            theirs = helper.get_attribute_value(default)
            if key != "activations" and comparable(ours.default) != comparable(theirs):
                wrong.append(f"{name} has {key}={ours.default}, not {theirs}")
    assert not wrong and len(list(attributes())) > 500


def test_every_attribute_is_read_or_held_to_its_default():
    unread = {
        (name, key)
        for name, _, converter, key, _ in attributes()
        if converter.names(key)
        and converter.takes(key, "any other value")
        and not reads(converter.function, key)
    }
    assert unread <= WITHOUT_EFFECT.keys()


def test_every_input_is_read_and_an_optional_one_may_be_absent():
    for name, schema, converter in supported():
        parameters = inspect.signature(converter.function).parameters.values()
        ours = [each for each in parameters if each.kind < each.KEYWORD_ONLY]
        assert all(reads(converter.function, each.name) for each in ours), name
        is_variadic = any(each.kind == each.VAR_POSITIONAL for each in ours)
        assert is_variadic or len(ours) >= len(schema.inputs), name
        for parameter, theirs in zip(ours, schema.inputs):
            assert theirs.option.name != "Optional" or "None" in str(parameter.annotation), name


def test_values_that_are_not_supported_are_listed_with_the_other_problems():
    net = Net()
    operands = net.input(normal(1, 32)), np.zeros((2, 1, 16), np.uint8), normal(2)
    sizes = {"K": 32, "N": 2, "block_size": 32, "domain": "com.microsoft"}
    y = net.Unheard(net.MatMulNBits(*operands, weight_prepacked=1, **sizes))
    with pytest.raises(tensorkiln.Error, match=r"(?s)'weight_prepacked' .* value 1.*Unheard"):
        tensorkiln.from_onnx(net.model(y))


def convolutional(net):
    x = net.Conv(net.input(normal(1, 3, 8, 8)), normal(4, 3, 3, 3), normal(4))
    x = net.HardSigmoid(net.BatchNormalization(x, *np.abs(normal(4, 4))))
    x = net.Clip(net.Conv(x, normal(4, 4, 1, 1)), 0.0, 6.0)
    return net.Selu(net.Gemm(net.Flatten(net.GlobalAveragePool(x)), normal(4, 5), normal(5)))


def transformer(net):
    x = net.input(normal(1, 5, 8))
    scores = net.Div(net.MatMul(x, net.Transpose(x, perm=[0, 2, 1])), 3.0)
    x = net.LayerNormalization(net.Add(net.MatMul(net.Softmax(scores), x), x), *normal(2, 8))
    x = net.Gelu(net.Add(net.MatMul(x, normal(8, 8)), normal(8)))
    return net.Mul(x, net.Sigmoid(x))


def four_bit(net):
    weights = (normal(32, 4) * 2).astype(helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    real = net.DequantizeLinear(weights, np.abs(normal(2, 4)), axis=0, block_size=16)
    return net.MatMul(net.input(normal(2, 32)), real)


def eight_bit(net):
    def rounded(x):
        return net.DequantizeLinear(net.QuantizeLinear(x, 0.05, np.uint8(128)), 0.05, np.uint8(128))

    weights = net.DequantizeLinear(np.int8(normal(8, 4) * 20), 0.013, np.int8(0))
    x = rounded(net.Gemm(rounded(net.input(normal(3, 8))), weights))
    return rounded(net.Add(x, rounded(net.Sigmoid(x))))


def recurrent_layers(net):
    x = net.Squeeze(
        net.LSTM(net.input(normal(4, 2, 3)), normal(1, 12, 3), normal(1, 12, 3), hidden_size=3), [1]
    )
    return net.GRU(x, normal(1, 6, 3), normal(1, 6, 2), hidden_size=2)


@pytest.mark.parametrize("level", [pytest.param("BASIC", marks=pytest.mark.thorough), "EXTENDED"])
@pytest.mark.parametrize(
    "write", [convolutional, transformer, four_bit, eight_bit, recurrent_layers]
)
def test_a_model_that_onnx_runtime_has_optimised_means_the_same(tmp_path, write, level):
    net, options = Net(21), onnxruntime.SessionOptions()
    proto = net.model(write(net))
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = getattr(levels, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath = str(tmp_path / "m.onnx")
    onnxruntime.InferenceSession(proto.SerializeToString(), options)
    model = tensorkiln.compile(tmp_path / "m.onnx")
    assert_close(run(model, net.feeds), onnx_runtime(proto, net.feeds), 1e-4)
