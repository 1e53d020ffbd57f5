"""The band of an image that some windows read, copied to scratch with its padding around it.

Each element is copied once, not once for each tap. The copy goes through a `Reader`, so it also
does any transpose or pointwise work that comes before. The windows then need no tests.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal
from tensorkiln.codegen.loop.expressions import cast, splat
from tensorkiln.codegen.places import keeps_order
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.strided import Strided
from tensorkiln.codegen.sweep import Span, VectorStep, sweep
from tensorkiln.cpu.kernels.directions import is_by_planes
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.tile import Rows
from tensorkiln.cpu.kernels.transposing import write_turned
from tensorkiln.graph import TensorType, Value, unvisited
from tensorkiln.ops import Sliding
from tensorkiln.symbolic import (
    Dim,
    Index,
    ceil_div,
    clamp,
    maximum,
    minimum,
    product,
    provably_le,
    typical,
)

_FEWEST_FOR_VECTORS = 4


CopyLine: TypeAlias = Callable[[Index, Rows, Matrix], None]
"""Stores some pixels along the last spatial axis, given the other indices, as a matrix's rows."""


def copy_line(
    context: KernelContext,
    x: Value,
    first: Dim,
    count: Dim,
    line: Index,
    pixels: Rows,
    into: Matrix,
    zero: int = 0,
) -> None:
    """With `count` channels from `first` on, in the matrix's type and less `zero`."""
    k, lanes = context.k, context.lanes(x.dtype)

    def stored(element: Expr) -> Expr:
        element = cast(element, into.pointer.dtype)
        return element - zero if zero else element

    def copy(row: Dim, channel: Dim, place: Dim, span: Span | None) -> None:
        element = stored(Reader(context).read(x, (*line, row, channel), span))
        k.store(into.pointer, place, splat(element, lanes if span else 1))

    def copy_pixel(row: Dim, step: VectorStep) -> None:
        at = k.index("at", pixels.start + row, x.shape[-2] - 1)
        copy(at, step.column, into.offset(row, step.first - first), step.span)

    is_narrow = isinstance(count, int) and 0 < count < _FEWEST_FOR_VECTORS
    is_flat = all(keeps_order(node.results[0]) for node in unvisited([x]))
    if is_flat and isinstance(count, int) and count % lanes and count == into.stride == x.shape[-1]:
        start = pixels.start * count
        for step in sweep(k, x.shape[-2] * count, lanes, start, pixels.height * count):
            copy(
                step.column // count,
                step.column % count,
                into.start + step.first - start,
                step.span,
            )
    elif lanes > 1 and is_by_planes(context, x):

        def read(reader: Reader, channel: Dim, step: VectorStep) -> Expr:
            return stored(reader.read(x, (*line, step.column, first + channel), step.span))

        write_turned(context, read, into, count, x.shape[-2], pixels.start, pixels.height)
    else:
        width, unroll = (1, typical(count)) if is_narrow else (lanes, 1)
        with k.loop(pixels.height, "p") as row:
            for step in sweep(k, x.shape[-1], width, first, count, unroll):
                copy_pixel(row, step)


class PaddedBand:
    """A line is all windows with one image and one position along the first axis."""

    def __init__(
        self,
        context: KernelContext,
        x: TensorType,
        axes: Sequence[Sliding],
        pitch: Dim,
        lines: Dim,
        images: Dim = 1,
        fill: float = 0,
    ) -> None:
        """It holds `pitch` channels, for `lines` lines that reach into `images` images at most."""
        self.context, self.k, self.x, self.axes, self.fill = context, context.k, x, axes, fill
        self.lanes, first = context.lanes(x.dtype), axes[0]
        shape = (*(each.extent for each in axes), pitch)
        self.strides = tuple(product(shape[axis:]) for axis in range(len(shape) + 1))
        gaps = (images - 1) * maximum(first.reach - first.stride, 0)
        held = (lines - 1) * first.stride + first.reach + gaps
        # Whole vectors are stored, in order. What one spills over, the next overwrites.
        self.pointer = self.k.scratch("stage", x.dtype, held * self.strides[1] + self.lanes)

    def load(self, first: Index, last: Index, copy_line: CopyLine) -> Strided:
        """Gives the padded tensor, of which only what these lines read is there."""
        k, top = self.k, self.axes[0]
        skipped = first[0] * self.strides[0] + first[1] * top.stride * self.strides[1]
        band = Strided(self.pointer, -skipped, self.strides)
        with k.loop(last[0] - first[0] + 1, "n") as step:
            image = k.index("image", first[0] + step, self.x.shape[0] - 1)
            low = maximum(first[1] * top.stride - step * top.extent, 0)
            end = (last[0] - first[0] - step) * top.extent + last[1] * top.stride + top.reach
            low, high = (k.index("edge", x, top.extent) for x in (low, minimum(end, top.extent)))
            self._copy(band, copy_line, (image,), (image,), low, high)
        return band

    def _copy(
        self, band: Strided, copy_line: CopyLine, place: Index, source: Index, low: Dim, high: Dim
    ) -> None:
        """Positions `low` to `high` along the next axis of the padded tensor."""
        k, each, size = self.k, self.axes[len(place) - 1], self.x.shape[len(place)]
        begin = (
            low
            if each.before == 0
            else k.index("begin", clamp(each.before, low, high), each.extent)
        )
        has_room = provably_le(each.extent, each.before + size)
        end = (
            high if has_room else k.index("end", clamp(each.before + size, low, high), each.extent)
        )
        self._pad(band, place, low, begin)
        if len(place) == len(self.axes):
            into = Matrix(self.pointer, band.offset((*place, begin)), self.strides[-2])
            copy_line(source, Rows(begin - each.before, end - begin), into)
        else:
            with k.loop(end - begin, "p") as step:
                inner = (*source, k.index("at", begin + step - each.before, size - 1))
                self._copy(
                    band, copy_line, (*place, begin + step), inner, 0, self.axes[len(place)].extent
                )
        self._pad(band, place, end, high)

    def _pad(self, band: Strided, place: Index, low: Dim, high: Dim) -> None:
        k, start = self.k, band.offset((*place, low))
        with k.loop(ceil_div((high - low) * self.strides[len(place)], self.lanes), "z") as at:
            k.store(
                self.pointer, start + at * self.lanes, Literal(self.x.dtype, self.lanes, self.fill)
            )
