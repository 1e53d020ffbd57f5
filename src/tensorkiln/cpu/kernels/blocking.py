"""How a product with weights is cut into tasks: each takes a block of rows through one panel."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from tensorkiln.codegen.context import KernelContext
from tensorkiln.cpu.kernels.epilogue import Columns
from tensorkiln.cpu.kernels.tile import RowTiles, TileRange
from tensorkiln.cpu.kernels.windows import Band, StoredRows, Windows
from tensorkiln.cpu.ops.packed import PackedConv
from tensorkiln.graph import Value
from tensorkiln.ops import Windowed
from tensorkiln.symbolic import Dim, Shape, ceil_div, maximum, product, provably_le, typical

_FEWEST_ROWS_PER_BLOCK = 128


@dataclass(frozen=True)
class Task:
    number: Dim
    panel: Dim
    tiles: TileRange
    band: Band
    columns: Columns


class Blocked(ABC):
    """Its subclasses know how to multiply."""

    def __init__(
        self, context: KernelContext, result: Value, panels: Shape, tiles: RowTiles
    ) -> None:
        self.context, self.k, self.result, self.tiles = context, context.k, result, tiles
        left, op = result.operands[0], result.op
        self.panel_count, self.depth, width = panels
        assert isinstance(width, int)
        self.width = width
        is_conv = isinstance(op, Windowed)
        self.left = Windows(context, result) if is_conv else StoredRows(context, left)
        self.columns = group_columns(result)
        self.panels_per_group = ceil_div(self.columns, width)
        self.work = result.type.size * self.depth // 4
        self.cached = context.target.cache_bytes // result.dtype.itemsize
        self.stays_cached = provably_le(product(panels), self.cached // 2)
        rows_per_block = context.scaled("block_rows", self._rows_per_block())
        self.blocking = self.left.in_blocks(tiles, rows_per_block)

    def generate(self) -> None:
        self.do_task(self.k.task(self.blocking.count * self.panel_count, self.work))

    @abstractmethod
    def multiply(self, task: Task) -> None:
        """Finishes each of its tiles."""

    def do_task(self, number: Dim) -> None:
        k, per_group = self.k, self.panels_per_group
        panel = k.index("panel", number % self.panel_count, self.panel_count - 1)
        tiles = TileRange.share(
            k, self.tiles.count, self.blocking.count, number // self.panel_count
        )
        band = self.blocking.load_band(
            tiles.rows(self.tiles), panel // per_group, number, per_group
        )
        columns = Columns.of_panel(k, self.columns, panel % per_group, self.width)
        columns = replace(columns, start=columns.start + panel // per_group * self.columns)
        self.multiply(Task(number, panel, tiles, band, columns))

    @property
    def most_tiles(self) -> Dim:
        """Of one block."""
        return ceil_div(self.tiles.count, maximum(self.blocking.count, 1))

    @property
    def row_size(self) -> Dim:
        """The words of the cache that a row takes."""
        return self.left.row_size

    def _rows_per_block(self) -> int:
        """A block stays in the cache for all panels. So does its result, if that costs nothing."""
        read = typical(self.row_size)
        if self.stays_cached:
            return max(min(self.cached // 4 // (read + typical(self.columns)), 256), 24)
        return max(self.cached // 2 // read, _FEWEST_ROWS_PER_BLOCK)


def group_columns(result: Value) -> Dim:
    """The columns of one group of channels."""
    return result.op.outputs if isinstance(result.op, PackedConv) else result.shape[-1]
