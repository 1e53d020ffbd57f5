"""Programs written for ONNX Runtime give the same with `tensorkiln.ort`."""

import json
import pickle
import queue
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as native

import tensorkiln
import tensorkiln.ort
from tests.support import normal

pytestmark = pytest.mark.thorough
X = normal(2, 3)


def parsed(body):
    text = f'<ir_version: 9, opset_import: ["" : 20]> {body}'
    return onnx.parser.parse_model(text).SerializeToString()


MODEL = parsed("""
    g (float[batch, 3] x, int64[?] at, float[3] w) => (float[batch, 3] y, float[rows, 3] z)
    <float[3] w = {1, 2, 3}, float[1] b = {0.5}>
    { p = Mul(x, w)  y = Add(p, b)  z = Gather(x, at) }""")
FEEDS = {"x": X, "at": np.int64([1])}
REFUSED = parsed("g (string[n] x) => (string[n] y) { y = StringConcat(x, x) }")
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def describing(ort):
    session = ort.InferenceSession(MODEL, providers=[("CPUExecutionProvider", {})])
    arguments = (
        session.get_inputs() + session.get_outputs() + session.get_overridable_initializers()
    )
    return [(x.name, x.type, x.shape) for x in arguments], session.get_provider_options()


@program
def defaults(ort):
    every = ort.SessionOptions(), ort.RunOptions()
    names = [
        [x for x in dir(each) if x[0] != "_"] for each in (native.SessionOptions, native.RunOptions)
    ]
    values = [getattr(each, name, print) for each, own in zip(every, names) for name in own]
    return [
        x if isinstance(x, str) else int(x) for x in values if not callable(x)
    ], ort.get_device()


@program
def feeding_an_initializer(ort):
    session = ort.InferenceSession(MODEL)
    return [session.run(["y"], FEEDS | more) for more in ({"w": X[0]}, {}, {"w": X[1]})]


@program
def overriding(ort):
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.float32([4]))
    options.add_initializer("b", value)
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_free_dimension_override_by_name("unknown", 7)
    session = ort.InferenceSession(MODEL, options)
    return session.get_inputs()[0].shape, session.run(None, FEEDS)


@program
def sizes_that_share_only_their_name(ort):
    head = "g (float[n, n] x, float[n] y, float[n] z) => (float[a, b] p, float[c] q)"
    session = ort.InferenceSession(parsed(f"{head} {{ p = Sub(x, y)  q = Neg(z) }}"))
    feeds = (
        {"x": normal(a, b), "y": normal(b), "z": normal(c)} for a, b, c in ([2, 3, 4], [2, 2, 2])
    )
    return [session.run(None, each) for each in feeds]


@program
def values(ort):
    x = ort.OrtValue.ortvalue_from_numpy(array := X.copy(), "cpu", 0)
    x.update_inplace(X + 1)
    feeds = {"x": x, "at": ort.OrtValue.from_dlpack(FEEDS["at"])}
    session = ort.InferenceSession(MODEL)
    y, z = session.run_with_ort_values(None, feeds)
    facts = y.shape(), y.data_type(), y.element_type(), y.device_name(), y.tensor_size_in_bytes()
    is_shared = x.data_ptr() == array.ctypes.data
    return facts, y.is_tensor(), is_shared, array, y.numpy(), z.numpy(), session.run(None, feeds)


@program
def binding(ort):
    session, x, y = ort.InferenceSession(MODEL), X.copy(), np.zeros_like(X)
    bound = session.io_binding()
    bound.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    bound.bind_cpu_input("at", FEEDS["at"])
    bound.bind_output("z")
    bound.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    session.run_with_iobinding(bound)
    first = bound.copy_outputs_to_cpu()
    x += 1
    bound.clear_binding_outputs()
    bound.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32))
    session.run_with_iobinding(bound)
    return first, y, [each.numpy() for each in bound.get_outputs()]


@program
def running_asynchronously(ort):
    options, done = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(MODEL, options)
    session.run_async(["z"], FEEDS, lambda *given: done.put(given), "mine")
    return done.get(timeout=60)


@program
def profiling(ort):
    options = ort.SessionOptions()
    options.enable_profiling, options.optimized_model_filepath = True, "optimised.onnx"
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = ort.InferenceSession(MODEL, options)
    session.run(None, FEEDS)
    events = json.loads(Path(session.end_profiling()).read_text())
    return sum(x["name"] == "model_run" for x in events), Path("optimised.onnx").read_bytes()


