"""ONNX Runtime's native module, as far as programs use it."""

from tensorkiln.ort.environment import *  # noqa: F403
from tensorkiln.ort.failures import *  # noqa: F403
from tensorkiln.ort.options import *  # noqa: F403
