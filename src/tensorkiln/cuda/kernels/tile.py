"""One tile of a product on tensor cores, on which every product of float32 runs.

The block goes through the depth in steps. While its warps multiply one step, the next ones are on
their way into shared memory. The sums end in shared memory too, so that whatever follows can go
through them in the order of the output.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.codegen.loop import Expr
from tensorkiln.cuda.kernels.context import GpuContext
from tensorkiln.cuda.kernels.epilogue import finished, offset_in_output
from tensorkiln.cuda.kernels.runs import run_length, write_runs
from tensorkiln.cuda.kernels.stages import Stages
from tensorkiln.cuda.kernels.tiling import SUMS_PADDING
from tensorkiln.cuda.kernels.warps import WarpgroupSums, WarpSums
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, Index, ceil_div, minimum


@dataclass(frozen=True, kw_only=True)
class Destination:
    """The matrix within an anchor's result of which a tile is a part."""

    anchor: Value
    shape: tuple[Dim, Dim]
    place: Callable[[Dim, Dim], Index]
    """From a row and a column to an index of the anchor."""


def multiply_tile(stages: Stages) -> WarpSums:
    k, tiling = stages.k, stages.tiling
    sums = (WarpgroupSums if tiling.by_warpgroups else WarpSums)(k, stages.cores, tiling)
    with stages.in_shared_memory():
        with k.loop(tiling.ahead, "step") as step:
            stages.start_fetching(step)
        with k.loop(stages.steps, "step") as step:
            stages.wait_for(step)
            with sums.adding(*(each.of_slice(sums.slice) for each in stages.lines(step))):
                stages.start_fetching(step + tiling.ahead)
        sums.wait()
    return sums


def finish_tile(
    context: GpuContext, sums: WarpSums, into: Destination, corner: tuple[Dim, Dim]
) -> None:
    """Adds up the slices, and takes each sum through the epilogue to the output."""
    k, tiling, (top, left), (rows, columns) = context.k, sums.tiling, corner, into.shape
    pitch, run = tiling.columns + SUMS_PADDING, run_length(columns)
    tile, across = (
        k.shared("tile", FLOAT32, tiling.slices * tiling.rows * pitch),
        tiling.columns // run,
    )
    sums.store(tile, pitch)
    k.barrier()

    def position(turn: Dim) -> Index:
        number = turn * k.threads + k.thread
        return top + number // across, left // run + number % across

    def element(at: Index, _: Dim) -> Expr:
        own = (at[0] - top) * pitch + at[1] - left
        first, *others = (k.load(tile, own + x * tiling.rows * pitch) for x in range(tiling.slices))
        return finished(context, into.anchor, into.place(*at), k.let(sum(others, first)))

    write_runs(
        context,
        run=run,
        turns=ceil_div(tiling.rows * across, k.threads),
        position=position,
        limits=(minimum(rows, top + tiling.rows), columns // run),
        element=element,
        offset=lambda at: offset_in_output(context, into.anchor, into.place(*at)),
    )
