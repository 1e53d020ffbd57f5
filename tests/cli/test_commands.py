from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorkiln
from bench.litert import LiteRt
from tensorkiln.workbench.demo_model import demo_inputs, demo_model
from tests.support import Net, assert_close, onnx_runtime
from tests.tflite.test_files import small_model


def test_demo_checks_and_times_a_model(cli):
    printed = cli("demo")
    assert "of the NumPy interpreter" in printed and "median" in printed


@pytest.mark.thorough
def test_passes_can_be_listed_turned_off_and_watched(cli):
    assert "~ winograd" in cli("passes") and "  merge_reshapes" in cli("passes")
    assert "2 combine_parallel_dense" in cli("compile net.onnx --dim batch=1 --show-rules")
    flags = "--dim batch=1 --show-rules --disable combine_parallel_dense"
    assert "2 combine_parallel_dense" not in cli(f"compile net.onnx {flags}")
    assert "tensorkiln passes" in cli("compile net.onnx --disable nothing", 1)


def test_a_tflite_file_becomes_firmware_that_also_runs_here(cli):
    flat, outputs = small_model()
    Path("tiny.tflite").write_bytes(data := flat.finish(*outputs))
    np.savez("tiny.npz", **flat.feeds)
    pools = "--pool ram=1k,align=32,section=.ram --pool rom=any,constant"
    assert "ram: " in cli(f"compile tiny.tflite --target cortex-m4 --io-in-workspace {pools} -o fw")
    assert {"tiny.c", "tiny.h", "CMakeLists.txt"} <= {path.name for path in Path("fw").iterdir()}
    cli("run fw tiny.npz -o y.npy")
    assert_close([np.load("y.npy")], LiteRt(data)(*flat.feeds.values()))
    assert "median" in cli("bench tiny.tflite --seconds 0")
    assert "has 8 bytes" in cli("compile tiny.tflite --pool ram=8", 1)
    assert "should look like" in cli("compile tiny.tflite --pool ram=lots", 2)


def test_compile_then_run_then_bench(cli):
    assert "hidden: float32[1, 64, 128]" in cli("compile net.onnx --dim batch=1")
    cli("run net.kiln inputs.npz -o a.npz")
    cli("run net.kiln attention_mask=attention_mask.npy input_ids.npy -o b.npy --threads 1")
    cli("run net.onnx inputs.npz --shape input_ids=1,64 -o c.npy")
    cli("run net.onnx input_ids.npy --constant attention_mask=attention_mask.npy -o d.npy")
    results = [np.load("a.npz")["hidden"], *map(np.load, ["b.npy", "c.npy", "d.npy"])]
    assert_close(results, onnx_runtime(demo_model(), demo_inputs()) * 4)
    assert "(made up)" in cli("bench net.kiln --seconds 0.01")
    assert "median" in cli("bench net.kiln inputs.npz --seconds 0.01")


@pytest.mark.thorough
def test_a_symbolic_build_runs_at_any_size(cli):
    assert "depends on the inputs" in cli("compile net.onnx --executor vm --no-freeze-params")
    assert "hidden: float32[1, 64, 128]" in cli("run net.kiln inputs.npz")
    assert "--dim batch=1" in cli("bench net.kiln", 1)
    assert "[3, 64] (made up)" in cli("bench net.kiln --dim batch=3 --seconds 0")
    assert "kB of workspace" in cli("compile net.onnx --dim batch=1..2")


def test_dump_writes_every_stage_and_the_c(cli):
    cli("compile net.onnx --shape input_ids=1x64 --dump ir --name tiny")
    files = {path.name.split("-")[-1]: path.read_text() for path in Path("ir").iterdir()}
    assert "batch_matmul(" in files["import.txt"] and "fused(" in files["fuse.txt"]
    assert "kernel attention" in files["plan_memory.txt"] and "int tiny_run(" in files["tiny.c"]


@pytest.mark.thorough
def test_a_dump_replaces_only_an_earlier_dump(cli):
    Path("CMakeLists.txt").write_text("mine")
    for _ in range(2):
        cli("compile net.onnx --library source --dump .")
    Path("net.c").write_text("mine")
    assert "would replace net.c" in cli("compile net.onnx --library source --dump .", 1)
    assert Path("CMakeLists.txt").read_text() == Path("net.c").read_text() == "mine"


@pytest.mark.thorough
def test_a_dump_has_a_folder_for_each_further_level(cli):
    cli("compile net.onnx --target aarch64,aarch64-dotprod --library source --dump ir -o out")
    for level in (".", "aarch64-dotprod"):
        assert Path("ir", level, "net.c").read_text() == Path("out", level, "net.c").read_text()
    assert Path("ir/aarch64-dotprod/04-integer_products.txt").exists()


def test_flags_for_running_are_saved_with_the_model(cli):
    cli("compile net.onnx --dim batch=1 --threads 3 --flush-denormals --seed 4 -o .")
    model = tensorkiln.load(".")
    assert model.threads == 3 and model.flushes_denormals
    assert tensorkiln.load(".", threads=1).threads == 1


def test_a_failed_compile_leaves_the_earlier_output_intact(cli, monkeypatch):
    cli("compile net.onnx --dim batch=1 -o out")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    monkeypatch.setenv("CC", "false")
    assert "failed" in cli("compile net.onnx --dim batch=2 -o out", 1)
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("compile absent.onnx", 1, "error: absent.onnx: cannot read the file"),
        ("compile inputs.npz", 1, "not an ONNX model"),
        ("compile net.onnx --dim seq=4", 1, "It has: 'batch'"),
        ("compile net.onnx --dim batch", 2, "should look like seq=128"),
        ("compile net.onnx --dim batch=1 --dim batch=2", 2, "given twice"),
        ("compile net.onnx --dim batch=1 -o inputs.npz", 1, "not a saved model"),
        ("run . --dim batch=1", 1, "is missing"),
        ("run net.onnx --dim batch=1", 1, "'input_ids' is missing"),
        ("run net.onnx --dim batch=1 net.onnx", 1, "not a complete .npy or .npz"),
        ("run net.onnx --dim batch=1 absent.npz", 1, "cannot read absent.npz"),
        ("run net.onnx --dim batch=1 ids=input_ids.npy", 1, "there is no input 'ids'"),
        ("run net.onnx --dim batch=1 inputs.npz input_ids.npy", 1, "given twice"),
        ("run net.onnx --dim batch=1 inputs.npz -o out.csv", 1, "must end in .npz"),
        ("run net.onnx --dim batch=1 inputs.npz -o absent/out.npz", 1, "cannot write"),
        ("bench net.onnx --threads 0", 2, "--threads"),
    ],
)
def test_mistakes_are_explained(cli, line, status, message):
    assert message in cli(line, status)


def test_names_cannot_drive_the_terminal(cli):
    net = Net()
    onnx.save(net.model(net.Neg(net.input([1], "\x1b[2J[bold]"))), "odd.onnx")
    assert "\\x1b[2J[bold]" in cli("compile odd.onnx")


@pytest.mark.parametrize("line", ["run net.kiln --dim batch=1", "profile net.kiln --goal memory"])
def test_a_compiled_model_cannot_be_built_differently(cli, line):
    cli("compile net.onnx --dim batch=1")
    assert "compiled already" in cli(line, 1)
