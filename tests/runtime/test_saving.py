import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tensorkiln
from tensorkiln import host
from tensorkiln.runtime import folders
from tests.support import Net


def adder(amount, **options):
    net = Net()
    return tensorkiln.compile(net.model(net.Add(net.input([0], "x"), [amount])), **options)


def answer(model):
    return model([0])["t0_0"].item()


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.parent.rglob("*") if path.is_file()}


@pytest.fixture
def saved(tmp_path):
    adder(1).save(tmp_path / "a model é.kiln")
    return tmp_path / "a model é.kiln"


def test_loading_needs_neither_the_compiler_nor_its_libraries(saved):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['onnx', 'rich', 'typer', 'platformdirs']));"
        "import tensorkiln; print(tensorkiln.load(sys.argv[1])([41])['t0_0'][0])"
    )
    bare = os.environ | {"PATH": "", "CC": "none"}
    assert subprocess.check_output([sys.executable, "-c", script, saved], env=bare) == b"42\n"


def test_saving_over_a_loaded_model_disturbs_neither_it_nor_other_files(saved):
    first = tensorkiln.load(saved)
    (saved / "notes.txt").write_text("mine")
    adder(2).save(saved)
    assert (answer(first), answer(tensorkiln.load(saved))) == (1, 2)
    adder(3, name="other").save(saved)
    kept = {"notes.txt", "manifest.json", "libother.so", "other.weights", "other.h", "other.c"}
    kept |= {"CMakeLists.txt", "other-config.cmake"}
    assert {path.name for path in saved.iterdir()} == kept


def test_a_loaded_model_outlives_its_folder(saved):
    model = tensorkiln.load(saved)
    shutil.rmtree(saved)
    model.save(saved)
    assert answer(tensorkiln.load(saved)) == answer(model) == 1
    assert tensorkiln.load(saved).report == model.report


@pytest.mark.parametrize("failing", ["write", "swap"])
def test_a_failed_save_leaves_the_earlier_one_intact(saved, monkeypatch, failing):
    before, newer, rename = snapshot(saved), adder(2), Path.rename

    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if failing == "write":
        monkeypatch.setattr(os, "fsync", fail)
    else:
        monkeypatch.setattr(folders, "_exchange", lambda *_: False)
        monkeypatch.setattr(
            Path, "rename", lambda a, b: fail() if a.name == "new" else rename(a, b)
        )
    with pytest.raises(tensorkiln.Error, match="No space left"):
        newer.save(saved)
    assert snapshot(saved) == before


def test_something_else_at_the_path_is_never_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    for path in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(tensorkiln.Error, match="not a saved model"):
            adder(1).save(path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["years of work"]


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("libmodel.so", lambda data: data[:-100], "is damaged"),
        ("model.weights", lambda data: data[:-1], "is incomplete"),
        ("model.weights", lambda data: data[::-1], "made for another build"),
        ("manifest.json", lambda data: data[:50], "is damaged"),
        ("manifest.json", lambda data: b"[]", "not a saved tensorkiln model"),
        ("manifest.json", lambda data: data.replace(b"int64", b"int32"), "is damaged"),
        ("manifest.json", lambda data: data.replace(b'"version": 1', b'"version": 99'), "Upgrade"),
    ],
)
def test_a_damaged_folder_is_not_loaded(saved, file, damage, message):
    (saved / file).write_bytes(damage((saved / file).read_bytes()))
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.load(saved)


def test_a_missing_folder_is_explained(tmp_path):
    with pytest.raises(tensorkiln.Error, match="cannot load"):
        tensorkiln.load(tmp_path / "absent")


def test_a_manifest_that_was_only_reformatted_still_loads(saved):
    manifest = saved / "manifest.json"
    manifest.write_text(
        json.dumps(json.loads(manifest.read_text()), indent=4), "utf-8-sig", newline="\r\n"
    )
    assert answer(tensorkiln.load(saved)) == 1


@pytest.mark.skipif(host.architecture() != "x86_64", reason="builds for x86-64")
def test_a_model_for_a_newer_cpu_saves_but_does_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "features", lambda: frozenset(["AVX", "AVX2", "FMA3", "F16C"]))
    model = adder(1, target="x86-64-v4")
    model.save(tmp_path / "m")
    for attempt in (lambda: answer(model), lambda: tensorkiln.load(tmp_path / "m")):
        with pytest.raises(tensorkiln.Error, match="needs AVX512F"):
            attempt()
