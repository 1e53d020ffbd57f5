"""The left operand of a dense product: a stored matrix, or the windows of a convolution.

Windows are the rows of a matrix that is never stored. Either kind is cut into blocks of rows, a
block's band is made readable, and each tile reads from the band.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Protocol

from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.strided import Strided, strided
from tensorkiln.cpu.kernels.bands import PaddedBand, copy_line
from tensorkiln.cpu.kernels.tile import Left, Rows, RowTiles
from tensorkiln.cpu.ops.packed import PackedConv, UnpackedConv
from tensorkiln.cpu.ops.words import DotConv
from tensorkiln.graph import Value
from tensorkiln.symbolic import (
    Dim,
    Index,
    ceil_div,
    maximum,
    minimum,
    product,
    provably_le,
    typical,
    unflatten,
)


class Band(Protocol):
    def reader(self, rows: Rows, tallest: int, first_depth: Dim) -> Left:
        """The elements for a tile of these rows, from `first_depth` on."""


@dataclass(frozen=True)
class Blocking:
    count: Dim
    load_band: Callable[[Rows, Dim, Dim, Dim], Band]
    """Takes the rows, their group of channels, the task, and how many tasks share the band."""

    @staticmethod
    def in_place(band: Callable[[Dim], Band], tiles: RowTiles, rows_per_block: int) -> "Blocking":
        count = ceil_div(tiles.count, ceil_div(rows_per_block, tiles.tallest))
        return Blocking(count, lambda _, group, *__: band(group))


class StoredRows:
    def __init__(self, context: KernelContext, matrix: Value) -> None:
        self.context, self.matrix = context, matrix
        self.run = self.row_size = matrix.shape[1]

    def in_blocks(self, tiles: RowTiles, rows_per_block: int) -> Blocking:
        return Blocking.in_place(lambda _: self, tiles, rows_per_block)

    def reader(self, rows: Rows, tallest: int, first_depth: Dim) -> Left:
        reader = Reader(self.context)
        return lambda row, depth: reader.read(self.matrix, (rows.start + row, first_depth + depth))


class Windows:
    """They are read in place if they stay inside a stored tensor, and else from a `PaddedBand`."""

    def __init__(self, context: KernelContext, conv: Value) -> None:
        assert isinstance(conv.op, PackedConv | UnpackedConv)
        self.context, self.k, self.x, self.axes = context, context.k, conv.operands[0], conv.op.axes
        self.grid, self.inputs = conv.shape[:-1], self.x.shape[-1] // maximum(conv.op.groups, 1)
        self._dot = conv.op if isinstance(conv.op, DotConv) else None
        self.per_step = self._dot.instruction.depth if self._dot else 1
        """How many elements one step in depth takes."""
        self._stored = self._in_place() if conv.op.groups == 1 or not self._dot else None
        pitch, last = self._stored.strides[-2] if self._stored else self.inputs, self.axes[-1]
        joins_taps = pitch == self.inputs and last.dilation == 1
        self.run = ceil_div(self.inputs * (last.taps if joins_taps else 1), self.per_step)
        """How many steps in depth are neighbours in memory."""
        self.row_size = self.inputs * product(minimum(x.stride, x.taps) for x in self.axes)
        self.taps = tuple(each.taps for each in self.axes[: -1 if joins_taps else None])
        """Along the axes whose taps each start a run."""

    def in_blocks(self, tiles: RowTiles, rows_per_block: int) -> Blocking:
        if stored := self._stored:

            def band(group: Dim) -> Band:
                start = stored.start + group * self.inputs * stored.strides[-1]
                return WindowBand(self, replace(stored, start=start))

            return Blocking.in_place(band, tiles, rows_per_block)
        (images, height), length, top = self.grid[:2], product(self.grid[2:]), self.axes[0]
        lines = max(rows_per_block // typical(length), 2 * typical(top.reach - 1) // top.stride, 1)
        count = minimum(ceil_div(images * height, lines), tiles.count)
        touched = lines + 1 + ceil_div(2 * tiles.tallest, maximum(length, 1))
        touched = minimum(touched, images * height)
        crossed = minimum(ceil_div(touched - 1, maximum(height, 1)) + 1, images)
        fill = self._dot.fill if self._dot else 0
        padded = PaddedBand(
            self.context, self.x.type, self.axes, self.inputs, touched, crossed, fill
        )
        return Blocking(count, partial(self._load_band, padded))

    def _load_band(
        self, padded: PaddedBand, rows: Rows, group: Dim, task: Dim, sharers: Dim
    ) -> Band:
        first, last = (self._line_of(row) for row in (rows.start, rows.start + rows.height - 1))
        with self.k.once_for(task, sharers):
            copy = partial(copy_line, self.context, self.x, group * self.inputs, self.inputs)
            image = padded.load(first, last, copy)
        return WindowBand(self, image)

    def _line_of(self, row: Dim) -> Index:
        place = unflatten(self.k.index("end", row, product(self.grid) - 1), self.grid)
        return tuple(self.k.index("line", at, size - 1) for at, size in zip(place[:2], self.grid))

    def _in_place(self) -> Strided | None:
        sizes = self.x.shape[1:]
        if not all(x.before == 0 and provably_le(x.extent, n) for x, n in zip(self.axes, sizes)):
            return None
        if not (found := strided(self.context, self.x)):
            return None
        is_dense = found.strides[-2] == self.inputs or self.axes[-1].taps == 1
        if self._dot and (self._dot.run % self.per_step or not is_dense):
            return None
        return found if found.strides[-1] == 1 or self.inputs == 1 else None


@dataclass(frozen=True)
class WindowBand:
    windows: Windows
    image: Strided
    """The padded data."""

    def reader(self, rows: Rows, tallest: int, first_depth: Dim) -> Left:
        windows, origins = self.windows, self._origins(rows, tallest)
        load = windows.k.load if windows.per_step == 1 else windows.k.load_word

        def element(row: Dim, step: Dim) -> Expr:
            depth = first_depth + step
            origin = origins[row] if isinstance(row, int) else self.origin(rows.start + row)
            start = origin + self.start_of_run(depth // windows.run)
            within = depth if product(windows.taps) == 1 else depth % windows.run
            return load(self.image.pointer, start + within * windows.per_step)

        return element

    def start_of_run(self, number: Dim) -> Dim:
        """From a window's origin."""
        taps = zip(unflatten(number, self.windows.taps), self.windows.axes, self.image.strides[1:])
        return sum(tap * axis.dilation * stride for tap, axis, stride in taps)

    def _origins(self, rows: Rows, tallest: int) -> list[Dim]:
        """Where rows are evenly spaced, a tile needs only one pointer."""
        offsets = [self.origin(rows.start + row) for row in range(tallest)]
        spacing = {b - a for a, b in pairwise(offsets)}
        return offsets if len(spacing) < 2 else [self.windows.k.index("origin", x) for x in offsets]

    def origin(self, row: Dim) -> Dim:
        number, *places = unflatten(row, self.windows.grid)
        corner = (at * axis.stride for at, axis in zip(places, self.windows.axes))
        return self.image.offset((number, *corner))