@pytest.mark.parametrize("use", PROGRAMS, ids=lambda each: each.__name__)
def test_a_program_cannot_tell_the_difference(use, tmp_path, monkeypatch, recwarn):
    monkeypatch.chdir(tmp_path)
    np.testing.assert_equal(use(tensorkiln.ort), use(onnxruntime))
    assert not recwarn.list


def terminated(ort):
    options = ort.RunOptions()
    options.terminate = True
    ort.InferenceSession(MODEL).run(None, FEEDS, options)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda ort: ort.InferenceSession("absent.onnx"),
        lambda ort: ort.InferenceSession(__file__),
        lambda ort: ort.InferenceSession(b"no model"),
        lambda ort: ort.InferenceSession(parsed("g (float[1] x) => (y) { y = Nothing(x) }")),
        lambda ort: ort.InferenceSession(MODEL).run(None, {"x": X}),
        lambda ort: ort.InferenceSession(MODEL).run(None, FEEDS | {"other": X}),
        lambda ort: ort.InferenceSession(MODEL).run(["other"], FEEDS),
        lambda ort: ort.InferenceSession(MODEL).run(None, FEEDS | {"x": X.astype(float)}),
        lambda ort: ort.InferenceSession(MODEL).run(None, FEEDS | {"x": X.T}),
        lambda ort: ort.InferenceSession(MODEL).run(None, FEEDS | {"at": np.int64([5])}),
        lambda ort: ort.InferenceSession(MODEL).io_binding().bind_cpu_input("other", X),
        terminated,
    ],
)
def test_an_error_has_the_class_that_a_program_catches(mistake):
    with pytest.raises(Exception) as theirs:
        mistake(onnxruntime)
    with pytest.raises(theirs.type) as ours:
        mistake(tensorkiln.ort)
    copy = pickle.loads(pickle.dumps(ours.value))
    assert isinstance(copy, tensorkiln.Error) and isinstance(copy, theirs.type)
    assert isinstance(copy, getattr(tensorkiln.ort, theirs.type.__name__, theirs.type))


def test_a_refused_model_runs_there_with_one_warning():
    with pytest.warns(UserWarning, match="ONNX Runtime runs this.*\n.*StringConcat") as warned:
        session = tensorkiln.InferenceSession(REFUSED)
        assert list(*session.run(None, {"x": np.array(["a"])})) == ["aa"]
    assert [each.filename for each in warned] == [__file__] and session.model is None
    with pytest.raises(tensorkiln.ort.InvalidArgument):
        session.run(None, {"x": X})
    for keywords in ({"enable_fallback": False}, {"outputs": ["y"]}):
        with pytest.raises(tensorkiln.ort.NotImplemented, match="StringConcat"):
            tensorkiln.InferenceSession(REFUSED, **keywords)


def launched(folder, script, *arguments):
    (folder / "script.py").write_text(script)
    command = [sys.executable, "-m", "tensorkiln.ort", "script.py", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_whole_program_moves_and_keeps_the_real_tools(tmp_path):
    script = """
import sys, numpy as np, onnx, onnxruntime as rt, tensorkiln
from onnxruntime import quantization
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.datasets import get_example
import onnxruntime.backend
from tensorkiln.base.rival import onnx_runtime
from tensorkiln.workbench.demo_model import demo_inputs, demo_model

assert __name__ == "__main__" and sys.argv == ["script.py", "--flag"] and rt is tensorkiln.ort
onnx.save(demo_model(), "m.onnx")
quantization.quantize_dynamic("m.onnx", "q.onnx")
assert rt.InferenceSession("q.onnx").model
path, x = get_example("mul_1.onnx"), np.float32([[1, 2], [3, 4], [5, 6]])
real = onnx_runtime().InferenceSession(path)
assert not hasattr(real, "model")
np.testing.assert_equal(onnxruntime.backend.prepare(path, "CPU").run(x), real.run(None, {"X": x}))
try:
    rt.InferenceSession(path).run(None, {"X": x[0]})
except InvalidArgument:
    sys.exit(7)
"""
    done = launched(tmp_path, script, "--flag")
    assert done.returncode == 7 and "ONNX Runtime runs" not in done.stderr, done.stderr


def test_a_program_needs_no_real_package(tmp_path):
    (tmp_path / "refused.onnx").write_bytes(REFUSED)
    hiding = tmp_path / "onnxruntime"
    hiding.mkdir(), (hiding / "__init__.py").touch()
    script = """
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
assert not hasattr(onnxruntime, "quantization")
try:
    onnxruntime.InferenceSession("refused.onnx")
except Fail as error:
    print(error)
"""
    assert "looks inside strings" in launched(tmp_path, script).stdout
    assert launched(tmp_path, "").returncode == 0
