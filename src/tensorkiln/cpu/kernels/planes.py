"""Convolutions and pools whose vectors run along a line of pixels, and not along the channels.

That suits images with few channels, and those that come and go with their channels first. A task
takes a patch of one image for one group of channels. It copies what the patch reads, a channel
at a time and with the padding, and then finishes one line after the other.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from tensorkiln import ops
from tensorkiln.base.dtypes import is_float
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal, Pointer
from tensorkiln.codegen.loop.expressions import operate, splat
from tensorkiln.codegen.places import places_after
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import Span, VectorStep, part_length, sweep
from tensorkiln.cpu.kernels.directions import is_by_planes
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.tile import Panel, multiply_tile
from tensorkiln.cpu.kernels.transposing import write_turned
from tensorkiln.cpu.ops.packed import DepthwiseConv, PackedConv
from tensorkiln.graph import Value, unvisited
from tensorkiln.symbolic import (
    Dim,
    Index,
    as_symbol,
    ceil_div,
    clamp,
    even_part,
    flatten,
    one_if_above,
    product,
    round_up,
    split_linear,
    symbol,
    typical,
    unflatten,
)
from tensorkiln.targets import MultiplyAdd

_WIDEST = 1024
_FARTHEST_STORE, _LONGEST_STRIDE = 4, 8
_FEW_PLANES, _LARGE_PLANE, _SHALLOW = 8, 512, 256
_MOST_UNROLLED = 16
_LARGEST_BAND = 1 << 20


def suits_planes(context: KernelContext, result: Value) -> bool:
    assert isinstance(result.op, ops.Windowed)
    x, lanes, axes = result.operands[0], context.lanes(result.dtype), result.op.axes
    inputs, outputs = _group(result)
    is_hosting = any(isinstance(node.op, ops.Windowed) for node in unvisited([x]))
    is_plain = x.dtype == result.dtype and (is_float(x.dtype) or isinstance(result.op, ops.Pool))
    sizes = (inputs, outputs, *(each.taps for each in axes))
    if is_hosting or not (is_plain and lanes > 1 and all(isinstance(n, int) and n for n in sizes)):
        return False
    band = typical(inputs * product(each.reach for each in axes) * lanes)
    is_roomy = band < _LARGEST_BAND and axes[-1].stride <= _LONGEST_STRIDE
    if typical(outputs) > lanes // 2 or typical(axes[-1].count) < lanes or not is_roomy:
        return False
    if typical(result.shape[-1]) <= lanes // 2:
        is_pointwise = product(each.taps for each in axes) == 1
        return not is_pointwise or typical(inputs) < lanes or is_by_planes(context, x)
    return _is_stored_by_planes(context, result) and is_by_planes(context, x)


def is_slow_to_scatter(conv: Value) -> bool:
    """Whether a tile would write to many distant lines, with little arithmetic between them."""
    is_shallow = typical(conv.operands[1].shape[1]) <= _SHALLOW
    has_large_planes = typical(product(conv.shape[1:-1])) >= _LARGE_PLANE
    return is_shallow and has_large_planes and typical(_group(conv)[1]) > _FEW_PLANES


def _group(result: Value) -> tuple[Dim, Dim]:
    """Its inputs and its outputs."""
    if isinstance(op := result.op, PackedConv):
        return result.operands[0].shape[-1] // op.groups, op.outputs
    return 1, 1


def _is_stored_by_planes(context: KernelContext, result: Value) -> bool:
    at = tuple(
        symbol(f"axis{axis}", 0, n - 1) if n != 1 else 0 for axis, n in enumerate(result.shape)
    )
    offset = flatten(places_after(result, context.result, at)[context.result], context.result.shape)
    pixel = as_symbol(at[-2])
    return bool(pixel and split_linear(offset, pixel)[0] in range(1, _FARTHEST_STORE + 1))


def planes_kernel(context: KernelContext, result: Value) -> None:
    _Planes(context, result).generate()


class _Planes:
    def __init__(self, context: KernelContext, result: Value) -> None:
        assert isinstance(result.op, ops.Windowed)
        self.context, self.k, self.result, self.x = context, context.k, result, result.operands[0]
        *self.outer, self.last = result.op.axes
        self.inputs, self.outputs = map(typical, _group(result))
        self.lanes, count = context.lanes(result.dtype), typical(self.last.count)
        self.combine = result.op.combine if isinstance(result.op, ops.Pool) else None
        self.fill = Literal(
            result.dtype, self.lanes, identity_of(self.combine or "add", result.dtype)
        )
        sums = context.target.registers - 1 - self.outputs
        most = min(sums // self.outputs, 2 if self.combine else 8)
        self.run = even_part(ceil_div(count, self.lanes), most) * self.lanes
        """The pixels that are held in registers."""
        room = context.target.cache_bytes // 2 // result.dtype.itemsize // self.inputs
        reach = typical(product(2 * each.reach + each.stride for each in self.outer))
        widest = min(max(room // reach // self.last.stride, 1), _WIDEST)
        self.width = round_up(even_part(count, widest), self.run)
        self.pitch = round_up(typical(self._extent(self.width)) + self.lanes, self.lanes)
        self.heights = self._heights(room // self.pitch)
        self.held = tuple(
            typical((n - 1) * x.stride + x.reach) for n, x in zip(self.heights, self.outer)
        )
        size = product(self.held) * self.inputs * self.pitch
        self.band = self.k.scratch("band", result.dtype, size)

    def generate(self) -> None:
        k, (images, *grid, channels) = self.k, self.result.shape
        steps, groups = (*self.heights, self.width), channels // self.outputs
        counts = (images, groups, *map(ceil_div, grid, steps))
        work = (
            self.result.type.size * self.inputs * product(x.taps for x in (*self.outer, self.last))
        )
        places = zip(unflatten(k.task(product(counts), work // 2), counts), counts)
        image, group, *patch = (k.index("part", at, count - 1) for at, count in places)
        *tops, left = corner = [at * step for at, step in zip(patch, steps)]
        *heights, width = map(partial(part_length, k), grid, corner, steps)
        self._load_band(image, group, corner, heights, width)
        sums = Matrix(
            k.scratch("sums", self.result.dtype, self.outputs * self.width), 0, self.width
        )
        with ExitStack() as nested:
            line = tuple(nested.enter_context(k.loop(height, "l")) for height in heights)
            if self.combine:
                self._pool(self.combine, line, width, sums)
            else:
                self._convolve(group, line, width, sums)
            place = (k.index("line", top + at, size - 1) for top, at, size in zip(tops, line, grid))
            self._finish((image, *place), group, left, width, sums)

    def _extent(self, width: Dim) -> Dim:
        return (width - 1) * self.last.stride + self.last.reach

    def _heights(self, lines: int) -> tuple[int, ...]:
        """Of a patch whose band has about so many lines."""
        side = lines ** (1 / max(len(self.outer), 1))
        fitting = (max((int(side) - typical(x.reach)) // x.stride + 1, 1) for x in self.outer)
        return tuple(even_part(typical(x.count), min(n, 32)) for x, n in zip(self.outer, fitting))

    def _load_band(
        self, image: Dim, group: Dim, corner: list[Dim], heights: list[Dim], width: Dim
    ) -> None:
        k, size, start = self.k, self.x.shape[-2], self.last.position(corner[-1], 0)
        extent = self._extent(round_up(width, self.run))
        begin, end = (k.index("edge", clamp(x - start, 0, extent), self.pitch) for x in (0, size))
        with ExitStack() as nested:
            reaches = ((n - 1) * x.stride + x.reach for n, x in zip(heights, self.outer))
            line = tuple(nested.enter_context(k.loop(each, "l")) for each in reaches)
            rows = self._rows(line)
            places = [x.position(top, 0) + at for x, top, at in zip(self.outer, corner, line)]
            is_inside = product(
                one_if_above(x, -1) * one_if_above(n, x) for x, n in zip(places, self.x.shape[1:])
            )
            last = k.index("end", begin + (end - begin) * is_inside, self.pitch)
            self._pad(rows, 0, begin)
            source = (image, *(k.index("at", x, n - 1) for x, n in zip(places, self.x.shape[1:])))
            self._copy(source, group, start + begin, last - begin, rows.from_(0, begin))
            self._pad(rows, last, extent)

    def _rows(self, line: Index) -> Matrix:
        """One for each input."""
        return Matrix(self.band, flatten(line, self.held) * self.inputs * self.pitch, self.pitch)

    def _pad(self, rows: Matrix, low: Dim, high: Dim) -> None:
        """The last vector spills over into what is written later, or never read."""
        with (
            self.k.loop(self.inputs, "c") as row,
            self.k.loop(ceil_div(high - low, self.lanes), "z") as at,
        ):
            self.k.store(self.band, rows.offset(row, low + at * self.lanes), self.fill)

    def _copy(self, line: Index, group: Dim, first: Dim, count: Dim, into: Matrix) -> None:
        k, x, channels = self.k, self.x, group * self.inputs
        count = k.index("count", count, self.pitch)
        if self.inputs >= self.lanes and not is_by_planes(self.context, x):

            def read(reader: Reader, pixel: Dim, step: VectorStep) -> Expr:
                at = k.index("at", first + pixel, x.shape[-2] - 1)
                return reader.read(x, (*line, at, step.column), step.span)

            write_turned(self.context, read, into, count, x.shape[-1], channels, self.inputs)
            return
        with k.loop(self.inputs, "c") as row:
            for step in sweep(k, x.shape[-2], self.lanes, first, count):
                element = Reader(self.context).read(
                    x, (*line, step.column, channels + row), step.span
                )
                k.store(self.band, into.offset(row, step.first - first), splat(element, self.lanes))

    def _seen(self, line: Index, taps: Index) -> Matrix:
        return self._rows(
            tuple(at * x.stride + tap * x.dilation for x, at, tap in zip(self.outer, line, taps))
        )

    def _windows(self, pointer: Pointer, start: Dim, pixel: Dim, tap: Dim) -> Expr:
        """What one tap along the last axis sees, for a vector of pixels."""
        lane = symbol(self.k.fresh("column"))
        offset = start + (pixel + lane) * self.last.stride + tap * self.last.dilation
        return Reader(self.context).load(pointer, offset, Span(lane, 0, self.lanes, self.lanes))

    def _pool(self, combine: str, line: Index, width: Dim, sums: Matrix) -> None:
        """Across the lines first, and then along the one that this gives."""
        k, taps = self.k, tuple(each.taps for each in self.outer)
        merged = k.scratch("merged", self.result.dtype, self.pitch)

        def combined(
            into: Pointer, length: Dim, count: Dim, seen: Callable[[Dim, Dim], Expr]
        ) -> None:
            with k.loop(ceil_div(length, self.lanes), "j") as vector:
                total = k.variable(seen(at := vector * self.lanes, 0), "total")
                with k.loop(count - 1, "tap", unrolled=count in range(_MOST_UNROLLED)) as tap:
                    k.assign(total, operate(combine, seen(at, tap + 1), total))
                k.store(into, at, total)

        def in_band(at: Dim, tap: Dim) -> Expr:
            return k.load(
                self.band, self._seen(line, unflatten(tap, taps)).offset(0, at), self.lanes
            )

        combined(merged, self._extent(round_up(width, self.lanes)), product(taps), in_band)
        combined(sums.pointer, width, self.last.taps, partial(self._windows, merged, 0))

    def _convolve(self, group: Dim, line: Index, width: Dim, sums: Matrix) -> None:
        """The tile's rows are the outputs, and its panel is the band."""
        k, packed = self.k, self.result.operands[1]
        (_, depth, columns), taps = packed.shape, tuple(x.taps for x in (*self.outer, self.last))
        is_depthwise = isinstance(self.result.op, DepthwiseConv)
        panel, column = (group // columns, group % columns) if is_depthwise else (group, 0)
        weights = Matrix(self.context.inputs[packed], panel * depth * columns + column, columns)
        with k.loop(ceil_div(width, self.run), "run") as number:

            def seen(step: Dim, pixel: int) -> Expr:
                *others, tap, channel = unflatten(step, (*taps, self.inputs))
                start = self._seen(line, tuple(others)).offset(channel, 0)
                return self._windows(self.band, start, number * self.run + pixel, tap)

            pixels = Panel(
                read=seen,
                instruction=MultiplyAdd.plain(self.result.dtype),
                width=self.run,
                depth=depth,
                run=self.inputs if self.inputs > 1 else self.last.taps,
            )
            multiply_tile(
                self.context,
                lambda output, step: k.load(weights.pointer, weights.offset(step, output)),
                pixels,
                self.outputs,
                sums.from_(0, number * self.run),
            )

    def _finish(self, line: Index, group: Dim, left: Dim, width: Dim, sums: Matrix) -> None:
        context, result = self.context, self.context.result
        lanes = self.lanes if context.lanes(result.dtype) == self.lanes else 1
        with self.k.loop(self.outputs, "c") as output:
            for step in sweep(self.k, self.result.shape[-2], lanes, left, width):
                reader, place = Reader(context), (*line, step.column, group * self.outputs + output)
                total = partial(reader.load, sums.pointer, sums.offset(output, step.column - left))
                at, element = reader.read_after(self.result, result, place, total, step.span)
                context.write(flatten(at, result.shape), element, step.span)
