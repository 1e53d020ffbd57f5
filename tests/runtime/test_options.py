"""An option is followed or refused."""

import numpy as np
import onnxruntime
import pytest

import tensorkiln
from tests.support import Net, normal
from tests.tflite.test_files import small_model


def product():
    net = Net()
    return net.model(net.MatMul(net.input(normal(2, 4), "x", ["n", 4]), normal(4, 3)))


def lite():
    flat, outputs = small_model()
    return flat.finish(*outputs)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (lambda: tensorkiln.from_tflite(lite()), {"rounding": "tflite-micro"}),
        (lambda: tensorkiln.from_tflite(lite(), rounding="tflite-micro"), {"rounding": "litert"}),
        (product, {"rounding": "tflite-micro"}),
        (lambda: tensorkiln.from_onnx(product()), {"freeze_params": False}),
        (lite, {"freeze_params": False}),
        (product, {"seed": -1}),
        (product, {"seed": 0.5}),
        (product, {"name": "time"}),
        (product, {"name": "n" * 65}),
        (product, {"flush_denormals": True, "target": "wasm32"}),
        (product, {"flush_denormals": True, "target": "cortex-m4"}),
    ],
)
def test_an_option_that_cannot_be_followed_is_named(source, options):
    with pytest.raises(tensorkiln.Error, match=next(iter(options)).replace("_", ".")):
        tensorkiln.compile(source(), library="source", **options)


def test_a_graph_takes_the_options_that_it_can_still_follow():
    graph = tensorkiln.from_onnx(product(), freeze_params=False)
    models = [tensorkiln.compile(graph, library="source", freeze_params=x) for x in (None, 0, 1)]
    assert [len(each.parameters) for each in models] == [1, 1, 0]
    graph = tensorkiln.from_tflite(lite(), rounding="tflite-micro")
    models = [
        tensorkiln.compile(x, library="source", rounding="tflite-micro") for x in (graph, lite())
    ]
    assert models[0].report.kernels == models[1].report.kernels


def test_the_backend_keeps_the_shapes_and_constants_that_it_is_given():
    prepare = tensorkiln.onnx_backend.prepare
    with pytest.raises(tensorkiln.Error, match=r"must have shape \[2, 4\]"):
        prepare(product(), shapes={"x": [2, 4]}).run([normal(3, 4)])
    (y,) = prepare(product(), constants={"x": normal(2, 4)}).run([])
    np.testing.assert_allclose(y, normal(2, 4) @ normal(4, 3), 1e-5)


@pytest.mark.parametrize("ort", [tensorkiln, onnxruntime], ids=["ours", "theirs"])
def test_a_session_follows_or_refuses_the_entry_for_denormals(ort, tmp_path):
    options, tiny = ort.SessionOptions(), {"x": np.full((1, 4), 1e-40, "f")}
    (plain := tensorkiln.InferenceSession(product(), options)).model.save(tmp_path / "plain")
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    tensorkiln.InferenceSession(product(), options).model.save(tmp_path / "flushing")
    flushing = tensorkiln.InferenceSession(tmp_path / "flushing", options)
    assert plain.run(None, tiny)[0].all() and not flushing.run(None, tiny)[0].any()
    with pytest.raises(tensorkiln.Error, match=r"compiled already.*flush_denormals"):
        tensorkiln.InferenceSession(tmp_path / "plain", options)
