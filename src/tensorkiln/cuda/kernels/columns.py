"""Many rows reduced to one, as in a global pool. Each warp of a block takes some of the rows."""

from tensorkiln import ops
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.loop import Literal
from tensorkiln.codegen.loop.expressions import operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import chunks
from tensorkiln.cuda.kernel import WARP
from tensorkiln.cuda.kernels.builder import is_below
from tensorkiln.cuda.kernels.context import GpuContext, generates
from tensorkiln.cuda.kernels.epilogue import finish_element
from tensorkiln.graph import Value
from tensorkiln.symbolic import ceil_div, product, typical, unflatten

_LONGEST_SUM = 512
_MANY_ROWS = 512


@generates(ops.Reduce, Role.BY_ELEMENT, when=ops.reduces_columns)
def columns_kernel(context: GpuContext, result: Value) -> None:
    assert isinstance(result.op, ops.Reduce)
    (x,), combine = result.operands, result.op.combine
    *leading, rows, columns = x.shape
    warps, counts = 32 if typical(rows) >= _MANY_ROWS else 8, (*leading, ceil_div(columns, WARP))
    neutral = Literal(x.dtype, 1, identity_of(combine, x.dtype))
    with context.launch(warps * WARP) as k:
        *batch, strip = unflatten(k.task(product(counts), work=0), counts)
        parts, total = k.shared("parts", x.dtype, k.threads), k.variable(neutral, "total")
        with (
            k.below(strip * WARP + k.lane, columns, "column") as column,
            chunks(k, rows, _LONGEST_SUM * warps) as (start, length),
        ):
            part = k.variable(neutral, "part")
            with k.shared_out(length, k.warp, warps) as offset:
                at = (*batch, k.index("row", start + offset, rows - 1), column)
                k.assign(part, operate(combine, Reader(context).read(x, at), part))
            k.assign(total, operate(combine, part, total))
        k.store(parts, k.thread, total)
        k.barrier()
        with (
            k.when(is_below(k.warp, 1)),
            k.below(strip * WARP + k.lane, columns, "column") as column,
        ):
            with k.loop(warps - 1, unrolled=True) as warp:
                k.assign(total, operate(combine, k.load(parts, (warp + 1) * WARP + k.lane), total))
            finish_element(context, result, (*batch, 0, column), total)
