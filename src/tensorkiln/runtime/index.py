"""`manifest.json` as the index of a folder: which files make up the model, and their digests."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorkiln.errors import StorageError
from tensorkiln.runtime.digests import Contents, digest, is_text

FORMAT = "tensorkiln model"
VERSION = 2
MANIFEST = "manifest.json"
REPAIR = "Copy the whole folder again, or compile the model again."

_LIBRARIES = {"macos": "lib{}.dylib", "windows": "{}.dll", "wasi": "{}.wasm"}
_INSIDE_THE_FOLDER = r"(\w[\w-]*/){0,2}\w[\w.-]*"

_TEXTS_OF_FORMAT_1 = {
    "{}.h": rb'/\* The model "\w+", compiled by tensorkiln .*',
    "{}.c": rb'/\* The model "\w+", compiled by tensorkiln .*',
    "CMakeLists.txt": rb'# Builds the model "\w+" for ([^\n]*\n){15}',
    "{}-config.cmake": rb"# For find_package\(\w+\), with this ([^\n]*\n){18}",
}
"""That format has no digests, so its files are known by their looks."""


@dataclass(frozen=True)
class Index:
    described: dict[str, Any]
    digests: Mapping[str, str | None]
    """By their paths within the folder, all files but this one. Format 1 has no digests."""

    @staticmethod
    def of(described: Mapping[str, Any], digests: Mapping[str, str]) -> Index:
        whole = {"format": FORMAT, "version": VERSION, **described, "files": digests}
        return Index(whole | {"checksum": _checksum(whole)}, digests)

    @staticmethod
    def parse(path: Path, text: bytes) -> Index:
        try:
            described = json.loads(text)
            if not isinstance(described, dict) or described.get("format") != FORMAT:
                raise StorageError(f"{path} is not a saved tensorkiln model's. Check the path.")
            require_version(str(path), described.get("version"))
            return Index(described, _digests_in(described))
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise damaged_manifest(path) from error

    @property
    def text(self) -> bytes:
        return json.dumps(self.described, indent=1).encode()

    @property
    def checksum(self) -> str:
        return str(self.described["checksum"])

    def holds(self, name: str, data: Contents) -> bool:
        """Whether this is the file that was saved."""
        if name not in self.digests:
            return False
        if (wanted := self.digests[name]) is None:
            return not is_text(name) or self._looks_generated(name, bytes(data))
        return digest(name, data) == wanted

    def is_for_library(self, library: bytes) -> bool:
        """Format 1 has one checksum over the manifest and the library."""
        if self.described["version"] > 1:
            return True
        unsigned = json.dumps(self.described | {"checksum": ""}, indent=1).encode()
        return hashlib.sha256(unsigned + library).hexdigest() == self.checksum

    def _looks_generated(self, name: str, text: bytes) -> bool:
        looks = {a.format(self.described["name"]): b for a, b in _TEXTS_OF_FORMAT_1.items()}
        return bool(re.fullmatch(looks[Path(name).name], text, re.DOTALL))


def library_name(described: Mapping[str, Any]) -> str:
    return _LIBRARIES.get(described["platform"]["system"], "lib{}.so").format(described["name"])


def weights_name(described: Mapping[str, Any]) -> str:
    return f"{described['name']}.weights"


def require_version(subject: str, version: object) -> None:
    if version not in range(1, VERSION + 1):
        raise StorageError(
            f"{subject} has format version {version}, and this tensorkiln reads "
            f"versions up to {VERSION}. Upgrade tensorkiln."
        )


def damaged_manifest(path: Path) -> StorageError:
    return StorageError(
        f"{path} is damaged. Copy the whole folder again, or compile the model into a new one."
    )


def _checksum(described: Mapping[str, Any]) -> str:
    """Of the values, so that a tool may reformat the file."""
    signed = {key: value for key, value in described.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(signed, sort_keys=True).encode()).hexdigest()


def _digests_in(described: dict[str, Any]) -> dict[str, str | None]:
    if described["version"] == 1:
        digests = dict.fromkeys(_files_of_format_1(described))
    elif _checksum(described) == described["checksum"]:
        digests = dict(described["files"])
    else:
        raise ValueError("the checksum is wrong")
    if not all(re.fullmatch(_INSIDE_THE_FOLDER, name) for name in digests):
        raise ValueError("a name would lead out of the folder")
    return digests


def _files_of_format_1(described: Mapping[str, Any]) -> list[str]:
    """All that there may be."""
    own = [library_name(described)] if described["has_library"] else []
    patterns = "{}.weights", "lib{}.a", *_TEXTS_OF_FORMAT_1
    own += [each.format(described["name"]) for each in patterns]
    return own + [f"{level}/{name}" for level in described["levels"] for name in (*own, MANIFEST)]
