"""Benchmarks against ONNX Runtime. Run them from the repository root: `python -m bench.speed`."""
