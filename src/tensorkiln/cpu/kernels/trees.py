"""Ensembles of trees. A task takes a block of rows through one bundle of trees after the other.

Each step waits for two loads in turn, so several walks advance together and hide each other's
waits. Leaves are added in the order of their trees, so that equal votes give equal sums.
"""

from functools import partial, reduce

from tensorkiln import ops
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Builder, Expr, Literal
from tensorkiln.codegen.loop.expressions import operate
from tensorkiln.codegen.sweep import part_length, sweep
from tensorkiln.codegen.trees import Walker, depth_of
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, ceil_div, maximum, minimum, round_up

_WALKS, _ROWS_PER_BLOCK = 8, 128
_UNCHECKED_STEPS, _STEPS_PER_CHECK = 8, 2
_WORK_PER_TREE = 64


@generates(ops.Forest, Role.STORED, takes_epilogue=False)
def forest_kernel(context: KernelContext, forest: Value) -> None:
    assert isinstance(forest.op, ops.Forest)
    k, (rows, groups, width), bundles = context.k, forest.shape, forest.operands[2].shape[1]
    at_once = 1 if rows == 1 else max(_WALKS // forest.op.trees, 1)
    most = round_up(min(context.scaled("block_rows", _ROWS_PER_BLOCK), _cap(rows)), at_once)
    work = rows * groups * bundles * forest.op.trees * _WORK_PER_TREE
    first = k.task(ceil_div(rows, most), work) * most
    count, sums = part_length(k, rows, first, most), _Sums(context, forest, most)
    with k.loop(groups, "group") as group:
        sums.clear(round_up(count, at_once))
        with k.loop(bundles, "bundle") as turn:
            depth = depth_of(context, forest, bundle := group * bundles + turn)
            with k.loop(ceil_div(count, at_once), "r") as step:
                offsets = [step * at_once + at for at in range(at_once)]
                own = [k.index("row", minimum(first + x, rows - 1), rows - 1) for x in offsets]
                trees = range(forest.op.trees)
                walkers = [[Walker(context, forest, row, bundle, x) for x in trees] for row in own]
                _descend(k, [each for of_row in walkers for each in of_row], depth)
                for offset, of_row in zip(offsets, walkers):
                    sums.add(offset, [each.leaf_offset() for each in of_row])
        with k.loop(count, "r") as row, k.loop(width, "c") as column:
            context.write(
                ((first + row) * groups + group) * width + column, sums[row, column], None
            )


def _cap(rows: Dim) -> int:
    return max(rows, 1) if isinstance(rows, int) else 4 * _ROWS_PER_BLOCK


def _descend(k: Builder, walkers: list[Walker], depth: Dim) -> None:
    """Leaving early costs a wrong guess of the CPU's, which only deep trees make up for."""
    with k.loop(minimum(depth, _UNCHECKED_STEPS), "step"):
        for each in walkers:
            each.step()
    with k.loop(ceil_div(maximum(depth - _UNCHECKED_STEPS, 0), _STEPS_PER_CHECK), "step"):
        leaves = reduce(partial(operate, "bit_or"), (each.leaf() for each in walkers))
        with k.when(operate("less_equal", 0, leaves)):
            k.leave_loop()
        for each in walkers * _STEPS_PER_CHECK:
            each.step()


class _Sums:
    """For each row of a block, what the leaves that it has reached come to."""

    def __init__(self, context: KernelContext, forest: Value, rows: Dim) -> None:
        assert isinstance(forest.op, ops.Forest)
        self._k, self._combine, self._width = context.k, forest.op.combine, forest.shape[2]
        self._leaves = context.inputs[forest.operands[3]]
        self._lanes = 1 if self._width == 1 else context.lanes(forest.dtype)
        stride = round_up(self._width, self._lanes)
        self._held = Matrix(self._k.scratch("sums", forest.dtype, rows * stride), 0, stride)

    def __getitem__(self, at: tuple[Dim, Dim]) -> Expr:
        return self._k.load(self._held.pointer, self._held.offset(*at))

    def clear(self, rows: Dim) -> None:
        k, pointer = self._k, self._held.pointer
        neutral = Literal(pointer.dtype, self._lanes, identity_of(self._combine, pointer.dtype))
        with k.loop(rows * self._held.stride // self._lanes) as at:
            k.store(pointer, at * self._lanes, neutral)

    def add(self, row: Dim, leaves: list[Dim]) -> None:
        k, held, lanes = self._k, self._held, self._lanes
        for step in sweep(k, self._width, lanes):
            shape = (lanes, step.span.count) if step.span else (1, 1)
            total = k.load(held.pointer, place := held.offset(row, step.first), shape[0])
            for leaf in leaves:
                total = operate(
                    self._combine, k.load(self._leaves, leaf + step.first, *shape), total
                )
            k.store(held.pointer, place, total)
