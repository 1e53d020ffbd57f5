"""Keep activations channels-last from one convolution or pool to the next.

Frontends put a transpose on each side of such an op. This moves the one behind it onwards, through
whatever can work in any order of axes, until it cancels the next or reaches the model's edge. The
one before the first op moves back towards the input.
"""

from dataclasses import replace
from itertools import accumulate, pairwise
from operator import mul

from tensorkiln import ops
from tensorkiln.graph import Graph, Node, Rule, RuleLog, SharingRewriter, Value, apply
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


def layout(graph: Graph, log: RuleLog | None = None) -> Graph:
    return _Sinker(log).run(graph)


class _Sinker(SharingRewriter):
    def __init__(self, log: RuleLog | None) -> None:
        sinking = (
            Rule("transpose_after_op", (*_POINTWISE, *_ALONG_AN_AXIS), self._after_op),
            Rule("transpose_after_reshape", (Reshape,), self._after_reshape),
            Rule("transpose_before_op", (ops.Windowed,), self._before_ops),
            Rule("transpose_before_broadcast", (Transpose,), _before_broadcast),
        )
        tidying = (drop_unchanged, merge_transposes, merge_reshapes)
        super().__init__([*tidying, *sinking, fold_constant], log)
        self._channels_last: set[Value] = set()

    def note(self, old: Node, results: tuple[Value, ...]) -> None:
        super().note(old, results)
        value = results[0]
        passes_on = isinstance(value.op, (*_POINTWISE, *_ALONG_AN_AXIS, Reshape))
        follows = passes_on and not self._channels_last.isdisjoint(value.operands)
        if follows or isinstance(value.op, ops.Windowed):
            self._channels_last.add(value)

    def _order(self, value: Value) -> tuple[int, ...] | None:
        """How the value was transposed away from channels-last, if it was."""
        match value:
            case Value(Transpose(order), [x]) if x in self._channels_last:
                return order
        return None

    def _after_op(self, value: Value) -> Value | None:
        op, count = value.op, 1 if isinstance(value.op, ops.Gather) else len(value.operands)
        data, indices = value.operands[:count], value.operands[count:]
        order = next(filter(None, map(self._order, data)), None)
        if not order or not self._channels_last.isdisjoint(data):
            return None
        if [each.rank for each in indices] not in ([], [1]):
            return None
        if isinstance(op, _ALONG_AN_AXIS):
            op = replace(op, axis=order[op.axis])
        back = sorted(range(len(order)), key=order.__getitem__)
        return ops.transpose(apply(op, *(ops.transpose(x, back) for x in data), *indices), order)

    def _before_ops(self, value: Value) -> Value | None:
        match value:
            case Value(op, [Value(Transpose(order), [x]) as data, *others]):
                if self._can_lift(x) and (data not in self.shared or isinstance(x.op, ops.Pad)):
                    return apply(op, self._lifted(x, order, _FARTHEST), *others)
        return None

    def _can_lift(self, x: Value) -> bool:
        """Padding costs nothing to repeat for each user."""
        is_free = isinstance(x.op, ops.Pad) or (
            isinstance(x.op, _POINTWISE) and x not in self.shared
        )
        return is_free and x not in self._channels_last

    def _lifted(self, x: Value, order: tuple[int, ...], reach: int) -> Value:
        if not (reach and self._can_lift(x)):
            return ops.transpose(x, order)
        op = replace(x.op, axis=order.index(x.op.axis)) if isinstance(x.op, ops.Pad) else x.op
        reach = reach if x not in self.shared or isinstance(x.operands[0].op, ops.Pad) else 1
        lifted = {each: self._lifted(each, order, reach - 1) for each in dict.fromkeys(x.operands)}
        return apply(op, *(lifted[each] for each in x.operands))

    def _after_reshape(self, value: Value) -> Value | None:
        """Possible if the axes that it merges lie side by side before the transpose too."""
        (x,) = value.operands
        if not (order := self._order(x)) or x.type.size == 0:
            return None
        stored = sorted(
            (axis for axis in range(x.rank) if x.shape[axis] != 1), key=order.__getitem__
        )
        groups = []
        for sources, targets in _groups(x.shape, value.shape):
            places = [stored.index(axis) for axis in sources if axis in stored]
            if any(b != a + 1 for a, b in pairwise(places)):
                return None
            groups.append((places[:1], targets))
        axes = [axis for _, targets in sorted(groups) for axis in targets]
        reshaped = ops.reshape(x.operands[0], (value.shape[axis] for axis in axes))
        return ops.transpose(reshaped, map(axes.index, range(value.rank)))


def _before_broadcast(value: Value) -> Value | None:
    match value:
        case Value(Transpose(order), [Value(Broadcast(), [x])]):
            padded = ops.reshape(x, (1,) * (value.rank - x.rank) + x.shape)
            return ops.broadcast(ops.transpose(padded, order), value.shape)
    return None


def _groups(source: Shape, target: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    a, b = (
        {size: count for count, size in enumerate(accumulate(shape, mul, initial=1))}
        for shape in (source, target)
    )
    cuts = [(0, 0), *((a[size], b[size]) for size in a if size in b), (len(source), len(target))]
    return [(list(range(i, k)), list(range(j, m))) for (i, j), (k, m) in pairwise(cuts)]
