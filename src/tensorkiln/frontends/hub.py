"""Files on the Hugging Face Hub: `hf://owner/repo/file`, or `hf://owner/repo@revision/file`."""

import posixpath
import re
from pathlib import Path

from tensorkiln.errors import ModelError, OptionError, located, optional_module, summary
from tensorkiln.frontends.onnx.reader import ModelFile

SCHEME = "hf://"


def download(address: str) -> Path:
    """Into the hub's own cache, and with an ONNX model's external weights."""
    if not (match := re.fullmatch(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)", address)):
        raise OptionError(f"{address!r} should look like hf://owner/repo/folder/model.onnx.")
    repository, revision, file = match.groups()
    hub = optional_module("huggingface_hub", "hub")

    def fetch(name: str) -> Path:
        if posixpath.isabs(name) or ".." in name.split("/"):
            raise ModelError(f"{name!r} is outside the model's folder.")
        try:
            return Path(hub.hf_hub_download(repository, name, revision=revision))
        except Exception as error:
            raise ModelError(
                f"cannot download {name} ({summary(error)}). Check the address, the network and "
                "HF_TOKEN."
            ) from error

    with located(address):
        path = fetch(file)
        for location in ModelFile(path).external_files() if path.suffix == ".onnx" else ():
            fetch(posixpath.join(posixpath.dirname(file), location))
    return path


def beside(address: str, name: str) -> Path | None:
    """A file in the same folder as the address, or else at the top of its repository."""
    hub, folder = optional_module("huggingface_hub", "hub"), address.rpartition("/")[0]
    for place in dict.fromkeys([folder, "/".join(address.split("/")[:4])]):
        try:
            return download(f"{place}/{name}")
        except ModelError as error:
            if not isinstance(error.__cause__, hub.errors.EntryNotFoundError):
                raise
    return None
