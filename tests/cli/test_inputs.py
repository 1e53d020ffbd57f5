"""The files that people have, and the saved models that they ship."""

import importlib.metadata
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import tensorkiln
from tests.support import Net, assert_close, normal

pytestmark = pytest.mark.thorough
A, B = normal(2, 3), np.int32([1, 2, 3])
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


@pytest.fixture
def run(cli):
    net = Net()
    a, b = net.input(A, "a"), net.input(B, "b")
    onnx.save(net.model(net.Sub(a, net.Cast(b, to=1))), "two.onnx")
    net = Net()
    onnx.save(net.model(net.Neg(net.input(normal(1, 3, 4, 6), "x"))), "image.onnx")
    cli("compile two.onnx"), cli("compile image.onnx")

    def result(line):
        cli(f"run {line} -o y.npy")
        return np.load("y.npy")

    return result


def test_every_kind_of_file_gives_the_same(run, cli):
    np.savez("unnamed.npz", A.astype(float), B.astype(np.int64))
    np.savez("extra.npz", b=B, labels=[7], a=A)
    Path("both.json").write_text(json.dumps({"a": A.tolist(), "b": B.tolist()}), "utf-16")
    Path("b.json").write_text("[1, 2, 3]", "utf-8-sig")
    Path("set").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(A, "a"), "first.pb")
    for at, array in enumerate((A, B)):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), f"set/input_{at}.pb")
    for files in (
        "unnamed.npz",
        "extra.npz",
        "both.json",
        "first.pb b.json",
        "set",
        "b=set/input_1.pb a=extra.npz",
    ):
        assert_close([run(f"two.kiln {files}")], [A - np.float32(B)])
    np.savez("three.npz", A, B, B)
    np.savez("huge.npz", a=A.astype(float) * 1e300, b=B)
    np.savez("wide.npz", a=A, b=B.astype(np.int64) << 32)
    Path("halves.json").write_text("[1, 2, 3.5]")
    Path("cut.json").write_text("[1, 2")
    Path("cut.pb").write_bytes(Path("first.pb").read_bytes()[:-3])
    for files, message in {
        "three.npz": "name the arrays",
        "huge.npz": "values beyond",
        "wide.npz": "values beyond",
        "first.pb b=halves.json": "must be int32",
        "first.pb b=cut.json": "is not JSON",
        "cut.pb": "not a complete tensor",
        "extra.npz --scale 2": "apply to none",
    }.items():
        assert message in cli(f"run two.kiln {files}", 1)


def test_an_image_is_laid_out_and_scaled_as_stated(run, cli):
    image, planes = Image.fromarray(PIXELS), PIXELS.transpose(2, 0, 1)[None]
    image.save("plain.png"), image.convert("RGBA").save("opaque.PNG")
    turned = Image.Exif()
    turned[0x0112] = 6
    image.rotate(90, expand=True).save("turned.png", exif=turned)
    expected = (planes / 255 - np.reshape([0.1, 0.2, 0.3], (3, 1, 1))) / 0.5
    for file in ("plain.png", "opaque.PNG", "turned.png"):
        flags = "--layout nchw --scale 1/255 --mean 0.1,0.2,0.3 --std 0.5"
        assert_close([run(f"image.kiln {file} {flags}")], [-expected])
    assert_close(
        [run("image.kiln plain.png --layout NCHW --scale 1 --bgr")], [planes[:, ::-1] * -1.0]
    )
    Image.new("L", (9, 9), 5).save("grey.png"), Image.new("RGBA", (6, 4)).save("clear.png")
    assert (run("image.kiln grey.png --layout NCHW --scale 2 --resize") == -10).all()
    Path("cut.png").write_bytes(Path("plain.png").read_bytes()[:70])
    for arguments, message in {
        "plain.png --scale 1": "--layout NCHW or --layout NHWC",
        "plain.png --layout NCHW": "--scale 1/255",
        "plain.png --layout NHWC --scale 1": "6 channels",
        "grey.png --layout NCHW --scale 1": "--resize",
        "clear.png --layout NCHW --scale 1": "transparent",
        "cut.png --layout NCHW --scale 1": "cannot read the image",
    }.items():
        assert message in cli(f"run image.kiln {arguments}", 1)


def test_following_a_hint_gives_the_right_answer(run):
    model, planes = tensorkiln.load("image.kiln"), np.float32(PIXELS).transpose(2, 0, 1)
    for x in (np.float32(PIXELS), np.float32(PIXELS)[None], planes):
        with pytest.raises(tensorkiln.Error) as refusal:
            model(x)
        advice = "x" + str(refusal.value).rpartition(" x")[2][:-1]
        assert_close(model(eval(advice, {"x": x})).values(), [-planes[None]])
    with pytest.raises(tensorkiln.Error, match="scale it as the model was trained"):
        model(planes.astype(np.uint8)[None])


def test_strings_go_in_and_out(cli):
    body = (
        'y = ai.onnx.ml.LabelEncoder <keys_strings = ["a", "b"], values_strings = ["A", "B"]> (x)'
    )
    head = '<ir_version: 9, opset_import: ["" : 19, "ai.onnx.ml" : 2]>'
    onnx.save(
        onnx.parser.parse_model(f"{head} g (string[n] x) => (string[n] y) {{ {body} }}"), "s.onnx"
    )
    Path("x.json").write_text('["b", "c"]')
    assert "'B' '_Unused'" in cli("run s.onnx x.json -o y.npy")
    assert list(np.load("y.npy")) == ["B", "_Unused"]
    assert "matches" in cli("verify s.onnx x.json") and "matches" in cli("verify s.onnx")


def test_a_saved_model_is_verified_and_timed(run, cli):
    np.savez("x.npz", a=A, b=B), np.save("right.npy", A - B), np.save("wrong.npy", A + B)
    assert "matches onnxruntime" in cli("verify two.kiln")
    shutil.move("two.kiln", "shipped")
    assert "--against model.onnx" in cli("verify shipped", 1)
    assert "matches" in cli("verify shipped x.npz --against right.npy")
    assert "does not match" in cli("verify shipped x.npz --against wrong.npy", 1)
    assert "ratio" in cli("bench shipped --against two.onnx --seconds 0")
    net = Net()
    net.Add(net.input(A, "a"), net.input(B, "b") and "a"), net.Neg("a")
    onnx.save(net.model("t1_0"), "other.onnx")
    assert "does not match" in cli("verify shipped --against other.onnx", 1)


@pytest.mark.parametrize("flags", ["", "--executor vm", "--embed-weights"])
def test_a_saved_model_is_profiled(cli, flags):
    cli(f"compile net.onnx {flags}")
    found = json.loads(cli("profile net.kiln --dim batch=2 --seconds 0 --json --trace t.json"))
    names = [each.name for each in tensorkiln.load("net.kiln").report.kernels]
    assert {x["kernel"]: x["runs"] for x in found["calls"]} == {x: names.count(x) for x in names}
    assert [x["name"] for x in json.loads(Path("t.json").read_text())["traceEvents"]] == names
    assert "dense" in found["calls"][0]["kernel"]


def test_the_version_is_the_packages(cli):
    assert cli("--version") == f"tensorkiln {importlib.metadata.version('tensorkiln')}\n"
