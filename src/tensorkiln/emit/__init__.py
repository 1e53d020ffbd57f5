"""The only writer of C."""

from tensorkiln.emit.interface import Interface
from tensorkiln.emit.source import c_files
from tensorkiln.emit.weights import weight_chunks

__all__ = ["Interface", "c_files", "weight_chunks"]
