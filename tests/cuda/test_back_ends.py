import gc
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from tensorkiln.errors import OptionError
from tensorkiln.graph import interpret
from tensorkiln.offload import Cublas, TensorRt, cublas
from tensorkiln.offload.onnx_writer import as_onnx
from tensorkiln.workbench.demo_model import demo_inputs, demo_model
from tests.cuda.emulation import HERE, nvidia_headers
from tests.cuda.networks import small_cnn
from tests.support import Net, assert_close, compile_for, normal, onnx_runtime


@pytest.fixture
def library(emulator_if_needed):
    return Cublas(emulator_if_needed and str(emulator_if_needed.cublas()[0]))


def test_a_batch_of_rows_is_one_gemm_and_a_real_batch_one_strided_call(emulator, library):
    seen = emulator.cublas()[1]
    for right, last in [
        (normal(768, 768), (0, 768, 512, 768)),
        (normal(4, 768, 5), (4, 5, 128, 768)),
    ]:
        net, before = Net(), seen.products
        net.check(net.MatMul(net.input(normal(4, 128, 768)), right), offload=library)
        assert seen.products == before + 1 and (seen.batch, seen.m, seen.n, seen.k) == last


def test_cublas_takes_symbolic_sizes_between_our_kernels(library):
    model = tensorkiln.compile(demo_model(), offload=library)
    for batch in (1, 2, 1, 1):
        feeds = {name: np.repeat(x, batch, 0) for name, x in demo_inputs().items()}
        assert_close(model.run(feeds).values(), onnx_runtime(demo_model(), feeds))
    assert sum(each.backend == "cublas" for each in model.report.kernels) == 2 * 8


def test_regions_share_one_handle_and_follow_the_precision(emulator, library):
    net, seen = Net(), emulator.cublas()[1]
    y = net.MatMul(net.Relu(net.MatMul(net.input(normal(5, 7)), normal(7, 3))), normal(3, 2))
    gc.collect()
    model = net.check(y, offload=library, precision="tf32")
    assert (seen.handles, seen.compute) == (1, cublas.COMPUTE_TYPES["tf32"])
    del model
    gc.collect()
    assert seen.handles == 0


def test_our_numbers_for_cublas_are_those_of_its_header():
    header = (nvidia_headers() / "cublas_api.h").read_text()
    names = {"float32": "", "tf32": "_FAST_TF32", "float16": "_FAST_16F", "bfloat16": "_FAST_16BF"}
    for precision, name in names.items():
        assert f"CUBLAS_COMPUTE_32F{name} = {cublas.COMPUTE_TYPES[precision]}," in header


def test_the_real_cublas_has_every_function_that_we_call(tmp_path):
    net = Net()
    y = net.MatMul(net.MatMul(net.input(normal(2, 5, 7)), normal(2, 7, 3)), normal(3, 2))
    compile_for(net.model(y), offload="cublas").save(tmp_path)
    found = subprocess.run(["ldd", "-r", tmp_path / "libmodel.so"], capture_output=True, text=True)
    assert "libcublas" in found.stdout and "undefined" not in found.stdout + found.stderr


def test_a_back_end_has_to_work_on_the_targets_memory(library):
    net = Net()
    proto = net.model(net.MatMul(net.input(normal(5, 7)), normal(7, 3)))
    with pytest.raises(OptionError, match="cblas works on a CPU"):
        compile_for(proto, offload="cblas")
    with pytest.raises(OptionError, match="cublas works on a GPU"):
        compile_for(proto, "generic", offload=library)


def regions_of(proto, dims, monkeypatch):
    """With the engines that TensorRT-RTX builds for them."""
    pytest.importorskip("tensorrt_rtx_bindings")
    found, compile_region = [], TensorRt.compile

    def noting(backend, region):
        found.append((region, code := compile_region(backend, region)))
        return code

    monkeypatch.setattr(TensorRt, "compile", noting)
    model = compile_for(proto, dims=dims, offload="tensorrt:rtx", library="source")
    assert model.report.weight_bytes > sum(code.weights[0].size for _, code in found) > 0
    return [region for region, _ in found]


@pytest.mark.parametrize("kind", ["encoder", "cnn"])
def test_tensorrt_builds_whole_regions_whose_onnx_is_right(kind, monkeypatch):
    cnn, outputs = small_cnn()
    given = (cnn.model(*outputs), {"n": 2}) if kind == "cnn" else (demo_model(), {"batch": 1})
    region = max(regions_of(*given, monkeypatch), key=lambda each: len(each.nodes))
    names = [node.op.name for node in region.nodes]
    assert names.count("conv") == 6 if kind == "cnn" else names.count("attention") == 2
    feeds = {f"x_{at}": normal(*x.shape, seed=at) for at, x in enumerate(region.inputs)}
    assert_close(onnx_runtime(as_onnx(region), feeds), interpret(region, [*feeds.values()]))


def test_the_onnx_for_tensorrt_keeps_masked_rows_zero(monkeypatch):
    net, mask = Net(23), np.where(np.tri(5, k=-1), 0, -np.inf).astype("f")
    given = [normal(1, 2, 5, 4, seed=at) for at in range(3)]
    proto = net.model(net.Attention(*map(net.input, given), mask))
    (region,) = regions_of(proto, {}, monkeypatch)
    feeds = {f"x_{at}": normal(*x.shape, seed=at) for at, x in enumerate(region.inputs)}
    (result,) = onnx_runtime(as_onnx(region), feeds)
    assert_close([result], interpret(region, [*feeds.values()]))
    assert not result[:, :, 0].any() and result[:, :, 1].all()


def test_an_engine_comes_from_the_weights_and_runs_on_the_stream(emulator, monkeypatch, tmp_path):
    """The stand-in for TensorRT takes an engine that is a factor and a length."""
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", str(HERE / "tensorrt"))
    monkeypatch.setattr(TensorRt, "engine", lambda *_: np.float32([3, 6]).tobytes())
    net = Net()
    y = net.Mul(net.input(x := normal(6)), 3.0)
    compile_for(net.model(y), offload=TensorRt(library=str(emulator.driver))).save(tmp_path)
    model = tensorkiln.load(tmp_path)
    for scale in (1, 2, 3):
        assert_close(model(x * scale).values(), [3 * scale * x])
    assert re.search(r"model\.c model\.cpp", Path(tmp_path, "CMakeLists.txt").read_text())


def test_without_tensorrt():
    net = Net()
    with pytest.raises(tensorkiln.Error, match="Install TensorRT"):
        net.run(net.Relu(net.input(normal(6))), offload=TensorRt("no_such_package"))
