"""Turning a matrix over in registers, a square of vectors at a time."""

from collections.abc import Callable
from typing import TypeAlias

from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.codegen.combining import is_short
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Builder, Expr, Pointer
from tensorkiln.codegen.loop.expressions import picked, shuffle, splat
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import VectorStep, chunks, sweep
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.graph import Value, unvisited
from tensorkiln.ops import Transpose
from tensorkiln.symbolic import Dim, Shape, typical

_CHEAP_REACH = 16
"""Bytes. A shuffle costs least if it stays within such pieces, or moves them whole."""
_BLOCK = 64
_MOST_WOVEN = 4

Turned: TypeAlias = Callable[[Reader, Dim, VectorStep], Expr]
"""The elements of a column, for some rows."""


def is_stored_by_columns(value: Value) -> bool:
    """Whether a transpose has made the stored last axis the last but one."""
    moves = [node.op for node in unvisited([value]) if isinstance(node.op, Transpose)]
    last = moves[-1].order if moves else ()
    return value.dtype == FLOAT32 and len(last) == value.rank and last[-2] == len(last) - 1


def transposed(k: Builder, rows: list[Expr]) -> list[Expr]:
    """First the small squares within the pieces of a vector, and then the square of pieces."""
    lanes = len(rows)
    piece = min(_CHEAP_REACH // max(rows[0].dtype.itemsize, 4), lanes)
    rows = [x for at in range(0, lanes, piece) for x in _riffled(k, rows[at : at + piece], 1)]
    by_offset = [_riffled(k, rows[at::piece], piece) for at in range(piece)]
    return [by_offset[at % piece][at // piece] for at in range(lanes)]


def _riffled(k: Builder, vectors: list[Expr], unit: int) -> list[Expr]:
    """Each round interleaves the first half of the vectors with the second, `unit` lanes a time."""
    lanes, width = vectors[0].lanes, len(vectors) * unit

    def pick(lane: int, start: int) -> int:
        number = lane % width // unit
        return lane - lane % width + start + number // 2 * unit + lane % unit + number % 2 * lanes

    for _ in range(len(vectors).bit_length() - 1):
        vectors = [
            k.let(shuffle(a, b, (pick(lane, start) for lane in range(lanes))))
            for a, b in zip(vectors, vectors[len(vectors) // 2 :])
            for start in (0, width // 2)
        ]
    return vectors


def transpose_in_place(k: Builder, square: Pointer, lanes: int) -> None:
    rows = [k.let(k.load(square, row * lanes, lanes)) for row in range(lanes)]
    for row, vector in enumerate(transposed(k, rows)):
        k.store(square, row * lanes, vector)


def write_turned(
    context: KernelContext,
    read: Turned,
    into: Matrix,
    count: Dim,
    size: Dim,
    start: Dim,
    length: Dim,
) -> None:
    """Fills `count` columns, in vectors that run down them. The rows are a part of `size`."""
    k, dtype = context.k, into.pointer.dtype
    lanes, tallest = (
        context.lanes(dtype),
        min(typical(count), _BLOCK) if isinstance(count, int) else _BLOCK,
    )
    block = Matrix(k.local("block", dtype, tallest * _BLOCK), 0, _BLOCK)
    with chunks(k, length, _BLOCK) as (left, width), chunks(k, count, _BLOCK) as (top, height):

        def keep(reader: Reader, row: Dim, column: Dim, step: VectorStep) -> None:
            element = splat(read(reader, column, step), lanes if step.span else 1)
            k.store(block.pointer, block.offset(row, step.first - start - left), element)

        if is_short(count):
            for step in sweep(k, size, lanes, start + left, width):
                reader = Reader(context)
                for place in range(tallest):
                    keep(reader, place, place, step)
        else:
            with k.loop(height, "r") as row:
                column = k.index("place", top + row, count - 1)
                for step in sweep(k, size, lanes, start + left, width):
                    keep(Reader(context), row, column, step)
        _turn(k, block, into.from_(left, top), (height, width), lanes)


def _turn(k: Builder, source: Matrix, into: Matrix, shape: Shape, lanes: int) -> None:
    """What fills no square is moved an element at a time."""
    (rows, columns), is_dense = shape, shape[0] == into.stride
    is_woven = is_dense and rows in range(_MOST_WOVEN + 1)
    side = typical(rows) if is_woven else lanes
    with k.loop(columns // lanes, "c") as across, k.loop(rows // side, "r") as down:
        corner, first = (
            source.from_(down * side, across * lanes),
            into.offset(across * lanes, down * side),
        )
        vectors = [k.let(k.load(source.pointer, corner.offset(at, 0), lanes)) for at in range(side)]
        for at, vector in enumerate(_woven(vectors) if is_woven else transposed(k, vectors)):
            k.store(into.pointer, first + at * (lanes if is_woven else into.stride), vector)
    low, right = rows // side * side, columns // lanes * lanes
    for top, left, height, width in (
        (low, 0, rows - low, right),
        (0, right, rows, columns - right),
    ):
        with k.loop(width, "c") as column, k.loop(height, "r", is_short(height)) as row:
            element = k.load(source.pointer, source.offset(top + row, left + column))
            k.store(into.pointer, into.offset(left + column, top + row), element)


def _woven(vectors: list[Expr]) -> list[Expr]:
    """The first lane of each, then the second of each, and so on."""
    count, lanes = len(vectors), vectors[0].lanes
    picks = [at % count * lanes + at // count for at in range(count * lanes)]
    return [picked(vectors, picks[at : at + lanes]) for at in range(0, len(picks), lanes)]
