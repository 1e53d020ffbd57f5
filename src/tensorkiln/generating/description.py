"""What a generator knows beside its model. It is saved with it, as `generator.json`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from tensorkiln.errors import StorageError

DESCRIPTION, TOKENIZER = "generator.json", "tokenizer.json"
_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Description:
    context: int
    at_once: int
    """The most tokens that one run of the model takes."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """As in the `generation_config.json` of `transformers`."""
    chat_template: str | None = None
    special_tokens: Mapping[str, str] = field(default_factory=dict)
    """By the names that a chat template uses."""
    speech: Mapping[str, Any] | None = None
    """The settings of the feature extractor, for a model that listens."""

    def tokens(self, setting: str) -> list[int]:
        given = self.settings.get(setting)
        return [] if given is None else [given] if isinstance(given, int) else list(given)

    def encoded(self) -> bytes:
        return json.dumps({"version": _VERSION, **asdict(self)}, indent=1).encode()

    @staticmethod
    def among(files: Mapping[str, bytes]) -> Description:
        if DESCRIPTION not in files:
            raise StorageError(
                f"this saved model is no generator, or its {DESCRIPTION} was changed. "
                "Make a Generator from the original model, and save that."
            )
        described = json.loads(files[DESCRIPTION])
        if (version := described.pop("version")) > _VERSION:
            raise StorageError(f"this generator has format version {version}. Upgrade tensorkiln.")
        return Description(**described)
