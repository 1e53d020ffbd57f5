"""Libraries for other programs, systems and CPUs."""

import shutil
import struct
import subprocess

import numpy as np
import onnx
import pytest

import tensorkiln
from tensorkiln.base import host
from tensorkiln.targets import TARGETS
from tensorkiln.toolchain import compiler
from tests.kernels.test_products import attention_sweep, dense_sweep
from tests.support import Net, assert_close, normal

on_x86 = pytest.mark.skipif(host.architecture() != "x86_64", reason="it is about x86 levels")
LEVELS = "x86-64-v4,x86-64,x86-64-v3"
PROGRAM = """
#include <stdio.h>
#include "model.h"
int main(void) {
    static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES(2) + 1];
    static float x[64 * 64], y[64 * 64];
    model_config config = {workspace, sizeof workspace, NULL, 0, 2};
    model_inputs inputs = {{x}};
    model_outputs outputs = {{y}};
    model_context context;
    for (int at = 0; at < 64; at++) x[at * 65] = 1;
    if (model_init(&context, &config) || model_run(&context, &inputs, &outputs))
        puts(context.error);
    else fwrite(y, sizeof y, 1, stdout);
    model_release(&context);
}
"""
"""Multiplies the identity by the weights, which have to be embedded."""
PROJECT = """
cmake_minimum_required(VERSION 3.13)
project(program C)
find_package(model REQUIRED)
add_executable(program main.c)
target_link_libraries(program model::model)
"""


def product():
    net = Net()
    return net.model(net.MatMul(net.input(normal(64, 64)), normal(64, 64)))


def test_source_alone_needs_no_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-program")
    tensorkiln.compile(product(), library="source").save(tmp_path)
    assert (tmp_path / "model.c").exists() and not list(tmp_path.glob("lib*"))
    with pytest.raises(tensorkiln.Error, match="only C source"):
        tensorkiln.load(tmp_path)


@on_x86
def test_the_best_level_is_chosen_at_load_and_all_are_kept(tmp_path, monkeypatch):
    tensorkiln.compile(product(), target=LEVELS).save(tmp_path / "first")
    tensorkiln.load(tmp_path / "first").save(tmp_path / "second")
    for name in ("x86-64", "x86-64-v3"):
        if host.features().issuperset(TARGETS[name].features):
            with monkeypatch.context() as patch:
                patch.setattr(host, "features", lambda x=name: frozenset(TARGETS[x].features))
                model = tensorkiln.load(tmp_path / "second")
            assert model.target == name
            assert_close(model(np.eye(64, dtype="f")).values(), [normal(64, 64)])
    tensorkiln.compile(product()).save(tmp_path / "second")
    assert not any(path.is_dir() for path in (tmp_path / "second").iterdir())


@pytest.mark.toolchains
@pytest.mark.parametrize("library", ["shared", "static", "source"])
def test_cmake_finds_the_package_and_the_weights_are_inside(tmp_path, library):
    folder = tmp_path / "a modèl"
    tensorkiln.compile(product(), library=library, embed_weights=True).save(folder)
    (tmp_path / "main.c").write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    for arguments in (["-B", "build", f"-DCMAKE_PREFIX_PATH={folder}"], ["--build", "build"]):
        subprocess.run(["cmake", *arguments], cwd=tmp_path, check=True)
    (folder / "model.weights").unlink()
    if library != "shared":
        shutil.rmtree(folder)
    assert subprocess.check_output([tmp_path / "build/program"]) == normal(64, 64).tobytes()


