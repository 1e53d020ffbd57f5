"""A model of `transformers` as a program that takes and gives its cache as plain tensors."""

import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from tensorkiln.errors import ModelError, UnsupportedError, summary
from tensorkiln.frontends.exported import Exported
from tensorkiln.frontends.pytorch import program_of
from tensorkiln.frontends.pytorch.exporting import explained
from tensorkiln.generating.steps import SOURCE
from tensorkiln.generating.surroundings import Finder, Surroundings, finder_in
from tensorkiln.locating import hub


def exported(source: Any) -> tuple[Exported, Surroundings, str]:
    """The program, what comes with it, and a name for it."""
    model = _loaded(source) if isinstance(source, str) else source
    if not model.can_generate():
        raise UnsupportedError(
            f"a {type(model).__name__} gives no logits. Load it with AutoModelForCausalLM."
        )
    if model.dtype != torch.float32 or model.training:
        model = copy.deepcopy(model).float().eval()
    step = _Step(model)
    with explained("the model cannot take a step", "Give a decoder with a cache."), torch.no_grad():
        example, axes = step.example()
    program = program_of(step, example, axes)
    return Exported(program), _surroundings(model), model.config.model_type.replace("-", "_")


def _loaded(name: str) -> Any:
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        kind = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
        auto = getattr(transformers, f"AutoModelFor{'SpeechSeq2Seq' if _listens(config) else kind}")
        return auto.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
    except Exception as error:
        raise ModelError(
            f"`transformers` cannot load {name} as a language model ({summary(error)}). "
            "Check the path, or the name on the Hub and the network."
        ) from error


def _listens(config: Any) -> bool:
    return hasattr(config, "num_mel_bins")


def _surroundings(model: Any) -> Surroundings:
    name = model.name_or_path
    find: Finder = finder_in(Path(name)) if name else finder_in()
    if name and not Path(name).exists():
        find = partial(hub.beside, f"{hub.SCHEME}{name}/config.json")
    settings = {k: x for k, x in model.generation_config.to_dict().items() if x is not None}
    return Surroundings.read(find, model.config.to_dict() | settings)


class _Step(torch.nn.Module):
    """Every layer keeps all positions, and the mask alone makes a window slide."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(
        self, input_ids: torch.Tensor, past: list[torch.Tensor], source: torch.Tensor | None = None
    ) -> dict[str, torch.Tensor]:
        cache = transformers.DynamicCache()
        cache.layers += map(_layer, past[::2], past[1::2])
        if source is None:
            result = self.model(input_ids=input_ids, past_key_values=cache, use_cache=True)
        else:
            both = transformers.EncoderDecoderCache(cache, transformers.DynamicCache())
            result = self.model(
                source, decoder_input_ids=input_ids, past_key_values=both, use_cache=True
            )
        presents = [x for layer in cache.layers for x in (layer.keys, layer.values)]
        return {"logits": result.logits} | {f"present_{at}": x for at, x in enumerate(presents)}

    def example(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Inputs, and their open axes."""
        config, tokens = self.model.config, torch.arange(3, 8)[None]
        source, axes = {}, {}
        if _listens(config):
            source = {SOURCE: torch.zeros(1, config.num_mel_bins, 2 * config.max_source_positions)}
        elif config.is_encoder_decoder:
            source, axes = {SOURCE: tokens[:, :4]}, {SOURCE: {1: "source_length"}}
        _, *past = self(tokens[:, :3], [], **source).values()
        whole = self(tokens, [], **source)["logits"][0, -1]
        rest = self(tokens[:, 3:], past, **source)["logits"][0, -1]
        if not (whole - rest).abs().max() <= 1e-2 * whole.abs().max():
            raise UnsupportedError(
                f"a {config.model_type} cannot go on from a cache of keys and values alone. "
                "Other kinds of state are not supported."
            )
        example = {"input_ids": tokens[:, :2], "past": past, **source}
        return example, {"input_ids": {1: "new"}, "past": [{2: "past"}] * len(past), **axes}


def _layer(keys: torch.Tensor, values: torch.Tensor) -> Any:
    layer = transformers.DynamicLayer()
    layer.lazy_initialization(keys, values)
    layer.keys, layer.values = keys, values
    return layer
