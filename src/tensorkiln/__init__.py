"""A deep-learning compiler: a trained model in, a small, fast native library out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tensorkiln.errors import Error
from tensorkiln.runtime import Model, load

if TYPE_CHECKING:
    from tensorkiln import onnx_backend, passes
    from tensorkiln.frontends.onnx import from_onnx
    from tensorkiln.frontends.onnx.custom import onnx_operator
    from tensorkiln.frontends.tflite import from_tflite
    from tensorkiln.graph import Graph
    from tensorkiln.pipeline import compile

__all__ = [
    "Error",
    "Graph",
    "Model",
    "compile",
    "from_onnx",
    "from_tflite",
    "load",
    "onnx_backend",
    "onnx_operator",
    "passes",
]

_COMPILER = {
    "compile": "pipeline",
    "from_onnx": "frontends.onnx",
    "from_tflite": "frontends.tflite",
    "Graph": "graph",
    "onnx_operator": "frontends.onnx.custom",
}


def __getattr__(name: str) -> Any:
    """The compiler is imported on first use, so that `load` needs NumPy only."""
    if name in ("passes", "onnx_backend"):
        return import_module(f"tensorkiln.{name}")
    if name in _COMPILER:
        return getattr(import_module(f"tensorkiln.{_COMPILER[name]}"), name)
    raise AttributeError(f"module 'tensorkiln' has no attribute {name!r}")
