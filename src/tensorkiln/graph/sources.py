"""The operations that a graph starts from."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from tensorkiln.base.dtypes import Array
from tensorkiln.graph.node import Op, TensorType

_COMPARED_BYTES = 1024


@dataclass(frozen=True)
class Input(Op):
    label: str
    type: TensorType

    def infer(self) -> TensorType:
        return self.type


@dataclass(frozen=True)
class Constant(Op):
    """The contents come from a function, so a weight is read only when it is written out."""

    type: TensorType
    identity: Hashable = field(repr=False)
    load: Callable[[], Array] = field(repr=False, compare=False)

    @staticmethod
    def of(array: Array) -> Constant:
        """Small constants are equal if their bytes are. Large ones are never read to find out."""
        identity = array.tobytes() if array.nbytes <= _COMPARED_BYTES else object()
        return Constant(TensorType(array.dtype, array.shape), identity, lambda: array)

    def infer(self) -> TensorType:
        return self.type

    def evaluate(self) -> Array:
        return self.load()


@dataclass(frozen=True)
class Parameter(Op):
    """A weight that can be replaced after compiling, so that nothing may be folded into it."""

    label: str
    default: Constant = field(repr=False)

    def infer(self) -> TensorType:
        return self.default.type

    def evaluate(self) -> Array:
        return self.default.load()
