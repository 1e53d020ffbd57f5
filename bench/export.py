"""Export PyTorch models to ONNX in the ways that users do."""

import re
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


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixel_values):
        return self.model(pixel_values).logits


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
    parts = [
        f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")
    ]
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    past = [
        torch.randn(2, heads, 5, config.hidden_size // config.num_attention_heads) for _ in parts
    ]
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
    config = transformers.MobileNetV2Config(num_labels=1000)
    return calibrated(transformers.MobileNetV2ForImageClassification(config))


def calibrated(model: torch.nn.Module) -> torch.nn.Module:
    """Without statistics that fit the random weights, outputs vanish or explode."""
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


class Named(torch.nn.Module):
    """A model as a function of tensors by position, with some of its results."""

    def __init__(self, model, inputs, outputs):
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors):
        result = self.model(**dict(zip(self.inputs, tensors)))
        return tuple(result[name] for name in self.outputs)


def _export(model, examples: dict, axes: dict, outputs: list[str], path: Path) -> None:
    model.config.use_cache = False
    torch.onnx.export(
        Named(model, list(examples), outputs).eval(),
        tuple(examples.values()),
        str(path),
        input_names=list(examples),
        output_names=outputs,
        dynamic_axes=axes,
        dynamo=False,
        opset_version=17,
    )


def translator(repository: str, path: Path) -> None:
    """Encoder and decoder in one graph."""
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(repository, dtype=torch.float32)
    ids = torch.randint(5, 100, (2, 12))
    names = ("input_ids", "attention_mask", "decoder_input_ids")
    axes = {name: {0: "batch", 1: length} for name, length in zip(names, ("seq", "seq", "answer"))}
    _export(
        model, dict(zip(names, (ids, torch.ones_like(ids), ids[:, :7]))), axes, ["logits"], path
    )


def speech_decoder(repository: str, path: Path) -> None:
    model = transformers.AutoModel.from_pretrained(repository, dtype=torch.float32).decoder
    heard = torch.randn(2, 1500, model.config.d_model)
    ids, tokens = torch.randint(5, 100, (2, 12)), {0: "batch", 1: "seq"}
    examples = {"input_ids": ids, "attention_mask": ids * 0 + 1, "encoder_hidden_states": heard}
    axes = dict(zip(examples, (tokens, tokens, {0: "batch"})))
    _export(model, examples, axes, ["last_hidden_state"], path)


def vision_encoder(repository: str, path: Path) -> None:
    model, pixels = transformers.AutoModel.from_pretrained(repository), torch.randn(2, 3, 224, 224)
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    _export(model, {"pixel_values": pixels}, axes, ["last_hidden_state"], path)


def detector(repository: str, path: Path) -> None:
    """DETR's own backbone needs timm, so its weights go into transformers' ResNet-50."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    stored = load_file(hf_hub_download(repository, "model.safetensors"))
    weights = {_without_timm(name): tensor for name, tensor in stored.items()}
    model, loading = transformers.DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True
    )
    assert not loading["missing_keys"], loading
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    _export(
        model, {"pixel_values": torch.randn(2, 3, 256, 320)}, axes, ["logits", "pred_boxes"], path
    )


def _without_timm(name: str) -> str:
    parts = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}
    for pattern, new in (
        (r"model\.(conv|bn)1\.", lambda m: f"model.embedder.embedder.{parts[m[1]]}."),
        (r"layer(\d)\.(\d)\.", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers.{m[2]}."),
        (r"(?<=\d\.)(conv|bn)(\d)\.", lambda m: f"layer.{int(m[2]) - 1}.{parts[m[1]]}."),
        (r"downsample\.(\d)\.", lambda m: f"shortcut.{parts[m[1]]}."),
    ):
        name = re.sub(pattern, new, name) if "backbone" in name else name
    return name
