"""The sums of a tile, in the registers of the warps that multiply.

One instruction adds to 16 x 8 sums. A lane holds four of them: two neighbours in each of two rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tensorkiln.base.dtypes import FLOAT32, INT32
from tensorkiln.codegen.loop import Expr, Literal, Pointer
from tensorkiln.codegen.loop.expressions import operate
from tensorkiln.cuda.kernels.builder import BlockBuilder, address
from tensorkiln.cuda.kernels.cores import PIECES_IN_A_LINE, Cores
from tensorkiln.cuda.kernels.operands import Lines
from tensorkiln.cuda.kernels.tiling import Tiling
from tensorkiln.symbolic import Dim, unflatten

_DROPPED_BITS = 13
"""Those of a float32's fraction that TF32 lacks. Tensor cores ignore them."""
_WARPGROUP_ROWS = 64
_LARGEST = float(np.finfo(FLOAT32).max)


class WarpSums:
    steps_in_flight = 0
    """How many steps the cores may still be reading when the next begins."""

    def __init__(self, k: BlockBuilder, cores: Cores, tiling: Tiling) -> None:
        self.k, self.cores, self.tiling = k, cores, tiling
        warps = (
            tiling.slices,
            tiling.rows // tiling.warp_rows,
            tiling.columns // tiling.warp_columns,
        )
        self.slice, down, across = unflatten(k.warp, warps)
        self.top, self.left = down * tiling.warp_rows, across * tiling.warp_columns
        self.down, self.across = tiling.warp_rows // 16, tiling.warp_columns // 8
        self.sums = self._zeros("sums", self.down * self.across * 4)
        self._small = self._zeros("small", self.down * self.across * 4) if cores.is_exact else None

    def publish_copies(self) -> None:
        """Makes what this thread has written to shared memory visible to the cores."""

    def wait(self) -> None:
        """Until all products have been added."""

    def add_products(self, left: Lines, right: Lines) -> None:
        k, lane = self.k, self.k.lane
        with k.loop(PIECES_IN_A_LINE // 2, "k", unrolled=True) as pair:
            a = self._fragments(left, self.down, self.top + lane % 16, pair * 2 + lane // 16)
            rows = self.left + lane // 16 * 8 + lane % 8
            b = self._fragments(right, self.across // 2, rows, pair * 2 + lane // 8 % 2)
            if self._small:
                return self._add_exactly(self._small, a, b)
            with self._each_instruction() as (sums, row, column):
                return self._multiply(self.sums, sums, a, row, b, column)

    def store(self, tile: Pointer, pitch: int) -> None:
        k, top = self.k, self.slice * self.tiling.rows + self.top
        with (
            k.loop(self.down, unrolled=True) as down,
            k.loop(self.across, unrolled=True) as across,
            k.loop(4, unrolled=True) as own,
        ):
            row = top + down * 16 + own // 2 * 8 + k.lane // 4
            column = self.left + across * 8 + k.lane % 4 * 2 + own % 2
            k.store(
                tile, row * pitch + column, self._total((down * self.across + across) * 4 + own)
            )

    def _total(self, at: Dim) -> Expr:
        """An infinite operand makes the small terms NaN, and rounding can take a sum too far."""
        total = self.k.let(self.k.load(self.sums, at))
        if not self._small:
            return total
        whole = total + self.k.load(self._small, at)
        bounded = operate("lesser_of", _LARGEST, operate("greater_of", -_LARGEST, whole))
        return operate("select", operate("equal", total - total, 0), bounded, total)

    def _fragments(self, lines: Lines, count: int, row: Dim, piece: Dim) -> Pointer:
        """For each 16 rows, four words. This lane points the warp at one piece of one row."""
        k, words = self.k, self.k.local("words", INT32, count * 4)
        first = lines.offset(k, self.slice, row, piece)
        with k.loop(count, unrolled=True) as at:
            place = address(lines.pointer, first + at * 16 * self.cores.line)
            k.effect("load_fragments", address(words, at * 4), place)
        if self.cores.element == FLOAT32 and not self.cores.is_exact:
            with k.loop(count * 4, unrolled=True) as at:
                k.store(words, at, operate("round_to_tf32", k.load(words, at)))
        return words

    def _add_exactly(self, small: Pointer, a: Pointer, b: Pointer) -> None:
        """The cores cut their sums off, so the large terms are added up outside them."""
        k, a_low, b_low = self.k, self._split(a, self.down * 4), self._split(b, self.across * 2)
        with self._each_instruction() as (sums, row, column):
            part = self._zeros("part", 4)
            self._multiply(part, 0, a, row, b, column)
            self._multiply(small, sums, a_low, row, b, column)
            self._multiply(small, sums, a, row, b_low, column)
            with k.loop(4, unrolled=True) as own:
                k.store(self.sums, sums + own, k.load(self.sums, sums + own) + k.load(part, own))

    def _split(self, words: Pointer, count: int) -> Pointer:
        """Leaves the high parts in place, and gives the low ones, rounded."""
        k, lows = self.k, self.k.local("lows", INT32, count)
        with k.loop(count, unrolled=True) as at:
            whole = k.let(k.load(words, at))
            high = k.let(operate("bit_and", whole, -1 << _DROPPED_BITS))
            low = operate("from_bits", whole) - operate("from_bits", high)
            k.store(lows, at, operate("to_bits", low) + (1 << _DROPPED_BITS - 1))
            k.store(words, at, high)
        return lows

    @contextmanager
    def _each_instruction(self) -> Iterator[tuple[Dim, Dim, Dim]]:
        """Where its sums and the words of its two operands start."""
        with (
            self.k.loop(self.down, unrolled=True) as down,
            self.k.loop(self.across, unrolled=True) as across,
        ):
            yield (down * self.across + across) * 4, down * 4, across * 2

    def _multiply(
        self, sums: Pointer, at: Dim, a: Pointer, row: Dim, b: Pointer, column: Dim
    ) -> None:
        self.k.effect(
            f"multiply_{self.cores.operands}",
            address(sums, at),
            address(a, row),
            address(b, column),
        )

    def _zeros(self, name: str, count: int) -> Pointer:
        pointer = self.k.local(name, FLOAT32, count)
        with self.k.loop(count, unrolled=True) as at:
            self.k.store(pointer, at, Literal(FLOAT32, 1, 0))
        return pointer


class WarpgroupSums(WarpSums):
    """Four warps multiply 64 rows together, and do not wait for one step before the next."""

    steps_in_flight = 1

    def publish_copies(self) -> None:
        self.k.effect("fence_for_warpgroups")

    def wait(self) -> None:
        self.k.effect(f"wait_for_warpgroup_{self.tiling.columns}", address(self.sums))

    def add_products(self, left: Lines, right: Lines) -> None:
        k, cores = self.k, self.cores
        top = left.start + self.top // _WARPGROUP_ROWS * _WARPGROUP_ROWS * cores.line
        k.effect("begin_warpgroup")
        with k.loop(PIECES_IN_A_LINE // 2, "k", unrolled=True) as pair:
            a, b = (address(left.pointer, x + pair * 2 * cores.piece) for x in (top, right.start))
            k.effect(f"warpgroup_{cores.operands}_{self.tiling.columns}", address(self.sums), a, b)
        k.effect("end_warpgroup")
