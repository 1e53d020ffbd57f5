"""The real ONNX Runtime, even where `tensorkiln.ort.install` has taken its name."""

from types import SimpleNamespace

from tensorkiln.errors import optional_module


def onnx_runtime() -> SimpleNamespace:
    sessions = optional_module("onnxruntime.capi.onnxruntime_inference_collection", "onnxruntime")
    return SimpleNamespace(**vars(sessions.C) | vars(sessions))
