"""A dense product of few rows reads each weight once, so memory sets its pace and not the cores.

A warp takes one sum. Its lanes go through the weights a piece each, and add up in float32. The
rows of a column are neighbours, so all but one of them find the weights in the cache.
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
from tensorkiln.cuda.kernels.runs import run_length
from tensorkiln.cuda.ops import PIECE_BYTES, CoreDense
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, ceil_div, even_part, typical

MOST_ROWS = 4
_WARPS = 4
_MOST_AT_ONCE = 8
_CODES_PER_LANE = 8


def few_rows_launch(context: GpuContext, dense: Value, wanted: Dim) -> None:
    rows, columns = dense.shape
    with context.launch(_WARPS * WARP, wanted, dense.operands[1]) as k:
        block = k.task(ceil_div(rows * columns, _WARPS), work=0)
        with k.below(block * _WARPS + k.warp, rows * columns) as number:
            column, row = k.parts(number, (columns, rows))
            whole = Team(k, WARP).combined("add", _share_of_sum(context, dense, row, column))
            with k.when(is_below(k.lane, 1)):
                finish_element(context, dense, (row, column), whole)


def _share_of_sum(context: GpuContext, dense: Value, row: Dim, column: Dim) -> Expr:
    """Beyond the depth a lane reads the last run again, since a branch would hold up its loads."""
    assert isinstance(dense.op, CoreDense)
    k, (left, weights), half = context.k, dense.operands, dense.op.half
    longest = _CODES_PER_LANE if dense.op.unpacks else PIECE_BYTES // weights.dtype.itemsize
    run, total = run_length(left.shape[1], longest), k.variable(Literal(FLOAT32, 1, 0), "sum")
    runs = left.shape[1] // run
    at_once = even_part(max(ceil_div(typical(runs), WARP), 1), _MOST_AT_ONCE)
    with k.loop(ceil_div(runs, WARP * at_once)) as batch, k.loop(at_once, unrolled=True) as turn:
        number = (batch * at_once + turn) * WARP + k.lane
        first, more = k.at_most(number, runs - 1) * run, k.variable(total, "sum")
        with k.loop(run, unrolled=True) as step, k.scope():
            reader = Reader(context)
            a, b = (
                reader.read(x, (at, first + step)) for x, at in ((left, row), (weights, column))
            )
            k.assign(more, fma(_real(a, half), _real(b, half), more))
        k.assign(total, operate("select", is_below(number, runs), more, total))
    return total


def _real(element: Expr, half: DType | None) -> Expr:
    if half is None:
        return element
    if half == narrow.FLOAT16:
        return operate("from_float16", cast(element, INT32))
    return operate("from_bits", operate("shift_left", cast(element, INT32), 16))
