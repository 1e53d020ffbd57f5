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
