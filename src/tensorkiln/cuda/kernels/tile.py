"""One tile of a product on tensor cores, on which every product of float32 runs.

The block goes through the depth in steps. While its warps multiply one step, the next ones are on
their way into shared memory. The sums end in shared memory too, so that whatever follows can go
through them in the order of the output.
"""

from collections.abc import Callable
from dataclasses import replace

from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.codegen.loop import Expr, Pointer
from tensorkiln.cuda.kernels.builder import BlockBuilder
from tensorkiln.cuda.kernels.cores import Cores
from tensorkiln.cuda.kernels.operands import Lines, Operand, fetch
from tensorkiln.cuda.kernels.tiling import Tiling
from tensorkiln.cuda.kernels.warps import WarpgroupSums, WarpSums
from tensorkiln.symbolic import Dim, ceil_div

_PADDING = 8
"""Of the rows of the sums, which spreads them over the banks."""
_AT_ONCE = 4


def multiply_tile(
    k: BlockBuilder,
    cores: Cores,
    tiling: Tiling,
    operands: tuple[Operand, Operand],
    depth: Dim,
    corner: tuple[Dim, Dim],
    finish: Callable[[Dim, Dim, Expr], None],
) -> None:
    """`finish` gets each sum with its row and column. `corner` has those of the tile's first."""
    sums = (WarpgroupSums if tiling.by_warpgroups else WarpSums)(k, cores, tiling)
    slice_size = (tiling.rows + tiling.columns) * cores.line
    stage_size, step_depth = slice_size * tiling.slices, cores.line * tiling.slices
    ahead = tiling.stages - 1 - sums.steps_in_flight
    with k.borrowed("stages", cores.element, tiling.stages * stage_size) as stages:

        def lines_of(step: Dim) -> tuple[Lines, Lines]:
            start = k.index(
                "stage", step % tiling.stages * stage_size, (tiling.stages - 1) * stage_size
            )
            left = Lines(
                pointer=stages,
                start=start,
                count=tiling.rows,
                slices=tiling.slices,
                slice_size=slice_size,
                cores=cores,
            )
            return left, replace(left, start=start + tiling.rows * cores.line, count=tiling.columns)

        def start_fetching(step: Dim) -> None:
            for operand, lines, first_row in zip(operands, lines_of(step), corner):
                fetch(k, operand, lines, first_row, step * step_depth, depth)
            k.effect("commit_copies")

        with k.loop(ahead, "step") as step:
            start_fetching(step)
        with k.loop(ceil_div(depth, step_depth), "step") as step:
            k.effect("wait_for_copies", ahead - 1)
            sums.publish_copies()
            k.barrier()
            start_fetching(step + ahead)
            sums.add_products(*lines_of(step))
        sums.wait()
        k.effect("wait_for_copies", 0)
    pitch = tiling.columns + _PADDING
    with k.borrowed("tile", FLOAT32, tiling.slices * tiling.rows * pitch) as tile:
        sums.store(tile, pitch)
        k.barrier()
        _finish_all(k, tiling, tile, pitch, operands, corner, finish)


def _finish_all(
    k: BlockBuilder,
    tiling: Tiling,
    tile: Pointer,
    pitch: int,
    operands: tuple[Operand, Operand],
    corner: tuple[Dim, Dim],
    finish: Callable[[Dim, Dim, Expr], None],
) -> None:
    share = tiling.rows * tiling.columns // k.threads
    at_once = min(share, _AT_ONCE)
    with k.loop(share // at_once) as batch, k.loop(at_once, unrolled=True) as turn:
        number = (batch * at_once + turn) * k.threads + k.thread
        row, column = number // tiling.columns, number % tiling.columns
        with (
            k.below(corner[0] + row, operands[0].rows, "row") as own_row,
            k.below(corner[1] + column, operands[1].rows, "column") as own_column,
        ):
            places = ((each * tiling.rows + row) * pitch + column for each in range(tiling.slices))
            first, *others = (k.load(tile, place) for place in places)
            finish(own_row, own_column, k.let(sum(others, first)))
