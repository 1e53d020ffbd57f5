"""How a product is cut into tiles for blocks, and each of those into tiles for warps."""

from dataclasses import dataclass

from tensorkiln.cuda.kernel import WARP
from tensorkiln.cuda.kernels.context import GpuContext
from tensorkiln.cuda.kernels.cores import Cores
from tensorkiln.symbolic import ceil_div
from tensorkiln.targets.target import Gpu

LINE_BYTES = 128
SHARED_BYTES = 99 << 10
"""What a block can have on every card."""
SUMS_PADDING = 8
"""Of the rows of a tile's sums in shared memory, which spreads them over the banks."""
_REGISTERS = 1 << 16
_OTHER_REGISTERS = 64
"""Those that a thread needs beside its sums."""
_HOPPER = 90


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    warp_rows: int
    warp_columns: int
    slices: int = 1
    """How many sets of warps share the tile, each with every so-manyth line of the depth."""
    stages: int = 3
    """How many steps of both operands shared memory holds."""
    by_warpgroups: bool = False
    """Whether four warps multiply together, straight from shared memory, as Hopper can."""

    @property
    def steps_in_flight(self) -> int:
        """How many steps the cores may still be reading when the next begins."""
        return int(self.by_warpgroups and self.stages > 3)

    @property
    def ahead(self) -> int:
        """How many steps are on their way while one is multiplied."""
        return self.stages - 1 - self.steps_in_flight

    def gains_from_boxes(self, depth: int) -> bool:
        """Hopper's copy engine is slower to start than the threads' own copies."""
        return self.by_warpgroups and min(self.rows, self.columns) >= 128 and depth >= 512

    @property
    def warps_in_a_slice(self) -> int:
        return self.rows // self.warp_rows * (self.columns // self.warp_columns)

    @property
    def name(self) -> str:
        unit = f"{'group' if self.by_warpgroups else self.warp_rows}x{self.warp_columns}"
        return f"{self.rows}x{self.columns}-by-{unit}-in-{self.slices}-over-{self.stages}"

    @property
    def number(self) -> int:
        """What a tuning database knows it by. Its digits are the sizes."""
        sizes = f"{self.rows:03}{self.columns:03}{self.warp_rows:03}{self.warp_columns:03}"
        return int(f"{sizes}{self.stages}{self.by_warpgroups:d}")

    @property
    def threads(self) -> int:
        return self.warps_in_a_slice * self.slices * WARP


TILINGS = (
    Tiling(128, 128, 64, 64),
    Tiling(128, 128, 64, 32),
    Tiling(128, 64, 32, 32),
    Tiling(128, 32, 32, 32, stages=4),
    Tiling(64, 64, 32, 32, stages=4),
    Tiling(64, 64, 32, 32, slices=2),
    Tiling(64, 32, 32, 32, slices=2, stages=4),
    Tiling(32, 32, 16, 32, slices=2, stages=6),
    Tiling(32, 32, 16, 32, slices=4),
    Tiling(16, 32, 16, 16, slices=4, stages=4),
    Tiling(16, 16, 16, 16, slices=8),
)
"""Each fits the shared memory of every card."""
BY_WARPGROUPS = tuple(
    Tiling(rows, columns, 16, columns, slices, stages, by_warpgroups=True)
    for rows, columns, slices, stages in [
        (128, 256, 1, 4),
        (128, 192, 1, 5),
        (128, 128, 1, 5),
        (128, 128, 1, 3),
        (128, 64, 1, 4),
        (64, 128, 1, 4),
        (64, 64, 1, 6),
        (64, 64, 2, 4),
        (64, 32, 1, 8),
        (64, 32, 4, 4),
    ]
)


@dataclass(frozen=True)
class Problem:
    """The sizes of a batch of products, or examples of them."""

    count: int
    rows: int
    columns: int
    depth: int
    unpacks: bool = False
    """Whether the right operand is computed on its way to shared memory."""


def ranked(cores: Cores, problem: Problem, gpu: Gpu) -> list[Tiling]:
    """The tilings, with the one that should be fastest first."""
    largest = 64 * 32 if cores.is_exact else 64 * 64
    usable = [x for x in TILINGS if x.warp_rows * x.warp_columns <= largest]
    if gpu.capability == _HOPPER and cores.element.itemsize == 2:
        usable += BY_WARPGROUPS
    return sorted(usable, key=lambda tiling: _cycles(cores, problem, gpu, tiling))


def _cycles(cores: Cores, problem: Problem, gpu: Gpu, tiling: Tiling) -> float:
    """A multiprocessor works for each block, but the blocks that it holds at once wait at once.

    The constants are fitted to timings on an H100.
    """
    tiles = ceil_div(problem.rows, tiling.rows) * ceil_div(problem.columns, tiling.columns)
    blocks = ceil_div(problem.count * tiles, gpu.multiprocessors)
    steps, area = ceil_div(problem.depth, cores.line * tiling.slices), tiling.rows * tiling.columns
    multiplying = area * cores.line / (4300 if tiling.by_warpgroups else cores.rate)
    fragments = tiling.warps_in_a_slice * (tiling.warp_rows + tiling.warp_columns)
    step = max(multiplying, tiling.rows + tiling.columns) + 0.45 * fragments * (
        not tiling.by_warpgroups
    )
    step += 6 * tiling.columns * problem.unpacks
    working, waiting = (
        tiling.slices * (steps * step + 0.19 * area),
        900 + steps * (200 + 700 / tiling.ahead),
    )
    return blocks * working + ceil_div(blocks, _held_together(cores, gpu, tiling, steps)) * waiting


def _held_together(cores: Cores, gpu: Gpu, tiling: Tiling, steps: int) -> int:
    lines = min(tiling.stages, steps) * (tiling.rows + tiling.columns) * LINE_BYTES
    sums = tiling.rows * (tiling.columns + SUMS_PADDING) * 4
    registers = (
        tiling.warp_rows * tiling.warp_columns // WARP * (1 + cores.is_exact) + _OTHER_REGISTERS
    )
    by_memory = gpu.shared_bytes // (tiling.slices * max(lines, sums) + 1024)
    return max(min(by_memory, _REGISTERS // (tiling.threads * registers)), 1)


def chosen(context: GpuContext, cores: Cores, problem: Problem, name: str = "tile") -> Tiling:
    """The tuner may take another that sums in the same order."""
    best, *others = ranked(cores, problem, context.gpu)
    alike = {each.number: each for each in (best, *others) if each.slices == best.slices}
    return alike[context.choose(name, best.number, alike)]
