"""Turning a matrix over in registers, a square of vectors at a time."""

from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.codegen.loop import Builder, Pointer
from tensorkiln.codegen.loop.expressions import operate
from tensorkiln.graph import Value, unvisited
from tensorkiln.ops import Transpose


def is_stored_by_columns(value: Value) -> bool:
    """Whether a transpose has made the stored last axis the last but one."""
    moves = [node.op for node in unvisited([value]) if isinstance(node.op, Transpose)]
    last = moves[-1].order if moves else ()
    return value.dtype == FLOAT32 and len(last) == value.rank and last[-2] == len(last) - 1


def transpose_in_place(k: Builder, square: Pointer, lanes: int) -> None:
    """Each round interleaves the first half of the vectors with the second, like a riffle."""
    vectors = [k.let(k.load(square, row * lanes, lanes)) for row in range(lanes)]
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors, vectors[lanes // 2 :])
        vectors = [k.let(operate(half, a, b)) for a, b in pairs for half in ("zip_low", "zip_high")]
    for row, vector in enumerate(vectors):
        k.store(square, row * lanes, vector)
