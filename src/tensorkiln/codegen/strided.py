"""Tensors that lie in memory with one stride for each axis."""

from dataclasses import dataclass

from tensorkiln import ops
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Pointer
from tensorkiln.graph import Input, Value
from tensorkiln.symbolic import Dim, Index, flatten, rejoin, split_linear, symbol, symbols_in


@dataclass(frozen=True)
class Strided:
    pointer: Pointer
    start: Dim
    strides: tuple[Dim, ...]

    def offset(self, at: Index) -> Dim:
        """Missing indices at the end count as 0."""
        return self.start + rejoin(sum(a * b for a, b in zip(at, self.strides)))


def source_of(value: Value, at: Index) -> tuple[Value, Index]:
    """What is behind a chain of views, and where in it."""
    while isinstance(value.op, ops.View):
        at, value = value.op.source_index(at, value.operands[0].shape), value.operands[0]
    return value, at


def strided(context: KernelContext, value: Value) -> Strided | None:
    """For a view of a stored tensor in which each axis has one stride."""
    indices = [symbol(f"axis{axis}", 0, size - 1) for axis, size in enumerate(value.shape)]
    value, at = source_of(value, tuple(indices))
    if not isinstance(value.op, Input):
        return None
    start, strides = flatten(at, value.shape), []
    for index in indices:
        stride, start = split_linear(start, index.atoms()[0])
        strides.append(stride)
    if any(index.symbols <= symbols_in(start, *strides) for index in indices):
        return None
    return Strided(context.inputs[value], start, tuple(strides))
