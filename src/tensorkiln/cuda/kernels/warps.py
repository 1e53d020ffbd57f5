"""The sums of a tile, in the registers of the warps that multiply.

One instruction adds to 16 x 8 sums. A lane holds four of them: two neighbours in each of two rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tensorkiln.base.dtypes import FLOAT32, INT32
from tensorkiln.codegen.loop import Expr, Pointer, index_value
from tensorkiln.codegen.loop.expressions import address, operate
from tensorkiln.cuda.kernels.builder import BlockBuilder
from tensorkiln.cuda.kernels.cores import PIECES_IN_A_LINE, Cores
from tensorkiln.cuda.kernels.operands import Lines
from tensorkiln.cuda.kernels.tiling import Tiling
from tensorkiln.symbolic import Dim, unflatten

_DROPPED_BITS = 13
"""Those of a float32's fraction that TF32 lacks. Tensor cores ignore them."""
_WARPGROUP_ROWS = 64
_LARGEST = float(np.finfo(FLOAT32).max)


class WarpSums:
    def __init__(self, k: BlockBuilder, cores: Cores, tiling: Tiling) -> None:
        self.k, self.cores, self.tiling = k, cores, tiling
        warps = (
            tiling.slices,
            tiling.columns // tiling.warp_columns,
            tiling.rows // tiling.warp_rows,
        )
        self.slice, across, down = unflatten(k.warp, warps)
        self.top, self.left = down * tiling.warp_rows, across * tiling.warp_columns
        self.down, self.across = tiling.warp_rows // 16, tiling.warp_columns // 8
        self.count = self.down * self.across * 4
        self.sums = k.zeros("sums", self.count)
        self._small = k.zeros("small", self.count) if cores.is_exact else None

    def wait(self) -> None:
        """Until all products have been added."""

    @contextmanager
    def adding(self, left: Lines, right: Lines) -> Iterator[None]:
        """Adds the products of a line, beside other work that starts as early as it can."""
        yield
        self.add_line(left, right)

    def add_line(self, left: Lines, right: Lines, pairs: int = PIECES_IN_A_LINE // 2) -> None:
        k, lane = self.k, self.k.lane
        with k.loop(pairs, "k", unrolled=True) as pair:
            a = self._fragments(left, self.down, self.top + lane % 16, pair * 2 + lane // 16)
            rows = self.left + lane // 16 * 8 + lane % 8
            self.add(a, self._fragments(right, self.across // 2, rows, pair * 2 + lane // 8 % 2))

    def add(self, a: Pointer, b: Pointer) -> None:
        """The products of two pieces of depth: four words for each 16 rows, two for 8 columns."""
        if self._small:
            return self._add_exactly(self._small, a, b)
        if self.cores.element == FLOAT32:
            self._round(a, self.down * 4)
            self._round(b, self.across * 2)
        with self._each_instruction() as (sums, row, column):
            return self._multiply(self.sums, sums, a, row, b, column)

    def scale(self, at: Dim, factor: Expr) -> None:
        for part in filter(None, (self.sums, self._small)):
            self.k.store(part, at, self.k.load(part, at) * factor)

    def store(self, tile: Pointer, pitch: int) -> None:
        k, top = self.k, self.slice * self.tiling.rows + self.top
        with (
            k.loop(self.down, unrolled=True) as down,
            k.loop(self.across, unrolled=True) as across,
            k.loop(2, unrolled=True) as half,
            k.loop(2, unrolled=True) as own,
        ):
            row = top + down * 16 + half * 8 + k.lane // 4
            column = self.left + across * 8 + k.lane % 4 * 2 + own
            k.store(
                tile,
                row * pitch + column,
                self.total((down * self.across + across) * 4 + half * 2 + own),
            )

    def total(self, at: Dim) -> Expr:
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
        first = lines.offset(k, 0, row, piece)
        with k.loop(count, unrolled=True) as at:
            place = address(lines.pointer, first + at * 16 * self.cores.line)
            k.effect("load_fragments", address(words, at * 4), place)
        return words

    def _round(self, words: Pointer, count: int) -> None:
        with self.k.loop(count, unrolled=True) as at:
            self.k.store(words, at, operate("round_to_tf32", self.k.load(words, at)))

    def _add_exactly(self, small: Pointer, a: Pointer, b: Pointer) -> None:
        """The cores cut their sums off, so the large terms are added up outside them."""
        k, a_low, b_low = self.k, self._split(a, self.down * 4), self._split(b, self.across * 2)
        with self._each_instruction() as (sums, row, column):
            part = k.zeros("part", 4)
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


class WarpgroupSums(WarpSums):
    """Four warps multiply 64 rows together, straight from shared memory."""

    def __init__(self, k: BlockBuilder, cores: Cores, tiling: Tiling) -> None:
        super().__init__(k, cores, tiling)
        first = index_value(self.top // _WARPGROUP_ROWS * _WARPGROUP_ROWS)
        self._first_row = k.index("row", operate("same_in_warp", first), tiling.rows - 1)

    def wait(self) -> None:
        self.k.effect(f"take_warpgroup_sums<{self.count}>", address(self.sums))

    @contextmanager
    def adding(self, left: Lines, right: Lines) -> Iterator[None]:
        k, cores = self.k, self.cores
        starts = left.start + self._first_row * cores.line, right.start + self.left * cores.line
        function = f"warpgroup_{cores.operands}<{self.tiling.warp_columns}>"

        def start_half(first: int) -> None:
            k.effect("begin_warpgroup")
            with k.loop(2, "k", unrolled=True) as pair:
                a, b = (address(left.pointer, x + (first + pair) * 2 * cores.piece) for x in starts)
                k.effect(function, address(self.sums), a, b)

        start_half(0)
        yield
        start_half(2)
        k.effect("commit_warpgroup")
        k.effect("wait_for_warpgroup", self.tiling.steps_in_flight)
