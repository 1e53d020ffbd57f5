"""The C around the kernels: the interface, the steps and the weights."""

from tensorkiln.emit.interface import Interface
from tensorkiln.emit.source import Settings, Sources
from tensorkiln.emit.weights import weight_chunks

__all__ = ["Interface", "Settings", "Sources", "weight_chunks"]
