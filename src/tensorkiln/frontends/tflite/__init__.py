"""TFLite in. To add an operator, write a converter in `operators`."""

from tensorkiln.frontends.tflite.importer import from_tflite
from tensorkiln.frontends.tflite.reader import is_tflite

__all__ = ["from_tflite", "is_tflite"]
