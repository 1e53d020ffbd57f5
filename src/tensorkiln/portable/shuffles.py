"""Take a shuffle of the channels into the weights of the convolution that reads it.

A shuffle passes through what treats each channel alone, until it meets a convolution that mixes
them. Where the groups of that each take evenly spaced runs of the unshuffled channels, the runs
become the taps along one more axis.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tensorkiln import ops
from tensorkiln.graph import Sharing, Value, apply, rule, rule_pass
from tensorkiln.portable.fold_constants import fold_constant
from tensorkiln.portable.tails import along_channels
from tensorkiln.symbolic import substitute, symbol, symbols_in


@dataclass(frozen=True)
class _Shuffle:
    source: Value
    order: NDArray[np.int64]
    """For each channel, the source's."""

    def undone(self, by_channel: Value, axis: int) -> Value:
        return ops.gather(by_channel, [ops.constant(np.argsort(self.order))], axis)

    def of(self, x: Value) -> Value:
        """For a tensor of any size with as many channels."""
        rows = self.order[1].item()
        split = ops.reshape(x, (*x.shape[:-1], len(self.order) // rows, rows))
        return ops.reshape(ops.move_axis(split, -1, -2), x.shape)


def _shuffle_in(x: Value) -> _Shuffle | None:
    """Views that only transpose the channels, taken as a matrix, whatever way they go about it."""
    source, channels = ops.behind_views(x)[0], x.shape[-1] if x.rank > 2 else 0
    if source.type != x.type or source is x or not isinstance(channels, int) or channels < 4:
        return None
    at = tuple(
        symbol(f"axis{axis}", 0, size - 1) if size != 1 else 0 for axis, size in enumerate(x.shape)
    )
    found, view = at, x
    while view is not source:
        assert isinstance(view.op, ops.View)
        found, view = view.op.source_index(found, view.operands[0].shape), view.operands[0]
    if found[:-1] != at[:-1] or symbols_in(found[-1]) != (channel := symbols_in(at[-1])):
        return None
    order = np.array([substitute(found[-1], dict.fromkeys(channel, n)) for n in range(channels)])
    is_regular = order[1] > 1 and channels % order[1] == 0
    if is_regular and (order == np.arange(channels).reshape(-1, order[1]).T.ravel()).all():
        return _Shuffle(source, order)
    return None


@rule(ops.Map, watcher=Sharing)
def shuffle_after_map(sharing: Sharing, value: Value) -> Value | None:
    x, *others = value.operands
    vectors = [each for each in map(along_channels, others) if each and ops.is_known(each)]
    if len(vectors) < len(others) or x in sharing.shared or not (shuffle := _shuffle_in(x)):
        return None
    moved = (
        ops.broadcast(each if each.type.size == 1 else shuffle.undone(each, 0), x.shape)
        for each in vectors
    )
    return shuffle.of(apply(value.op, shuffle.source, *moved))


@rule(ops.Conv, exact=False)
def absorb_shuffle(value: Value) -> Value | None:
    assert isinstance(value.op, ops.Conv)
    (x, weight), axes = value.operands, value.op.axes
    if not (ops.is_known(weight) and (shuffle := _shuffle_in(x))):
        return None
    (*taps, inputs, groups, outputs), runs = (
        weight.shape,
        len(shuffle.order) // int(shuffle.order[1]),
    )
    if inputs == outputs == 1:
        return shuffle.of(ops.conv(shuffle.source, shuffle.undone(weight, len(axes) + 1), axes))
    if groups == 1:
        return ops.conv(shuffle.source, shuffle.undone(weight, len(axes)), axes)
    if inputs % runs != 0:
        return None
    data = ops.reshape(shuffle.source, (*x.shape[:-1], runs, x.shape[-1] // runs))
    filters = ops.move_axis(
        ops.reshape(weight, (*taps, inputs // runs, runs, groups, outputs)), -3, -4
    )
    return ops.reshape(ops.conv(data, filters, (*axes, ops.Sliding(runs, 1))), value.shape)


absorb_shuffles = rule_pass(
    "absorb_shuffles",
    "take shuffles of channels into the weights",
    [shuffle_after_map, absorb_shuffle, fold_constant],
    exact=False,
)
