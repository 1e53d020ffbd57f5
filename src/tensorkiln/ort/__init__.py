"""ONNX Runtime's Python interface for inference, on compiled models."""

import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from typing import Any

from tensorkiln.base.metadata import Metadata as ModelMetadata
from tensorkiln.base.rival import onnx_runtime
from tensorkiln.errors import MissingPackage
from tensorkiln.ort import capi
from tensorkiln.ort.binding import IOBinding
from tensorkiln.ort.engines import NodeArg
from tensorkiln.ort.environment import *  # noqa: F403
from tensorkiln.ort.failures import *  # noqa: F403
from tensorkiln.ort.options import *  # noqa: F403
from tensorkiln.ort.session import InferenceSession as InferenceSession
from tensorkiln.ort.values import OrtValue

_REAL = "onnxruntime"
_TOOLS = "backend", "datasets", "quantization", "tools", "transformers"


def install() -> None:
    """From now on, `import onnxruntime` gives this module.

    If the real package is there, its folders are searched too, so that its tools can be imported.
    """
    if sys.modules.get(_REAL) is (own := sys.modules[__name__]):
        return
    sys.modules[_REAL], sys.modules[f"{_REAL}.capi"] = own, capi
    real = PathFinder.find_spec(_REAL)
    for folder in (real and real.submodule_search_locations) or ():
        __path__.append(folder)
        capi.__path__.insert(0, f"{folder}/capi")


def __getattr__(name: str) -> Any:
    """The real package's tools, and its classes for what only it can do."""
    with suppress(ImportError, MissingPackage, AttributeError):
        if name in _TOOLS:
            return import_module(f"{_REAL}.{name}")
        if name[:1].isupper():
            return getattr(onnx_runtime(), name)
    raise AttributeError(f"tensorkiln.ort, which stands in for onnxruntime, has no {name!r}")
