"""Computes only the last position of whatever no cache needs."""

from tensorkiln import ops
from tensorkiln.errors import UnsupportedError
from tensorkiln.graph import Graph, Value, apply, unvisited
from tensorkiln.symbolic import Dim, product

Wanted = tuple[Value, int]
"""The last slice of a value along an axis."""


def last_position(graph: Graph, count: Dim) -> Value:
    """Of the graph's output, as a vector."""
    (logits,) = graph.outputs
    if not (
        logits.rank > 1
        and product(logits.shape[:-1]) in (1, count)
        and isinstance(logits.shape[-1], int)
    ):
        raise UnsupportedError(f"the logits should be [1, length, vocabulary], not {logits.type}.")
    rows = ops.reshape(logits, (product(logits.shape[:-1]), logits.shape[-1]))
    appended = [x.results[0] for x in graph.nodes if isinstance(x.op, ops.Append)]
    needed = set(unvisited([*appended, *graph.bindings]))
    order = [x.results[0] for x in unvisited([rows], needed)]
    axes: dict[Value, int] = {rows: 0} if rows.shape[0] != 1 else {}
    plans = {}
    for value in reversed(order):
        if value in axes and (plan := _operand_axes(value, axes[value])) is not None:
            plans[value] = plan
            axes |= {
                x: axis
                for x, axis in zip(value.operands, plan)
                if axis is not None and x not in axes
            }
    last: dict[Wanted, Value] = {}

    def sliced(value: Value, axis: int | None) -> Value:
        if axis is None:
            return value
        return last.get((value, axis)) or ops.slice_axis(value, axis, value.shape[axis] - 1, 1)

    for value in (value for value in order if value in plans):
        shape, op = value.type.with_axis(axes[value], 1).shape, value.op
        op = type(op)(shape) if isinstance(op, ops.Reshape | ops.Broadcast) else op
        last[value, axes[value]] = new = apply(op, *map(sliced, value.operands, plans[value]))
        new.node.origin = value.node.origin
    return ops.reshape(sliced(rows, axes.get(rows)), logits.shape[-1:])


def _operand_axes(value: Value, axis: int) -> list[int | None] | None:
    """Where each operand has the value's axis, if the op treats its positions apart."""
    match value:
        case Value(ops.Map() | ops.Cast(), operands):
            return [axis] * len(operands)
        case Value(ops.Reduce(axis=other) | ops.Slice(axis=other)) if other != axis:
            return [axis]
        case Value(ops.Broadcast(), [x]):
            own = axis - value.rank + x.rank
            if own < 0 or x.shape[own] == 1:
                return [None]
            return [own] if x.shape[own] == value.shape[axis] else None
        case Value(ops.Reshape(), [x]):
            wanted = product(value.shape[:axis]), value.shape[axis]
            found = (at for at in range(x.rank) if (product(x.shape[:at]), x.shape[at]) == wanted)
            return None if (own_axis := next(found, None)) is None else [own_axis]
        case Value(ops.BlockDense()) if axis == 0:
            return [0, None, None, None]
        case Value(ops.BatchMatmul(), [_, right]) if axis == value.rank - 2:
            return [axis, None] if ops.are_fixed([right]) else None
    return None
