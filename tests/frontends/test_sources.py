import subprocess
import sys
import types
import zipfile

import onnx
import pytest

import tensorkiln
from tests.support import Net, assert_close, normal


@pytest.mark.parametrize(
    ("module", "extra", "call"),
    [
        ("torch", "torch", lambda _: tensorkiln.from_torch(None)),
        ("torch", "torch", lambda folder: tensorkiln.compile(folder / "program")),
        ("tensorflow", "tensorflow", lambda _: tensorkiln.from_tensorflow("somewhere")),
        ("tensorflow", "tensorflow", lambda folder: tensorkiln.compile(folder)),
        ("huggingface_hub", "hub", lambda _: tensorkiln.compile("hf://a/b/c.onnx")),
    ],
)
def test_a_missing_extra_names_the_command(monkeypatch, tmp_path, module, extra, call):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "saved_model.pb").touch()
    with zipfile.ZipFile(tmp_path / "program", "w") as archive:
        archive.writestr("program/archive_format", "pt2")
    with pytest.raises(tensorkiln.Error, match=rf"pip install '\.\[{extra}\]'"):
        call(tmp_path)


@pytest.mark.thorough
def test_no_framework_is_imported_until_it_is_used():
    code = "import sys, tensorkiln.cli; print({'torch', 'tensorflow', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_hub_address_brings_the_external_weights_too(monkeypatch, tmp_path):
    def hf_hub_download(repository, name, revision):
        asked.append((repository, name, revision))
        return (tmp_path / name).resolve(strict=True)

    asked, net = [], Net()
    proto = net.model(net.MatMul(net.input(normal(2, 40)), normal(40, 40)))
    (tmp_path / "onnx").mkdir()
    onnx.save(proto, tmp_path / "onnx/m.onnx", save_as_external_data=True, location="m.data")
    hub = types.SimpleNamespace(hf_hub_download=hf_hub_download)
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    model = tensorkiln.compile("hf://owner/repo@v1/onnx/m.onnx")
    assert asked == [("owner/repo", f"onnx/m.{x}", "v1") for x in ("onnx", "data")]
    assert_close(model.run(net.feeds).values(), [normal(2, 40) @ normal(40, 40)])
    for address, message in {
        "hf://owner/repo": "look like",
        "hf://a/b/c": "cannot download",
    }.items():
        with pytest.raises(tensorkiln.Error, match=message):
            tensorkiln.compile(address)
