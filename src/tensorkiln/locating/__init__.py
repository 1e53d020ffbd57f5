"""From what the user names to a model's files. It imports no format's library."""

import os
from pathlib import Path
from typing import Any

from tensorkiln.locating import folders, hub


def found(source: Any) -> Any:
    """An address is downloaded, and a folder gives its ONNX file if it has one."""
    if isinstance(source, str) and source.startswith(hub.SCHEME):
        return hub.download(source)
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):  # noqa: PTH112 (this never raises)
        return folders.model_in(Path(source))
    return source
