"""BERT-base and ResNet-50 with random weights, against `torch.compile` with CUDA graphs.

Both sides have their inputs and outputs on the GPU. For float16, PyTorch holds the whole model in
that type, and we round only the operands of products.
"""

import copy
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

import tensorkiln
from bench import export, inputs
from bench.gpu.card import Card, Rows, check

_TARGETS = {1: 1.2, 32: 0.9}
_WARMING_RUNS = 3


def bert(card: Card, precision: str) -> Rows:
    tiny = {"hidden_size": 24, "num_hidden_layers": 1, "intermediate_size": 16}
    model = transformers.BertModel(transformers.BertConfig(**card.sized({}, tiny)))

    def feeds(batch: int) -> dict[str, np.ndarray]:
        return inputs.padded_text(["input_ids", "attention_mask"], (batch, card.sized(128, 5)))

    with tempfile.TemporaryDirectory() as folder:
        export.text_model(model, "script", path := Path(folder, "model.onnx"))
        yield from _rows(card, "BERT-base", export.FirstOutput(model), path, feeds, precision)


def resnet(card: Card, precision: str) -> Rows:
    tiny = {"embedding_size": 8, "hidden_sizes": [32], "depths": [1]}
    config = transformers.ResNetConfig(num_labels=1000, **card.sized({}, tiny))
    model, side = transformers.ResNetForImageClassification(config), card.sized(224, 8)
    # As after training. At full strength, random branches magnify rounding until no check holds.
    for block in (block for stage in model.resnet.encoder.stages for block in stage.layers):
        torch.nn.init.constant_(block.layer[-1].normalization.weight, 0.1)

    def feeds(batch: int) -> dict[str, np.ndarray]:
        shape = (batch, 3, side, side)
        return {"pixel_values": np.random.default_rng(0).standard_normal(shape, np.float32)}

    with tempfile.TemporaryDirectory() as folder:
        export.image_model(export.calibrated(model), path := Path(folder, "model.onnx"))
        yield from _rows(card, "ResNet-50", export.Logits(model), path, feeds, precision)


def _rows(
    card: Card, name: str, module: torch.nn.Module, path: Path, feeds, precision: str
) -> Rows:
    module, dtype = module.eval().to(card.device), getattr(torch, precision)
    mode = card.sized({"mode": "reduce-overhead"}, {"backend": "eager"})
    fastest = copy.deepcopy(module).to(dtype=dtype, memory_format=torch.channels_last)
    compiled = torch.compile(fastest, dynamic=False, **mode)
    for batch, target in _TARGETS.items():
        given = {key: card.tensor(x) for key, x in feeds(batch).items()}
        shapes = {key: tuple(x.shape) for key, x in given.items()}
        model = tensorkiln.compile(path, target="cuda", shapes=shapes, precision=precision)
        own = [x.to(dtype) if x.is_floating_point() else x for x in given.values()]
        ours = partial(model.run, given)
        theirs = card.finished(torch.no_grad()(partial(compiled, *own)))
        expected = module(*given.values()).detach()
        for run in [ours, theirs] * _WARMING_RUNS:
            check(run(), expected, precision)
        label = f"{name}, batch {batch}, {precision}, against torch.compile"
        yield card.row(label, ours, theirs, target)
