import copy
import multiprocessing
import pickle

import numpy as np
import onnxruntime
import pytest

import tensorkiln
from tests.support import Net, assert_close, normal

WEIGHT = normal(4, 3)


@pytest.fixture(scope="module")
def proto():
    net = Net()
    x = net.input(normal(2, 4), "x", ["n", 4])
    model = net.model(net.MatMul(x, WEIGHT), net.Neg(x))
    model.metadata_props.add(key="names", value="a, b")
    return model


@pytest.fixture(scope="module", params=["aot", "vm"])
def model(request, proto):
    return tensorkiln.compile(proto, executor=request.param)


def everyday_program(ort, data):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.log_severity_level = 3
    assert "CPUExecutionProvider" in ort.get_available_providers()
    session = ort.InferenceSession(data, sess_options=options, providers=["CPUExecutionProvider"])
    feeds = {session.get_inputs()[0].name: normal(5, 4)}
    results = session.run(None, feeds) + session.run([session.get_outputs()[1].name], feeds)
    facts = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
    return results, facts, session.get_providers(), session.get_modelmeta().custom_metadata_map


def test_changing_the_import_moves_a_program(proto):
    ours, theirs = (
        everyday_program(x, proto.SerializeToString()) for x in (tensorkiln, onnxruntime)
    )
    assert_close(ours[0], theirs[0])
    assert ours[1:] == theirs[1:]


def test_a_session_takes_the_rivals_options_and_a_saved_model(proto, tmp_path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    with pytest.warns(UserWarning, match="not on CUDAExecutionProvider"):
        session = tensorkiln.InferenceSession(proto, options, [("CUDAExecutionProvider", {})])
    assert session.model.threads == 3
    session.model.save(tmp_path)
    session = copy.deepcopy(tensorkiln.InferenceSession(tmp_path))
    assert_close(session.run(["t1_0"], {"x": normal(1, 4)}), [-normal(1, 4)])
    with pytest.raises(tensorkiln.Error, match="no output 'z'"):
        session.run(["z"], {"x": normal(1, 4)})


class Capsule:
    """A tensor that offers DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("wrap", [np.asarray, Capsule])
def test_strided_tensors_go_in_and_out(model, wrap):
    x, product, negated = normal(4, 10).T[::-2], np.empty((5, 3), "f"), np.empty((4, 5), "f").T
    results = model.run({"x": wrap(x)}, out={"t0_0": wrap(product), "t1_0": wrap(negated)})
    assert_close([product, negated], [x @ WEIGHT, -x])
    assert np.shares_memory(results["t0_0"], product)


def test_an_output_may_go_where_an_input_is(model):
    x = normal(7, 4)
    results = model.run({"x": x}, out={"t1_0": x})
    assert_close([results["t0_0"], x], [normal(7, 4) @ WEIGHT, -normal(7, 4)])


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"t0_0": np.empty((3, 3), "f")}, r"has shape \[2, 3\], but its buffer"),
        ({"t0_0": np.empty((2, 3))}, "writable array of float32"),
        ({"t0_0": np.broadcast_to(np.float32(0), (2, 3))}, "writable"),
        ({"t0_0": [[0.0] * 3] * 2}, "writable"),
        ({"y": np.empty(1)}, "keys are among"),
    ],
)
def test_a_buffer_that_does_not_fit_is_refused(model, out, message):
    with pytest.raises(tensorkiln.Error, match=message):
        model.run({"x": normal(2, 4)}, out=out)


def test_a_model_goes_to_other_processes(model):
    inputs = [{"x": normal(rows, 4)} for rows in (1, 9)]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        results = pool.map(model.run, inputs)
    assert_close([x["t0_0"] for x in results], [x["x"] @ WEIGHT for x in inputs])


def test_a_pickled_model_can_be_saved(model, tmp_path):
    pickle.loads(pickle.dumps(model)).save(tmp_path)
    assert (tmp_path / "model.h").exists()
    assert_close([tensorkiln.load(tmp_path)(normal(2, 4))["t1_0"]], [-normal(2, 4)])
