import pytest

import tensorkiln
from bench import inputs, models, rival
from tests.support import calls

pytestmark = pytest.mark.models

EXPORTS = [name + style for name in ("bert-base", "distilgpt2") for style in models.EXPORT_STYLES]


@pytest.mark.parametrize("name", ["minilm", "roberta-base", "mpnet-base-dynamo", *EXPORTS])
def test_a_real_transformer_matches_onnx_runtime(name):
    path = models.path_of(name)
    symbolic, session = tensorkiln.from_onnx(path), rival.session(path, 2)
    for source, shape in ((path, (2, 77)), (symbolic, (1, 1))):
        model = tensorkiln.compile(source, shapes={"input_ids": shape})
        feeds = inputs.padded_text([info.name for info in model.inputs], shape)
        assert rival.checked_error(model.run(feeds), session.run(None, feeds)) < 1e-4
        if shape != (1, 1):
            products = [ops.count("batch_matmul") for ops in calls(model)]
            assert products.count(2) in (6, 12) and 1 not in products
            assert model.report.workspace_bytes <= 1.05 * model.report.live_peak_bytes
