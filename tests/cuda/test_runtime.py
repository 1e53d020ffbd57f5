"""The host's side: memory, graphs, saved models, and what can go wrong."""

import gc
import itertools
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import numpy as np
import onnx
import pytest

import tensorkiln
from tensorkiln import ort
from tensorkiln.base import gpu
from tensorkiln.errors import GpuError, InputError
from tests.cuda.emulation import has_card, nvidia_headers
from tests.runtime.test_c_interface import STRICT, build
from tests.support import Net, assert_close, compile_for, normal

TABLE = normal(10, 8)


def lookup(**options):
    net = Net()
    rows = net.Gather(TABLE, net.input(np.array([1, 2]), "ids", ["n"]))
    net.nodes[-1].output[0] = rows = "rows"
    net.Softmax(rows)
    net.nodes[-1].output[0] = "y"
    return compile_for(net.model(rows, "y"), **options)


def check(model, *ids):
    assert_close([model(np.array(ids))["rows"]], [TABLE[list(ids)]], 0)


def doubling(dtype=np.float32):
    net = Net()
    x = net.input(normal(2, 3).astype(dtype), "x", ["n", 3])
    net.Add(x, x)
    net.nodes[-1].output[0] = "y"
    return compile_for(net.model("y"))


def on_the_gpu(model, array):
    """A tensor with these values, which has come out of a model."""
    empty = model._instance.idle[0]._memory.tensor(array.dtype, array.shape)
    return model.run({"x": array / 2}, {"y": empty})["y"]


def test_there_are_two_allocations_and_a_run_is_one_graph(emulator):
    gc.collect()
    counts = emulator.gpu
    allocations, used, contexts = counts.allocations, counts.used_bytes, counts.contexts
    model = lookup(dims={"n": (1, 9)})
    for ids in [(1, 2), (3,), (4, 5), (6,)]:
        check(model, *ids)
    launches, graphs = counts.launches, counts.graph_launches
    check(model, 7, 8), check(model, 9)
    assert (counts.launches, counts.graph_launches) == (launches, graphs + 2)
    assert counts.allocations == allocations + 2
    planned = model.report.weight_bytes + model.report.workspace_bytes
    assert planned <= counts.used_bytes - used <= planned + 256
    del model
    gc.collect()
    assert (counts.used_bytes, counts.contexts) == (used, contexts)


def test_more_sizes_than_there_are_graphs_and_several_threads():
    model = lookup()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: check(model, *np.arange(n % 40 + 1) % 10), range(130)))


@pytest.mark.parametrize("executor", ["aot", "vm"])
def test_a_bad_index_is_refused_and_the_model_goes_on(executor):
    model = lookup(executor=executor)
    for bad in (10, -11, 2**40):
        with pytest.raises(InputError, match="input 'ids'"):
            model(np.array([1, bad]))
        check(model, 3, -1)


def test_impossible_sizes_from_data_leave_the_model_usable():
    net = Net()
    model = compile_for(net.model(net.CumSum(net.ConstantOfShape(net.input([1, 1])), 0)))
    for shape, message in [([-2, 3], "negative"), ([2**24, 2**24], "not enough memory")]:
        with pytest.raises(tensorkiln.Error, match=message):
            model(shape)
        assert_close(model([2, 3]).values(), [np.zeros((2, 3))])


def test_a_saved_model_needs_only_the_driver(tmp_path):
    lookup().save(tmp_path)
    check(tensorkiln.load(tmp_path), 4), check(pickle.loads(pickle.dumps(lookup())), 5)
    needed = subprocess.check_output(["readelf", "-d", tmp_path / "libmodel.so"], text=True)
    assert set(re.findall(r"NEEDED.*\[(lib\w+)", needed)) <= {"libc", "libm", "libdl"}


def test_a_c_program_runs_the_model(tmp_path):
    lookup().save(tmp_path)
    (tmp_path / "main.c").write_text(r"""
        #include <stdio.h>
        #include "model.h"
        static model_context context;
        static uint64_t weights[MODEL_WEIGHT_BYTES / 8 + 1];
        int main(void) {
            const int64_t ids[] = {3, 7};
            float rows[16], y[16];
            const model_config config = {.weights = weights, .weight_bytes = MODEL_WEIGHT_BYTES};
            const model_inputs inputs = {.ids = {ids, {2}}};
            model_outputs outputs = {.rows.data = rows, .y.data = y};
            if (!fread(weights, MODEL_WEIGHT_BYTES, 1, fopen("model.weights", "rb"))) return 1;
            if (model_init(&context, &config) || model_run(&context, &inputs, &outputs))
                return puts(context.error), 2;
            for (int at = 0; at < 16; at++) printf("%.9g\n", rows[at]);
            model_release(&context);
        }
    """)
    program = build(tmp_path, *STRICT, "main.c", "model.c", "-ldl")
    printed = subprocess.check_output([program], cwd=tmp_path, text=True).split()
    assert_close([np.float32(printed)], [TABLE[[3, 7]].ravel()], 0)


def test_tensors_go_from_model_to_model_without_the_host(emulator):
    model, x = doubling(), normal(5, 3)
    model(x)
    given, copied = on_the_gpu(model, x), emulator.gpu.host_bytes
    result = model(model(given)["y"])["y"]
    assert emulator.gpu.host_bytes == copied and result.__dlpack_device__() == (2, 0)
    assert_close([np.asarray(result), np.asarray(given)], [4 * x, x], 0)


class Lent:
    """Another library's tensor, which notes the stream that it was asked for."""

    def __init__(self, tensor, device=0):
        self.tensor, self.device, self.streams = tensor, device, []

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.tensor.__dlpack__()


