"""Where elements end up: along the ops after a product, and within the rows of a tensor."""

from tensorkiln import ops
from tensorkiln.graph import Value, unvisited
from tensorkiln.symbolic import Dim, Index, Shape, flatten, product, unflatten


def moved(at: Index, axis: int, position: Dim) -> Index:
    return (*at[:axis], position, *at[axis + 1 :])


def places_after(anchor: Value, result: Value, start: Index) -> dict[Value, Index]:
    """Where an element of the anchor ends up in each value that follows from it."""
    places = {anchor: start}
    for node in unvisited([result], {anchor.node}):
        value = node.results[0]
        if source := next((operand for operand in node.operands if operand in places), None):
            at = places[source]
            if isinstance(node.op, ops.Transpose):
                at = tuple(at[axis] for axis in node.op.order)
            elif isinstance(node.op, ops.Reshape):
                at = ops.Reshape(source.shape).source_index(at, value.shape)
            places[value] = at
    return places


def row_width(value: Value, rows: Dim) -> Dim:
    axis = _row_axis(value.shape, rows)
    return value.type.size // rows if axis is None else product(value.shape[axis:])


def _row_axis(shape: Shape, rows: Dim) -> int | None:
    """The first axis inside a row, if rows end between two axes."""
    return next((axis for axis in range(len(shape) + 1) if product(shape[:axis]) == rows), None)


def index_in_row(value: Value, rows: Dim, number: Dim, column: Dim) -> Index:
    """The index of a column in one of the `rows` rows into which the value splits."""
    if (axis := _row_axis(value.shape, rows)) is None:
        return unflatten(number * row_width(value, rows) + column, value.shape)
    return unflatten(number, value.shape[:axis]) + unflatten(column, value.shape[axis:])


def column_in_row(value: Value, rows: Dim, at: Index) -> Dim:
    if (axis := _row_axis(value.shape, rows)) is None:
        return flatten(at, value.shape) % row_width(value, rows)
    return flatten(at[axis:], value.shape[axis:])


def keeps_order(value: Value) -> bool:
    if isinstance(value.op, ops.Broadcast):
        return value.operands[0].type.size == 1
    if isinstance(value.op, ops.Iota):
        return value.type.size == value.shape[value.op.axis]
    return not value.operands or isinstance(
        value.op, ops.Map | ops.Cast | ops.Reshape | ops.Reinterpret
    )
