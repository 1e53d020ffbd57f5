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


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """One repository, whose files are those in a folder."""

    def reached(repository):
        if repository != "owner/repo" or hub.is_offline:
            raise ConnectionError("no answer")

    def hf_hub_download(repository, name, revision):
        hub.asked.append((name, revision))
        if repository != "owner/repo":
            reached(repository)
        if not (tmp_path / name).is_file():
            raise FileNotFoundError(name)
        return tmp_path / name

    def list_repo_files(repository, revision):
        reached(repository)
        return [str(x.relative_to(tmp_path)) for x in tmp_path.rglob("*") if x.is_file()]

    errors = types.SimpleNamespace(EntryNotFoundError=FileNotFoundError)
    hub = types.SimpleNamespace(asked=[], is_offline=False, errors=errors)
    hub.hf_hub_download, hub.list_repo_files = hf_hub_download, list_repo_files
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    return hub


def write(path, seed=0):
    net = Net()
    proto = net.model(net.MatMul(net.input(normal(2, 40)), normal(40, 40, seed=seed)))
    onnx.helper.set_model_props(proto, {"location": "Utrecht"})
    path.parent.mkdir(exist_ok=True)
    onnx.save(proto, path, save_as_external_data=True, location=f"{path.stem}.data")


def assert_is(source, seed):
    expected = normal(2, 40) @ normal(40, 40, seed=seed)
    assert_close(tensorkiln.compile(source)(normal(2, 40)).values(), [expected])


def test_a_hub_address_brings_the_external_weights_too(hub, tmp_path):
    write(tmp_path / "onnx/m.onnx")
    assert_is("hf://owner/repo@v1/onnx/m.onnx", 0)
    assert {("onnx/m.onnx", "v1"), ("onnx/m.data", "v1")} <= set(hub.asked)


@pytest.mark.thorough
def test_a_repository_or_a_folder_gives_its_obvious_model(hub, tmp_path):
    sources = "hf://owner/repo", "hf://owner/repo/onnx/", tmp_path
    for seed, name in enumerate(["only.onnx", "model.onnx"]):
        write(tmp_path / "onnx" / name, seed)
        (tmp_path / "onnx" / f"._{name}").touch()
        for source in sources:
            assert_is(source, seed)
    hub.is_offline = True
    assert_is(sources[0], 1)
    hub.is_offline = False
    (tmp_path / "onnx/model.onnx").rename(tmp_path / "onnx/other.onnx")
    for source in sources:
        with pytest.raises(
            tensorkiln.Error, match=r"(?s)several.*/onnx/only.onnx.*/onnx/other.onnx"
        ):
            tensorkiln.compile(source)


def test_a_wrong_address_is_explained(hub, tmp_path):
    (tmp_path / "weights.gguf").touch()
    for address, message in {
        "hf://owner": "look like",
        "hf://owner/repo": "(?s)no ONNX file.*hf://owner/repo/weights.gguf",
        "hf://owner/repo/m.onnx": "The repository has weights.gguf",
        "hf://a/b": "cannot list its files.*HF_TOKEN",
        "hf://a/b/c": "cannot download",
    }.items():
        with pytest.raises(tensorkiln.Error, match=message):
            tensorkiln.compile(address)
