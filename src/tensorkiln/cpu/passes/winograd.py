"""Use Winograd's method for the convolutions that a cost model says it speeds up.

It saves multiplications, but adds transforms and makes the weights larger. Where an image is small,
those are read once for few uses, and memory sets the pace.

It is for trained filters only, since it does not keep exact sums exact. What depends on the data is
left to the kernel, which checks each patch.
"""

import itertools
import math
from dataclasses import replace

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.codegen.panels import pack
from tensorkiln.cpu.ops.winograd import WinogradConv, on_all_axes, patch_lengths
from tensorkiln.graph import (
    GraphPass,
    Value,
    apply,
    rule,
    rule_pass,
)
from tensorkiln.ops.movement import concrete
from tensorkiln.portable.filters import has_holes, sums_exactly
from tensorkiln.symbolic import ceil_div, typical
from tensorkiln.targets import Target

# Costs are counted in vector multiply-adds.
_TRANSFORM = 9
"""For a vector at one point of a patch, on the way in or out."""
_WEIGHT = 22
"""For a vector of weights that comes from memory."""
_WORTHWHILE = 0.85
_MOST_POINTS = 64


def winograd(target: Target, gain: float) -> GraphPass:
    """`gain` says how many times as fast as in float32 the target convolves otherwise."""

    @rule(ops.Conv, exact=False)
    def multiply_at_points(value: Value) -> Value | None:
        patch = _best_patch(value, target.lanes(FLOAT32), gain) if _is_eligible(value) else None
        return _transformed(value, patch, target) if patch and _is_trained(value) else None

    summary = "convolve with fewer multiplications"
    return rule_pass("winograd", summary, [multiply_at_points], exact=False)


def _is_eligible(value: Value) -> bool:
    assert isinstance(value.op, ops.Conv)
    weight = value.operands[1]
    is_plain = weight.type.is_static and weight.dtype == FLOAT32 and weight.shape[-2] == 1
    is_compact = all(each.dilation == 1 for each in value.op.axes)
    has_channels = weight.shape[-1] != 1  # One alone is too often small by chance for the check.
    return is_plain and is_compact and has_channels and ops.is_known(ops.deferred(weight))


def _is_trained(value: Value) -> bool:
    weight = ops.contents(ops.deferred(value.operands[1]))
    filters = weight.reshape(-1, weight.shape[-1])
    return not (sums_exactly(filters) or has_holes(filters, math.prod(weight.shape[:-3])))


def _best_patch(value: Value, lanes: int, gain: float) -> tuple[int, ...] | None:
    assert isinstance(value.op, ops.Conv)
    *taps, inputs, _, outputs = concrete(value.operands[1].shape)
    strides = [each.stride for each in value.op.axes]
    batch, counts = typical(value.shape[0], 1), [typical(size) for size in value.shape[1:-1]]
    reads, writes = ceil_div(inputs, lanes), ceil_div(outputs, lanes)

    def multiplying(rows: int, points: int) -> int:
        return points * inputs * writes * max(rows, _WEIGHT)

    def cost(patch: tuple[int, ...]) -> float:
        rows = batch * math.prod(ceil_div(count, length) for count, length in zip(counts, patch))
        points = math.prod((n - 1) * step + each for n, step, each in zip(patch, strides, taps))
        transforming = rows * points * (reads + writes) * _TRANSFORM
        return multiplying(rows, points) + transforming if points <= _MOST_POINTS else math.inf

    best = min(itertools.product(*map(patch_lengths, taps, strides)), key=cost, default=None)
    direct = multiplying(batch * math.prod(counts), math.prod(taps))
    return best if best and cost(best) < _WORTHWHILE * direct / gain else None


def _transformed(value: Value, patch: tuple[int, ...], target: Target) -> Value:
    assert isinstance(value.op, ops.Conv)
    (x, weight), axes = value.operands, value.op.axes
    *taps, inputs, _, outputs = concrete(weight.shape)
    op = WinogradConv(tuple(replace(each, before=0) for each in axes), patch, outputs)
    for axis, (each, patches) in enumerate(zip(axes, op.patches), 1):
        after = patches.extent - each.before - x.shape[axis]
        x = ops.pad(x, axis, each.before, after, ops.constant(0, x.dtype))
    matrix = ops.constant(on_all_axes([each.filter for each in op.transforms]), FLOAT32)
    at_points = ops.dense(matrix, ops.reshape(weight, (math.prod(taps), inputs * outputs)))
    width = target.panel_width(FLOAT32, outputs)
    forms = (
        ops.reshape(each, (each.type.size // outputs, outputs)) for each in (at_points, weight)
    )
    return apply(op, x, *(ops.deferred(pack(each, width)) for each in forms))
