"""A second start loads the whole build, and never a stale one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorkiln
from tensorkiln import ops
from tensorkiln.caching import store, surroundings
from tensorkiln.pipeline.records import Database, Trial
from tests.support import Net, assert_close, normal

pytestmark = pytest.mark.recalls
X = normal(2, 40)


def write(seed=0, **how):
    net = Net()
    proto = net.model(net.MatMul(net.input(X, "x", ["n", 40]), normal(40, 40, seed=seed)))
    Path("m.data").unlink(missing_ok=True)
    onnx.save(proto, "m.onnx", **how)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORKILN_CACHE", str(tmp_path / "cache"))
    custom = sys.modules.get("tensorkiln.frontends.onnx.custom")
    if custom:
        monkeypatch.setattr(custom, "REGISTERED", [])
    write()


def is_recalled(source="m.onnx", weights=0, **options):
    model = tensorkiln.compile(source, **options)
    assert_close(model(X).values(), [X @ normal(40, 40, seed=weights)])
    return list(model.report.stages) == ["cache"]


def python(code):
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)


def test_a_second_start_imports_none_of_the_compiler():
    assert not is_recalled()
    code = """
import sys, tensorkiln.ort
tensorkiln.ort.InferenceSession("m.onnx").run(None, {"x": [[0] * 40]})
print(*sorted({x.split(".")[x.startswith("tensorkiln.")] for x in sys.modules}))"""
    imported = set(python(code).communicate()[0].split())
    assert "caching" in imported
    assert not imported & {"onnx", "symbolic", "graph", "targets", "frontends", "pipeline"}


@pytest.mark.parametrize("how", [{}, {"save_as_external_data": True, "location": "m.data"}])
def test_other_weights_of_the_same_size_and_age_are_a_new_build(how):
    for seed, was_seen in [(0, False), (0, True), (1, False), (0, True)]:
        write(seed, **how)
        for path in Path().glob("m.*"):
            os.utime(path, (0, 0))
        assert is_recalled(weights=seed) == was_seen


@pytest.mark.thorough
def test_bytes_and_protos_are_recalled_and_functions_are_not():
    for source in (Path("m.onnx").read_bytes(), onnx.load("m.onnx")):
        is_recalled(source)
        assert is_recalled(source, threads=1)
    rule = tensorkiln.passes.rule(ops.Map)(lambda _: None)
    assert not any(is_recalled(rules=[rule]) for _ in range(2))


@pytest.mark.thorough
def test_the_key_covers_the_options_the_tuning_the_compiler_and_our_own_code(monkeypatch):
    def with_record():
        with Database.open("t.tuning", create=True) as database:
            database.add("generic", str(next(keys)), Trial({}), "", 1)
        return {"tuning": "t.tuning"}

    def with_compiler(version):
        Path("version").write_text(version)
        if not (wrapper := Path("cc").absolute()).exists():
            asked = f'[ "$1" = --version ] && exec cat {Path("version").absolute()}'
            wrapper.write_text(f'#!/bin/sh\n{asked}\nexec {shutil.which("cc")} "$@"\n')
            wrapper.chmod(0o755)
        monkeypatch.setenv("CC", str(wrapper))
        return {}

    keys = iter(range(9))
    for change in (
        dict,
        lambda: {"dims": {"n": 2}},
        lambda: {"dims": {"n": (2, 3)}},
        lambda: {"target": "generic"},
        with_record,
        with_record,
        lambda: with_compiler("12"),
        lambda: with_compiler("13"),
        lambda: monkeypatch.setattr(surroundings, "_own_code", lambda: "later") or {},
        lambda: monkeypatch.setattr(surroundings.host, "features", frozenset) or {},
    ):
        options = change()
        assert [is_recalled(**options), is_recalled(**options)] == [False, True]


@pytest.mark.thorough
def test_constants_count_by_their_values():
    results = [tensorkiln.compile("m.onnx", constants={"x": x})() for x in (X, X + 1, X)]
    assert_close(
        [y for (y,) in map(dict.values, results)], np.stack([X, X + 1, X]) @ normal(40, 40)
    )


@pytest.mark.thorough
def test_a_damaged_entry_costs_only_time():
    is_recalled()
    entry = max((store.cache_folder() / "libraries").iterdir(), key=lambda x: x.stat().st_size)
    whole = entry.read_bytes()
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (27, 999, len(whole) - 99)
    ]
    for damaged in (b"", b"[]\n", b'{"sizes": [-5]}\n', whole[:-100], *flipped):
        entry.write_bytes(damaged)
        assert [is_recalled(), is_recalled()] == [False, True]


@pytest.mark.thorough
def test_what_is_recalled_can_be_saved_whole():
    for folder in ("first", "second"):
        tensorkiln.compile("m.onnx", target="aarch64,aarch64-dotprod", library="source").save(
            folder
        )
    first, second = (
        {x.relative_to(folder): x.read_bytes() for x in Path(folder).rglob("m.*")}
        for folder in ("first", "second")
    )
    assert first == second and len(first) == 6


@pytest.mark.thorough
def test_processes_that_start_together_build_once():
    code = "import tensorkiln; print('cache' in tensorkiln.compile('m.onnx').report.stages)"
    said = [each.communicate()[0] for each in [python(code) for _ in range(3)]]
    assert sorted(said) == ["False\n", "True\n", "True\n"]


@pytest.mark.thorough
def test_a_limit_of_zero_keeps_nothing(monkeypatch):
    monkeypatch.setenv("TENSORKILN_CACHE_MB", "0")
    assert not (is_recalled() or is_recalled() or store.cache_folder().exists())
