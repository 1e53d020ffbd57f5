"""Windows within each channel: depthwise convolutions and pools.

A task copies one band of one image for a panel of channels. Neighbouring results along the last
axis are then held in registers together, so that each element loaded serves several taps. If a
pointwise convolution was fused in front, it computes the band in place of the copy.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product as all_pairs

from tensorkiln import ops
from tensorkiln.base.dtypes import is_float
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal
from tensorkiln.codegen.loop.expressions import add_product, operate, splat
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.strided import Strided
from tensorkiln.codegen.sweep import part_length
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.bands import PaddedBand, copy_line
from tensorkiln.cpu.kernels.epilogue import Columns, finish_tile, through_epilogue
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.planes import planes_kernel, suits_planes
from tensorkiln.cpu.kernels.tile import Panel, Rows, RowTiles, TileRange, multiply_tile
from tensorkiln.cpu.ops.packed import DepthwiseConv, PackedConv
from tensorkiln.graph import Value, unvisited
from tensorkiln.symbolic import (
    Dim,
    Index,
    ceil_div,
    even_part,
    maximum,
    product,
    provably_le,
    round_up,
    typical,
    unflatten,
)
from tensorkiln.targets.products import PAIRS, MultiplyAdd

_LONGEST_RUN = 8
_MOST_UNROLLED_TAPS = 7
_CACHED_BYTES = 400_000
_MOST_REPEATED_WORK = 128


def _is_worth_hosting(depthwise: Value, product: Value) -> bool:
    """Whether a pointwise convolution should run inside the depthwise one that follows it.

    Its result then never goes to memory, but the lines where bands overlap are computed twice.
    """
    match depthwise, product.op:
        case Value(DepthwiseConv([top, _, *_]), [data, _]), PackedConv(axes, groups=1):
            (x, weights, *_), overlap = product.operands, top.reach - top.stride
            is_pointwise = axes == tuple(ops.Sliding(1, size) for size in x.shape[1:-1])
            is_cheap = provably_le(overlap * weights.shape[1], _MOST_REPEATED_WORK)
            is_large = typical(product.type.nbytes // maximum(product.shape[0], 1)) > _CACHED_BYTES
            fits = is_float(weights.dtype) and product.shape == data.shape
            return is_pointwise and fits and weights.type.is_static and is_cheap and is_large
    return False


@generates(DepthwiseConv, Role.BY_BAND, Role.STORED, hosts=_is_worth_hosting)
@generates(ops.Pool, Role.BY_BAND)
def depthwise_kernel(context: KernelContext, result: Value) -> None:
    if suits_planes(context, result):
        return planes_kernel(context, result)
    return _Depthwise(context, result).generate()


class _Depthwise:
    def __init__(self, context: KernelContext, result: Value) -> None:
        assert isinstance(result.op, ops.Windowed)
        self.context, self.k, self.result, self.dtype = context, context.k, result, result.dtype
        self.lanes, self.channels = context.lanes(result.dtype), result.shape[-1]
        self.width = context.target.panel_width(result.dtype, self.channels)
        self.combine = result.op.combine if isinstance(result.op, ops.Pool) else "add"
        self.x = result.operands[0]
        self.in_pairs = context.target.prefers_pairs and self.x.dtype != self.dtype
        earlier = (node.results[0] for node in unvisited([self.x]))
        self.producer = next((x for x in earlier if isinstance(x.op, PackedConv)), None)
        *outer, last = result.op.axes
        count, longest = typical(last.count), context.choose("run", _LONGEST_RUN, [14, 4])
        self.run = even_part(count, longest) if count == last.count else longest
        self.axes = (*outer, replace(last, count=round_up(last.count, self.run)))

    def generate(self) -> None:
        k, (images, height, *_), lines = self.k, self.result.shape, self._lines_per_band()
        counts = (images, ceil_div(height, lines), ceil_div(self.channels, self.width))
        work = self.result.type.size * product(each.taps for each in self.axes) // 2
        places = zip(unflatten(k.task(product(counts), work), counts), counts)
        image, number, panel = (k.index("part", at, count - 1) for at, count in places)
        first, count = number * lines, part_length(k, height, number * lines, lines)
        columns = Columns.of_panel(k, self.channels, panel, self.width)
        band = self._load_band(image, first, count, lines, columns)
        if len(self.axes) == 1:
            return self._line(band, (image,), first, count, panel, columns)
        middle = self.result.shape[2:-2]
        with k.loop(count, "l") as step, k.loop(product(middle), "m") as inner:
            line = (image, k.index("line", first + step, height - 1), *unflatten(inner, middle))
            return self._line(band, line, 0, self.result.shape[-2], panel, columns)

    def _lines_per_band(self) -> int:
        top, cached = self.axes[0], self.context.target.cache_bytes // self.dtype.itemsize
        line = top.stride * self.width * typical(product(each.extent for each in self.axes[1:]))
        lines = max(
            cached // (3 if self.producer else 8) // line,
            2 * typical(top.reach - 1) // top.stride,
            1,
        )
        lines = self.context.scaled("band_lines", lines)
        if isinstance(top.count, int):
            lines = even_part(top.count, lines)
        return lines if len(self.axes) > 1 else round_up(lines, self.run)

    def _load_band(
        self, image: Dim, first: Dim, count: Dim, lines: int, columns: Columns
    ) -> Strided:
        fill = identity_of(self.combine, self.dtype)
        padded = PaddedBand(
            self.context,
            replace(self.x.type, dtype=self.dtype),
            self.axes,
            self.width,
            lines,
            fill=fill,
        )
        count = count if len(self.axes) > 1 else round_up(count, self.run)
        zero = self.result.op.zero if isinstance(self.result.op, DepthwiseConv) else 0
        copy = partial(copy_line, self.context, self.x, columns.start, columns.length, zero=zero)
        if self.producer:
            copy = partial(self._compute_line, self.producer, columns)
        return padded.load((image, first), (image, first + count - 1), copy)

    def _compute_line(
        self, conv: Value, columns: Columns, line: Index, pixels: Rows, into: Matrix
    ) -> None:
        context, k, (x, packed) = self.context, self.k, conv.operands
        depth, tiles = (
            x.shape[-1],
            RowTiles.fitting(context, pixels.height, self.width // self.lanes),
        )
        weights = Matrix(context.inputs[packed], columns.start * depth, self.width)
        sums = Matrix(k.local("tile", conv.dtype, tiles.tallest * self.width), 0, self.width)
        with TileRange(0, tiles.count).each(k, tiles) as (_, rows):
            first, reader = pixels.start + rows.start, Reader(context)
            panel = Panel.stored(context, [weights], depth)
            multiply_tile(
                context,
                lambda row, at: reader.read(x, (*line, first + row, at)),
                panel,
                rows.height,
                sums,
            )
            with k.loop(rows.height, "r") as row:
                pixel = (*line, k.index("pixel", first + row, x.shape[-2] - 1))
                pieces = through_epilogue(context, conv, self.x, sums.from_(row, 0), pixel, columns)
                for step, _, element in pieces:
                    offset = into.offset(rows.start + row, step.first - columns.start)
                    k.store(into.pointer, offset, splat(element, self.lanes if step.span else 1))

    def _line(
        self, band: Strided, line: Index, first: Dim, count: Dim, panel: Dim, columns: Columns
    ) -> None:
        k, run = self.k, self.run
        sums = Matrix(k.local("tile", self.dtype, run * self.width), 0, self.width)
        with k.loop(ceil_div(count, run), "run") as number:
            places = (*line[1:], first + number * run)
            corner = (line[0], *(at * each.stride for at, each in zip(places, self.axes)))
            with k.loop(ceil_div(columns.length, self.lanes), "c") as vector:
                window = replace(band, start=band.offset(corner) + vector * self.lanes)
                totals = self._slide(window, partial(self._weight, panel, vector))
                for row, total in enumerate(totals):
                    k.store(sums.pointer, sums.offset(row, vector * self.lanes), total)
            rows = Rows(places[-1], part_length(k, count, number * run, run))
            finish_tile(self.context, self.result, sums, line, rows, columns)

    def _slide(self, window: Strided, weight: Callable[[Dim], Expr]) -> list[Expr]:
        k, last, taps = self.k, self.axes[-1], tuple(each.taps for each in self.axes)
        start = Literal(self.dtype, self.lanes, identity_of(self.combine, self.dtype))
        totals = [k.variable(start, "sum") for _ in range(self.run)]
        unrolled = last.taps if last.taps in range(_MOST_UNROLLED_TAPS + 1) else 1
        pairs = all_pairs(range(self.run), range(typical(unrolled)))
        uses = sorted((row * last.stride + step * last.dilation, row, step) for row, step in pairs)
        with k.loop(product(taps) // unrolled, "tap") as number:
            tap = unflatten(number * unrolled, taps)
            corner = window.offset((0, *(at * each.dilation for at, each in zip(tap, self.axes))))
            for position, row, step in uses:
                offset = corner + position * self.width
                x = k.remember(offset, partial(k.load, window.pointer, offset, self.lanes))
                if isinstance(self.result.op, ops.Pool):
                    k.assign(totals[row], operate(self.combine, x, totals[row]))
                else:
                    factor = k.remember((weight, step), partial(weight, number * unrolled + step))
                    k.assign(totals[row], self._multiply(totals[row], x, factor))
        return list(totals)

    def _weight(self, panel: Dim, vector: Dim, tap: Dim) -> Expr:
        packed = self.result.operands[1]
        offset = (panel * packed.shape[1] + tap) * self.width + vector * self.lanes
        weight = self.k.load(self.context.inputs[packed], offset, self.lanes)
        return operate("bit_and", weight, 0xFFFF) if self.in_pairs else weight

    def _multiply(self, total: Expr, x: Expr, weight: Expr) -> Expr:
        """The upper half of each weight's pair is zero."""
        instruction = PAIRS if self.in_pairs else MultiplyAdd.plain(self.dtype)
        return add_product(instruction, total, x, weight)
