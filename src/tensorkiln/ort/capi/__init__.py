"""The inner package from which programs import ONNX Runtime's exceptions."""

from importlib import import_module
from typing import Any

from tensorkiln.ort.capi import onnxruntime_pybind11_state  # noqa: F401


def __getattr__(name: str) -> Any:
    """The real package's other modules."""
    try:
        return import_module(f"onnxruntime.capi.{name}")
    except ImportError as error:
        raise AttributeError(f"{__name__} has no {name!r}") from error
