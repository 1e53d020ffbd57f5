"""Keep activations channels-last from one convolution or pool to the next.

Frontends put a transpose on each side of such an op. This moves the one behind it onwards, through
whatever can work in any order of axes, until it cancels the next or reaches the model's edge. The
one before the first op moves back towards the input.
"""

from dataclasses import replace
from itertools import accumulate, pairwise
from operator import mul

from tensorkiln import ops
from tensorkiln.graph import (
    Node,
    Sharing,
    Value,
    apply,
    rule,
    rule_pass,
)
from tensorkiln.ops import Broadcast, Reshape, Transpose
from tensorkiln.portable.fold_constants import fold_constant
from tensorkiln.portable.rules.views import drop_unchanged, merge_reshapes, merge_transposes
from tensorkiln.symbolic import Shape

_FARTHEST = 8
_POINTWISE = (ops.Map, ops.Cast)
_ALONG_AN_AXIS = (
    ops.Slice,
    ops.Stretch,
    ops.Pad,
    ops.Extend,
    ops.Concat,
    ops.Reduce,
    ops.ArgReduce,
    ops.Cumulate,
    ops.Gather,
)


class _Layouts(Sharing):
    def __init__(self) -> None:
        super().__init__()
        self.channels_last: set[Value] = set()

    def note(self, old: Node, results: tuple[Value, ...]) -> None:
        super().note(old, results)
        value = results[0]
        passes_on = isinstance(value.op, (*_POINTWISE, *_ALONG_AN_AXIS, Reshape))
        follows = passes_on and not self.channels_last.isdisjoint(value.operands)
        if follows or isinstance(value.op, ops.Windowed):
            self.channels_last.add(value)

    def order(self, value: Value) -> tuple[int, ...] | None:
        """How the value was transposed away from channels-last, if it was."""
        match value:
            case Value(Transpose(order), [x]) if x in self.channels_last:
                return order
        return None

    def can_lift(self, x: Value) -> bool:
        """Padding costs nothing to repeat for each user."""
        is_free = isinstance(x.op, ops.Pad) or (
            isinstance(x.op, _POINTWISE) and x not in self.shared
        )
        return is_free and x not in self.channels_last


@rule(*_POINTWISE, *_ALONG_AN_AXIS, exact=False, watcher=_Layouts)
def transpose_after_op(layouts: _Layouts, value: Value) -> Value | None:
    op, count = value.op, 1 if isinstance(value.op, ops.Gather) else len(value.operands)
    data, indices = value.operands[:count], value.operands[count:]
    order = next(filter(None, map(layouts.order, data)), None)
    if not order or not layouts.channels_last.isdisjoint(data):
        return None
    if [each.rank for each in indices] not in ([], [1]):
        return None
    if isinstance(op, _ALONG_AN_AXIS):
        op = replace(op, axis=order[op.axis])
    back = sorted(range(len(order)), key=order.__getitem__)
    return ops.transpose(apply(op, *(ops.transpose(x, back) for x in data), *indices), order)


@rule(Reshape, watcher=_Layouts)
def transpose_after_reshape(layouts: _Layouts, value: Value) -> Value | None:
    """Possible if the axes that it merges lie side by side before the transpose too."""
    (x,) = value.operands
    if not (order := layouts.order(x)) or x.type.size == 0:
        return None
    stored = sorted((axis for axis in range(x.rank) if x.shape[axis] != 1), key=order.__getitem__)
    groups = []
    for sources, targets in _groups(x.shape, value.shape):
        places = [stored.index(axis) for axis in sources if axis in stored]
        if any(b != a + 1 for a, b in pairwise(places)):
            return None
        groups.append((places[:1], targets))
    axes = [axis for _, targets in sorted(groups) for axis in targets]
    reshaped = ops.reshape(x.operands[0], (value.shape[axis] for axis in axes))
    return ops.transpose(reshaped, map(axes.index, range(value.rank)))


@rule(ops.Windowed, watcher=_Layouts)
def transpose_before_op(layouts: _Layouts, value: Value) -> Value | None:
    match value:
        case Value(op, [Value(Transpose(order), [x]) as data, *others]):
            if layouts.can_lift(x) and (data not in layouts.shared or isinstance(x.op, ops.Pad)):
                return apply(op, _lifted(layouts, x, order, _FARTHEST), *others)
    return None


@rule(Transpose)
def transpose_before_broadcast(value: Value) -> Value | None:
    match value:
        case Value(Transpose(order), [Value(Broadcast(), [x])]):
            padded = ops.reshape(x, (1,) * (value.rank - x.rank) + x.shape)
            return ops.broadcast(ops.transpose(padded, order), value.shape)
    return None


layout = rule_pass(
    "layout",
    "keep channels last between convolutions",
    [
        drop_unchanged,
        merge_transposes,
        merge_reshapes,
        transpose_after_op,
        transpose_after_reshape,
        transpose_before_op,
        transpose_before_broadcast,
        fold_constant,
    ],
    exact=False,
)


def _lifted(layouts: _Layouts, x: Value, order: tuple[int, ...], reach: int) -> Value:
    """`x` transposed, with the transpose moved up through at most `reach` ops."""
    if not (reach and layouts.can_lift(x)):
        return ops.transpose(x, order)
    op = replace(x.op, axis=order.index(x.op.axis)) if isinstance(x.op, ops.Pad) else x.op
    reach = reach if x not in layouts.shared or isinstance(x.operands[0].op, ops.Pad) else 1
    lifted = {each: _lifted(layouts, each, order, reach - 1) for each in dict.fromkeys(x.operands)}
    return apply(op, *(lifted[each] for each in x.operands))


def _groups(source: Shape, target: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    a, b = (
        {size: count for count, size in enumerate(accumulate(shape, mul, initial=1))}
        for shape in (source, target)
    )
    cuts = [(0, 0), *((a[size], b[size]) for size in a if size in b), (len(source), len(target))]
    return [(list(range(i, k)), list(range(j, m))) for (i, j), (k, m) in pairwise(cuts)]
