"""The steps of a product's depth that are in shared memory, or on their way there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tensorkiln.base.dtypes import INT64
from tensorkiln.codegen.loop.expressions import address
from tensorkiln.cuda.kernels.builder import BlockBuilder, is_below
from tensorkiln.cuda.kernels.cores import Cores
from tensorkiln.cuda.kernels.operands import Lines, Operand, fetch
from tensorkiln.cuda.kernels.tiling import LINE_BYTES, Tiling
from tensorkiln.symbolic import Dim, ceil_div, interval


class Stages:
    """All threads fetch. `corner` has the first row of each operand."""

    def __init__(
        self,
        k: BlockBuilder,
        cores: Cores,
        tiling: Tiling,
        operands: tuple[Operand, Operand],
        depth: Dim,
        corner: tuple[Dim, Dim],
    ) -> None:
        self.k, self.cores, self.tiling = k, cores, tiling
        self.operands, self.depth, self.corner = operands, depth, corner
        self.steps = ceil_div(depth, cores.line * tiling.slices)
        self.count = int(min(tiling.stages, max(interval(self.steps)[1], 1)))
        self._slice_size = (tiling.rows + tiling.columns) * cores.line

    @contextmanager
    def in_shared_memory(self) -> Iterator[None]:
        size = self.count * self.tiling.slices * self._slice_size
        with self.k.borrowed("stages", self.cores.element, size) as self._memory:
            yield

    def lines(self, step: Dim) -> tuple[Lines, Lines]:
        tiling, size = self.tiling, self._slice_size * self.tiling.slices
        left = Lines(
            pointer=self._memory,
            start=self.k.index("stage", step % self.count * size, (self.count - 1) * size),
            count=tiling.rows,
            slices=tiling.slices,
            slice_size=self._slice_size,
            cores=self.cores,
        )
        start = left.start + tiling.rows * self.cores.line
        return left, replace(left, start=start, count=tiling.columns)

    def start_fetching(self, wanted: Dim) -> None:
        with self.k.below(wanted, self.steps, "step") as step:
            first = step * self.tiling.slices * self.cores.line
            for operand, lines, top in zip(self.operands, self.lines(step), self.corner):
                fetch(self.k, operand, lines, top, first, self.depth)
        self.k.effect("commit_copies")

    def wait_for(self, step: Dim) -> None:
        """Afterwards, too, no warp still reads the stage that is fetched into next."""
        self.k.effect("wait_for_copies", self.tiling.ahead - 1)
        if self.tiling.by_warpgroups:
            self.k.effect("fence_for_warpgroups")
        self.k.barrier()


class BoxedStages(Stages):
    """One thread has Hopper's copy engine bring each operand's step as one *box*.

    A counter for each stage tells when both have arrived.
    """

    @contextmanager
    def in_shared_memory(self) -> Iterator[None]:
        """The first barrier of `wait_for` shows the counters to the other threads."""
        k, sizes = self.k, (self.tiling.rows, self.tiling.columns)
        self._counters = k.shared("counters", INT64, self.count)
        with k.when(is_below(k.thread, 1)), k.loop(self.count, unrolled=True) as at:
            k.effect("count_boxes", address(self._counters, at), len(self.operands))
        self._maps = [
            k.tensor_map(x.matrix, rows) for x, rows in zip(self.operands, sizes) if x.matrix
        ]
        with super().in_shared_memory():
            yield

    def start_fetching(self, wanted: Dim) -> None:
        k = self.k
        with k.when(is_below(k.thread, 1)), k.below(wanted, self.steps, "step") as step:
            counter = address(self._counters, step % self.count)
            for tensor_map, lines, top in zip(
                self._maps, self.lines(step), self.corner, strict=True
            ):
                box = tensor_map, top, step * self.cores.line, lines.count * LINE_BYTES
                k.effect("copy_box", address(lines.pointer, lines.start), *box, counter)

    def wait_for(self, step: Dim) -> None:
        counter = address(self._counters, step % self.count)
        self.k.barrier()
        self.k.effect("wait_for_boxes", counter, step // self.count % 2)
