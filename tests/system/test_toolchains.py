"""Other C compilers, and instruction sets that this machine may only emulate or build for."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from bench.litert import LiteRt
from tensorkiln.targets import TARGETS, find_targets, runs_here
from tensorkiln.toolchain import compiler, find_compiler
from tests.frontends.test_operators import CASES, add_case, expected_results
from tests.generating.decoders import Decoder, logits_of
from tests.kernels.test_blocks import MATRICES, TOLERANCES
from tests.kernels.test_directions import SWEEPS as DIRECTIONS
from tests.kernels.test_maths import assert_elementary, elementary_sweep
from tests.kernels.test_narrow_products import bfloat16_sweep, integer_sweep
from tests.kernels.test_products import attention_sweep, dense_sweep
from tests.kernels.test_selection import selection_sweep
from tests.kernels.test_windows import SWEEPS, checked
from tests.random_cnns import RandomCnn
from tests.random_graphs import RandomGraph
from tests.support import RUNNABLE, Net, assert_close, compile_for, normal
from tests.tflite.test_quantised import layers, lstm, pointwise

pytestmark = pytest.mark.toolchains

HARNESS = Path(__file__).with_name("harness.c")


def cases(target):
    yield *dense_sweep(target), 1e-5
    yield *attention_sweep(), 1e-5
    for sweep in SWEEPS:
        yield *sweep(target), 2e-5
    for sweep in (*DIRECTIONS, selection_sweep):
        yield *sweep(), 1e-5
    for seed in (3, 6):
        network = RandomCnn(seed, symbolic=True)
        yield *checked(network.net, network.outputs), 1e-4
    for family in ("selection", "recurrent", "sizes from data"):
        net = Net()
        outputs = [name for given in CASES[family] for name in add_case(net, given, True)]
        yield net, outputs, [x for given in CASES[family] for x in expected_results(given)], 1e-5
    for seed in range(100, 104):
        case = RandomGraph(seed)
        if seed % 2:
            case.net.make_symbolic()
        yield case.net, case.outputs, case.expected, 1e-3


with_other_compilers = pytest.mark.parametrize(
    ("other_compiler", "target"),
    [("ziglang", RUNNABLE[0]), *(("clang", each) for each in RUNNABLE if each.name in TARGETS)],
    ids=lambda each: getattr(each, "name", each),
    indirect=["other_compiler"],
)


@pytest.fixture
def other_compiler(request, monkeypatch):
    if request.param == "clang":
        monkeypatch.setenv("CC", "clang")
    else:
        monkeypatch.delenv("CC", raising=False)
        monkeypatch.setattr(compiler, "_from_system", lambda target: [])
    assert request.param in " ".join(find_compiler(TARGETS["generic"]).command)
    return request.param


@with_other_compilers
def test_other_compilers_give_the_same_results(other_compiler, target):
    for net, outputs, expected, tolerance in cases(target):
        assert_close(net.run(*outputs, target=target), expected, tolerance)


def through_harness(folder, model, feeds, expected, compile_command, run_prefix=()):
    """The expected results only say how much room the outputs need."""
    model.save(folder)
    (folder / "inputs").write_bytes(b"".join(x.tobytes() for x in feeds.values()))
    outputs = [np.empty(np.shape(x), info.dtype) for x, info in zip(expected, model.outputs)]
    lists = {
        "INPUTS": [n for x in feeds.values() for n in (x.nbytes, x.ndim)],
        "OUTPUTS": [n for x in outputs for n in (x.nbytes, x.ndim)],
        "SHAPES": [n for x in feeds.values() for n in x.shape],
    }
    defines = [f"-D{name}={','.join(map(str, numbers))}" for name, numbers in lists.items()]
    sources = [HARNESS, "model.c", "-I.", "-o", "harness", "-lm"]
    subprocess.run([*compile_command, *defines, *sources], cwd=folder, check=True)
    subprocess.run([*run_prefix, "./harness"], cwd=folder, check=True)
    with (folder / "outputs").open("rb") as file:
        return [np.fromfile(file, x.dtype, x.size).reshape(x.shape) for x in outputs]


@pytest.mark.parametrize("cc", ["gcc", "clang"])
@pytest.mark.parametrize("target", ["generic", "native"])
def test_a_projects_own_flags_change_no_result(tmp_path, cc, target):
    net = Net()
    flags = [net.input(normal(size) > 0) for size in (64, 66, 1024)]
    outputs = [net.ReduceSum(net.Cast(x, to=to), keepdims=0) for x in flags for to in (6, 7)]
    a, b = normal(100), normal(100, seed=1)
    outputs.append(net.Sub(net.Mul(net.input(a), net.input(b)), net.input(a * b)))
    model = tensorkiln.compile(net.model(*outputs), target=target, library="source")
    expected = [net.feeds[x].sum() for x in flags for _ in range(2)] + [0 * a]
    command = [cc, "-O3", "-march=native", "-pthread"]
    results = through_harness(tmp_path, model, net.feeds, expected, command)
    assert all(map(np.array_equal, results, expected))


def quantised_cases(target):
    for build in (layers, pointwise, lstm, partial(layers, np.uint8)):
        flat, outputs = build()
        data = flat.finish(*outputs)
        model = tensorkiln.compile(data, target=target.name, threads=2)
        yield model, flat.feeds, LiteRt(data)(*flat.feeds.values())


@with_other_compilers
def test_other_compilers_are_exact_on_integers(other_compiler, target):
    for model, feeds, expected in quantised_cases(target):
        assert_close(model.run(feeds).values(), expected)


@pytest.mark.parametrize("name", ["aarch64", "aarch64-dotprod", "aarch64-i8mm"])
def test_integers_are_exact_on_aarch64(tmp_path, name):
    cross = find_compiler(TARGETS[name])
    command, emulator = [*cross.command, *cross.flags, "-static"], ["qemu-aarch64", "-cpu", "max"]
    for model, feeds, expected in quantised_cases(cross.target):
        assert_close(through_harness(tmp_path, model, feeds, expected, command, emulator), expected)


@pytest.mark.parametrize("cc", ["aarch64-linux-gnu-gcc", "clang --target=aarch64-linux-gnu"])
def test_arm_levels_choose_their_matrix_instructions(tmp_path, cc):
    """One program, on a CPU without any extension and on one with all."""
    command = [*cc.split(), "-O2", "-pthread", "-static"]
    for net, outputs, expected in (integer_sweep(), integer_sweep(np.int8), bfloat16_sweep()):
        options = {"precision": "bfloat16", "library": "source", "disable": ["winograd"]}
        model = compile_for(net.model(*outputs), "aarch64,aarch64-bf16", **options)
        emulator = ["qemu-aarch64", "-cpu", "max", "-d", "in_asm", "-D", "executed"]
        results = through_harness(tmp_path, model, net.feeds, expected, command, emulator)
        assert_close(results, expected)
        assert re.search(r"IN: \w*conv\w*_at1", (tmp_path / "executed").read_text())
        written = (tmp_path / "outputs").read_bytes()
        subprocess.run(["qemu-aarch64", "-cpu", "cortex-a53", "harness"], cwd=tmp_path, check=True)
        assert results[0].dtype.kind == "f" or (tmp_path / "outputs").read_bytes() == written


@pytest.mark.parametrize("cc", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("target", "instructions"),
    {
        "x86-64-v4-amx": ["tdpbusd", "tdpbf16ps", "vdpbf16ps", "vcvtneps2bf16", "tilerelease"],
        "x86-64-v3-vnni": ["{vex} vpdpbusd"],
    }.items(),
)
def test_the_latest_x86_instructions_build(tmp_path, monkeypatch, cc, target, instructions):
    monkeypatch.setenv("CC", cc)
    net = Net()
    x, codes = net.input(normal(2, 32, 64)), net.input(np.zeros((32, 64), np.uint8))
    outputs = [net.MatMul(x, normal(64, 32)), net.MatMul(net.input(normal(6, 64)), normal(64, 32))]
    outputs.append(net.MatMulInteger(codes, np.int8(normal(64, 32) * 40)))
    tensorkiln.compile(net.model(*outputs), target=target, precision="bfloat16").save(tmp_path)
    assembly = subprocess.check_output(["objdump", "-d", tmp_path / "libmodel.so"], text=True)
    assert all(each in assembly for each in instructions)


def program_with_own_tiles(folder):
    net = Net()
    proto = net.model(net.MatMul(net.input(normal(512, 256)), np.ones((256, 256), "f")))
    options = {"precision": "bfloat16", "library": "source", "embed_weights": True}
    compile_for(proto, "x86-64-v4-amx", **options).save(folder)
    sources = [HARNESS.with_name("own_tiles.c"), "model.c", "-I.", "-pthread", "-lm", "-static"]
    subprocess.run(["cc", "-O2", *sources, "-o", "program"], cwd=folder, check=True)
    return folder / "program"


def test_the_callers_amx_state_is_left_as_it_was(tmp_path):
    """Without AMX, the model has to refuse to start."""
    status = subprocess.run([program_with_own_tiles(tmp_path)]).returncode
    assert status == (0 if runs_here(TARGETS["x86-64-v4-amx"]) else 1)


def decoder_cases(target):
    """Each kind of product with quantised weights, and a first step on a cache."""
    for activations in TOLERANCES:
        net, matrices = (
            Net(),
            [(matrix, normal(rows, matrix.depth)) for matrix in MATRICES[:2] for rows in (1, 7)],
        )
        outputs = [matrix.product(net, net.input(x)) for matrix, x in matrices]
        model = compile_for(net.model(*outputs), target, activations=activations, library="source")
        yield (
            model,
            net.feeds,
            [x @ matrix.real.T for matrix, x in matrices],
            TOLERANCES[activations],
        )
    proto, tokens = Decoder(is_fused=False, layers=1, depth=20).proto(), np.arange(37)
    model = tensorkiln.Generator(proto, context=37, target=target, library="source").model
    yield model, {"tokens": tokens, "position": np.int64(0)}, logits_of(proto, tokens)[-1:], 1e-5


@pytest.mark.parametrize("name", ["aarch64", "aarch64-dotprod"])
def test_decoders_on_aarch64(tmp_path, name):
    cross = find_compiler(TARGETS[name])
    command, emulator = [*cross.command, *cross.flags, "-static"], ["qemu-aarch64", "-cpu", "max"]
    for model, feeds, expected, tolerance in decoder_cases(cross.target):
        results = through_harness(tmp_path, model, feeds, expected, command, emulator)
        assert_close(results, expected, tolerance)


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_elementary_functions_with_other_instructions(tmp_path, monkeypatch, dtype):
    (net, outputs, expected), target = elementary_sweep(dtype), TARGETS["aarch64"]
    model, cross = compile_for(net.model(*outputs), target), find_compiler(target)
    command = [*cross.command, *cross.flags, "-static"]
    results = through_harness(tmp_path, model, net.feeds, expected, command, ["qemu-aarch64"])
    assert_elementary(results, expected)
    for cc in ("gcc", "clang"):
        monkeypatch.setenv("CC", cc)
        assert compile_for(net.model(*outputs), "x86-64-v4").report.kernels
    assert_elementary(net.run(*outputs), expected)


def test_aarch64_under_qemu(tmp_path):
    target = TARGETS["aarch64"]
    cross = find_compiler(target)
    for net, outputs, expected, tolerance in cases(target):
        model = compile_for(net.model(*outputs), target)
        command = [*cross.command, *cross.flags, "-static"]
        results = through_harness(tmp_path, model, net.feeds, expected, command, ["qemu-aarch64"])
        assert_close(results, expected, tolerance)


@pytest.mark.parametrize(
    "cc", ["gcc", "clang", f"{sys.executable} -m ziglang cc -target x86_64-linux-gnu"]
)
def test_avx512_builds_to_full_width_instructions(tmp_path, monkeypatch, cc):
    monkeypatch.setenv("CC", cc)
    net, outputs, _ = attention_sweep()
    tensorkiln.compile(net.model(*outputs), target="x86-64-v4").save(tmp_path)
    assembly = subprocess.check_output(["objdump", "-d", tmp_path / "libmodel.so"], text=True)
    assert any("vfmadd" in line and "zmm" in line for line in assembly.splitlines())


def test_ziglang_cross_compiles(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "_from_system", lambda target: [])
    net, outputs, _ = attention_sweep()
    tensorkiln.compile(net.model(*outputs), target="aarch64").save(tmp_path)
    assert "AArch64" in subprocess.check_output(
        ["readelf", "-h", tmp_path / "libmodel.so"], text=True
    )


def test_finding_ziglang_leaves_the_working_folder_alone(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    monkeypatch.chdir(tmp_path / "mine")
    monkeypatch.setenv("ZIG_GLOBAL_CACHE_DIR", str(tmp_path / "cache"))
    assert "clang" in find_compiler(*find_targets("aarch64", "macos")).version
    assert not list(Path().iterdir())
