"""A convolution's windows as the rows of a matrix, which is never stored."""

from functools import partial
from itertools import pairwise

from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr
from tensorkiln.codegen.strided import Strided, strided
from tensorkiln.cpu.kernels.staging import PaddedBand, copy_line
from tensorkiln.cpu.kernels.tile import Left, Rows, RowTiles
from tensorkiln.cpu.ops.packed import DotConv, PackedConv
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


class Windows:
    """They are read in place if they stay inside a stored tensor, and else from a `PaddedBand`."""

    def __init__(self, context: KernelContext, conv: Value) -> None:
        assert isinstance(conv.op, PackedConv)
        self.context, self.k, self.x, self.axes = context, context.k, conv.operands[0], conv.op.axes
        self.grid, self.inputs = conv.shape[:-1], self.x.shape[-1] // maximum(conv.op.groups, 1)
        self._dot = conv.op if isinstance(conv.op, DotConv) else None
        self._per_step = 4 // self.x.dtype.itemsize if self._dot else 1
        self._stored = self._in_place() if conv.op.groups == 1 else None
        pitch, last = self._stored.strides[-2] if self._stored else self.inputs, self.axes[-1]
        joins_taps = pitch == self.inputs and last.dilation == 1
        self.run = ceil_div(self.inputs * (last.taps if joins_taps else 1), self._per_step)
        """How many steps in depth are neighbours in memory."""
        self.row_size = self.inputs * product(minimum(x.stride, x.taps) for x in self.axes)
        self._taps = [each.taps for each in self.axes[: -1 if joins_taps else None]]

    def blocks(self, tiles: RowTiles, rows: int) -> Dim:
        """How many blocks of about `rows` rows there are. This also sets the stage's size."""
        if self._stored:
            return ceil_div(tiles.count, ceil_div(rows, tiles.tallest))
        (images, height), length, top = self.grid[:2], product(self.grid[2:]), self.axes[0]
        lines = max(rows // typical(length), 2 * typical(top.reach - 1) // top.stride, 1)
        blocks = minimum(ceil_div(images * height, lines), tiles.count)
        touched = lines + 1 + ceil_div(2 * tiles.tallest, maximum(length, 1))
        touched = minimum(touched, images * height)
        crossed = minimum(ceil_div(touched - 1, maximum(height, 1)) + 1, images)
        fill = self._dot.fill if self._dot else 0
        self._stage = PaddedBand(
            self.context, self.x.type, self.axes, self.inputs, touched, crossed, fill
        )
        return blocks

    def prepare(self, rows: Rows, number: Dim, task: Dim, sharers: Dim) -> None:
        """Make these rows readable, for the group of channels with this number."""
        if self._stored:
            self._band = self._stored
            return
        first, last = (self._line_of(row) for row in (rows.start, rows.start + rows.height - 1))
        self._band = self._stage.band_from(first)
        with self.k.once_for(task, sharers):
            copy = partial(copy_line, self.context, self.x, number * self.inputs, self.inputs)
            self._stage.load(first, last, copy)

    def tile(self, rows: Rows, tallest: int, first_depth: Dim) -> Left:
        k, band, run = self.k, self._band, self.run
        origins = self._origins(rows, tallest)

        def element(row: int, depth: Dim) -> Expr:
            taps = unflatten((first_depth + depth) // run, tuple(self._taps))
            steps = (at * x.dilation * n for at, x, n in zip(taps, self.axes, band.strides[1:]))
            within = (
                (first_depth + depth) % run if product(self._taps) != 1 else first_depth + depth
            )
            load = k.load_word if self._dot else k.load
            return load(band.pointer, origins[row] + sum(steps) + within * self._per_step)

        return element

    def _line_of(self, row: Dim) -> Index:
        place = unflatten(self.k.index("end", row, product(self.grid) - 1), self.grid)
        return tuple(self.k.index("line", at, size - 1) for at, size in zip(place[:2], self.grid))

    def _origins(self, rows: Rows, tallest: int) -> list[Dim]:
        """Where rows are evenly spaced, a tile needs only one pointer."""
        offsets = [self._origin(rows.start + row) for row in range(tallest)]
        spacing = {b - a for a, b in pairwise(offsets)}
        return offsets if len(spacing) < 2 else [self.k.index("origin", x) for x in offsets]

    def _origin(self, row: Dim) -> Dim:
        image, *places = unflatten(row, self.grid)
        return self._band.offset((image, *(at * x.stride for at, x in zip(places, self.axes))))

    def _in_place(self) -> Strided | None:
        sizes = self.x.shape[1:]
        if not all(x.before == 0 and provably_le(x.extent, n) for x, n in zip(self.axes, sizes)):
            return None
        found = strided(self.context, self.x)
        if (
            found
            and self._dot
            and (self._dot.run % self._per_step or found.strides[-2] != self.inputs)
        ):
            return None
        return found if found and (found.strides[-1] == 1 or self.inputs == 1) else None
