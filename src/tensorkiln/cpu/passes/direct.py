"""Give convolutions and pools the forms that need the least memory."""

from functools import partial

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import INT8, INT16, INT32, INT64, is_integer, limits
from tensorkiln.cpu.ops.direct import DirectConv, DirectPool, PairedDepthwise, PatchConv
from tensorkiln.graph import Rule, Value, apply, rule
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import product
from tensorkiln.targets import Target


def direct_rules(target: Target) -> list[Rule]:
    on_bytes = Rule("convolve_bytes", (ops.IntegerConv,), partial(_on_bytes, target))
    return [*[on_bytes] * target.has_dsp, convolve_directly, pool_directly, reduce_image_as_pool]


@rule(ops.Conv, ops.IntegerConv)
def convolve_directly(value: Value) -> Value:
    assert isinstance(value.op, ops.Windowed)
    x, (weight, weight_zero) = value.operands[0], _in_bytes(value.operands[1])
    filters = ops.reshape(weight, (product(weight.shape[:-3]), *weight.shape[-3:]))
    op = DirectConv(value.op.axes, getattr(value.op, "zero", 0), weight_zero)
    return apply(op, x, ops.deferred(ops.transpose(filters, [2, 3, 0, 1])))


@rule(ops.Pool)
def pool_directly(value: Value) -> Value | None:
    assert isinstance(value.op, ops.Pool)
    if isinstance(value.op, DirectPool):
        return None
    return apply(DirectPool(value.op.axes, value.op.combine), *value.operands)


@rule(ops.Reduce)
def reduce_image_as_pool(value: Value) -> Value | None:
    """A pool can end a chain. Sums of floats would lose accuracy."""
    assert isinstance(value.op, ops.Reduce)
    (rows,), combine = value.operands, value.op.combine
    wide, zero = ops.unreshaped(rows), None
    if wide.op == ops.Map("sub") and combine == "add":
        wide, zero = ops.unreshaped(wide.operands[0]), ops.literal(wide.operands[1])
        if zero is None:
            return None
    image = ops.unreshaped(wide.operands[0]) if isinstance(wide.op, ops.Cast) else wide
    is_exact = is_integer(value.dtype) and np.can_cast(image.dtype, value.dtype)
    if not (is_exact and combine in ("add", "max") and image.rank == 4 and image.type.is_static):
        return None
    images, height, width, channels = concrete(image.shape)
    if (rows.shape, value.op.axis) != (
        (images, height * width, channels),
        1,
    ) or not image.type.size:
        return None
    everything = DirectPool((ops.Sliding(height, 1), ops.Sliding(width, 1)), combine)
    total = ops.reshape(apply(everything, ops.cast(image, value.dtype)), value.shape)
    excess = np.array(int(zero or 0) * height * width).astype(value.dtype)
    return ops.compute("sub", total, excess.item()) if zero else total


def _in_bytes(weight: Value) -> tuple[Value, int]:
    """Wider integers whose range fits a byte, such as uint8 less its zero point."""
    if weight.dtype not in (INT16, INT32, INT64) or not (ops.is_known(weight) and weight.type.size):
        return weight, 0
    numbers, (low, high) = ops.contents(weight), limits(INT8)
    least, most = int(numbers.min()), int(numbers.max())
    zero = 0 if low <= least and most <= high else int(low) - least
    fits = most + zero <= high and abs(zero) < 2**15
    return (
        (ops.constant((numbers.astype(INT32) + zero).astype(INT8)), zero) if fits else (weight, 0)
    )


def _on_bytes(target: Target, value: Value) -> Value | None:
    assert isinstance(value.op, ops.IntegerConv)
    x, weight = value.operands
    is_plain = x.dtype == weight.dtype == INT8 and ops.is_known(weight) and x.type.is_static
    if not (is_plain and x.type.size and weight.type.size and value.type.size):
        return None
    filters = ops.contents(weight)
    *_, inputs, groups, outputs = filters.shape
    if inputs == outputs == 1 and groups % 4 == 0:
        op = PairedDepthwise(value.op.axes, value.op.zero)
        return apply(op, x, ops.constant(filters.reshape(-1, groups)))
    if groups > 1:
        return None
    rows, step = filters.reshape(-1, outputs).T, target.integer_vector_bytes or 4
    padded = np.pad(rows, [(0, outputs % 2), (0, -rows.shape[1] % step)])
    packed = padded.reshape(len(padded) // 2, 2, -1, step).swapaxes(1, 2)
    sums = apply(PatchConv(value.op.axes, value.op.zero, outputs), x, ops.constant(packed.copy()))
    excess = ops.constant(-value.op.zero * rows.sum(1, INT32))
    return ops.compute("add", sums, ops.broadcast(excess, sums.shape))
