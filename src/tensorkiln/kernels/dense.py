"""Rows times packed weights. A task takes one block of rows through one panel."""

from collections.abc import Callable
from dataclasses import dataclass

from tensorkiln.graph import Value
from tensorkiln.kernels.epilogue import finish_tile
from tensorkiln.kernels.group import Group
from tensorkiln.kernels.matrix import Matrix
from tensorkiln.kernels.reader import Reader
from tensorkiln.kernels.sweep import chunks
from tensorkiln.kernels.tile import UNROLL, Panel, RowTiles, TileRange, multiply_tile, zero
from tensorkiln.symbolic import Condition, Dim, ceil_div, interval, maximum, provably_le

_FEWEST_ROWS_PER_BLOCK = 128
_STREAMING_DISTANCE_BYTES = 2048


@dataclass(frozen=True)
class Schedule:
    tiles: RowTiles
    blocks: Dim
    """Into how many parts the rows are cut, so that a part stays in the cache between panels."""
    deepest: Dim
    """How much of a panel all tiles of a block use before they go on to the rest."""


def choose_schedule(group: Group, product: Value) -> Schedule:
    (_, depth, width), dtype = product.operands[1].shape, product.dtype
    assert isinstance(width, int)
    tiles = RowTiles.fitting(group, product.shape[0], width // group.lanes(dtype))
    cached = group.target.cache_bytes // dtype.itemsize
    rows_per_block = maximum(cached // 2 // maximum(depth, 1), _FEWEST_ROWS_PER_BLOCK)
    blocks = ceil_div(tiles.count, ceil_div(rows_per_block, tiles.tallest))
    deepest = cached // 5 // width // UNROLL * UNROLL
    if tiles.count == 1 or provably_le(depth, deepest):
        return Schedule(tiles, blocks, depth)
    if isinstance(depth, int):
        deepest = -(-depth // (-(-depth // deepest) * UNROLL)) * UNROLL
    return Schedule(tiles, blocks, deepest)


def dense_kernel(group: Group, product: Value) -> None:
    k, reader, (left, packed) = group.k, Reader(group), product.operands
    (rows, columns), (panel_count, depth, width) = product.shape, packed.shape
    assert isinstance(width, int)
    schedule = choose_schedule(group, product)
    tiles, resumes = schedule.tiles, schedule.deepest != depth

    task = k.task(schedule.blocks * panel_count, rows * depth * columns // 4)
    number = k.index("panel", task % panel_count, panel_count - 1)
    block = TileRange.share(k, tiles.count, schedule.blocks, task // panel_count)
    weights = Matrix(group.inputs[packed], number * depth * width, width)
    all_sums = _sums(group, product, schedule, width, resumes)

    with (
        chunks(k, depth, schedule.deepest) as (first, length),
        block.each(k, tiles) as (turn, tile),
    ):
        panel = Panel(weights.from_(first, 0), length, width)
        sums = all_sums.from_(turn * tiles.tallest * resumes, 0)
        multiply_tile(
            group,
            lambda row, at: reader.read(left, (tile.start + row, first + at)),
            panel,
            tile.height,
            sums,
            resumes=resumes,
            each_trip=_prefetcher(group, panel, turn, block.count),
        )
        with k.when(Condition.equal(first + length, depth)):
            finish_tile(group, product, sums, (), tile, number * width, width)


def _sums(group: Group, product: Value, schedule: Schedule, width: int, resumes: bool) -> Matrix:
    """Room for one tile, or zeros for a whole block if its tiles are taken up again."""
    k, tiles = group.k, schedule.tiles
    if not resumes:
        return Matrix(k.local("tile", product.dtype, tiles.tallest * width), 0, width)
    rows = ceil_div(tiles.count, maximum(schedule.blocks, 1)) * tiles.tallest
    sums = Matrix(k.scratch("sums", product.dtype, rows * width), 0, width)
    zero(group, sums, rows)
    return sums


def _prefetcher(group: Group, panel: Panel, turn: Dim, turns: Dim) -> Callable[[Dim], None] | None:
    """Each tile fetches its share of the next panel, evenly over its own time.

    Weights then come from memory at a steady rate, and no tile waits for them. With few rows there
    is one tile and no reuse, so it streams, fetching only just ahead of itself.
    """
    if not group.target.vector_bytes:
        return None
    k, weights, per_trip = group.k, panel.elements, UNROLL * panel.width
    itemsize = weights.pointer.dtype.itemsize
    fetches = -(-per_trip * itemsize // (group.target.line_bytes * int(max(interval(turns)[0], 1))))
    step = k.index("step", ceil_div(per_trip, turns * fetches), per_trip)
    if turns == 1:
        ahead = weights.start + _STREAMING_DISTANCE_BYTES // itemsize
    else:
        ahead = weights.offset(panel.depth, turn * panel.depth * panel.width // turns)
    start = k.index("ahead", ahead, ahead)

    def prefetch(trip: Dim) -> None:
        for fetch in range(fetches):
            k.prefetch(weights.pointer, start + (trip * fetches + fetch) * step)

    return prefetch
