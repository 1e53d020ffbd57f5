"""ONNX Runtime and OpenVINO as their users get them, and the check of outputs."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

TOLERANCE = 1e-4


def session(path: Path | bytes, threads: int, exact: bool = False) -> onnxruntime.InferenceSession:
    """By default its 8-bit products saturate on a CPU without VNNI. The `exact` ones do not."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def openvino(path: Path, threads: int, shapes: dict[str, tuple[int, ...]], precision="f32"):
    """A function from inputs to outputs: for latency, and for these sizes only."""
    sys.modules["openvino_telemetry"] = None
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(shape) for name, shape in shapes.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True)


def checked_error(
    ours: dict[str, np.ndarray], theirs: list[np.ndarray], tolerance: float = TOLERANCE
) -> float:
    """The largest difference, relative to the largest magnitude of the same output."""
    pairs = list(zip(ours.values(), theirs, strict=True))
    if any(a.shape != b.shape for a, b in pairs):
        raise AssertionError("the outputs differ in shape")
    error = float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))
    if not error <= tolerance:
        raise AssertionError(f"the outputs differ by {error:.1e}")
    return error
