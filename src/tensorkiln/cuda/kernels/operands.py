"""The operands of a product, and their way into shared memory.

Both operands are seen as rows along the depth, so the right one is seen transposed. Whole pieces
are copied without passing through registers where they lie in memory as they are needed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from tensorkiln.codegen.loop import Expr, Literal, Pointer, index_value
from tensorkiln.codegen.loop.expressions import address, operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.strided import source_of, strided
from tensorkiln.cuda.kernel import Matrix
from tensorkiln.cuda.kernels.builder import TRUE, BlockBuilder, both, is_below
from tensorkiln.cuda.kernels.context import GpuContext
from tensorkiln.cuda.kernels.cores import PIECES_IN_A_LINE, Cores
from tensorkiln.cuda.kernels.runs import run_length
from tensorkiln.cuda.ops import PIECE_BYTES
from tensorkiln.graph import Value
from tensorkiln.symbolic import (
    Dim,
    Index,
    ceil_div,
    flatten,
    product,
    provably_le,
    symbol,
    unflatten,
)

_AT_ONCE = 32


class Piece(NamedTuple):
    pointer: Pointer
    offset: Dim
    exists: Expr = TRUE
    """Otherwise it is zeros."""


@dataclass(frozen=True, kw_only=True)
class Operand:
    rows: Dim
    element: Callable[[Dim, Dim], Expr]
    """From a row and a depth, both within the operand."""
    piece: Callable[[Dim, Dim], Piece] | None = None
    """Likewise, if whole pieces lie aligned in the GPU's main memory."""
    is_turned: bool = False
    """Whether neighbours in memory are neighbouring rows."""
    overlaps: bool = False
    """Whether a block asks for the same piece several times."""
    matrix: Matrix | None = None
    """If it is the same for all blocks, and its rows are evenly spaced."""


def matrix_of(context: GpuContext, value: Value, batch: Index, *, turned: bool = False) -> Operand:
    """The last two axes of a value, with its last as the depth unless it is `turned`."""
    rows, depths = value.shape[-2:][:: -1 if turned else 1]

    def index(row: Dim, depth: Dim) -> Index:
        return (*batch, depth, row) if turned else (*batch, row, depth)

    def offset(row: Dim, depth: Dim) -> Dim:
        return flatten(source_of(value, index(row, depth))[1], source.shape)

    def piece(row: Dim, depth: Dim) -> Piece:
        return Piece(context.inputs[source], offset(row, depth))

    row, depth = symbol("row#", 0, rows - 1), symbol("depth#", 0, depths - 1)
    source, length = source_of(value, index(row, depth))[0], PIECE_BYTES // value.dtype.itemsize
    is_stored = source in context.inputs
    has_pieces = depths % length == 0 and _lies_in_runs(partial(offset, row), depths, length)
    return Operand(
        rows=rows,
        element=lambda row, depth: Reader(context).read(value, index(row, depth)),
        piece=piece if is_stored and has_pieces else None,
        is_turned=_are_neighbours(lambda x: offset(x, depth), rows) if is_stored else turned,
        matrix=_matrix(context, value) if has_pieces and not turned else None,
    )


def _matrix(context: GpuContext, value: Value) -> Matrix | None:
    *batch, rows, depth = value.shape
    if product(batch) != 1 or not (stored := strided(context, value)):
        return None
    pitch = stored.strides[-2]
    found = Matrix(pointer=stored.pointer, start=stored.start, rows=rows, depth=depth, pitch=pitch)
    return found if provably_le(1, depth) and provably_le(depth, pitch) else None


