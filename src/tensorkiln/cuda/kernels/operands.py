"""The operands of a product, and their way into shared memory.

Both operands are seen as rows along the depth, so the right one is seen transposed. Whole pieces
are copied without passing through registers where they lie in memory as they are needed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tensorkiln.codegen.loop import Expr, Literal, Pointer, index_value
from tensorkiln.codegen.loop.expressions import operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.strided import strided
from tensorkiln.cuda.kernels.builder import TRUE, BlockBuilder, address, both, is_below
from tensorkiln.cuda.kernels.context import GpuContext
from tensorkiln.cuda.kernels.cores import PIECES_IN_A_LINE, Cores
from tensorkiln.cuda.ops import PIECE_BYTES
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, Index, minimum

_AT_ONCE = 8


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


def matrix_of(context: GpuContext, value: Value, batch: Index, *, turned: bool = False) -> Operand:
    """The last two axes of a value, with its last as the depth unless it is `turned`."""

    def index(row: Dim, depth: Dim) -> Index:
        return (*batch, depth, row) if turned else (*batch, row, depth)

    row_axis, depth_axis = (-1, -2) if turned else (-2, -1)
    stored, per_piece = strided(context, value), PIECE_BYTES // value.dtype.itemsize
    piece = None
    if stored and stored.strides[depth_axis] == 1:
        strides = [*stored.strides[:-2], stored.strides[row_axis]]
        if all(x % per_piece == 0 for x in (stored.start, value.shape[depth_axis], *strides)):

            def piece(row: Dim, depth: Dim) -> Piece:
                return Piece(stored.pointer, stored.offset(index(row, depth)))

    return Operand(
        rows=value.shape[row_axis],
        element=lambda row, depth: Reader(context).read(value, index(row, depth)),
        piece=piece,
        is_turned=stored.strides[row_axis] == 1 if stored else turned,
    )


@dataclass(frozen=True, kw_only=True)
class Lines:
    """Where a step's lines of one operand go: `count` of them in each slice."""

    pointer: Pointer
    start: Dim
    count: int
    slices: int
    slice_size: int
    cores: Cores

    def offset(self, k: BlockBuilder, number: Dim, row: Dim, piece: Dim) -> Dim:
        """The pieces of a line are shuffled by its row, so that no column keeps to one bank."""
        shuffled = operate("bit_xor", index_value(piece), index_value(row % PIECES_IN_A_LINE))
        place = k.index("piece", shuffled, PIECES_IN_A_LINE - 1) * self.cores.piece
        return self.start + number * self.slice_size + row * self.cores.line + place


def fetch(k: BlockBuilder, operand: Operand, into: Lines, top: Dim, first: Dim, depth: Dim) -> None:
    """The operand from row `top` and depth `first` on. Beyond `depth` it is zeros."""
    (_fetch_pieces if operand.piece else _fetch_elements)(k, operand, into, top, first, depth)


def _fetch_pieces(
    k: BlockBuilder, operand: Operand, into: Lines, top: Dim, first: Dim, depth: Dim
) -> None:
    """The last row stands in for those beyond it, whose sums nothing reads."""
    assert operand.piece
    team, piece = k.threads // PIECES_IN_A_LINE, k.thread % PIECES_IN_A_LINE
    with k.shared_out(into.slices * into.count, k.thread // PIECES_IN_A_LINE, team) as line:
        number, row = line // into.count, line % into.count
        source = k.index("row", minimum(top + row, operand.rows - 1), operand.rows - 1)
        at = first + number * into.cores.line + piece * into.cores.piece
        found, place = operand.piece(source, at), into.offset(k, number, row, piece)
        exists = both(is_below(at, depth), found.exists)
        k.effect(
            "copy_piece", address(into.pointer, place), address(found.pointer, found.offset), exists
        )


def _fetch_elements(
    k: BlockBuilder, operand: Operand, into: Lines, top: Dim, first: Dim, depth: Dim
) -> None:
    """Several are read before the first is stored, so that their loads overlap."""
    cores, length = into.cores, into.slices * into.cores.line
    share = into.count * length // k.threads
    at_once = min(share, _AT_ONCE)

    def place(turn: Dim) -> tuple[Dim, Dim]:
        number = turn * k.threads + k.thread
        if operand.is_turned:
            return number % into.count, number // into.count
        return number // length, number % length

    with k.loop(share // at_once) as batch:
        held = k.local("held", cores.element, at_once)
        with k.loop(at_once, unrolled=True) as turn:
            row, step = place(batch * at_once + turn)
            k.store(held, turn, Literal(cores.element, 1, 0))
            with (
                k.below(top + row, operand.rows, "row") as source,
                k.below(first + step, depth) as at,
            ):
                k.store(held, turn, operand.element(source, at))
        with k.loop(at_once, unrolled=True) as turn:
            row, step = place(batch * at_once + turn)
            piece = into.offset(k, step // cores.line, row, step % cores.line // cores.piece)
            k.store(into.pointer, piece + step % cores.piece, k.load(held, turn))
