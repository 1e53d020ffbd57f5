import errno
import hashlib
import itertools
import json
import os
import shutil
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import tensorkiln
from tensorkiln.base import host
from tensorkiln.runtime import Model, loading
from tensorkiln.runtime.digests import digest
from tests.support import Net, normal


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


@pytest.mark.parametrize("other", [{}, {"name": "other", "target": "generic"}])
def test_a_save_that_fails_at_any_step_changes_nothing(saved, monkeypatch, other):
    before, newer, steps = snapshot(saved), adder(2, **other), []

    def failing(function):
        def step(*arguments):
            if len(steps) == fatal:
                steps.append("failed")
                raise OSError(errno.ENOSPC, "No space left on device")
            steps.append(function)
            return function(*arguments)

        return step

    for name in ("mkdir", "rename", "replace"):
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    for fatal in itertools.count(1):  # noqa: B007
        steps.clear()
        try:
            newer.save(saved)
            break
        except tensorkiln.Error as error:
            assert "No space left" in str(error) and snapshot(saved) == before
    assert fatal > 12 and answer(tensorkiln.load(saved)) == 2


def test_a_folder_of_the_users_takes_a_model_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Path("log.txt").open("w", buffering=1) as log:
        for amount in (1, 2):
            adder(amount).save(".")
            log.write(f"saved {amount}\n")
    assert answer(tensorkiln.load(".")) == 2
    assert Path("log.txt").read_text() == "saved 1\nsaved 2\n"


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("name", ["CMakeLists.txt", "model.c", "model.h", "manifest.json"])
def test_a_file_of_the_users_is_never_replaced(saved, name, is_saved):
    if not is_saved:
        shutil.rmtree(saved)
        saved.mkdir()
    with (saved / name).open("a") as file:
        file.write("years of work")
    before, touched = snapshot(saved), saved.stat().st_mtime_ns
    with pytest.raises(tensorkiln.Error, match=f"would replace .*{name}"):
        adder(2).save(saved)
    assert (snapshot(saved), saved.stat().st_mtime_ns) == (before, touched)


def test_a_file_is_no_place_for_a_model(saved):
    with pytest.raises(tensorkiln.Error, match="is a file"):
        adder(2).save(saved / "model.h")


def test_an_edited_file_of_the_earlier_model_is_not_cleared_away(saved):
    (saved / "model.h").write_text("mine")
    adder(2, name="other").save(saved)
    assert (saved / "model.h").read_text() == "mine" and not (saved / "model.c").exists()


def test_line_ends_that_git_changed_are_no_edit(saved):
    for name in ("model.c", "CMakeLists.txt", "manifest.json"):
        (saved / name).write_bytes((saved / name).read_bytes().replace(b"\n", b"\r\n"))
    tensorkiln.load(saved).save(saved)
    adder(2).save(saved)
    assert answer(tensorkiln.load(saved)) == 2


def test_saving_again_keeps_owners_and_modes(saved):
    owner = (12345, 12346) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    for path in (saved, *saved.iterdir()):
        os.chown(path, *owner)
        path.chmod(0o750 if path.suffix in (".so", ".kiln") else 0o640)

    def access():
        found = {path.name: path.stat() for path in (saved, *saved.iterdir())}
        return {name: (x.st_uid, x.st_gid, x.st_mode) for name, x in found.items()}

    before = access()
    adder(2).save(saved)
    assert access() == before
    adder(3, name="other").save(saved)
    assert access()["other.weights"] == before["model.weights"]


def flipped(data):
    return data[:-1] + bytes([data[-1] ^ 1])


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("libmodel.so", lambda data: data[:-100], "is damaged"),
        ("libmodel.so", None, "is missing"),
        ("model.weights", lambda data: data[:-1], "is incomplete"),
        ("model.weights", lambda data: data + b"0", "is damaged"),
        ("model.weights", flipped, "is damaged"),
        ("model.weights", None, "is missing"),
        ("manifest.json", lambda data: data[:50], "is damaged"),
        ("manifest.json", lambda data: b"[]", "not a saved tensorkiln model"),
        ("manifest.json", lambda data: data.replace(b"int64", b"int32"), "is damaged"),
        ("manifest.json", lambda data: data.replace(b'"version": 2', b'"version": 99'), "Upgrade"),
    ],
)
def test_a_damaged_file_is_named_and_compiling_again_mends_it(saved, file, damage, message):
    data = (saved / file).read_bytes()
    (saved / file).unlink()
    if damage:
        (saved / file).write_bytes(damage(data))
    for mapped in (False, True):
        with pytest.raises(tensorkiln.Error, match=f"{file}.*{message}"):
            tensorkiln.load(saved, map_weights=mapped)
    if file != "manifest.json":
        adder(2).save(saved)
        assert answer(tensorkiln.load(saved)) == 2


