"""Gives products their operands in the layout and the type in which tensor cores take them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.base.dtypes import FLOAT32, DType
from tensorkiln.codegen.words import Words, common_zero, dequantised
from tensorkiln.cuda.ops import PIECE_BYTES, CoreAttention, CoreConv, CoreDense
from tensorkiln.graph import (
    Graph,
    GraphPass,
    Pass,
    PassContext,
    Rule,
    Value,
    apply,
    rewrite,
)
from tensorkiln.portable.round_once import lowered, round_once
from tensorkiln.symbolic import product, provably_le, round_up

_FEW_INPUTS = 4


def pack_weights(precision: str) -> GraphPass:
    def run(graph: Graph, _: PassContext) -> Graph:
        half = narrow.HALVES.get(precision)
        graph, packer = round_once(graph, half, _rounded_operands) if half else graph, _Packer(half)
        rules = (
            Rule("pack_dense", (ops.Dense,), packer.dense),
            Rule("pack_conv", (ops.Conv,), packer.conv),
            Rule("pack_attention", (CoreAttention,), packer.attention),
            Rule("pack_block_dense", (ops.BlockDense,), packer.block_dense),
            Rule("pack_block_rows", (ops.BlockRows,), _block_rows),
        )
        return rewrite(graph, rules)

    return Pass("pack_weights", run, "lay weights out as the kernels read them", optional=False)


def _rounded_operands(value: Value) -> tuple[Value, ...]:
    """The data that a product takes as half floats.

    What does not come in whole pieces stays float32, and so does a cache. That spares a copy.
    """
    piece = PIECE_BYTES // 2
    match value:
        case Value(ops.Dense() | ops.BlockDense(), [left, *_]) if left.shape[1] % piece == 0:
            return (left,) if left.dtype == FLOAT32 else ()
        case Value(ops.Conv(), [x, weight]) if x.dtype == FLOAT32:
            *_, inputs, groups, _ = weight.shape
            return (x,) if groups == 1 or inputs % piece == 0 else ()
        case Value(CoreAttention(half=None), operands):
            views = (view for x in operands[:3] for view in ops.behind_views(x)[1])
            return () if any(isinstance(view, ops.Held) for view in views) else tuple(operands[:3])
    return ()


class _Packer:
    """An operand that several products share is prepared once."""

    def __init__(self, half: DType | None) -> None:
        self._half, self._weights, self._narrowed = half, cache(_by_columns), cache(_narrowed)

    def dense(self, value: Value) -> Value | None:
        left, right = value.operands
        if value.dtype != FLOAT32 or right.type.size == 0:
            return None
        half = self._half_for(value)
        return apply(CoreDense(half), self._narrowed(left, half), self._weights(right, 1, half))

    def block_dense(self, value: Value) -> Value:
        half = self._half_for(value)
        weights = _narrowed(_from_words(value, lambda x: x), half)
        left = self._narrowed(value.operands[0], half)
        return apply(CoreDense(half, unpacks=True), left, weights)

    def conv(self, value: Value) -> Value | None:
        """A group with few input channels has no product to speak of.

        Without groups, zeros fill the channels up to whole pieces, as for the three of a photo.
        """
        assert isinstance(value.op, ops.Conv)
        (x, weight), half = value.operands, self._half_for(value)
        *_, inputs, groups, _ = weight.shape
        is_narrow = groups != 1 and provably_le(inputs, _FEW_INPUTS)
        if value.dtype != FLOAT32 or weight.type.size == 0 or is_narrow:
            return None
        if groups == 1:
            x, weight = _in_whole_pieces(x, -1, half), _in_whole_pieces(weight, -3, half)
        return apply(
            CoreConv(value.op.axes, half), self._narrowed(x, half), self._weights(weight, 2, half)
        )

    def attention(self, value: Value) -> Value | None:
        assert isinstance(value.op, CoreAttention)
        if not (half := self._half_for(value)):
            return None
        matrices = (self._narrowed(x, half) for x in value.operands[:3])
        return apply(replace(value.op, half=half), *matrices, *value.operands[3:])

    def _half_for(self, value: Value) -> DType | None:
        return self._half if _rounded_operands(value) else None


def _block_rows(value: Value) -> Value:
    return _from_words(value, lambda x: ops.gather(x, value.operands[:1]))


def _from_words(user: Value, pick: Callable[[Value], Value]) -> Value:
    """Rows of a quantised matrix, as pointwise work on words that a kernel does as it reads."""
    assert isinstance(user.op, ops.Blocked)
    (_, codes, scales, zeros), words = user.operands, Words(user.op.bits)
    whole, steps = words.unpacked(pick(ops.deferred(words.packed(codes)))), pick(scales)
    zero = common_zero(ops.contents(zeros))
    shifts = pick(zeros) if zero is None else ops.full(steps.shape, zero, FLOAT32)
    exact = ops.slice_axis(whole, whole.rank - 1, 0, codes.shape[1])
    return dequantised(exact, steps, shifts, user.op.block)


def _by_columns(weight: Value, column_axes: int, half: DType | None) -> Value:
    """The last `column_axes` axes come first, and all the others are one."""
    depth, columns = product(weight.shape[:-column_axes]), weight.shape[-column_axes:]
    rows = _narrowed(ops.move_axis(ops.reshape(weight, (depth, *columns)), 0, -1), half)
    return ops.deferred(_in_whole_pieces(rows, -1, half))


def _in_whole_pieces(x: Value, axis: int, half: DType | None) -> Value:
    padding = round_up(x.shape[axis], PIECE_BYTES // (half or FLOAT32).itemsize) - x.shape[axis]
    return ops.pad(x, x.rank + axis, 0, padding, ops.constant(0, x.dtype))


def _narrowed(x: Value, half: DType | None) -> Value:
    return x if half is None else lowered(x, half)
