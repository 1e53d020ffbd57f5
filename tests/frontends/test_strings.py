"""Strings and maps cross a model's edge as numbers."""

import pickle

import numpy as np
import onnx
import pytest

import tensorkiln
from tests.support import onnx_runtime

pytestmark = pytest.mark.thorough


def parsed(body, ml=2):
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 19, "ai.onnx.ml" : {ml}]> {body}'
    )


def assert_equal(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        if isinstance(b, list):
            assert [list(x.items()) for x in a] == [list(x.items()) for x in b]
        else:
            np.testing.assert_array_equal(a, b, strict=True)


def test_strings_are_moved_compared_and_looked_up_in_a_saved_model(tmp_path):
    proto = parsed("""
        g (string[n] a, string[n] b, float[n] x) =>
          (string[m] both, bool[n] same, int64[n] code, string[n] name, float[n, 2] hot, seq(map(string, float)) dicts)
        {
            known = Constant <value = string[2] {"é", "two"}> ()
            both = Concat <axis = 0> (a, known, b)
            same = Equal(a, b)
            code = ai.onnx.ml.LabelEncoder <keys_strings = ["two", "one", ""], values_int64s = [2, 1, 0]> (a)
            name = ai.onnx.ml.LabelEncoder <keys_floats = [3.0, -1.0, 0.0], values_strings = ["c", "a", "b"]> (x)
            hot = ai.onnx.ml.OneHotEncoder <cats_strings = ["one", "é"]> (b)
            dicts = ai.onnx.ml.ZipMap <classlabels_strings = ["z", "y"]> (hot)
        }""")  # noqa: E501
    tensorkiln.compile(proto).save(tmp_path)
    model = pickle.loads(pickle.dumps(tensorkiln.load(tmp_path)))
    a, b = ["one", "new", "other", "", "two"], ["one", "new", "third", "é", "other"]
    feeds = {"a": np.array(a), "b": np.array(b, object), "x": np.float32([0, 3, -1, 2, np.nan])}
    assert_equal(model.run(feeds).values(), onnx_runtime(proto, feeds))
    assert str(model.inputs[0]) == "a: str[n]" and model.outputs[-1].keys == ("y", "z")
    assert list(model(["x"], [b"y"], [0])["both"]) == ["x", "é", "two", "y"]
    with pytest.raises(tensorkiln.Error, match="must hold strings, not int"):
        model([1], ["y"], [0])


@pytest.mark.parametrize("count", [1, 2, 5, 1000])
def test_every_key_of_a_table_is_found(count):
    keys = np.random.default_rng(count).permutation(count) * 2**33 - 9
    table = f"keys_int64s = {keys.tolist()}, values_floats = {np.arange(0.0, count).tolist()}"
    body = f"y = ai.onnx.ml.LabelEncoder <{table}, default_float = -7.0> (x)"
    model = tensorkiln.compile(parsed(f"g (int64[n] x) => (float[n] y) {{ {body} }}"))
    expected = [*range(count), *[-7] * 2 * count]
    np.testing.assert_array_equal(model(np.r_[keys, keys + 1, keys - 1])["y"], expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, x)", "cannot take strings"),
        ("y = Cast <to = 1> (x)", "cannot be read from strings"),
        ("y = SequenceConstruct(x)", "cannot take strings"),
        ("y = StringConcat(x, x)", "looks inside strings"),
        (
            "y = If(c) <then_branch = a () => (p) { p = Identity(x) }, "
            "else_branch = b () => (q) { q = Identity(x) }>",
            "cannot give strings",
        ),
    ],
)
def test_a_number_never_passes_for_its_string(body, message):
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.compile(parsed(f"g (string[2] x, bool c) => (y) {{ {body} }}"))
