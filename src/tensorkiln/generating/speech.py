"""Sound as the source of a model like Whisper."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.errors import InputError, OptionError, optional_module, summary
from tensorkiln.generating.description import Description


def windows(sound: Any, settings: Mapping[str, Any]) -> Iterator[Array]:
    """The features of each stretch that the model can hear at once."""
    extractor = optional_module("transformers", "speech").WhisperFeatureExtractor.from_dict(
        dict(settings)
    )
    rate, length = extractor.sampling_rate, extractor.n_samples
    samples = _read(sound, rate) if isinstance(sound, str | os.PathLike) else np.asarray(sound)
    if not (samples.ndim == 1 and samples.size and samples.dtype.kind == "f"):
        raise InputError(f"give a sound file, or one channel of floats at {rate} samples a second.")
    for start in range(0, len(samples), length):
        found = extractor(samples[start : start + length], sampling_rate=rate, return_tensors="np")
        yield found.input_features[0]


def _read(path: str | os.PathLike[str], rate: int) -> Array:
    soundfile, soxr = (optional_module(name, "speech") for name in ("soundfile", "soxr"))
    try:
        channels, own_rate = soundfile.read(path, dtype="float32", always_2d=True)
    except soundfile.SoundFileError as error:
        raise InputError(
            f"this model listens, and cannot read {path} ({summary(error)}). "
            "Give a WAV, FLAC, Ogg or MP3 file."
        ) from error
    return np.asarray(soxr.resample(channels.mean(1), own_rate, rate))


def instructions(description: Description, language: str | None, logits: Array) -> list[int]:
    """The tokens that ask for a transcript. The `logits` after the first one tell the language."""
    settings, plain = description.settings, description.tokens("no_timestamps_token_id")
    languages = {name.strip("<|>"): x for name, x in (settings.get("lang_to_id") or {}).items()}
    if language is not None and language not in (languages or ["en"]):
        raise OptionError(
            f"the model knows no language {language!r}. Use {', '.join(languages or ['en'])}."
        )
    if not languages:
        return plain
    chosen = languages[language] if language else max(languages.values(), key=logits.__getitem__)
    return [chosen, settings["task_to_id"]["transcribe"], *plain]