@pytest.mark.toolchains
def test_an_installed_program_finds_the_library_where_it_was_or_in_its_bundle(tmp_path):
    tensorkiln.compile(product(), embed_weights=True).save(folder := tmp_path / "a modèl")
    (tmp_path / "main.c").write_text(PROGRAM)
    rules = (
        "install(TARGETS program)\ninstall(IMPORTED_RUNTIME_ARTIFACTS model::model DESTINATION lib)"
    )
    (tmp_path / "CMakeLists.txt").write_text(PROJECT + rules)
    for arguments in (
        ["-B", "build", f"-DCMAKE_PREFIX_PATH={folder}"],
        ["--build", "build"],
        ["--install", "build", "--prefix", "bundle"],
    ):
        subprocess.run(["cmake", *arguments], cwd=tmp_path, check=True)
    alone = shutil.copy(tmp_path / "bundle/bin/program", tmp_path)
    assert subprocess.check_output([alone]) == normal(64, 64).tobytes()
    shutil.rmtree(folder)
    moved = (tmp_path / "bundle").rename(tmp_path / "moved")
    assert subprocess.check_output([moved / "bin/program"]) == normal(64, 64).tobytes()


@pytest.mark.toolchains
@pytest.mark.parametrize("stem", ["test", "m", "all", "features"])
def test_cmake_builds_a_model_whatever_its_file_is_called(tmp_path, stem):
    onnx.save(product(), tmp_path / f"{stem}.onnx")
    model = tensorkiln.compile(tmp_path / f"{stem}.onnx", library="source", embed_weights=True)
    model.save(tmp_path / "saved")
    for file, text in {
        "main.c": PROGRAM,
        "CMakeLists.txt": PROJECT.replace("find_", "enable_testing()\nfind_"),
    }.items():
        text = text.replace("model", model.name).replace("MODEL", model.name.upper())
        (tmp_path / file).write_text(text)
    for arguments in (
        ["-B", "build", f"-DCMAKE_PREFIX_PATH={tmp_path}/saved"],
        ["--build", "build"],
    ):
        subprocess.run(["cmake", *arguments], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "build/program"]) == normal(64, 64).tobytes()


@on_x86
@pytest.mark.toolchains
@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_an_older_cpu_gets_an_error_in_c(tmp_path, monkeypatch, cc):
    monkeypatch.setenv("CC", cc)
    tensorkiln.compile(product(), target=LEVELS, embed_weights=True).save(tmp_path)
    (tmp_path / "main.c").write_text(PROGRAM)
    for level, cpus in {".": ["qemu64"], "x86-64-v3": ["Haswell"], "x86-64-v4": []}.items():
        link = [f"-I{level}", f"{level}/libmodel.so"]
        subprocess.run([cc, "main.c", *link, "-o", "program"], cwd=tmp_path, check=True)
        for cpu in ("qemu64", "SandyBridge", "Haswell"):
            printed = subprocess.check_output(["qemu-x86_64", "-cpu", cpu, "program"], cwd=tmp_path)
            if level == "." or cpu in cpus:
                assert printed == normal(64, 64).tobytes()
            else:
                assert b"this CPU lacks" in printed


