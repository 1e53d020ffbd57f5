"""Which of the files in a folder or a repository are the model."""

from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import Path

from tensorkiln.errors import ModelError, OptionError, storage

CONFIG, SAVED_MODEL = "config.json", "saved_model.pb"
_USUAL = "model.onnx", "onnx/model.onnx"
_WEIGHTS = "model*.safetensors*", "pytorch_model*.bin*"
_MOST_LISTED = 20


def model_in(folder: Path) -> Path:
    """An ONNX file, or the folder itself if it is a SavedModel or a checkpoint."""
    with storage(f"read {folder}", "Check the path."):
        if (folder / SAVED_MODEL).is_file():
            return folder
        paths = [*folder.iterdir(), *folder.glob("*/*.onnx")]
        names = [x.relative_to(folder).as_posix() for x in paths if x.is_file()]
    chosen = model_among(names, str(folder))
    return folder if CONFIG in chosen else folder / chosen[0]


def model_among(names: Collection[str], place: str) -> list[str]:
    """One ONNX file, or else the files of a checkpoint of `transformers`."""
    shown = sorted(x for x in names if not any(part[:1] == "." for part in x.split("/")))
    models = [name for name in shown if name.lower().endswith(".onnx")]
    if len(chosen := [name for name in _USUAL if name in models][:1] or models) > 1:
        raise OptionError(f"{place} has several ONNX files. Name one:{_listed(models, place)}")
    if not (chosen := chosen or _checkpoint(shown)):
        choice = f"Name the model's own file:{_listed(shown, place)}" if shown else "It is empty."
        raise ModelError(f"{place} has no ONNX file and no checkpoint of `transformers`. {choice}")
    return chosen


def parts_of(folder: Path) -> list[str]:
    """All that is read of a SavedModel or a checkpoint."""
    if (folder / SAVED_MODEL).is_file():
        paths = [*folder.glob("*.pb"), *folder.glob("variables/*"), *folder.glob("assets/*")]
    else:
        paths = [x for x in folder.iterdir() if x.suffix in (".json", ".safetensors", ".bin")]
    return sorted(x.relative_to(folder).as_posix() for x in paths if x.is_file())


def _checkpoint(names: list[str]) -> list[str]:
    kinds = ([x for x in names if fnmatch(x, each) and "/" not in x] for each in _WEIGHTS)
    weights = next(filter(None, kinds), [])
    settings = [name for name in (CONFIG, "preprocessor_config.json") if name in names]
    return [*settings, *weights] if weights and CONFIG in names else []


def _listed(names: list[str], place: str) -> str:
    lines = [f"{place.rstrip('/')}/{name}" for name in names[:_MOST_LISTED]]
    lines += [f"and {len(names) - _MOST_LISTED} more"] * (len(names) > _MOST_LISTED)
    return "".join(f"\n  {line}" for line in lines)
