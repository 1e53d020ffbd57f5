"""Export PyTorch models to ONNX in the ways that users do."""

from pathlib import Path

import torch
import transformers


class FirstOutput(torch.nn.Module):
    """A Hugging Face model as a function of positional tensors, with one result."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


def pretrained(repository: str, attention: str) -> torch.nn.Module:
    config = transformers.AutoConfig.from_pretrained(repository)
    generates = any("LMHead" in name or "CausalLM" in name for name in config.architectures or ())
    kind = transformers.AutoModelForCausalLM if generates else transformers.AutoModel
    model = kind.from_pretrained(repository, attn_implementation=attention, dtype=torch.float32)
    model.config.use_cache = False
    return model


def random_bert_large() -> torch.nn.Module:
    torch.manual_seed(0)
    config = transformers.BertConfig(
        num_hidden_layers=24,
        hidden_size=1024,
        num_attention_heads=16,
        intermediate_size=4096,
        attn_implementation="eager",
    )
    return transformers.BertModel(config)


def text_model(model: torch.nn.Module, exporter: str, path: Path) -> None:
    ids = torch.randint(5, 100, (2, 12))
    mask = torch.ones_like(ids)
    mask[1, 8:] = 0
    inputs, axes = ["input_ids", "attention_mask"], {0: "batch", 1: "seq"}
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": [axes, axes]}
    else:
        dynamic_axes = dict.fromkeys([*inputs, "output"], axes)
        options = {"dynamo": False, "opset_version": 17, "dynamic_axes": dynamic_axes}
    module = FirstOutput(model).eval()
    torch.onnx.export(
        module, (ids, mask), str(path), input_names=inputs, output_names=["output"], **options
    )


class WithCache(torch.nn.Module):
    """A decoder that takes the keys and values of earlier tokens, and returns them extended."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, *past):
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
            cache.update(keys, values, layer)
        result = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
            use_cache=True,
        )
        return result.logits, *(
            part for layer in cache.layers for part in (layer.keys, layer.values)
        )


def cached_decoder(model: torch.nn.Module, path: Path) -> None:
    config, ids = model.config, torch.randint(5, 100, (2, 3))
    parts = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    past = [torch.randn(2, config.n_head, 5, config.n_embd // config.n_head) for _ in parts]
    tokens = {0: "batch", 1: "seq"}
    axes = {"input_ids": tokens, "attention_mask": {0: "batch", 1: "total"}, "position_ids": tokens}
    axes |= {f"past.{part}": {0: "batch", 2: "past"} for part in parts}
    torch.onnx.export(
        WithCache(model).eval(),
        (ids, torch.ones(2, 8, dtype=torch.int64), torch.arange(5, 8).repeat(2, 1), *past),
        str(path),
        input_names=list(axes),
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_axes=axes,
        dynamo=False,
        opset_version=17,
    )


def image_classifier(repository: str | None) -> torch.nn.Module:
    if repository:
        return transformers.AutoModelForImageClassification.from_pretrained(repository)
    torch.manual_seed(0)
    model = transformers.MobileNetV2ForImageClassification(
        transformers.MobileNetV2Config(num_labels=1000)
    )
    # Without statistics that fit the random weights, every output is next to zero.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    model.train()(torch.randn(4, 3, 224, 224))
    return model


def image_model(model: torch.nn.Module, path: Path) -> None:
    torch.onnx.export(
        model.eval(),
        (torch.randn(2, 3, 224, 224),),
        str(path),
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_axes={"pixel_values": {0: "batch"}},
        dynamo=False,
        opset_version=17,
    )


def speech_encoder(repository: str, path: Path) -> None:
    """Whisper takes a spectrogram of 30 seconds, and wav2vec 2.0 a waveform of any length."""
    model = transformers.AutoModel.from_pretrained(repository, dtype=torch.float32)
    if model.config.is_encoder_decoder:
        model, example, axes = model.encoder, torch.randn(2, 80, 3000), {0: "batch"}
    else:
        example, axes = torch.randn(2, 16000), {0: "batch", 1: "samples"}
    torch.onnx.export(
        model.eval(),
        (example,),
        str(path),
        input_names=["sound"],
        output_names=["output"],
        dynamic_axes={"sound": axes},
        dynamo=False,
        opset_version=17,
    )
