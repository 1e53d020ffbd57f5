import json
import os
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from tensorkiln import memory, ops, passes
from tensorkiln.cli import display
from tensorkiln.cpu.emit import vectors
from tensorkiln.frontends.onnx import registry
from tensorkiln.program import Place
from tensorkiln.targets import TARGETS
from tests.support import Net, add_rule, normal
from tests.tflite.test_files import small_model

HOSTILE = "*/<script>alert(1)</script>\"'><img src=x>/*"


def chain():
    """Gives the name of what Abs makes, in the middle."""
    net = Net()
    x = net.input(normal(8, 32))
    for layer in range(6):
        x = net.Tanh(net.MatMul(x, normal(32, 32, seed=layer) / 4))
        if layer == 2:
            x = middle = net.Abs(x)
    onnx.save(net.model(x), "chain.onnx")
    return middle


def cause(cli, flags=""):
    verdict = json.loads(cli(f"verify chain.onnx --json {flags}", 1))
    assert not verdict["matches"]
    return verdict["cause"]


def test_verify_agrees_with_each_oracle(cli):
    flat, outputs = small_model()
    Path("tiny.tflite").write_bytes(flat.finish(*outputs))
    assert "matches onnxruntime" in cli("verify net.onnx inputs.npz")
    assert "matches litert" in cli("verify tiny.tflite")
    assert "matches interpreter" in cli("verify net.onnx --against interpreter")
    assert "Use onnxruntime" in cli("verify net.onnx --against litert", 1)


def test_verify_finds_a_wrong_converter(cli, monkeypatch):
    middle = chain()
    monkeypatch.setitem(registry.CONVERTERS, "Abs", registry.CONVERTERS["Neg"])
    node = f"Abs node {middle!r}"
    assert cause(cli) == {"kind": "import", "name": "import", "tensor": middle, "node": node}


@pytest.mark.parametrize("oracle", ["onnxruntime", "interpreter"])
def test_verify_finds_a_wrong_pass(cli, monkeypatch, oracle):
    @passes.rule(ops.Map)
    def drop_abs(value):
        return value.operands[0] if value.op == ops.Map("abs") else None

    middle = chain()
    add_rule(monkeypatch, "matmul_to_dense", drop_abs)
    found = cause(cli, f"--against {oracle}")
    assert (found["kind"], found["name"], found["tensor"]) == ("pass", "matmul_to_dense", middle)


def test_verify_finds_a_wrong_kernel(cli, monkeypatch):
    net = Net()
    middle = net.Neg(
        net.MatMul(net.MatMul(net.input(normal(8, 32)), normal(32, 64)), normal(64, 32))
    )
    onnx.save(net.model(net.MatMul(middle, normal(32, 16))), "chain.onnx")
    monkeypatch.setitem(vectors._BY_TYPE[np.dtype("f")], "neg", "a")
    found = cause(cli, "--disable fold_scale_axis")
    assert (found["kind"], found["tensor"]) == ("kernel", middle) and "neg" in found["name"]
    assert f"the kernel {found['name']}" in cli("verify chain.onnx --disable fold_scale_axis", 1)


@pytest.mark.thorough
def test_verify_finds_a_wrong_memory_plan(cli, monkeypatch):
    def plan_memory(program, *rest, plan=memory.plan_memory):
        planned = plan(program, *rest)
        kept = planned.buffers(Place.WORKSPACE)
        if len(kept) < 4 or planned.shared_bytes == 0:
            return planned
        return replace(planned, offsets={**planned.offsets, kept[2]: planned.offsets[kept[0]]})

    net = Net()
    x = first = net.MatMul(net.input(normal(8, 32)), normal(32, 32))
    for layer in range(1, 5):
        x = net.MatMul(x, normal(32, 32, seed=layer) / 6)
    onnx.save(net.model(net.Add(x, first)), "chain.onnx")
    monkeypatch.setattr(memory, "plan_memory", plan_memory)
    monkeypatch.setattr(memory, "check_plan", lambda program: None)
    assert cause(cli)["kind"] == "memory"


