"""Finds the matrices that a model dequantises before it uses them, and keeps them quantised."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT32, UINT8, Array
from tensorkiln.graph import Graph, Value, Watcher, apply, interpret, rewrite, rule
from tensorkiln.graph.rewrite import Rule
from tensorkiln.symbolic import product

SMALLEST_BLOCK = 4
"""With fewer weights to a scale, float32 takes no more room."""

Found = tuple[int, int, tuple[Value, ...]]
"""The bits, the block and the operands of a `Blocked` op."""


def multiplied(x: Value, op: ops.BlockDense, matrix: Sequence[Value]) -> Value:
    """Along the last axis of `x`, whatever its rank."""
    rows = ops.reshape(x, (product(x.shape[:-1]), x.shape[-1]))
    return ops.reshape(apply(op, rows, *matrix), (*x.shape[:-1], matrix[0].shape[0]))


class _Matrices(Watcher):
    """One that several products share is read once."""

    def __init__(self) -> None:
        self.find = cache(_in_blocks)


@rule(ops.BatchMatmul, ops.Gather, exact=False, watcher=_Matrices)
def keep_weights_quantised(matrices: _Matrices, value: Value) -> Value | None:
    match value:
        case Value(ops.Gather(0), [table, indices]) if table.rank == 2:
            source, views = ops.behind_views(table)
            if found := matrices.find(source, tuple(views)):
                return apply(ops.BlockRows(*found[:2]), indices, *found[2])
        case Value(ops.BatchMatmul(), [x, weight]):
            shared = weight.operands[0] if isinstance(weight.op, ops.Broadcast) else weight
            source, views = ops.behind_views(shared)
            views += [ops.Reshape(weight.shape[-2:]), ops.Transpose((1, 0))]
            is_one = shared.shape[-2:] == weight.shape[-2:] and product(shared.shape[:-2]) == 1
            if is_one and (found := matrices.find(source, tuple(views))):
                return multiplied(x, ops.BlockDense(*found[:2]), found[2])
    return None


def _in_blocks(source: Value, views: tuple[ops.View, ...]) -> Found | None:
    """The blocks are read off the numbers, so it does not matter how the file spreads them."""
    if not (source.op == ops.Dequantise() and source.dtype == FLOAT32):
        return None
    parts = [ops.through_views(x, views) for x in source.operands]
    if parts[0].dtype.itemsize > 1 or parts[0].type.size == 0 or not ops.are_fixed(parts):
        return None
    codes, zeros, scales = interpret(Graph((), tuple(parts)), [])
    block, low = _block_size(zeros, scales), int(codes.min())
    if block < SMALLEST_BLOCK or not np.isfinite(scales[:, ::block]).all():
        return None
    bits = next(bits for bits in (2, 4, 8) if int(codes.max()) - low < 2**bits)
    from_zero = ops.cast(ops.compute("sub", ops.cast(parts[0], INT32), low), UINT8)
    per_block = scales[:, ::block].copy(), zeros[:, ::block].astype(FLOAT32) - low
    return bits, block, (ops.deferred(from_zero), *map(ops.constant, per_block))


def _block_size(*numbers: Array) -> int:
    """The longest runs in which each row keeps its numbers."""
    changes = np.logical_or.reduce([(x[:, 1:] != x[:, :-1]).any(0) for x in numbers])
    return int(np.gcd.reduce(np.flatnonzero(changes) + 1)) or numbers[0].shape[1]


def with_tied_tables(graph: Graph) -> Graph:
    """An embedding that has the numbers of a product reads those of the product."""
    products = [x.results[0] for x in graph.all_nodes() if isinstance(x.op, ops.BlockDense)]

    def tie(rows: Value) -> Value | None:
        indices, *table = rows.operands
        for each in products:
            assert isinstance(each.op, ops.BlockDense)
            matrix, op = each.operands[1:], ops.BlockRows(each.op.bits, each.op.block)
            if op == rows.op and all(map(are_equal, table, matrix)):
                return None if table[0] is matrix[0] else apply(op, indices, *matrix)
        return None

    return rewrite(graph, [Rule("tie", (ops.BlockRows,), tie)]) if products else graph


def are_equal(a: Value, b: Value) -> bool:
    return a.type == b.type and (a.op == b.op or np.array_equal(ops.contents(a), ops.contents(b)))
