"""Tells what a source is from its content, and brings it into one of the formats that we read."""

import os
import sys
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorkiln.errors import OptionError, located
from tensorkiln.frontends import pytorch, tensorflow
from tensorkiln.frontends.exported import Exported
from tensorkiln.locating import found
from tensorkiln.locating.folders import CONFIG, SAVED_MODEL

_HDF5 = b"\x89HDF"
_FIRST_FIELD = 0x0A


def exported(source: Any) -> Exported:
    if isinstance(source, Exported):
        return source
    if isinstance(source := found(source), str | os.PathLike):
        path = Path(source)
        if os.path.isfile(path / CONFIG) and not os.path.isfile(path / SAVED_MODEL):  # noqa: PTH113 (this never raises)
            return pytorch.checkpoint(path)
        with located(str(path)):
            converted = _converted_file(path)
        return replace(converted, name=path.stem or "model") if converted else Exported(source)
    if torch := sys.modules.get("torch"):
        if isinstance(source, torch.export.ExportedProgram):
            return Exported(pytorch.program_of(source))
        if isinstance(source, torch.nn.Module):
            raise OptionError("a module needs example inputs. Use from_torch(module, inputs).")
    families = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    return Exported(tensorflow.export(source) if families & {"tensorflow", "keras"} else source)


def _converted_file(path: Path) -> Exported | None:
    try:
        is_saved_model = (path / SAVED_MODEL).is_file()
        head, members = _peek(path) if path.is_file() else (b"", [])
    except (OSError, ValueError, zipfile.BadZipFile, NotImplementedError):
        return None
    if any(name.endswith("archive_format") for name in members):
        return Exported(pytorch.program_of(path))
    if "config.json" in members or head.startswith(_HDF5):
        return Exported(tensorflow.export(tensorflow.load_keras(path)))
    return Exported(tensorflow.export(path)) if is_saved_model or _is_graph_def(head) else None


def _peek(path: Path) -> tuple[bytes, list[str]]:
    with path.open("rb") as file:
        if not (head := file.read(8)).startswith(b"PK\x03\x04"):
            return head, []
        return head, zipfile.ZipFile(file).namelist()


def _is_graph_def(head: bytes) -> bool:
    """It starts with a node, which starts with its name. ONNX starts with a version number."""
    length = next((at for at in range(1, len(head) - 1) if head[at] < 0x80), None)
    return length is not None and head[0] == head[length + 1] == _FIRST_FIELD
