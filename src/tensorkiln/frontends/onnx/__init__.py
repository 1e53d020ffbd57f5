"""ONNX in. To add an operator, write a converter in `operators`."""

from tensorkiln.frontends.onnx.importer import from_onnx
from tensorkiln.frontends.onnx.reader import Source

__all__ = ["Source", "from_onnx"]
