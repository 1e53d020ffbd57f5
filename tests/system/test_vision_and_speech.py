import numpy as np
import onnx
import pytest

import tensorkiln
from bench import built, models, rival
from bench.cases import Case
from tests.support import calls

pytestmark = pytest.mark.models


@pytest.mark.parametrize("name", built.CLASSICS)
def test_a_classic_network_matches_as_shipped_and_with_random_weights(name):
    path = built.shipped(name)
    model = tensorkiln.compile(path)
    image = np.arange(150528, dtype=np.float32).reshape(1, 3, 224, 224) / 150528
    expected = onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb"))
    assert rival.checked_error(model(image), [onnx.numpy_helper.to_array(expected)], 1e-3) < 1e-3
    case = Case(f"{name}:1x3x224x224")
    model = tensorkiln.compile(case.path)
    assert case.error(model) < 1e-4
    (logits,) = model.run(case.feeds).values()
    assert logits.std() > 0.01 * np.abs(logits).max()
    assert model.report.workspace_bytes <= 1.05 * model.report.live_peak_bytes


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("resnet-50", ["1x3x224x224", "3x3x224x224"]),
        ("mobilenet-v2", ["1x3x224x224", "2x3x224x224"]),
        ("vit-base", ["1x3x224x224", "2x3x224x224"]),
        ("whisper-tiny", ["1x80x3000"]),
        ("wav2vec2-base", ["1x16000", "2x7777", "1x400"]),
        ("ocr-detector", ["1x3x320x480", "2x3x96x160"]),
        ("ocr-recogniser", ["1x3x48x320", "3x3x48x101"]),
        ("ocr-classifier", ["1x3x48x192", "2x3x47x77"]),
    ],
)
def test_a_static_and_a_symbolic_build_match(name, sizes):
    cases = [Case(f"{name}:{size}") for size in sizes]
    static = tensorkiln.compile(cases[0].path, shapes=cases[0].shapes)
    assert cases[0].error(static) < 1e-4
    assert static.report.workspace_bytes <= 1.05 * static.report.live_peak_bytes
    assert all(calls(static)), "a kernel only moves data"
    symbolic = tensorkiln.compile(models.path_of(name))
    assert all(case.error(symbolic) < 1e-4 for case in cases)
