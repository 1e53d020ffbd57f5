import json

import numpy as np
import onnx
import pytest

import tensorkiln
from tensorkiln.base import gpu
from tests.cli.conftest import cli  # noqa: F401
from tests.cuda.networks import dense_layers, small_cnn
from tests.support import assert_close


@pytest.fixture
def command(request):
    run = request.getfixturevalue("cli")
    net, outputs = small_cnn()
    onnx.save(net.model(*outputs), "cnn.onnx")
    return lambda line, status=0: run(f"{line} --target cuda --dim n=1", status)


def test_compile_bench_and_profile(command):
    assert "at least tf32" in command("compile cnn.onnx --precision tf32")
    assert "onnxruntime on the CPU" in command("bench cnn.onnx --seconds 0 --against onnxruntime")
    profile = json.loads(command("profile cnn.onnx --seconds 0 --json"))
    first = next(each for each in profile["calls"] if "conv" in each["kernel"])
    assert first["gflops"] * first["seconds"] * 1e9 > 2 * 17 * 15 * 16 * 3 * 49
    assert profile["machine"] == gpu.name() and all(x["seconds"] > 0 for x in profile["calls"])


def test_verify_passes_by_default_and_finds_a_wrong_kernel(command, emulator, monkeypatch):
    assert json.loads(command("verify cnn.onnx --json"))["matches"]
    monkeypatch.setattr(emulator, "change_source", lambda x: x.replace("xor(16,", "xor(8,"))
    assert "dense" in command("verify cnn.onnx", 1)


def test_tuning_tries_other_tiles_and_its_records_are_used(tmp_path):
    net, outputs, expected = dense_layers([(40, 64, 40)])
    proto, database = net.model(*outputs), tmp_path / "tuning.db"
    (tuned,) = tensorkiln.tune(proto, database, budget=10, target="cuda")
    assert tuned.trials and not tuned.dropped
    model = tensorkiln.compile(proto, tuning=database)
    assert model.report.tuning_hits == 1
    assert_close(map(np.asarray, model.run(net.feeds).values()), expected)
