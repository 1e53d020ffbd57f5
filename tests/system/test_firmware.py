"""The C for microcontrollers, built with Arm's GCC and run in QEMU."""

import re
import subprocess
import sys

import numpy as np
import pytest

import tensorkiln
from bench import board, litert
from bench.tiny import MOST_WORKSPACE
from tensorkiln.targets.microcontrollers import TARGETS
from tensorkiln.workbench.demo_model import demo_inputs, demo_model
from tests.flatbuffers_support import ROUNDINGS
from tests.quantised_networks import Network, random_network
from tests.random_cnns import RandomCnn
from tests.support import assert_close, onnx_runtime
from tests.tflite import test_shorts
from tests.tflite.test_files import needs_public_models, small_model
from tests.tflite.test_quantised import layers, lstm, pointwise

pytestmark = pytest.mark.toolchains


BOARDS = ["cortex-m4", "cortex-m55", "cortex-m85", "riscv32"]


def firmware(source, target="cortex-m4", **options):
    return tensorkiln.compile(source, target=target, io_in_workspace=True, name="model", **options)


def check_on_board(folder, model, inputs, expected, tolerance=1e-5, compiler=()):
    """Vectors and chains each take some stack."""
    outcome = board.run_on_board(model, inputs, folder, compiler)
    assert_close(outcome.outputs, expected, tolerance)
    is_plain = model.target == "cortex-m4" and not any(
        "lines" in x.ops for x in model.report.kernels
    )
    assert 0 < outcome.stack_bytes <= (1024 if is_plain and not compiler else 2560)


@needs_public_models
@pytest.mark.parametrize(
    ("target", "rounding"), [("cortex-m4", "litert"), *((x, ROUNDINGS[-1]) for x in BOARDS)]
)
@pytest.mark.parametrize("name", litert.MLPERF_TINY)
def test_mlperf_tiny_is_exact_in_its_stated_workspace(tmp_path, name, target, rounding):
    data = (litert.folder() / f"{name}.tflite").read_bytes()
    model = firmware(data, target, rounding=rounding)
    assert model.report.workspace_bytes <= MOST_WORKSPACE[name]
    inputs = litert.random_inputs(model, 3)
    check_on_board(tmp_path, model, inputs, litert.ORACLES[rounding](data)(*inputs))


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "riscv32"])
@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("build", [layers, pointwise, lstm, test_shorts.layers])
def test_integer_operators_are_exact(tmp_path, build, rounding, target):
    flat, outputs = build()
    data, inputs = flat.finish(*outputs), list(flat.feeds.values())
    model = firmware(data, target, rounding=rounding)
    check_on_board(tmp_path, model, inputs, litert.ORACLES[rounding](data)(*inputs))


@pytest.mark.parametrize("target", BOARDS)
@pytest.mark.parametrize("seed", range(4))
def test_random_networks_are_exact(tmp_path, seed, target):
    data, x = random_network(seed)
    model = firmware(data, target, rounding="litert")
    check_on_board(tmp_path, model, [x], litert.LiteRt(data)(x))


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("depth", [1, 16, 36, 40, 76, 160, 304, 1030, 4112])
def test_the_inner_loops_at_every_kind_of_depth(tmp_path, depth, target):
    net = Network(depth, 1, 3, depth)
    net.conv(35, 1)
    data, x = net.finish()
    model = firmware(data, target, rounding="litert")
    check_on_board(tmp_path, model, [x], litert.LiteRt(data)(x))


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("way", ["gcc -O0", "gcc -Os -ffreestanding", "gcc -Ofast", "clang -O2"])
def test_a_projects_own_flags_change_no_result(tmp_path, target, way):
    (data, x), (name, *flags) = random_network(5), way.split()
    compiler = [*{"gcc": board.gcc_for, "clang": board.clang_for}[name](target), *flags]
    model = firmware(data, target, rounding="litert")
    check_on_board(tmp_path, model, [x], litert.LiteRt(data)(x), compiler=compiler)
    symbols = subprocess.check_output(["nm", "model.o"], cwd=tmp_path, text=True)
    assert "tk_dot" in symbols and not re.search(r"tk_\w+_i32", symbols)


def test_an_integer_model_needs_no_floats_and_others_refuse_fast_math(tmp_path):
    for name, source in {
        "whole": (flat := layers())[0].finish(*flat[1]),
        "real": demo_model(),
    }.items():
        shapes = {x: each.shape for x, each in demo_inputs().items()} if name == "real" else None
        tensorkiln.compile(source, target="cortex-m0", name=name, shapes=shapes).save(
            tmp_path / name
        )
    build = [*board.gcc_for("cortex-m0"), "-Ofast", "-S", "-o", "-"]
    assembly = subprocess.check_output([*build, tmp_path / "whole/whole.c"], text=True)
    assert "whole_run" in assembly and not re.search(r"__aeabi_([df]|\w+2[df])", assembly)
    refused = subprocess.run([*build, tmp_path / "real/real.c"], capture_output=True, text=True)
    assert "counts on IEEE arithmetic" in refused.stderr


