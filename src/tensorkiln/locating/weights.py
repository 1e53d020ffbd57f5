"""The files in which an ONNX model keeps weights outside its own."""

import mmap
import os
import re
from pathlib import Path

_LOCATION = b"\x0a\x08location\x12"
"""In protobuf's encoding, the key of an entry and the start of its value."""
_LENGTH = re.compile(rb"([\x80-\xff]?)([\x00-\x7f])")


def mapped(path: Path) -> mmap.mmap | bytes:
    if path.exists() and not path.is_file():
        raise OSError("it is a folder or a device")
    with path.open("rb") as file:
        is_empty = not os.fstat(file.fileno()).st_size
        return b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def external_files(model: mmap.mmap | bytes) -> list[str]:
    """A search is far quicker than parsing. It may find a name that is no file's."""
    names, at = set(), 0
    while (at := model.find(_LOCATION, at)) >= 0:
        if found := _LENGTH.match(model, at := at + len(_LOCATION)):
            low, high = found.groups()
            length = high[0] << 7 | low[0] & 0x7F if low else high[0]
            names.add(model[found.end() : found.end() + length].decode(errors="replace"))
    return sorted(name for name in names if name and "\0" not in name)


def folders_of(model: Path) -> list[Path]:
    """Caches link the model and its weights into another folder, so that one counts too."""
    return list(dict.fromkeys([model.parent.resolve(), model.resolve().parent]))


def places_of(name: str, model: Path) -> list[Path]:
    """Where a file of weights may be. One outside the model's folders does not count."""
    folders = folders_of(model)
    places = (Path(os.path.realpath(folder / name)) for folder in folders)
    return [x for x in dict.fromkeys(places) if any(map(x.is_relative_to, folders))]