def _lies_in_runs(offset: Callable[[Dim], Dim], size: Dim, length: int) -> bool:
    first, step = symbol("run#", 0, size // length - 1) * length, symbol("step#", 0, length - 1)
    return offset(first + step) == offset(first) + step and offset(first) % length == 0


def _are_neighbours(offset: Callable[[Dim], Dim], size: Dim) -> bool:
    even = symbol("pair#", 0, size - 1) * 2
    return offset(even + 1) == offset(even) + 1


@dataclass(frozen=True, kw_only=True)
class Lines:
    """Where a step's lines of one operand go: `count` of them in each slice."""

    pointer: Pointer
    start: Dim
    count: int
    slices: int
    slice_size: int
    cores: Cores

    def of_slice(self, number: Dim) -> "Lines":
        return replace(self, start=self.start + number * self.slice_size, slices=1)

    def offset(self, k: BlockBuilder, number: Dim, row: Dim, piece: Dim) -> Dim:
        """The pieces of a line are shuffled by its row, so that no column keeps to one bank."""
        shuffled = operate("bit_xor", index_value(piece), index_value(row % PIECES_IN_A_LINE))
        place = k.index("piece", shuffled, PIECES_IN_A_LINE - 1) * self.cores.piece
        return self.start + number * self.slice_size + row * self.cores.line + place


def fetch(k: BlockBuilder, operand: Operand, into: Lines, top: Dim, first: Dim, depth: Dim) -> None:
    """The operand from row `top` and depth `first` on. Beyond its rows and `depth` it is zeros."""
    (_fetch_pieces if operand.piece else _fetch_elements)(k, operand, into, top, first, depth)


def _fetch_pieces(
    k: BlockBuilder, operand: Operand, into: Lines, top: Dim, first: Dim, depth: Dim
) -> None:
    assert operand.piece
    team, piece = k.threads // PIECES_IN_A_LINE, k.thread % PIECES_IN_A_LINE
    with k.shared_out(into.slices * into.count, k.thread // PIECES_IN_A_LINE, team) as line:
        number, row = line // into.count, line % into.count
        source = k.index("row", top + row, operand.rows - 1)
        at = first + number * into.cores.line + piece * into.cores.piece
        found, place = operand.piece(source, at), into.offset(k, number, row, piece)
        exists = both(is_below(top + row, operand.rows), is_below(at, depth), found.exists)
        copy = "copy_piece_through_cache" if operand.overlaps else "copy_piece"
        k.effect(copy, address(into.pointer, place), address(found.pointer, found.offset), exists)


def _fetch_elements(
    k: BlockBuilder, operand: Operand, into: Lines, top: Dim, first: Dim, depth: Dim
) -> None:
    """A thread computes several pieces before it stores the first, so that their loads overlap."""
    cores, pieces = into.cores, into.slices * PIECES_IN_A_LINE
    turns = ceil_div(into.count * pieces, k.threads)
    at_once, zero = math.gcd(turns, _AT_ONCE // cores.piece), Literal(cores.element, 1, 0)

    def place(number: Dim) -> Index:
        if operand.is_turned:
            return unflatten(number, (pieces, into.count))[::-1]
        return unflatten(number, (into.count, pieces))

    with k.loop(turns // at_once) as batch:
        held = k.local("held", cores.element, at_once * cores.piece)
        with k.loop(at_once, unrolled=True) as turn:
            row, piece = place((batch * at_once + turn) * k.threads + k.thread)
            source, run = k.at_most(top + row, operand.rows - 1), run_length(depth, cores.piece)
            with k.loop(cores.piece // run, unrolled=True) as part:
                wanted = (first + piece * cores.piece) // run + part
                exists = k.let(
                    both(is_below(top + row, operand.rows), is_below(wanted, depth // run))
                )
                start = k.at_most(wanted, depth // run - 1) * run
                with k.loop(run, unrolled=True) as step, k.scope():
                    element = operate("select", exists, operand.element(source, start + step), zero)
                    k.store(held, turn * cores.piece + part * run + step, element)
        with (
            k.loop(at_once, unrolled=True) as turn,
            k.below((batch * at_once + turn) * k.threads + k.thread, into.count * pieces) as number,
        ):
            row, piece = place(number)
            to = into.offset(k, piece // PIECES_IN_A_LINE, row, piece % PIECES_IN_A_LINE)
            k.effect(
                f"store_run<{cores.piece}>",
                address(into.pointer, to),
                address(held, turn * cores.piece),
            )
