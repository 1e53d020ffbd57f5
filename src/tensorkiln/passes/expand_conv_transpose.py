"""A transposed convolution is a plain one with a set of channels for each phase of its stride.

Position i * stride + phase of the result takes every stride-th tap from `phase` on, so no zeros
are multiplied in. The tail goes before the final cut, where it can still be an epilogue.
"""

from collections.abc import Sequence
from functools import partial

from tensorkiln import ops
from tensorkiln.graph import Graph, Plan, Renaming, Value, with_replacements
from tensorkiln.ops import Sliding
from tensorkiln.passes.tails import Chains, Tail, apply_tails
from tensorkiln.symbolic import ceil_div, product


def expand_conv_transpose(graph: Graph) -> Graph:
    return with_replacements(graph, _plan)


def _plan(graph: Graph) -> Plan:
    chains = Chains(graph)
    found = (node.results[0] for node in graph.nodes if isinstance(node.op, ops.ConvTranspose))
    return {tail.end: partial(_expanded, tail) for tail in map(chains.tail, found)}


def _expanded(tail: Tail, new: Renaming) -> Value:
    assert isinstance(tail.product.op, ops.ConvTranspose)
    axes, (x, weight) = tail.product.op.axes, (new[each] for each in tail.product.operands)
    filters = ops.deferred(_by_phase(weight, axes))
    windows = [
        Sliding(taps, ceil_div(each.before + each.count, each.stride), before=taps - 1)
        for taps, each in zip(filters.shape, axes)
    ]
    result = _interleaved(ops.conv(x, filters, windows), axes, weight)
    result = apply_tails([tail], result)
    for axis, each in enumerate(axes, 1):
        result = ops.slice_axis(result, axis, each.before, each.count)
    return ops.reshape(result, tail.end.shape)


def _by_phase(weight: Value, axes: Sequence[Sliding]) -> Value:
    """[*taps of a phase, inputs, groups, phases * outputs], with the taps reversed."""
    zero, rank = ops.constant(0, weight.dtype), len(axes)
    for axis, each in enumerate(axes):
        before, (taps, *after) = weight.shape[:axis], weight.shape[axis:]
        single = ops.reshape(weight, (*before, taps, 1, *after))
        spaced = ops.pad(single, axis + 1, 0, each.dilation - 1, zero)
        spaced = ops.reshape(spaced, (*before, taps * each.dilation, *after))
        count = ceil_div(each.reach, each.stride)
        spaced = ops.pad(spaced, axis, 0, count * each.stride - taps * each.dilation, zero)
        phases = ops.reshape(spaced, (*before, count, each.stride, *after))
        weight = ops.move_axis(ops.slice_axis(phases, axis, count - 1, count, -1), axis + 1, -2)
    return ops.reshape(weight, (*weight.shape[: rank + 2], product(weight.shape[rank + 2 :])))


def _interleaved(phased: Value, axes: Sequence[Sliding], weight: Value) -> Value:
    (batch, *places, _), (groups, outputs) = phased.shape, weight.shape[-2:]
    rank, strides = len(axes), [each.stride for each in axes]
    phased = ops.reshape(phased, (batch, *places, groups, *strides, outputs))
    pairs = (axis for at in range(1, rank + 1) for axis in (at, at + rank + 1))
    result = ops.transpose(phased, [0, *pairs, rank + 1, phased.rank - 1])
    return ops.reshape(result, (batch, *map(product, zip(places, strides)), groups * outputs))
