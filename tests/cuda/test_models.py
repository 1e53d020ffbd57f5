import numpy as np
import pytest

import tensorkiln
from bench import inputs, models, rival
from tensorkiln import memory
from tensorkiln.pipeline.build import Build
from tensorkiln.workbench.demo_model import demo_inputs, demo_model
from tests.cuda.networks import small_cnn, small_decoder
from tests.support import assert_close, calls, compile_for, normal, onnx_runtime


def test_an_encoder_layer_is_seven_calls():
    model = tensorkiln.compile(demo_model(), dims={"batch": 1})
    assert_close(model.run(demo_inputs()).values(), onnx_runtime(demo_model(), demo_inputs()))
    assert len(calls(model)) == 2 + 2 * 7 and model.target.startswith("cuda")


def test_a_small_cnn_at_any_batch(in_both_orders):
    net, outputs = small_cnn()
    model = compile_for(proto := net.model(*outputs))
    for feeds in (net.feeds, {"x0": normal(1, 3, 33, 30)}):
        assert_close(in_both_orders(model, feeds), onnx_runtime(proto, feeds))


def test_a_small_decoder_goes_on_from_its_cache():
    net, outputs = small_decoder()
    model, feeds = compile_for(proto := net.model(*outputs)), net.feeds
    for place in range(5, 9):
        logits, *cache = results = list(model.run(feeds).values())
        assert_close(results, onnx_runtime(proto, feeds))
        feeds = dict(zip(feeds, [logits[:, -1:].argmax(-1), np.array([[place]]), *cache]))


@pytest.mark.parametrize("build", [small_cnn, small_decoder])
def test_no_kernel_passes_the_end_of_a_buffer(build, emulator, monkeypatch):
    """With no workspace each buffer is an allocation, which ends at a guard page."""
    monkeypatch.setattr(Build, "_planned", lambda _, program: memory.plan_memory(program, False))
    (net, outputs), before = build(), emulator.gpu.allocations
    model = net.check(*outputs, dims={"n": 2} if build is small_cnn else {"new": 5})
    assert emulator.gpu.allocations - before > 4 and model.report.kernels


@pytest.mark.models
def test_minilm():
    path, shape = models.path_of("minilm"), (2, 16)
    model = tensorkiln.compile(path)
    feeds = inputs.padded_text([info.name for info in model.inputs], shape)
    assert rival.checked_error(model.run(feeds), rival.session(path, 1).run(None, feeds)) < 1e-4
