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
_LATENCY = 300
"""The cycles that a step takes at least, while it waits for memory."""
_CYCLES_PER_LINE_FETCHED = 4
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
    def warps_in_a_slice(self) -> int:
        return self.rows // self.warp_rows * (self.columns // self.warp_columns)

    @property
    def name(self) -> str:
        unit = f"{'group' if self.by_warpgroups else self.warp_rows}x{self.warp_columns}"
        return f"{self.rows}x{self.columns}-by-{unit}-in-{self.slices}-over-{self.stages}"

    @property
    def number(self) -> int:
        """What a tuning database knows it by. Its digits are the four sizes."""
        return int(f"{self.rows:03}{self.columns:03}{self.warp_rows:03}{self.warp_columns:03}")

    @property
    def threads(self) -> int:
        return self.warps_in_a_slice * self.slices * WARP


TILINGS = (
    Tiling(128, 128, 64, 64),
    Tiling(128, 128, 64, 32),
    Tiling(128, 64, 32, 32),
    Tiling(128, 32, 32, 32),
    Tiling(64, 64, 32, 32),
    Tiling(64, 64, 32, 32, slices=2),
    Tiling(64, 32, 32, 32, slices=2),
    Tiling(32, 32, 16, 32, slices=2),
    Tiling(32, 32, 16, 32, slices=4),
    Tiling(32, 16, 16, 16, slices=4),
    Tiling(16, 16, 16, 16, slices=8),
)
"""Each fits the 99 kB of shared memory that every card has."""
BY_WARPGROUPS = tuple(Tiling(128, n, 16, n, stages=4, by_warpgroups=True) for n in (128, 256))


@dataclass(frozen=True)
class Problem:
    """The sizes of a batch of products, or examples of them."""

    count: int
    rows: int
    columns: int
    depth: int


def ranked(cores: Cores, problem: Problem, multiprocessors: int) -> list[Tiling]:
    """The tilings, with the one that should be fastest first."""

    def cycles(tiling: Tiling) -> float:
        tiles = ceil_div(problem.rows, tiling.rows) * ceil_div(problem.columns, tiling.columns)
        steps = ceil_div(problem.depth, cores.line * tiling.slices)
        finishing = tiling.rows * tiling.columns * (1 + tiling.slices) / WARP
        busy = ceil_div(problem.count * tiles, multiprocessors) * (
            steps * _step_cycles(cores, tiling) + finishing
        )
        return max(busy, steps * _LATENCY)

    largest = 64 * 32 if cores.is_exact else 64 * 64
    return sorted((x for x in TILINGS if x.warp_rows * x.warp_columns <= largest), key=cycles)


def by_warpgroups(gpu: Gpu, cores: Cores) -> tuple[Tiling, ...]:
    return BY_WARPGROUPS if gpu.capability == _HOPPER and cores.element.itemsize == 2 else ()


def _step_cycles(cores: Cores, tiling: Tiling) -> float:
    """The slowest of multiplying, reading shared memory, and fetching from the cache."""
    lines = tiling.rows + tiling.columns
    read = tiling.warps_in_a_slice * (tiling.warp_rows + tiling.warp_columns)
    multiplying = tiling.rows * tiling.columns * cores.line / cores.rate
    return tiling.slices * (max(multiplying, lines * _CYCLES_PER_LINE_FETCHED) + (lines + read) / 2)


def chosen(context: GpuContext, cores: Cores, problem: Problem, name: str = "tile") -> Tiling:
    """The tuner may take another that sums in the same order."""
    best, *others = ranked(cores, problem, context.gpu.multiprocessors)
    alike = [best, *(each for each in others if each.slices == best.slices)]
    if best.slices == 1:
        alike[1:1] = by_warpgroups(context.gpu, cores)
    by_number = {each.number: each for each in alike}
    return by_number[context.choose(name, best.number, by_number)]
