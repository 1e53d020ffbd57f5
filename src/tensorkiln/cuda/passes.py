"""The passes that bring a graph into the form that a GPU's kernels take."""

from collections.abc import Callable
from functools import cache

from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.base.dtypes import FLOAT32, INT32, DType
from tensorkiln.codegen.words import Words, common_zero, dequantised
from tensorkiln.cuda.ops import PIECE_BYTES, CoreConv, CoreDense
from tensorkiln.graph import (
    Graph,
    GraphPass,
    Pass,
    PassContext,
    Rule,
    Value,
    apply,
    graph_pass,
    rewrite,
    rule,
)
from tensorkiln.portable.spell_narrow_casts import spell_narrow_cast
from tensorkiln.symbolic import Dim, product, round_up

HALVES = {"float16": narrow.FLOAT16, "bfloat16": narrow.BFLOAT16}


def pack_weights(precision: str) -> GraphPass:
    def run(graph: Graph, _: PassContext) -> Graph:
        packer = _Packer(HALVES.get(precision))
        rules = (
            Rule("pack_dense", (ops.Dense,), packer.dense),
            Rule("pack_conv", (ops.Conv,), packer.conv),
            Rule("pack_block_dense", (ops.BlockDense,), packer.block_dense),
            Rule("pack_block_rows", (ops.BlockRows,), _block_rows),
        )
        return rewrite(graph, rules)

    return Pass("pack_weights", run, "lay weights out as the kernels read them", optional=False)


class _Packer:
    """An operand that several products share is prepared once."""

    def __init__(self, half: DType | None) -> None:
        self._half, self._weights, self._narrowed = half, cache(_by_columns), cache(_narrowed)

    def dense(self, value: Value) -> Value | None:
        left, right = value.operands
        if value.dtype != FLOAT32 or right.type.size == 0:
            return None
        half = self._half_for(left.shape[1])
        return apply(CoreDense(half), self._narrowed(left, half), self._weights(right, 1, half))

    def block_dense(self, value: Value) -> Value:
        left = value.operands[0]
        half = self._half_for(left.shape[1])
        weights = _narrowed(_from_words(value, lambda x: x), half)
        return apply(CoreDense(half, unpacks=True), self._narrowed(left, half), weights)

    def conv(self, value: Value) -> Value | None:
        """A group with one input channel has no product to speak of."""
        assert isinstance(value.op, ops.Conv)
        x, weight = value.operands
        *_, inputs, groups, _ = weight.shape
        if value.dtype != FLOAT32 or weight.type.size == 0 or (inputs == 1 and groups != 1):
            return None
        half = self._half_for(inputs)
        return apply(
            CoreConv(value.op.axes, half), self._narrowed(x, half), self._weights(weight, 2, half)
        )

    def _half_for(self, run: Dim) -> DType | None:
        """Data that does not come in whole pieces stays float32, which spares a copy of it."""
        return self._half if run % (PIECE_BYTES // 2) == 0 else None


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
    padding = round_up(depth, PIECE_BYTES // rows.dtype.itemsize) - depth
    if padding != 0:
        rows = ops.pad(rows, column_axes, 0, padding, ops.constant(0, rows.dtype))
    return ops.deferred(rows)


def _narrowed(x: Value, half: DType | None) -> Value:
    if half is None:
        return x
    source, views = ops.behind_views(x)
    if isinstance(source.op, ops.Cast) and source.operands[0].dtype == half:
        return ops.through_views(source.operands[0], views)
    return ops.cast(ops.compute(f"to_{half}", x), narrow.storage(half))


@graph_pass("write casts of narrow types as arithmetic on bits", optional=False)
def spell_narrow_casts(graph: Graph, _: PassContext) -> Graph:
    return rewrite(graph, [convert_half_floats, spell_narrow_cast])


@rule(ops.Cast)
def convert_half_floats(value: Value) -> Value | None:
    """A GPU has instructions for these."""
    (x,), to = value.operands, value.dtype
    if x.dtype == narrow.FLOAT16:
        code = ops.cast(ops.bitcast(x, narrow.storage(x.dtype)), INT32)
        return ops.cast(ops.compute("from_float16", code), to)
    if to in HALVES.values() and not narrow.is_narrow(x.dtype):
        code = ops.compute(f"to_{to}", ops.cast(x, FLOAT32))
        return ops.bitcast(ops.cast(code, narrow.storage(to)), to)
    return None
