"""Finding the positions of elements by their values."""

from dataclasses import dataclass

import numpy as np

from tensorkiln.base.dtypes import BOOL, INT32, INT64, UINT64, Array, is_float, limits
from tensorkiln.errors import require
from tensorkiln.graph import Op, TensorType, Value
from tensorkiln.ops.movement import concrete
from tensorkiln.ops.pointwise import cast, compute
from tensorkiln.symbolic import Dim


@dataclass(frozen=True)
class Compact(Op):
    """The positions of the true elements in a list, of which there are `count`."""

    count: Dim

    def infer(self, flags: TensorType) -> TensorType:
        require(flags.dtype == BOOL and flags.rank == 1, f"{flags} is not a list of truth values")
        return TensorType(INT64, (self.count,))

    def evaluate(self, flags: Array) -> Array:
        return np.flatnonzero(flags).astype(INT64)


@dataclass(frozen=True)
class Sort(Op):
    """For integers [lists, keys, length], where each list's `count` least keys lie, least first.

    Keys are in dictionary order, and equal ones stay in theirs.
    """

    count: Dim

    def infer(self, ranks: TensorType) -> TensorType:
        assert ranks.dtype in (INT32, INT64)
        return TensorType(INT64, (ranks.shape[0], self.count))

    def evaluate(self, ranks: Array) -> Array:
        positions = np.broadcast_to(np.arange(ranks.shape[1]), ranks.shape[:2])
        order = np.asarray(np.lexsort([positions, *np.moveaxis(ranks, 2, 0)[::-1]]), INT64)
        return order[:, : concrete([self.count])[0]]


@dataclass(frozen=True)
class Suppress(Op):
    """Goes through the candidates by rank, and keeps each box that overlaps no kept one too much.

    The operands are the flags of the candidates and their ranks, as [images, classes, boxes], the
    largest intersection over union that is allowed, and four edges as [images, boxes]: the low
    ends along two axes and then the high ones. Up to `most` boxes are listed, and then come -1s.
    """

    most: Dim

    def infer(self, flags: TensorType, *_: TensorType) -> TensorType:
        return TensorType(INT32, (*flags.shape[:2], self.most))

    def evaluate(self, flags: Array, ranks: Array, allowed: Array, *edges: Array) -> Array:
        kept = np.full((*flags.shape[:2], *concrete([self.most])), -1, INT32)
        for image, kind in np.ndindex(flags.shape[:2]):
            left = np.argsort(ranks[image, kind], kind="stable")
            left, boxes = left[flags[image, kind, left]], np.stack([x[image] for x in edges], 1)
            for slot in range(kept.shape[2]):
                if left.size:
                    kept[image, kind, slot], left = left[0], left[1:]
                    left = left[~(_overlaps(boxes[left], boxes[kept[image, kind, slot]]) > allowed)]
        return kept


def _overlaps(boxes: Array, one: Array) -> Array:
    def area(low: Array, high: Array) -> Array:
        return np.asarray(np.maximum(high - low, 0).prod(-1))

    shared = area(np.maximum(boxes[:, :2], one[:2]), np.minimum(boxes[:, 2:], one[2:]))
    union = area(boxes[:, :2], boxes[:, 2:]) + area(one[:2], one[2:]) - shared
    return np.where(shared > 0, shared / union, 0)


def ranks(x: Value, descending: bool = False) -> Value:
    """Integers that are in the same order. Both zeros are equal, and NaN is above every number."""
    if is_float(x.dtype):
        bits = compute("to_bits", compute("abs", x))
        signed = compute("select", compute("less", x, 0), compute("neg", bits), bits)
        x = compute("select", compute("equal", x, x), signed, limits(bits.dtype)[1])
    elif x.dtype == UINT64:
        x = compute("bit_xor", cast(x, INT64), limits(INT64)[0])
    x = cast(x, np.promote_types(x.dtype, INT32))
    return compute("bit_xor", x, -1) if descending else x
