"""A deep-learning compiler: a trained model in, a small, fast native library out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tensorkiln.errors import Error
from tensorkiln.runtime import Model, load

if TYPE_CHECKING:
    from tensorkiln import offload, onnx_backend, ort, passes
    from tensorkiln.api import compile
    from tensorkiln.frontends.onnx import from_onnx
    from tensorkiln.frontends.onnx.custom import onnx_operator
    from tensorkiln.frontends.pytorch import from_torch
    from tensorkiln.frontends.tensorflow import from_tensorflow
    from tensorkiln.frontends.tflite import from_tflite
    from tensorkiln.generating import Generator
    from tensorkiln.graph import Graph
    from tensorkiln.ort import (
        ExecutionMode,
        GraphOptimizationLevel,
        InferenceSession,
        RunOptions,
        SessionOptions,
        get_available_providers,
    )
    from tensorkiln.tuning import tune

__version__ = "0.1.0"
__all__ = [
    "Error",
    "ExecutionMode",
    "Generator",
    "Graph",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Model",
    "RunOptions",
    "SessionOptions",
    "compile",
    "from_onnx",
    "from_tensorflow",
    "from_tflite",
    "from_torch",
    "get_available_providers",
    "load",
    "offload",
    "onnx_backend",
    "onnx_operator",
    "ort",
    "passes",
    "tune",
]

_AS_IN_ORT = (
    *("Execution", "GraphOptimizationLevel", "InferenceSession", "IOBinding", "NodeArg", "Ort"),
    *("RunOptions", "SessionOptions", "disable_", "enable_", "get_", "preload_", "set_"),
)
_COMPILER = {
    "compile": "api",
    "from_onnx": "frontends.onnx",
    "from_tensorflow": "frontends.tensorflow",
    "from_tflite": "frontends.tflite",
    "from_torch": "frontends.pytorch",
    "tune": "tuning",
    "Generator": "generating",
    "Graph": "graph",
    "onnx_operator": "frontends.onnx.custom",
}


def __getattr__(name: str) -> Any:
    """The compiler is imported on first use, so that `load` needs NumPy only.

    The names of `ort` are here too, for programs that say `import tensorkiln as ort`.
    """
    if name in ("passes", "offload", "onnx_backend", "ort"):
        return import_module(f"tensorkiln.{name}")
    if name in _COMPILER:
        return getattr(import_module(f"tensorkiln.{_COMPILER[name]}"), name)
    if name.startswith(_AS_IN_ORT):
        return getattr(import_module("tensorkiln.ort"), name)
    raise AttributeError(f"module 'tensorkiln' has no attribute {name!r}")
