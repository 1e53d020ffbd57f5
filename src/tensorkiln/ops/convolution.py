"""Convolutions as products over windows. The register tile reads the windows in place.

Data is channels-last, [batch, *space, channels]. Weights are [*taps, inputs, groups, outputs], with
the inputs and outputs of one group.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorkiln.graph import Value
from tensorkiln.ops.contractions import batch_matmul, dense
from tensorkiln.ops.movement import broadcast, move_axis, reshape, slice_axis, transpose
from tensorkiln.ops.pointwise import compute
from tensorkiln.ops.reductions import reduce
from tensorkiln.ops.values import constant
from tensorkiln.ops.windows import pad, window
from tensorkiln.symbolic import Dim, ceil_div, product


@dataclass(frozen=True)
class Sliding:
    """How a filter moves along one axis."""

    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0


def convolution(x: Value, weight: Value, axes: Sequence[Sliding]) -> Value:
    *taps, inputs, groups, outputs = weight.shape
    windows = _windows(x, taps, axes)
    places = windows.shape[: len(axes) + 1]
    rows, depth = product(places), product(taps) * inputs
    if groups == 1:
        result = dense(reshape(windows, (rows, depth)), reshape(weight, (depth, outputs)))
    elif inputs == outputs == 1:
        each = reshape(windows, (*places, depth, groups))
        weighted = compute("mul", each, broadcast(reshape(weight, (depth, groups)), each.shape))
        result = reduce("add", weighted, [len(places)])
    else:
        by_group = move_axis(reshape(windows, (rows, product(taps), groups, inputs)), 2, 0)
        filters = move_axis(reshape(weight, (depth, groups, outputs)), 1, 0)
        result = move_axis(batch_matmul(reshape(by_group, (groups, rows, depth)), filters), 0, 1)
    return reshape(result, (*places, groups * outputs))


def _windows(x: Value, taps: Sequence[Dim], axes: Sequence[Sliding]) -> Value:
    """[batch, *places, *taps, channels]."""
    for axis, sliding in enumerate(axes, 1):
        x = pad(x, axis, sliding.before, sliding.after, constant(0, x.dtype))
    for at, sliding in enumerate(axes):
        x = window(x, 2 * at + 1, taps[at], sliding.stride, sliding.dilation)
    return transpose(x, [0, *range(1, x.rank - 1, 2), *range(2, x.rank - 1, 2), x.rank - 1])


def transposed_convolution(x: Value, weight: Value, axes: Sequence[Sliding]) -> Value:
    """`before` and `after` are cut from the result.

    Output position i * stride + phase takes every stride-th tap from `phase` on. So one plain
    convolution with a set of channels for each phase gives them all, and multiplies no zeros in.
    """
    rank, (groups, outputs) = len(axes), weight.shape[-2:]
    strides = [sliding.stride for sliding in axes]
    sizes = [
        (size - 1) * each.stride + (taps - 1) * each.dilation + 1 - each.before - each.after
        for size, taps, each in zip(x.shape[1:], weight.shape, axes)
    ]
    filters = _by_phase(weight, axes)
    reaches = [
        Sliding(before=taps - 1, after=ceil_div(each.before + size, each.stride) - length)
        for taps, each, size, length in zip(filters.shape, axes, sizes, x.shape[1:])
    ]
    phased = convolution(x, filters, reaches)
    batch, *places, _ = phased.shape
    phased = reshape(phased, (batch, *places, groups, *strides, outputs))
    pairs = (axis for at in range(1, rank + 1) for axis in (at, at + rank + 1))
    result = transpose(phased, [0, *pairs, rank + 1, phased.rank - 1])
    result = reshape(result, (batch, *map(product, zip(places, strides)), groups * outputs))
    for axis, (each, size) in enumerate(zip(axes, sizes), 1):
        result = pad(
            result,
            axis,
            -each.before,
            size + each.before - result.shape[axis],
            constant(0, x.dtype),
        )
    return result


def _by_phase(weight: Value, axes: Sequence[Sliding]) -> Value:
    """[*taps of a phase, inputs, groups, phases * outputs], with the taps reversed."""
    zero, rank = constant(0, weight.dtype), len(axes)
    for axis, each in enumerate(axes):
        before, (taps, *after) = weight.shape[:axis], weight.shape[axis:]
        spaced = pad(
            reshape(weight, (*before, taps, 1, *after)), axis + 1, 0, each.dilation - 1, zero
        )
        count = ceil_div((taps - 1) * each.dilation + 1, each.stride)
        spaced = reshape(spaced, (*before, taps * each.dilation, *after))
        spaced = pad(spaced, axis, 0, count * each.stride - taps * each.dilation, zero)
        phases = reshape(spaced, (*before, count, each.stride, *after))
        weight = move_axis(slice_axis(phases, axis, count - 1, count, -1), axis + 1, -2)
    return reshape(weight, (*weight.shape[: rank + 2], product(weight.shape[rank + 2 :])))