CHOOSER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"
int main(void) {
    static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES(2) + 1], weights[MODEL_WEIGHT_BYTES];
    static float x[64 * 64], y[64 * 64];
    model_config config = {workspace, sizeof workspace, weights, sizeof weights, 2};
    model_inputs inputs = {{x}};
    model_outputs outputs = {{y}};
    model_context context;
    if (!fread(weights, sizeof weights, 1, fopen(WEIGHTS, "rb"))) return 1;
    for (int at = 0; at < 64; at++) x[at * 65] = 1;
    if (model_init(&context, &config)) return 2;
    ((float *)(weights + MODEL_OFFSET_OF_C0))[0] = 42;
    if (model_prepare(&context, weights) || model_run(&context, &inputs, &outputs)) return 3;
    printf("%s %g %g", model_target(&context), y[0], y[64 * 64 - 1]);
    model_release(&context);
}
"""


@on_x86
@pytest.mark.toolchains
@pytest.mark.parametrize("library", ["shared", "source"])
def test_a_c_program_gets_the_best_level_that_its_cpu_runs(tmp_path, library):
    options = {"library": library, "freeze_params": False}
    model = tensorkiln.compile(product(), target=f"{LEVELS},x86-64-v4-amx", **options)
    model.save(tmp_path / "saved")
    (tmp_path / "main.c").write_text(CHOOSER)
    weights = 'target_compile_definitions(program PRIVATE WEIGHTS="${model_WEIGHTS}")'
    (tmp_path / "CMakeLists.txt").write_text(PROJECT + weights)
    settings = [f"-DCMAKE_PREFIX_PATH={tmp_path}/saved", "-DCMAKE_C_FLAGS=-Wall -Werror"]
    for arguments in (["-B", "build", *settings], ["--build", "build"]):
        subprocess.run(["cmake", *arguments], cwd=tmp_path, check=True)
    for cpu, level in {"qemu64": "x86-64", "SandyBridge": "x86-64", "Haswell": "x86-64-v3"}.items():
        printed = subprocess.check_output(["qemu-x86_64", "-cpu", cpu, tmp_path / "build/program"])
        assert printed.decode() == f"{level} 42 {normal(64, 64)[-1, -1]:g}"


@pytest.mark.toolchains
def test_ziglang_builds_a_static_library_that_runs_on_aarch64(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "_from_system", lambda target: [])
    tensorkiln.compile(product(), target="aarch64", library="static", embed_weights=True).save(
        tmp_path
    )
    (tmp_path / "main.c").write_text(PROGRAM)
    link = ["aarch64-linux-gnu-gcc", "-static", "main.c", "libmodel.a", "-lm", "-o", "program"]
    subprocess.run(link, cwd=tmp_path, check=True)
    assert (
        subprocess.check_output(["qemu-aarch64", tmp_path / "program"]) == normal(64, 64).tobytes()
    )


@pytest.mark.toolchains
@pytest.mark.parametrize(
    ("system", "target", "file", "magic"),
    [
        ("macos", "aarch64", "libmodel.dylib", b"\xcf\xfa\xed\xfe"),
        ("windows", "x86-64-v3", "model.dll", b"MZ"),
    ],
)
def test_ziglang_builds_for_other_systems(tmp_path, system, target, file, magic):
    tensorkiln.compile(product(), target=target, system=system, embed_weights=True).save(tmp_path)
    library = (tmp_path / file).read_bytes()
    assert library.startswith(magic) and b"model_run\0" in library
    assert (tmp_path / "model.weights").read_bytes() in library
    with pytest.raises(tensorkiln.Error, match=f"needs {system}"):
        tensorkiln.load(tmp_path)


def through_wasmtime(path, feeds, expected):
    import wasmtime

    store, linker = wasmtime.Store(engine := wasmtime.Engine()), wasmtime.Linker(engine)
    linker.define_wasi()
    store.set_wasi(wasmtime.WasiConfig())
    exports = linker.instantiate(store, wasmtime.Module.from_file(engine, path)).exports(store)

    def put(data):
        exports["memory"].write(store, data, address := exports["malloc"](store, len(data) + 1))
        return address

    def described(arrays):
        words = [x for each in arrays for x in (put(each.tobytes()), *each.shape)]
        return words, put(struct.pack(f"{len(words)}q", *words))

    context = put(bytes(exports["model_context_bytes"](store)))
    size = max(exports["model_workspace_bytes"](store, 0, 1), 0)
    config = put(struct.pack("10i", size and put(bytes(size)), size, *[0] * 8))
    assert exports["model_init"](store, context, config) == 0
    words, outputs = described([np.zeros_like(x) for x in expected])
    assert exports["model_run"](store, context, described(feeds.values())[1], outputs) == 0
    starts = np.cumsum([0, *(1 + x.ndim for x in expected)])
    return [
        np.frombuffer(
            exports["memory"].read(store, words[at], words[at] + x.nbytes), x.dtype
        ).reshape(x.shape)
        for at, x in zip(starts, expected)
    ]


@pytest.mark.toolchains
def test_webassembly_runs(tmp_path):
    for net, outputs, expected in (attention_sweep(), dense_sweep(TARGETS["wasm32"])):
        model = tensorkiln.compile(net.model(*outputs), target="wasm32", embed_weights=True)
        model.save(tmp_path)
        expected = [np.asarray(x, info.dtype) for x, info in zip(expected, model.outputs)]
        assert_close(through_wasmtime(str(tmp_path / "model.wasm"), net.feeds, expected), expected)
