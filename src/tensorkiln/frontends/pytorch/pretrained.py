"""Checkpoints of `transformers`. Only that library's own code is run, never a repository's."""

import inspect
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers

from tensorkiln.errors import Error, ModelError, UnsupportedError, summary

_TOKENS = {0: "batch", 1: "sequence"}
_WAY_OUT = "Load it yourself, and give it to tensorkiln.from_torch with example inputs."


def loaded(folder: Path) -> Any:
    try:
        model, loading = _class_of(folder).from_pretrained(
            folder,
            dtype=torch.float32,
            attn_implementation="eager",  # The configuration could name a kernel to download.
            trust_remote_code=False,
            output_loading_info=True,
        )
    except Error:
        raise
    except Exception as error:
        raise ModelError(f"`transformers` cannot load it ({summary(error)}). {_WAY_OUT}") from error
    if missing := sorted(x for x in loading["missing_keys"] if "masked_spec_embed" not in x):
        raise ModelError(f"the checkpoint lacks {missing[0]}, which would be random. {_WAY_OUT}")
    return model.eval()


def _class_of(folder: Path) -> Any:
    config = json.loads((folder / "config.json").read_bytes())
    name, *_ = config.get("architectures") or ["AutoModel"]
    kind = getattr(transformers, name, None)
    is_model = isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
    if config.get("auto_map") or not (is_model or name == "AutoModel"):
        raise UnsupportedError(
            f"{name} needs the repository's code, which we never run. {_WAY_OUT}"
        )
    if config.get("quantization_config"):
        raise UnsupportedError("the checkpoint is quantised. Give the original, and `quantize`.")
    return kind


def example(model: Any, folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Inputs, and their open axes."""
    config, takes = model.config, inspect.signature(model.forward).parameters
    tokens, inputs = torch.ones(2, 7, dtype=torch.int64), {}
    if (main := model.main_input_name) == "input_ids":
        names = [main, "attention_mask"]
        names += ["token_type_ids"] * (getattr(config, "type_vocab_size", 0) > 1)
        inputs = {name: (tokens.clone(), _TOKENS) for name in names if name in takes}
    elif main == "pixel_values":
        shape = getattr(config, "num_channels", 3), *_image_size(config, folder)
        inputs[main] = torch.zeros(2, *shape), {0: "batch"}
    elif main == "input_values":
        inputs[main] = torch.zeros(2, 16000), {0: "batch", 1: "samples"}
    elif main == "input_features" and hasattr(config, "max_source_positions"):
        frames = 2 * config.max_source_positions
        inputs[main] = torch.zeros(2, config.num_mel_bins, frames), {0: "batch"}
    else:
        raise UnsupportedError(f"we do not know what its input {main!r} is like. {_WAY_OUT}")
    if "decoder_input_ids" in takes and model.can_generate():
        inputs["decoder_input_ids"] = tokens[:, :5].clone(), {0: "batch", 1: "decoder_sequence"}
    given: dict[str, Any] = {name: tensor for name, (tensor, _) in inputs.items()}
    given |= {"use_cache": False} if "use_cache" in takes else {}
    return given, {name: axes for name, (_, axes) in inputs.items()}


def _image_size(config: Any, folder: Path) -> tuple[int, int]:
    """What the model's processor gives, or else what it was trained on."""
    processor = {}
    with suppress(OSError, ValueError):
        processor = json.loads((folder / "preprocessor_config.json").read_bytes())
    cropped = processor.get("do_center_crop") and processor.get("crop_size")
    size = cropped or processor.get("size") or getattr(config, "image_size", None)
    if isinstance(size, dict):
        size = [size.get(side, size.get("shortest_edge")) for side in ("height", "width")]
    height, width = size if isinstance(size, list | tuple) else (size, size)
    if not (height and width):
        raise UnsupportedError(f"it does not say how large its images are. {_WAY_OUT}")
    return height, width
