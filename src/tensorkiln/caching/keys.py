"""The key of a whole build."""

import hashlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorkiln.base import host
from tensorkiln.caching.store import key_of
from tensorkiln.caching.surroundings import surroundings
from tensorkiln.locating.folders import parts_of
from tensorkiln.locating.weights import external_files, mapped, places_of

_PIECE_BYTES = 1 << 23
_OWN_OPERATORS = "tensorkiln.frontends.onnx.custom"


class _Opaque(Exception):
    """Something that may change while it looks the same to us, such as a function."""


def build_key(source: Any, options: Mapping[str, Any]) -> str | None:
    """`None` if we cannot tell all that goes into the build."""
    if getattr(sys.modules.get(_OWN_OPERATORS), "REGISTERED", None):
        return None
    try:
        deciding = {name: _plain(options[name]) for name in sorted(options) if name != "threads"}
        if deciding["offload"]:
            return None
        tuning = options["tuning"]
        deciding["tuning"] = None if tuning is None else _digest(mapped(Path(tuning)))
        needs_gpu = "'cuda'" in repr(deciding["target"])
        return key_of((_content(source), deciding, surroundings(needs_gpu)), {})
    except (_Opaque, OSError, ValueError, TypeError, RecursionError):
        return None


def _content(source: Any) -> object:
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.is_dir():
            return path.name, {x: _digest(mapped(path / x)) for x in parts_of(path)}
        data = mapped(path)
        places = (place for name in external_files(data) for place in places_of(name, path))
        return path.name, _digest(data), [x.is_file() and _digest(mapped(x)) for x in places]
    if isinstance(source, getattr(sys.modules.get("onnx"), "ModelProto", ())):
        return _digest(_serialised(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return _digest(source)
    raise _Opaque


def _serialised(proto: Any) -> bytes:
    try:
        return bytes(proto.SerializeToString())
    except Exception as error:  # Over 2 GB, each version of protobuf fails in its own way.
        raise _Opaque from error


def _plain(option: Any) -> object:
    if option is None or type(option) in (bool, int, float, str):
        return option
    if isinstance(option, os.PathLike):
        return os.fspath(option)
    if isinstance(option, np.ndarray | np.generic) and not option.dtype.hasobject:
        return repr(option.dtype), option.shape, _digest(option.tobytes())
    if isinstance(option, list | tuple):
        return list(map(_plain, option))
    if isinstance(option, dict):
        return {_plain(name): _plain(each) for name, each in option.items()}
    if type(option).__name__ == "MemoryPool":
        return _plain(vars(option))
    raise _Opaque


def _digest(data: Any) -> str:
    """Threads share the pieces of a large model, since a second start mostly waits for this."""
    whole = memoryview(data).cast("B")
    pieces = [whole[at : at + _PIECE_BYTES] for at in range(0, len(whole), _PIECE_BYTES)]
    if len(pieces) < 2:
        return hashlib.sha256(whole).hexdigest()
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(host.usable_cpus()) as pool:
        return " ".join(each.hexdigest() for each in pool.map(hashlib.sha256, pieces))
