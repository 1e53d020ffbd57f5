"""ONNX Runtime's own operators, which its optimisers and quantisers leave in published models."""

from tensorkiln.frontends.onnx.microsoft import attention, blocks, fused, grouped, quantised  # noqa: F401
