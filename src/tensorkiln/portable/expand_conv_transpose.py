"""A transposed convolution is a plain one with a set of channels for each phase of its stride.

Position i * stride + phase of the result takes every stride-th tap from `phase` on. Phases that
have fewer taps than others get a convolution of their own: a zero in place of a tap would turn an
infinity outside the window into NaN. The tail goes before the final cut, where it can still be an
epilogue.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from tensorkiln import ops
from tensorkiln.graph import (
    Graph,
    PassContext,
    Plan,
    Renaming,
    Value,
    graph_pass,
    with_replacements,
)
from tensorkiln.ops import Sliding
from tensorkiln.portable.tails import Chains, Tail, apply_tails
from tensorkiln.symbolic import Dim, ceil_div, product


@dataclass(frozen=True)
class _Phases:
    """Neighbouring phases along one axis that read the same windows."""

    count: int
    windows: Sliding
    first_tap: int = 0
    """That of the first phase. The next phase starts one tap later."""
    period: int = 1
    """How far apart the taps of one phase are."""


@graph_pass("write a transposed convolution as plain ones", optional=False)
def expand_conv_transpose(graph: Graph, _: PassContext) -> Graph:
    return with_replacements(graph, _plan)


def _plan(graph: Graph) -> Plan:
    chains = Chains(graph)
    found = (node.results[0] for node in graph.nodes if isinstance(node.op, ops.ConvTranspose))
    return {tail.end: partial(_expanded, tail) for tail in map(chains.tail, found)}


def _expanded(tail: Tail, new: Renaming) -> Value:
    assert isinstance(tail.product.op, ops.ConvTranspose)
    axes, (x, weight) = tail.product.op.axes, (new[each] for each in tail.product.operands)
    result = apply_tails([tail], _interleaved(_by_phase(x, weight, axes, ()), len(axes)))
    for axis, each in enumerate(axes, 1):
        result = ops.slice_axis(result, axis, each.before, each.count)
    return ops.reshape(result, tail.end.shape)


def _phases(axis: Sliding) -> list[_Phases]:
    shared, length = math.gcd(axis.stride, axis.dilation), _length(axis)
    period, spacing = axis.stride // shared, axis.dilation // shared
    first_taps = {tap * axis.dilation % axis.stride: tap for tap in range(period)}
    found: list[_Phases] = []
    for first in map(first_taps.get, range(axis.stride)):
        taps: Dim = 0 if first is None else ceil_div(axis.taps - first, period)
        before = (first or 0) * axis.dilation // axis.stride + (taps - 1) * spacing
        windows = Sliding(taps, length, dilation=spacing, before=before)
        if found and found[-1].windows == windows and axis.dilation == 1:
            found[-1] = replace(found[-1], count=found[-1].count + 1)
        else:
            found.append(_Phases(1, windows, first or 0, period))
    return found


def _length(axis: Sliding) -> Dim:
    return ceil_div(axis.before + axis.count, axis.stride)


def _by_phase(x: Value, weight: Value, axes: Sequence[Sliding], chosen: Sequence[_Phases]) -> Value:
    """[batch, *places, groups, *phases, outputs], given the phases along the first few axes."""
    if len(chosen) < len(axes):
        parts = [_by_phase(x, weight, axes, (*chosen, each)) for each in _phases(axes[len(chosen)])]
        return ops.concat(parts, x.rank + len(chosen))
    (groups, outputs), counts = weight.shape[-2:], [each.count for each in chosen]
    shape = (x.shape[0], *map(_length, axes), groups, *counts, outputs)
    if any(each.windows.taps == 0 for each in chosen):
        return ops.full(shape, 0, x.dtype)
    filters = ops.deferred(_filters(weight, chosen))
    return ops.reshape(ops.conv(x, filters, [each.windows for each in chosen]), shape)


def _filters(weight: Value, chosen: Sequence[_Phases]) -> Value:
    """[*taps of a phase, inputs, groups, phases * outputs], with the taps reversed."""
    zero = ops.constant(0, weight.dtype)
    for axis, each in enumerate(chosen):
        before, (taps, *after) = weight.shape[:axis], weight.shape[axis:]
        kept, first = each.windows.taps, each.first_tap
        periods = ops.pad(weight, axis, -first, kept * each.period + first - taps, zero)
        periods = ops.reshape(periods, (*before, kept, each.period, *after))
        own = ops.slice_axis(periods, axis + 1, 0, each.count)
        weight = ops.move_axis(ops.slice_axis(own, axis, kept - 1, kept, -1), axis + 1, -2)
    last = len(chosen) + 2
    return ops.reshape(weight, (*weight.shape[:last], product(weight.shape[last:])))


def _interleaved(phased: Value, rank: int) -> Value:
    (batch, *places), (groups, *strides, outputs) = (
        phased.shape[: rank + 1],
        phased.shape[rank + 1 :],
    )
    pairs = (axis for at in range(1, rank + 1) for axis in (at, at + rank + 1))
    result = ops.transpose(phased, [0, *pairs, rank + 1, phased.rank - 1])
    return ops.reshape(result, (batch, *map(product, zip(places, strides)), groups * outputs))
