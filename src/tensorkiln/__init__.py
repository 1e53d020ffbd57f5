"""A deep-learning compiler: a trained model in, a small, fast native library out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tensorkiln.errors import Error
from tensorkiln.runtime import Model, load

if TYPE_CHECKING:
    from tensorkiln import offload, onnx_backend, passes
    from tensorkiln.adapters.session import (
        ExecutionMode,
        GraphOptimizationLevel,
        InferenceSession,
        RunOptions,
        SessionOptions,
        get_available_providers,
    )
    from tensorkiln.frontends.onnx import from_onnx
    from tensorkiln.frontends.onnx.custom import onnx_operator
    from tensorkiln.frontends.pytorch import from_torch
    from tensorkiln.frontends.tensorflow import from_tensorflow
    from tensorkiln.frontends.tflite import from_tflite
    from tensorkiln.generating import Generator
    from tensorkiln.graph import Graph
    from tensorkiln.pipeline import compile
    from tensorkiln.tuning import tune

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
    "passes",
    "tune",
]

_COMPILER = {
    "compile": "pipeline",
    "from_onnx": "frontends.onnx",
    "from_tensorflow": "frontends.tensorflow",
    "from_tflite": "frontends.tflite",
    "from_torch": "frontends.pytorch",
    "tune": "tuning",
    "Generator": "generating",
    "Graph": "graph",
    "onnx_operator": "frontends.onnx.custom",
    "ExecutionMode": "adapters.session",
    "GraphOptimizationLevel": "adapters.session",
    "InferenceSession": "adapters.session",
    "RunOptions": "adapters.session",
    "SessionOptions": "adapters.session",
    "get_available_providers": "adapters.session",
}


def __getattr__(name: str) -> Any:
    """The compiler is imported on first use, so that `load` needs NumPy only."""
    if name in ("passes", "offload", "onnx_backend"):
        return import_module(f"tensorkiln.{name}")
    if name in _COMPILER:
        return getattr(import_module(f"tensorkiln.{_COMPILER[name]}"), name)
    raise AttributeError(f"module 'tensorkiln' has no attribute {name!r}")
