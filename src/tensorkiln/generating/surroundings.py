"""What comes with a language model: its settings, its tokeniser and its chat template."""

from __future__ import annotations

import json
import os
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from tensorkiln.errors import ModelError, OptionError, storage
from tensorkiln.generating.description import TOKENIZER

Finder: TypeAlias = Callable[[str], Path | None]
"""From the name of a file to where it is, if there is one."""

_LIMITS = "max_target_positions", "max_position_embeddings", "n_positions", "context_length"
_SETTINGS = (
    "bos_token_id eos_token_id decoder_start_token_id forced_bos_token_id top_k top_p "
    "repetition_penalty suppress_tokens begin_suppress_tokens lang_to_id task_to_id "
    "no_timestamps_token_id"
)


def finder_in(*folders: Path) -> Finder:
    return lambda name: next((x / name for x in folders if (x / name).is_file()), None)


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    settings: Mapping[str, Any] = field(default_factory=dict)
    longest: int | None = None
    tokenizer: bytes | None = None
    chat_template: str | None = None
    special_tokens: Mapping[str, str] = field(default_factory=dict)
    speech: Mapping[str, Any] | None = None

    @property
    def features(self) -> tuple[int, int] | None:
        """The shape of the source, for a model that listens."""
        return (self.speech["feature_size"], self.speech["nb_max_frames"]) if self.speech else None

    @staticmethod
    def read(find: Finder, config: Mapping[str, Any] | None = None) -> Surroundings:
        """A `config` stands for the files with the model's settings."""
        if config is None:
            genai = _json(find("genai_config.json"))
            config = genai.get("model", {}) | genai.get("search", {})
            config |= _json(find("config.json")) | _json(find("generation_config.json"))
        words = _json(find("special_tokens_map.json")) | _json(find("tokenizer_config.json"))
        template = _bytes(find("chat_template.jinja")).decode("utf-8-sig", "replace")
        features = _json(find("preprocessor_config.json"))
        return Surroundings(
            settings={x: config[x] for x in _SETTINGS.split() if config.get(x) is not None},
            longest=next((config[x] for x in _LIMITS if config.get(x)), None),
            tokenizer=_bytes(find(TOKENIZER)).removeprefix(BOM_UTF8) or None,
            chat_template=template.replace("\r\n", "\n") or _default(words.get("chat_template")),
            special_tokens=_special_tokens(words),
            speech={x: features[x] for x in features if x != "mel_filters"}
            if "n_fft" in features
            else None,
        )

    @staticmethod
    def of_tokenizer(given: Any) -> Surroundings:
        if isinstance(given, str | os.PathLike):
            path = Path(given)
            beside = finder_in(path.parent if path.is_file() else path)
            found = Surroundings.read(
                lambda x: path if x == TOKENIZER and path.is_file() else beside(x)
            )
        else:
            backend = getattr(given, "backend_tokenizer", given)
            found = Surroundings(
                tokenizer=backend.to_str().encode() if hasattr(backend, "to_str") else None,
                chat_template=_default(getattr(given, "chat_template", None)),
                special_tokens=_special_tokens(getattr(given, "special_tokens_map", {})),
            )
        if not found.tokenizer:
            raise OptionError(
                f"{given!r} is no tokeniser. Give one of `transformers` or `tokenizers`, "
                f"or a folder with a {TOKENIZER}."
            )
        return found


def _default(templates: Any) -> str | None:
    if isinstance(templates, list):
        templates = {each["name"]: each["template"] for each in templates}
    found: str | None = templates.get("default") if isinstance(templates, dict) else templates
    return found


def _special_tokens(words: Mapping[str, Any]) -> dict[str, str]:
    texts = {name: x.get("content") if isinstance(x, dict) else x for name, x in words.items()}
    return {name: x for name, x in texts.items() if name.endswith("_token") and isinstance(x, str)}


def _bytes(path: Path | None) -> bytes:
    with storage(f"read {path}"):
        return path.read_bytes() if path else b""


def _json(path: Path | None) -> dict[str, Any]:
    try:
        return dict(json.loads(_bytes(path) or "{}"))
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path} is not valid JSON ({error}). Get the file again.") from error
