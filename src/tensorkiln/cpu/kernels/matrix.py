"""A two-dimensional window on memory."""

from __future__ import annotations

from dataclasses import dataclass

from tensorkiln.codegen.loop import Pointer
from tensorkiln.symbolic import Dim


@dataclass(frozen=True)
class Matrix:
    """Rows that are `stride` elements apart, from `start` on."""

    pointer: Pointer
    start: Dim
    stride: Dim

    def offset(self, row: Dim, column: Dim) -> Dim:
        return self.start + row * self.stride + column

    def from_(self, row: Dim, column: Dim) -> Matrix:
        return Matrix(self.pointer, self.offset(row, column), self.stride)
