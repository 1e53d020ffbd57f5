"""ONNX Runtime as its users get it, and the inputs and the check that both sides share."""

from pathlib import Path

import numpy as np
import onnxruntime

TOLERANCE = 1e-4


def session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def padded_text(names: list[str], shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Random tokens. Each row ends in padding, the later rows in more."""
    batch, length = shape
    used = np.linspace(0.9, 0.6, batch)[:, None] * length
    mask = (np.arange(length) < used).astype(np.int64)
    feeds = {
        "input_ids": np.random.default_rng(0).integers(1000, 20000, shape) * mask,
        "attention_mask": mask,
        "token_type_ids": (np.arange(length) > used / 2) * mask,
    }
    return {name: feeds[name] for name in names}


def checked_error(ours: dict[str, np.ndarray], theirs: list[np.ndarray]) -> float:
    """The largest difference, relative to the largest magnitude of the same output."""
    pairs = list(zip(ours.values(), theirs, strict=True))
    if any(a.shape != b.shape for a, b in pairs):
        raise AssertionError("the outputs differ in shape")
    error = float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))
    if not error <= TOLERANCE:
        raise AssertionError(f"the outputs differ by {error:.1e}")
    return error