def test_an_inner_tensor_can_be_an_output(cli):
    middle = chain()
    np.save("x0.npy", normal(8, 32))
    (values,) = json.loads(cli(f"run chain.onnx x0.npy --tensor {middle} --json")).values()
    assert np.min(values["values"]) >= 0 and values["shape"] == [8, 32]
    assert "matches" in cli(f"verify chain.onnx --tensor {middle} --tensor t0_0")
    assert f"Closest: {middle!r}" in cli(f"run chain.onnx x0.npy --tensor {middle}x", 1)


@pytest.mark.thorough
def test_profile_counts_the_work_of_each_call(cli):
    middle = chain()
    result = json.loads(cli("profile chain.onnx --seconds 0 --threads 1 --json --trace t.json"))
    assert len(result["calls"]) == 6 and f"Abs node {middle!r}" in result["calls"][2]["nodes"]
    first = result["calls"][0]
    assert first["gflops"] * first["seconds"] * 1e9 == pytest.approx(8 * 32 * (2 * 32 + 1))
    assert first["gigabytes_per_second"] * first["seconds"] * 1e9 == pytest.approx(4 * 32 * 48)
    assert result["peak_gflops"] > 0 and result["peak_gigabytes_per_second"] > 0
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert [x["name"] for x in events] == [x["kernel"] for x in result["calls"]]
    assert "attention" in cli("profile net.onnx inputs.npz --seconds 0")


@pytest.mark.thorough
def test_profile_names_copies_and_warns_of_made_up_inputs(cli):
    net = Net()
    x = net.input(normal(99))
    onnx.save(net.model(net.NonZero(x), net.Identity(x)), "picks.onnx")
    np.savez("picks.npz", **net.feeds)
    assert "values decide the work of NonZero node" in cli("profile picks.onnx --seconds 0")
    said = cli("profile picks.onnx picks.npz --seconds 0")
    assert "caution" not in said and "f32[99]: output" in said


def test_bench_can_time_the_rival_too(cli):
    result = json.loads(cli("bench net.onnx inputs.npz --against onnxruntime --seconds 0 --json"))
    assert result["difference"] < 1e-4 and result["seconds"]["theirs"] > 0


@pytest.mark.thorough
def test_inspect_tells_what_is_dynamic_and_what_is_unsupported(cli):
    assert "'batch' comes from input" in cli("inspect net.onnx")
    found = json.loads(cli("inspect net.onnx --dim batch=1 --json"))
    report = json.loads(cli("compile net.onnx --dim batch=1 --json"))
    saved = json.loads(cli("inspect net.kiln --json"))
    assert found["workspace_bytes"] == report["workspace_bytes"] == saved["workspace_bytes"] > 0
    assert not found["dynamic"] and found["operators"]["Softmax"] > 0
    net = Net()
    onnx.save(net.model(net.Frobnicate(net.NonZero(net.input(normal(3))))), "odd.onnx")
    assert "operator Frobnicate" in cli("inspect odd.onnx --html odd.html")
    onnx.save(net.model("t0_0"), "odd.onnx")
    assert "depends on the data that reaches NonZero" in cli("inspect odd.onnx --html odd.html")


def hostile_page(cli):
    net = Net()
    x = net.input(normal(1, 8), HOSTILE, [HOSTILE, 8])
    result = net.MatMul(net.MatMul(x, normal(8, 8)), normal(8, 4))
    net.nodes[0].name = HOSTILE
    onnx.save(net.model(result), "odd.onnx")
    cli("inspect odd.onnx --html page.html")
    return Path("page.html").absolute()


def parsed(text):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(text)
    return tags, "".join(texts)


def test_names_stay_text_in_the_page_and_in_the_source(cli):
    tags, text = parsed(hostile_page(cli).read_text())
    assert {"svg", "table"} <= tags and not tags & {"script", "img", "link"} and HOSTILE in text
    cli("compile odd.onnx")
    assert not any("*/<script" in Path(f"odd.kiln/odd.{x}").read_text() for x in "ch")