def test_damage_anywhere_in_large_weights_shows():
    data = np.random.default_rng(0).bytes(5 << 19)
    places = [0, 2**20 - 1, 2**20, len(data) - 1]
    changed = [flipped(data[: at + 1]) + data[at + 1 :] for at in places]
    swapped = data[2**20 : 2**21] + data[: 2**20] + data[2**21 :]
    assert len({digest("x.weights", x) for x in (data, data + b"\0", swapped, *changed)}) == 7


@pytest.mark.parametrize("stride", [1, 2, 3, 4, 16, 64, 384, 768, 1024])
def test_a_regular_change_of_large_weights_shows(stride):
    """Two flips of a word's highest bit cancel in a sum, and so does any change of order."""
    weights = normal(2 * 127 * 509)
    changed = [weights.copy() for _ in range(3)]
    changed[0][1::stride] *= -1
    changed[1][1::stride] = weights[1::stride][::-1]
    changed[2][[1, 1 + 2 * stride]] *= -1
    assert len({digest("x.weights", x.tobytes()) for x in (weights, *changed)}) == 4


def test_the_digest_is_the_one_that_the_manual_describes():
    data = np.random.default_rng(0).bytes(127 * 509 * 8 + 5)
    rows = list(struct.iter_unpack("<509Q", data[:-5]))
    sums = struct.pack("<636Q", *(sum(each) % 2**64 for each in (*rows, *zip(*rows))))
    assert digest("x.weights", data) == hashlib.sha256(sums + data[-5:]).hexdigest()


@pytest.mark.skipif(host.architecture() != "x86_64", reason="builds for x86-64")
@pytest.mark.parametrize(
    "file", ["model.weights", "libmodel.so", "x86-64-v3/model.weights", "x86-64-v3/manifest.json"]
)
def test_a_file_of_another_build_is_refused(tmp_path, file):
    for name, amount in (("live", [1, 2]), ("new", [3, 4, 5])):
        net = Net()
        proto = net.model(net.Add(net.input([0], "x"), amount))
        tensorkiln.compile(proto, target="x86-64,x86-64-v3").save(tmp_path / name)
    shutil.copy(tmp_path / "new" / file, tmp_path / "live" / file)
    with pytest.raises(tensorkiln.Error, match=f"{file}.*another build"):
        tensorkiln.load(tmp_path / "live")


def test_the_library_itself_refuses_weights_that_were_made_for_other_steps():
    def bundle(order):
        net = Net()
        product = net.MatMul(net.input(normal(1, 8)), normal(8, 8))
        return tensorkiln.compile(net.model(*[product, net.Neg(product)][::order]))._instance.bundle

    mixed = Model(replace(bundle(1), weights=bundle(-1).weights), 1)
    with pytest.raises(tensorkiln.Error, match="another build"):
        mixed(normal(1, 8))


def test_writing_over_its_files_leaves_a_loaded_model_alone(saved, tmp_path):
    model = tensorkiln.load(saved)
    for path in saved.iterdir():
        path.write_bytes(b"")
    model.save(tmp_path / "copy")
    assert answer(model) == answer(tensorkiln.load(tmp_path / "copy")) == 1


def test_saving_over_mapped_weights_leaves_them_alone(saved):
    model = tensorkiln.load(saved, map_weights=True)
    adder(2).save(saved)
    assert answer(model) == 1


def test_a_load_at_any_step_of_a_save_gives_one_whole_model(saved, monkeypatch):
    seen = []

    def after_a_load(function):
        return lambda *given, **named: (
            seen.append(answer(tensorkiln.load(saved))),
            function(*given, **named),
        )[1]

    newer = adder(2)
    for name in ("rename", "replace", "rmdir"):
        monkeypatch.setattr(os, name, after_a_load(getattr(os, name)))
    newer.save(saved)
    assert seen == [1] * 13 + [2]


def test_a_save_at_any_step_of_a_load_gives_one_whole_model(saved, monkeypatch):
    old, new, locate, seen = adder(1), adder(2, name="other"), loading.current_path, []

    def after_a_save(*arguments):
        if next(steps) == len(seen):
            new.save(saved)
        return locate(*arguments)

    monkeypatch.setattr(loading, "current_path", after_a_save)
    while 1 not in seen:
        old.save(saved)
        steps = itertools.count()
        seen.append(answer(tensorkiln.load(saved)))
    assert seen == [2] * 13 + [1]


def test_the_files_metadata_is_kept(tmp_path):
    net = Net()
    proto = net.model(net.Neg(net.input([0])))
    proto.producer_name, proto.model_version, proto.doc_string = "maker", 7, "</b> */"
    onnx.helper.set_model_props(proto, {"alphabet": "a\nß\n字"})
    tensorkiln.compile(tensorkiln.from_onnx(proto)).save(tmp_path)
    theirs = onnxruntime.InferenceSession(proto.SerializeToString()).get_modelmeta()
    ours = tensorkiln.InferenceSession(tmp_path).get_modelmeta()
    names = [name for name in dir(theirs) if not name.startswith("_")]
    assert [getattr(ours, x) for x in names] == [getattr(theirs, x) for x in names]
    assert ours.version == 7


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
        with pytest.raises(tensorkiln.Error, match=r"needs .*AVX512F"):
            attempt()