def test_onnx_models_run_too(tmp_path):
    case = RandomCnn(4)
    for proto, feeds in [
        (case.net.model(*case.outputs), case.net.feeds),
        (demo_model(), demo_inputs()),
    ]:
        model = firmware(proto, shapes={name: array.shape for name, array in feeds.items()})
        check_on_board(tmp_path, model, list(feeds.values()), onnx_runtime(proto, feeds), 1e-4)


@pytest.mark.parametrize("target", [each.name for each in TARGETS])
def test_the_source_is_strict_and_needs_no_heap_or_writable_data(tmp_path, target):
    flat, outputs = small_model()
    model = tensorkiln.compile(
        flat.finish(*outputs), target=target, io_in_workspace=target < "cortex-m4"
    )
    model.save(tmp_path)
    own = [*board.gcc_for(target), *["--specs=picolibc.specs"] * (target == "riscv32")]
    for compiler in (own, ["clang"], ["gcc"]):
        subprocess.run(
            [*compiler, "-std=c99", "-O2", *board.STRICT, "-c", "model.c"], cwd=tmp_path, check=True
        )
        symbols = subprocess.check_output(["nm", "model.o"], cwd=tmp_path, text=True)
        assert not re.search(r" [bBdD] |alloc|free\b|pthread", symbols)
        if compiler[0].startswith("arm"):
            assembly = subprocess.check_output(
                ["arm-none-eabi-objdump", "-marmv8.1-m.main", "-d", "model.o"], cwd=tmp_path
            )
            assert (b"smlad" in assembly) == (target in ("cortex-m4", "cortex-m7", "cortex-m33"))
            assert (b"vmla" in assembly) == (target in ("cortex-m55", "cortex-m85"))
    assert model.report.weight_bytes < model.report.flash_bytes < 20_000


def test_two_models_share_a_pool_in_one_program_in_cpp(tmp_path):
    flat, outputs = small_model()
    data = flat.finish(*outputs)
    pools = [
        {"name": "ram", "section": ".shared"},
        {"name": "rom", "constant": True, "section": ".rodata.net"},
    ]
    for name in ("one", "two"):
        tensorkiln.compile(
            data, target="cortex-m4", name=name, pools=pools, rounding=ROUNDINGS[-1]
        ).save(tmp_path / name)
    (tmp_path / "main.cpp").write_text(TWO_MODELS)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    subprocess.run(["cmake", "-B", "build"], cwd=tmp_path, check=True)
    subprocess.run(["cmake", "--build", "build"], cwd=tmp_path, check=True)
    (x,) = flat.feeds.values()
    printed = subprocess.check_output([tmp_path / "build" / "main"], input=x.tobytes())
    assert printed == litert.ORACLES[ROUNDINGS[-1]](data)(x)[0].tobytes() * 2
    assert b".rodata.net" in (tmp_path / "build" / "one" / "libone.a").read_bytes()


@needs_public_models
def test_the_example_in_the_manual(tmp_path):
    root, path = board.EXAMPLE.parents[1], litert.folder() / "kws_ref_model.tflite"
    (tmp_path / "examples").symlink_to(root / "examples")
    (tmp_path / path.name).symlink_to(path)
    commands = (root / "docs" / "microcontrollers.md").read_text().split("```sh")[2].split("```")[0]
    commands = commands.replace("tensorkiln ", f"{sys.executable} -m tensorkiln ")
    printed = subprocess.check_output(
        ["bash", "-ec", commands], cwd=tmp_path, stdin=subprocess.DEVNULL, text=True
    )
    (scores,) = litert.Micro(path.read_bytes())(
        np.int8(83 - np.arange(490) % 10).reshape(1, 49, 10, 1)
    )
    assert f"class {scores.argmax()}, {(int(scores.max()) + 128) * 100 // 256}%" in printed


PROJECT = """
cmake_minimum_required(VERSION 3.13)
project(main C CXX)
add_subdirectory(one)
add_subdirectory(two)
add_executable(main main.cpp)
target_compile_options(main PRIVATE -Wall -Wextra -Werror -pedantic)
target_link_libraries(main one two)
"""

TWO_MODELS = """
#include <cstdio>
#include "one.h"
#include "two.h"

static_assert(ONE_POOL_RAM_BYTES == TWO_POOL_RAM_BYTES && ONE_INPUT_T0_ZERO_POINT == -7, "");
static unsigned char ram[ONE_POOL_RAM_BYTES] ONE_POOL_RAM_ATTRIBUTES;
static void *const pools[] = {ram};
static int8_t x[ONE_INPUT_T0_COUNT], y[75];

template <class Context, class Config, class Inputs, class Outputs>
static bool show(int (*init)(Context *, const Config *),
                 int (*run)(Context *, const Inputs *, Outputs *)) {
    Context context;
    Config config{};
    Inputs inputs{};
    Outputs outputs{};
    config.pools = pools, inputs.t0.data = x, outputs.t6.data = y;
    return !init(&context, &config) && !run(&context, &inputs, &outputs) &&
           fwrite(y, sizeof y, 1, stdout);
}

int main() {
    return !(fread(x, sizeof x, 1, stdin) && show(one_init, one_run) && show(two_init, two_run));
}
"""