@pytest.mark.toolchains
def test_chromium_shows_the_page(cli, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync"
    flags += " --disable-background-networking --disable-component-update --dump-dom"
    command = ["chromium", *flags.split(), *["--no-sandbox"] * (os.geteuid() == 0)]
    command += [f"--user-data-dir={tmp_path}/browser", hostile_page(cli).as_uri()]
    tags, text = parsed(subprocess.check_output(command, text=True, timeout=120))
    assert {"rect", "path", "td"} <= tags and not tags & {"script", "img"} and HOSTILE in text


def test_sequences_and_narrow_types_go_through_files(cli):
    net = Net()
    x = net.input(np.array([1.5, -2, 3], ml_dtypes.bfloat16))
    onnx.save(net.model(net.SequenceConstruct(*[net.Cast(x, to=1)] * 2)), "list.onnx")
    np.save("x0.npy", net.feeds[x])
    cli("run list.onnx x0.npy -o out.npz")
    elements, shapes = np.load("out.npz").values()
    assert elements.tolist() == [1.5, -2, 3] * 2 and shapes.tolist() == [[3], [3]]


@pytest.mark.thorough
@pytest.mark.parametrize("flags", ["int8", "int8 --calibration samples", "int4-weights"])
def test_verify_says_what_quantising_cost_and_where(cli, flags):
    """One layer's result is the small difference of two large columns."""
    net, large = Net(), normal(64, 1) * 30
    x = net.Tanh(net.MatMul(net.input(normal(50, 64)), normal(64, 64) / 8))
    pair = net.MatMul(
        x, np.tile(np.hstack([large + normal(64, 1, seed=1), large]), 32), name="frail"
    )
    onnx.save(
        net.model(net.Sub(*(net.Slice(pair, [at], [at + 1], [1]) for at in (0, 1)))), "m.onnx"
    )
    Path("samples").mkdir()
    np.save("samples/first.npy", normal(50, 64, seed=1))
    np.savez("samples/second.npz", x0=normal(50, 64, seed=2))
    Path("samples/._first.npy").write_text("what macOS leaves")
    verdict = json.loads(cli(f"verify m.onnx --json --quantize {flags}", 1))
    (error,), (layer, share) = verdict["cost"]["errors"].values(), verdict["cost"]["layers"][0]
    assert verdict["cause"] is None and 0.1 < error < 10 and "frail" in layer and share > 0.9
    assert "of it from MatMul node 'frail'" in cli(
        f"verify m.onnx --tolerance 10 --quantize {flags}"
    )


@pytest.mark.thorough
def test_verify_says_what_bfloat16_cost(cli):
    net = Net()
    onnx.save(net.model(net.MatMul(net.input(normal(9, 300)), normal(300, 300))), "m.onnx")
    cost = json.loads(cli("verify m.onnx --precision bfloat16 --json"))["cost"]
    assert 1e-3 < max(cost["errors"].values()) < 4e-3 and cost["layers"][0][1] == 1


def test_a_calibration_folder_is_refused_by_name(cli):
    Path("samples").mkdir()
    command = "compile net.onnx --quantize int8 --calibration"
    assert "samples has 0 .npz or .npy files" in cli(f"{command} samples", 1)
    assert "cannot read nowhere" in cli(f"{command} nowhere", 1)


@pytest.mark.thorough
@pytest.mark.parametrize("command", ["bench", "profile"])
def test_a_cpu_with_matrix_units_gets_a_hint(cli, monkeypatch, command):
    for name, is_hinted in {"x86-64-v4-amx": True, "x86-64-v3": False}.items():
        monkeypatch.setattr(display, "find_target", lambda _, name=name: TARGETS[name])
        printed = cli(f"{command} net.onnx inputs.npz --seconds 0.1")
        assert ("--precision bfloat16 or --quantize int8" in printed) == is_hinted
