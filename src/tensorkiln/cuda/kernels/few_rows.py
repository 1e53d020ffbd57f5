"""A dense product of few rows reads each weight once, so memory sets its pace and not the cores.

A warp takes one column. Its lanes go through the weights a piece each, and add up in float32.
"""

from tensorkiln.base import narrow
from tensorkiln.base.dtypes import FLOAT32, INT32, DType
from tensorkiln.codegen.loop import Expr, Literal
from tensorkiln.codegen.loop.expressions import cast, fma, operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.cuda.kernel import WARP
from tensorkiln.cuda.kernels.builder import is_below
from tensorkiln.cuda.kernels.context import GpuContext
from tensorkiln.cuda.kernels.epilogue import finish_element
from tensorkiln.cuda.kernels.rows import Team
from tensorkiln.cuda.ops import PIECE_BYTES, CoreDense
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, ceil_div, interval

MOST_ROWS = 4
_WARPS = 4
_AT_ONCE = 4
_CODES_PER_LANE = 8


def few_rows_launch(context: GpuContext, dense: Value, wanted: Dim) -> None:
    assert isinstance(dense.op, CoreDense)
    (left, weights), (rows, columns), half = dense.operands, dense.shape, dense.op.half
    tallest = int(min(interval(rows)[1], MOST_ROWS))
    per_piece = _CODES_PER_LANE if dense.op.unpacks else PIECE_BYTES // weights.dtype.itemsize
    pieces = ceil_div(weights.shape[1], per_piece)
    with context.launch(_WARPS * WARP, wanted, weights) as k:
        block = k.task(ceil_div(columns, _WARPS), work=0)
        with k.below(block * _WARPS + k.warp, columns, "column") as column:
            totals = [k.variable(Literal(FLOAT32, 1, 0), "sum") for _ in range(tallest)]
            with (
                k.loop(ceil_div(pieces, WARP * _AT_ONCE)) as batch,
                k.loop(_AT_ONCE, unrolled=True) as turn,
                k.below((batch * _AT_ONCE + turn) * WARP + k.lane, pieces, "piece") as piece,
                k.loop(per_piece, unrolled=True) as step,
                k.below(piece * per_piece + step, left.shape[1]) as depth,
            ):
                weight = k.let(_real(Reader(context).read(weights, (column, depth)), half))
                for number, total in enumerate(totals):
                    with k.below(number, rows, "row") as row:
                        element = _real(Reader(context).read(left, (row, depth)), half)
                        k.assign(total, fma(element, weight, total))
            for number, total in enumerate(totals):
                whole = Team(k, WARP).combined("add", total)
                with k.when(is_below(k.lane, 1)), k.below(number, rows, "row") as row:
                    finish_element(context, dense, (row, column), whole)


def _real(element: Expr, half: DType | None) -> Expr:
    if half is None:
        return element
    if half == narrow.FLOAT16:
        return operate("from_float16", cast(element, INT32))
    return operate("from_bits", operate("shift_left", cast(element, INT32), 16))
