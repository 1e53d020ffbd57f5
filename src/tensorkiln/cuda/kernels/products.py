"""Matrix products and convolutions. A convolution's rows are its windows, which are never stored.

Where the number of rows is symbolic, the kernel has a launch for each range of that number.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.loop import Expr, Literal
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.strided import strided
from tensorkiln.cuda.kernels import tiling
from tensorkiln.cuda.kernels.builder import both, is_within
from tensorkiln.cuda.kernels.context import GpuContext, generates
from tensorkiln.cuda.kernels.cores import Cores
from tensorkiln.cuda.kernels.few_rows import MOST_ROWS, few_rows_launch
from tensorkiln.cuda.kernels.operands import Operand, Piece, matrix_of
from tensorkiln.cuda.kernels.stages import BoxedStages, Stages
from tensorkiln.cuda.kernels.tile import Destination, finish_tile, multiply_tile
from tensorkiln.cuda.ops import PIECE_BYTES, CoreConv, CoreDense
from tensorkiln.graph import Value
from tensorkiln.ops import BatchMatmul, Sliding, reshape
from tensorkiln.symbolic import (
    Dim,
    Index,
    Shape,
    ceil_div,
    interval,
    one_if_above,
    product,
    typical,
    unflatten,
)

_EXAMPLE_ROWS = {256: 128, 2048: 1024, math.inf: 16384}
"""By the most rows of a range."""
_BAND = 8


@dataclass(frozen=True, kw_only=True)
class Products:
    """A batch of them, all of which are one anchor."""

    anchor: Value
    cores: Cores
    batch: Shape
    rows: Dim
    columns: Dim
    depth: Dim
    operands: Callable[[Index], tuple[Operand, Operand]]
    place: Callable[[Index, Dim, Dim], Index]
    """From a product, a row and a column to an index of the anchor."""


def _unpacks(dense: Value) -> bool:
    return isinstance(dense.op, CoreDense) and dense.op.unpacks


@generates(CoreDense, Role.STORED_ROWS, Role.STORED, when=lambda dense: not _unpacks(dense))
@generates(CoreDense, Role.STORED_ROWS, Role.BY_ELEMENT, when=_unpacks)
def dense_kernel(context: GpuContext, dense: Value) -> None:
    assert isinstance(dense.op, CoreDense)
    (left, weights), (rows, columns) = dense.operands, dense.shape
    if interval(rows)[0] <= MOST_ROWS:
        few_rows_launch(context, dense, wanted=1 - one_if_above(rows, MOST_ROWS))
    products = Products(
        anchor=dense,
        cores=Cores.of(context.precision, dense.op.half),
        batch=(),
        rows=rows,
        columns=columns,
        depth=left.shape[1],
        operands=lambda _: (matrix_of(context, left, ()), matrix_of(context, weights, ())),
        place=lambda _, row, column: (row, column),
    )
    _tiled_launches(context, products, above=MOST_ROWS)


@generates(BatchMatmul, Role.BY_ELEMENT, when=lambda value: value.dtype == FLOAT32)
def batch_matmul_kernel(context: GpuContext, result: Value) -> None:
    left, right = result.operands
    products = Products(
        anchor=result,
        cores=Cores.of(context.precision),
        batch=result.shape[:-2],
        rows=result.shape[-2],
        columns=result.shape[-1],
        depth=left.shape[-1],
        operands=lambda at: (
            matrix_of(context, left, at),
            matrix_of(context, right, at, turned=True),
        ),
        place=lambda at, row, column: (*at, row, column),
    )
    _tiled_launches(context, products)


def _has_whole_pieces(conv: Value) -> bool:
    x, weights = conv.operands
    return x.shape[-1] // weights.shape[0] % (PIECE_BYTES // x.dtype.itemsize) == 0


@generates(CoreConv, Role.STORED, when=_has_whole_pieces)
@generates(CoreConv, Role.BY_BAND, Role.STORED, when=lambda conv: not _has_whole_pieces(conv))
def conv_kernel(context: GpuContext, conv: Value) -> None:
    assert isinstance(conv.op, CoreConv)
    (x, weights), pixels = conv.operands, conv.shape[:-1]
    groups, outputs, _ = weights.shape
    products = Products(
        anchor=conv,
        cores=Cores.of(context.precision, conv.op.half),
        batch=(groups,),
        rows=product(pixels),
        columns=outputs,
        depth=product(each.taps for each in conv.op.axes) * (x.shape[-1] // groups),
        operands=lambda at: (_windows(context, conv, at[0]), matrix_of(context, weights, at)),
        place=lambda at, row, column: (*unflatten(row, pixels), at[0] * outputs + column),
    )
    _tiled_launches(context, products)


def _windows(context: GpuContext, conv: Value, group: Dim) -> Operand:
    assert isinstance(conv.op, CoreConv)
    k, (x, weights), axes = context.k, conv.operands, conv.op.axes
    inputs, sizes, stored = x.shape[-1] // weights.shape[0], x.shape[1:-1], strided(context, x)

    are_pixels = all(
        (each.taps, each.stride, each.before, each.count) == (1, 1, 0, size)
        for each, size in zip(axes, sizes)
    )
    if are_pixels and weights.shape[0] == 1:
        return matrix_of(context, reshape(x, (product(x.shape[:-1]), inputs)), ())

    def locate(row: Dim, depth: Dim) -> tuple[Dim, list[Dim], Dim]:
        image, *windows = unflatten(row, conv.shape[:-1])
        *taps, channel = unflatten(depth, (*(each.taps for each in axes), inputs))
        return image, list(map(Sliding.position, axes, windows, taps)), group * inputs + channel

    def element(row: Dim, depth: Dim) -> Expr:
        image, positions, channel = locate(row, depth)
        found = k.variable(Literal(x.dtype, 1, 0))
        with k.when(both(*map(is_within, positions, sizes))):
            inside = (k.index("at", at, size - 1) for at, size in zip(positions, sizes))
            k.assign(found, Reader(context).read(x, (image, *inside, channel)))
        return found

    def piece(row: Dim, depth: Dim) -> Piece:
        assert stored
        image, positions, channel = locate(row, depth)
        offset = stored.offset((image, *positions, channel))
        return Piece(stored.pointer, offset, both(*map(is_within, positions, sizes)))

    is_copied = _has_whole_pieces(conv) and stored
    return Operand(
        rows=product(conv.shape[:-1]),
        element=element,
        piece=piece if is_copied else None,
        is_turned=bool(stored and stored.strides[-1] != 1),
        overlaps=any(typical(each.taps) > each.stride for each in axes),
    )


def _tiled_launches(context: GpuContext, products: Products, above: int = 0) -> None:
    """They serve more rows than `above`."""
    ranges: dict[tiling.Tiling, Dim] = {}
    for example, is_within_range in _ranges(products.rows, above):
        count, columns, depth = (
            typical(product(products.batch), 16),
            typical(products.columns),
            typical(products.depth),
        )
        name = "tile" if isinstance(products.rows, int) else f"tile_for_{example}_rows"
        chosen = tiling.chosen(
            context,
            products.cores,
            tiling.Problem(count, example, columns, depth, _unpacks(products.anchor)),
            name,
        )
        ranges[chosen] = ranges.get(chosen, 0) + is_within_range
    for chosen, wanted in ranges.items():
        _launch(context, products, chosen, wanted)


def _ranges(rows: Dim, above: int) -> Iterator[tuple[int, Dim]]:
    """For each range that can occur, an example, and 1 if the number of rows is in it."""
    low, high = interval(rows)
    for start, end in pairwise([above, *_EXAMPLE_ROWS]):
        if low <= end and high > start:
            beyond = 0 if end == math.inf else one_if_above(rows, int(end))
            yield (
                int(min(max(_EXAMPLE_ROWS[end], low), high)),
                one_if_above(rows, int(start)) - beyond,
            )


def _launch(context: GpuContext, products: Products, chosen: tiling.Tiling, wanted: Dim) -> None:
    """Blocks go through the tiles in bands, so that those that run together share operands."""
    down, across = ceil_div(products.rows, chosen.rows), ceil_div(products.columns, chosen.columns)
    band = math.gcd(down, _BAND) if isinstance(down, int) and typical(across) > 2 * _BAND else 1
    counts = (*products.batch, down // band, across, band)
    with context.launch(chosen.threads, wanted, weights=products.anchor.operands[1]) as k:
        *batch, number, column, row = k.parts(k.task(product(counts), work=0), counts)
        corner = (number * band + row) * chosen.rows, column * chosen.columns
        operands = products.operands(tuple(batch))
        into = Destination(
            anchor=products.anchor,
            shape=(products.rows, products.columns),
            place=partial(products.place, tuple(batch)),
        )
        has_boxes = chosen.gains_from_boxes(typical(products.depth))
        kind = BoxedStages if has_boxes and all(x.matrix for x in operands) else Stages
        stages = kind(k, products.cores, chosen, operands, products.depth, corner)
        finish_tile(context, multiply_tile(stages), into, corner)