def test_a_lender_is_told_the_default_stream_and_bad_tensors_are_refused():
    model, x = doubling(), normal(5, 3)
    model(x)
    model(lent := Lent(on_the_gpu(model, x)))
    assert lent.streams == [1]
    for attempt, message in [
        (lambda: model(Lent(lent.tensor, 1)), "is on GPU 1, and the model on GPU 0"),
        (lambda: doubling(np.float64)(lent), "must be float64, not float32"),
        (lambda: model.run({"x": lent}, {"y": lent}), "overlap"),
        (lambda: model.run({"x": x[:2]}, {"y": lent}), r"have shape \[2, 3\]"),
        (lambda: tensorkiln.compile(rectifier(), target="generic")(lent), "on a GPU"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()
    assert_close([np.asarray(model(lent)["y"])], [2 * x], 0)


def rectifier():
    net = Net()
    return net.model(net.Relu(net.input(normal(5, 3))))


@pytest.mark.skipif(not has_card(), reason="PyTorch needs a real card")
@pytest.mark.parametrize("stream", ["Stream", "default_stream"])
def test_pytorch_shares_tensors_on_any_stream(stream):
    torch, model = pytest.importorskip("torch"), doubling()
    model(torch.zeros(1 << 24, 3, device="cuda"))
    with torch.cuda.stream(getattr(torch.cuda, stream)()):
        x = torch.zeros(1 << 24, 3, device="cuda")
        for _ in range(200):
            x += 1
        assert torch.from_dlpack(model(x)["y"]).eq(400).all()
    with pytest.raises(InputError, match="not contiguous"):
        model(x[::2])


def test_a_card_that_is_missing_old_other_or_full(emulator, tmp_path):
    lookup().save(tmp_path)
    for setting, value, message in [
        ("cards", 0, "no CUDA-capable device"),
        ("capability", 75, "sm_75"),
        ("capability", 120, "built for sm_90, and the GPU is sm_120"),
        ("memory", emulator.gpu.used_bytes, "not enough memory on the GPU"),
    ]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(emulator.gpu, setting, value)
            with pytest.raises(GpuError, match=message):
                tensorkiln.load(tmp_path)
            if value in (0, 75) and setting != "memory":
                with pytest.raises(GpuError, match=message):
                    lookup()
    check(model := tensorkiln.load(tmp_path), 1)
    emulator.gpu.memory = emulator.gpu.used_bytes + 10_000
    with pytest.raises(GpuError, match="not enough memory on the GPU"):
        check(model, *[1] * 10_000)
    check(model, 2, 3)


def test_without_a_driver(emulator, tmp_path):
    lookup().save(tmp_path)
    plain = {name: x for name, x in os.environ.items() if name != "LD_LIBRARY_PATH"}
    np.save(tmp_path / "ids.npy", [1])
    onnx.save(rectifier(), tmp_path / "relu.onnx")
    for arguments in (["run", ".", "ids.npy"], ["compile", "relu.onnx", "--target", "cuda"]):
        command = [sys.executable, "-m", "tensorkiln", *arguments]
        done = subprocess.run(command, env=plain, cwd=tmp_path, capture_output=True, text=True)
        assert (
            done.returncode == 1
            and "libcuda.so.1" in done.stderr
            and "Traceback" not in done.stderr
        )


def test_our_numbers_for_the_driver_are_those_of_its_header(tmp_path):
    ours = re.findall(r"TK_(CU\w+) = (\d+)", (files("tensorkiln.runtime") / "gpu.c").read_text())
    attributes = {
        "MULTIPROCESSOR_COUNT": gpu.MULTIPROCESSORS,
        "CLOCK_RATE": gpu.KILOHERTZ,
        "MEMORY_CLOCK_RATE": gpu.MEMORY_KILOHERTZ,
        "GLOBAL_MEMORY_BUS_WIDTH": gpu.MEMORY_BUS_BITS,
    }
    ours += [(f"CU_DEVICE_ATTRIBUTE_{name}", number) for name, number in attributes.items()]
    checks = (f'_Static_assert({name} == {number}, "");' for name, number in ours)
    (tmp_path / "check.c").write_text("\n".join(["#include <cuda.h>", *checks]))
    subprocess.run(
        ["cc", "-fsyntax-only", f"-I{nvidia_headers()}", tmp_path / "check.c"], check=True
    )
    assert len(ours) > 10


def test_a_session_binds_tensors_on_the_gpu():
    net, x = Net(), normal(2, 3)
    y = net.Neg(net.input(x, "x", ["n", 3]))
    data = net.model(y).SerializeToString()
    session = ort.InferenceSession(data, providers=ort.get_available_providers())
    assert session.get_providers()[0] == "CUDAExecutionProvider" and ort.get_device() == "GPU"
    given, bound = ort.OrtValue.ortvalue_from_numpy(x, "cuda"), session.io_binding()
    buffer = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32, "cuda")
    inputs = (
        lambda: bound.bind_input("x", "cuda", 0, np.float32, [2, 3], given.data_ptr()),
        lambda: bound.bind_cpu_input("x", x),
    )
    outputs = {
        lambda: bound.bind_output(y): "cpu",
        lambda: bound.bind_output(y, "cuda"): "cuda",
        lambda: bound.bind_output(y, "cuda", 0, np.float32, [2, 3], buffer.data_ptr()): "cuda",
        lambda: bound.bind_ortvalue_output(y, ort.OrtValue.ortvalue_from_numpy(x * 0)): "cpu",
    }
    for bind_input, (bind_output, device) in itertools.product(inputs, outputs.items()):
        buffer.update_inplace(x * 0)
        bind_input(), bind_output()
        session.run_with_iobinding(bound)
        assert bound.get_outputs()[0].device_name() == device
        assert_close(bound.copy_outputs_to_cpu(), [-x])
    assert_close(session.run(None, {"x": given}), [-x])
