"""The tile on a matrix unit, whose registers each hold a block of a matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Pointer
from tensorkiln.codegen.loop.expressions import address
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.tile import heights
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Dim, ceil_div, interval
from tensorkiln.targets import MatrixUnit, MultiplyAdd


@dataclass(frozen=True)
class Slabs:
    """A tile's left operand, cut into slabs of `depth` elements that each have all its rows."""

    pointer: Pointer
    start: Dim
    height: int
    depth: Dim

    def offset(self, row: Dim, slab: Dim) -> Dim:
        return self.start + (slab * self.height + row) * self.depth


class MatrixTile:
    """A kernel makes one, before it multiplies."""

    def __init__(self, context: KernelContext, unit: MatrixUnit, instruction: MultiplyAdd) -> None:
        self._k, self.unit, self._instruction = context.k, unit, instruction
        down, across = unit.tile
        self._first_left, self._first_right = down * across, down * across + down
        """Registers go by their numbers, and the sums have the first."""
        context.k.effect("use_blocks", self._first_right + across)

    def multiply(
        self,
        left: Slabs,
        right: Matrix,
        slabs: Dim,
        height: Dim,
        sums: Matrix,
        each_trip: Callable[[Dim], None] | None = None,
    ) -> None:
        """It reads and stores whole blocks, so `left` and `sums` must be as tall as the unit."""
        k, unit, (width,) = self._k, self.unit, concrete([right.stride])
        low, high = (ceil_div(int(end), unit.rows) for end in interval(height))
        for down in heights(k, k.index("blocks", ceil_div(height, unit.rows), high, low)):
            blocks = list(enumerate(product(range(down), range(width // unit.columns))))
            for register, _ in blocks:
                k.effect("zero_block", register)
            with k.loop(slabs, "k") as slab:
                if each_trip:
                    each_trip(slab)
                for register, (row, column) in blocks:
                    self._step(register, row, column, left, right, slab)
            for register, (row, column) in blocks:
                place = sums.offset(row * unit.rows, column * unit.columns)
                k.effect("store_block", register, address(sums.pointer, place), sums.stride)

    def _step(
        self, sums: int, row: int, column: int, left: Slabs, right: Matrix, slab: Dim
    ) -> None:
        """Each operand is loaded just before its first use."""
        k, unit, a, b = self._k, self.unit, self._first_left + row, self._first_right + column
        if column == 0:
            k.effect("load_left", a, address(left.pointer, left.offset(row * unit.rows, slab)))
        if row == 0:
            place = right.offset(slab * unit.steps, column * unit.columns)
            k.effect("load_right", b, address(right.pointer, place), right.stride)
        k.effect(f"block_{self._instruction.spelling}", sums, a, b)
