"""Rows times packed weights. A task takes one block of rows through a few panels."""

from collections.abc import Callable
from dataclasses import dataclass

from tensorkiln.graph import Value
from tensorkiln.kernels.epilogue import finish_tile
from tensorkiln.kernels.group import Group
from tensorkiln.kernels.reader import Reader
from tensorkiln.kernels.tile import UNROLL, Panels, RowTiles, TileRange, multiply_tile
from tensorkiln.symbolic import Dim, ceil_div, interval, maximum, minimum

_FEWEST_TILES_PER_BLOCK = 22


@dataclass(frozen=True)
class Schedule:
    tiles: RowTiles
    panels_per_tile: int
    """Few rows take several panels at once, to have enough independent sums."""
    blocks: Dim
    """Into how many parts the rows are cut, so that one part stays in the cache."""


def choose_schedule(
    group: Group, rows: Dim, depth: Dim, vectors: int, panel_count: Dim
) -> Schedule:
    tiles = RowTiles.fitting(group, rows, vectors)
    most_rows, most_panels = interval(rows)[1], interval(panel_count)[1]
    side_by_side = int(max(1, min((tiles.tallest + 1) // (most_rows + 1), most_panels)))
    row_bytes = maximum(depth, 1) * group.result.dtype.itemsize
    cached = group.target.cache_bytes // 2 // (row_bytes * tiles.tallest)
    return Schedule(
        tiles, side_by_side, ceil_div(tiles.count, maximum(cached, _FEWEST_TILES_PER_BLOCK))
    )


def dense_kernel(group: Group, product: Value) -> None:
    k, reader, (left, packed) = group.k, Reader(group), product.operands
    (rows, columns), (panel_count, depth, width) = product.shape, packed.shape
    assert isinstance(width, int)
    schedule = choose_schedule(group, rows, depth, width // group.lanes(product.dtype), panel_count)
    tiles, side_by_side = schedule.tiles, schedule.panels_per_tile

    strips = ceil_div(panel_count, side_by_side)
    task = k.task(schedule.blocks * strips, rows * depth * columns // 4)
    strip = k.index("strip", task % strips, strips - 1)
    block = TileRange.share(k, tiles.count, schedule.blocks, task // strips)
    numbers = (minimum(strip * side_by_side + at, panel_count - 1) for at in range(side_by_side))
    starts = [k.index("panel", number, panel_count - 1) * depth * width for number in numbers]
    panels = Panels(group.inputs[packed], starts, depth, width)

    strip_width = side_by_side * width
    sums = k.local("tile", product.dtype, tiles.tallest * strip_width)
    with block.each(k, tiles) as (turn, tile):
        multiply_tile(
            group,
            lambda row, at: reader.read(left, (tile.start + row, at)),
            panels,
            tile.height,
            lambda row: (sums, row * strip_width),
            _prefetcher(group, panels, turn, block.count),
        )
        finish_tile(group, product, sums, (), tile, strip * strip_width, strip_width)


def _prefetcher(
    group: Group, panels: Panels, turn: Dim, turns: Dim
) -> Callable[[Dim], None] | None:
    """Each tile fetches its share of the next task's panels, evenly over its own time.

    Weights then stream from memory at a steady rate, and no tile waits for them.
    """
    if not group.target.vector_bytes:
        return None
    k, per_trip = group.k, UNROLL * panels.width * len(panels.starts)
    line = group.target.line_bytes // panels.pointer.dtype.itemsize
    fetches = -(-per_trip // (line * int(max(interval(turns)[0], 1))))
    step = k.index("step", ceil_div(per_trip, turns * fetches), per_trip)
    trips = panels.depth // UNROLL
    start = panels.starts[-1] + panels.depth * panels.width + turn * trips * per_trip // turns
    start = k.index("ahead", start, start)

    def prefetch(trip: Dim) -> None:
        for fetch in range(fetches):
            k.prefetch(panels.pointer, start + (trip * fetches + fetch) * step)

    return prefetch
