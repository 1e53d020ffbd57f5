"""A thread for each element of the result: pointwise work, and whatever has no better kernel."""

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.loop import Expr, Literal
from tensorkiln.codegen.loop.expressions import add_product, operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.trees import Walker, depth_of
from tensorkiln.cuda.kernels.context import GpuContext, generates
from tensorkiln.cuda.kernels.runs import run_length, write_runs
from tensorkiln.cuda.ops import PIECE_BYTES
from tensorkiln.graph import Value
from tensorkiln.symbolic import Index, ceil_div, typical, unflatten
from tensorkiln.targets import MultiplyAdd

_THREADS = 256
_MANY_ELEMENTS = 1 << 17


def elements_kernel(context: GpuContext, reader: type[Reader] = Reader) -> None:
    """Where elements are many, each thread takes several."""
    result, count = context.result, context.result.type.size
    piece = min(max(PIECE_BYTES // result.dtype.itemsize, 4), 8)
    usual = piece if reader is Reader and typical(count) >= _MANY_ELEMENTS * piece // 4 else 1
    share = context.choose("elements_per_thread", usual, [1, 2, 4, 8])
    run = run_length(count, share)
    with context.launch(_THREADS) as k:
        block = k.task(ceil_div(count, share * _THREADS), work=0)
        write_runs(
            context,
            run=run,
            turns=share // run,
            position=lambda turn: ((block * (share // run) + turn) * _THREADS + k.thread,),
            limits=(count // run,),
            element=lambda at, _: reader(context).read(result, unflatten(at[0], result.shape)),
            offset=lambda at: at[0],
        )


@generates(ops.Dense, Role.STORED)
@generates(ops.BatchMatmul, Role.STORED, when=lambda value: value.dtype != FLOAT32)
def plain_kernel(context: GpuContext, _: Value) -> None:
    """Products of the types that tensor cores do not take."""
    elements_kernel(context, _MultiplyingReader)


class _MultiplyingReader(Reader):
    def compute(self, value: Value, at: Index, span: object) -> Expr:
        if not isinstance(value.op, ops.Dense | ops.BatchMatmul):
            return super().compute(value, at, None)
        k, (left, right), (*batch, row, column) = self.k, value.operands, at
        total = k.variable(Literal(value.dtype, 1, 0), "sum")
        with k.loop(left.shape[-1]) as depth:
            a, b = self.read(left, (*batch, row, depth)), self.read(right, (*batch, depth, column))
            k.assign(total, add_product(MultiplyAdd.plain(value.dtype), total, a, b))
        return total


@generates(ops.Sample, Role.STORED, Role.STORED_BEHIND_VIEWS)
def sample_kernel(context: GpuContext, _: Value) -> None:
    elements_kernel(context)


@generates(ops.Forest, Role.STORED)
def forest_kernel(context: GpuContext, _: Value) -> None:
    elements_kernel(context, _WalkingReader)


class _WalkingReader(Reader):
    def compute(self, value: Value, at: Index, span: object) -> Expr:
        if not isinstance(op := value.op, ops.Forest):
            return super().compute(value, at, None)
        k, (row, group, column), (*_, depths, leaves) = self.k, at, value.operands
        total = k.variable(Literal(value.dtype, 1, identity_of(op.combine, value.dtype)), "sum")
        with k.loop(depths.shape[1], "bundle") as turn, k.loop(op.trees, "tree") as tree:
            walker = Walker(
                self.context, value, row, bundle := group * depths.shape[1] + turn, tree
            )
            with k.loop(depth_of(self.context, value, bundle), "step"):
                walker.step()
            leaf = k.load(self.context.inputs[leaves], walker.leaf_offset() + column)
            k.assign(total, operate(op.combine, leaf, total))
        return total
