"""Models on the Hugging Face Hub: `hf://owner/repo`, perhaps with `@revision` and with a path."""

import json
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorkiln.caching import store
from tensorkiln.errors import ModelError, OptionError, located, optional_module, summary
from tensorkiln.locating.folders import CONFIG, model_among
from tensorkiln.locating.weights import external_files, mapped

SCHEME = "hf://"


class _Absent(ModelError):
    pass


def download(address: str) -> Path:
    """Into the hub's own cache. It gives a file, or the folder of a checkpoint."""
    repository, path = _parsed(address)
    with located(address), suppress(_Absent):
        if path:
            return repository.with_weights(path)
    with located(address):
        names = repository.names()
    inner = [x.removeprefix(f"{path}/") for x in names if not path or x.startswith(f"{path}/")]
    if path and not inner:
        near = [x for x in names if x.endswith(".onnx")][:10] or names[:10]
        raise ModelError(f"cannot download {address}. The repository has {', '.join(near)}.")
    chosen = model_among(inner, address)
    with located(address):
        first, *_ = [repository.with_weights(posixpath.join(path, name)) for name in chosen]
    return first.parent if CONFIG in chosen else first


def beside(address: str, name: str) -> Path | None:
    """A file in the same folder as the address, or else at the top of its repository."""
    repository, path = _parsed(address)
    for folder in dict.fromkeys([posixpath.dirname(path), ""]):
        with located(address), suppress(_Absent):
            return repository.with_weights(posixpath.join(folder, name))
    return None


@dataclass(frozen=True)
class _Repository:
    hub: Any
    name: str
    revision: str | None

    def with_weights(self, name: str) -> Path:
        path = self._file(name)
        for location in external_files(mapped(path)) if name.lower().endswith(".onnx") else ():
            if not (posixpath.isabs(location) or ".." in location.split("/")):
                with suppress(_Absent):  # The reader says so, if the model needs it.
                    self._file(posixpath.normpath(posixpath.join(name, "..", location)))
        return path

    def names(self) -> list[str]:
        """Offline, the files that happen to be here could suggest another model than before."""
        key = store.key_of((SCHEME, self.name, self.revision), {})
        try:
            names = list(self.hub.list_repo_files(self.name, revision=self.revision))
        except Exception as error:
            if parts := store.fetch(key):
                return list(json.loads(parts[0].tobytes()))
            with suppress(Exception):
                return self._names_here()
            raise _failure("list its files", error) from error
        store.keep(key, [json.dumps(names).encode()])
        return names

    def _names_here(self) -> list[str]:
        given = {"revision": self.revision, "local_files_only": True}
        folder = Path(self.hub.snapshot_download(self.name, **given))
        return [x.relative_to(folder).as_posix() for x in folder.rglob("*") if x.is_file()]

    def _file(self, name: str) -> Path:
        if posixpath.isabs(name) or ".." in name.split("/"):
            raise ModelError(f"{name!r} is outside the model's folder.")
        try:
            return Path(self.hub.hf_hub_download(self.name, name, revision=self.revision))
        except self.hub.errors.EntryNotFoundError as error:
            raise _Absent(*_failure(f"download {name}", error).args) from error
        except Exception as error:
            raise _failure(f"download {name}", error) from error


def _parsed(address: str) -> tuple[_Repository, str]:
    if not (match := re.fullmatch(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.*))?", address)):
        raise OptionError(
            f"{address!r} should look like hf://owner/repo or hf://owner/repo/folder/model.onnx."
        )
    name, revision, path = match.groups()
    hub = optional_module("huggingface_hub", "hub")
    return _Repository(hub, name, revision), (path or "").rstrip("/")


def _failure(action: str, error: Exception) -> ModelError:
    return ModelError(
        f"cannot {action} ({summary(error)}). Check the name, the network and HF_HUB_OFFLINE. "
        "A private or gated repository needs HF_TOKEN."
    )
