"""Takes a finished tile through whatever was fused after the product, to the output."""

from tensorkiln import ops
from tensorkiln.graph import Value
from tensorkiln.kernels.group import Group
from tensorkiln.kernels.matrix import Matrix
from tensorkiln.kernels.reader import Reader, Source
from tensorkiln.kernels.sweep import part_length, sweep, write
from tensorkiln.kernels.tile import Rows
from tensorkiln.loop import Pointer
from tensorkiln.symbolic import Dim, Index, flatten


def finish_tile(
    group: Group, product: Value, sums: Matrix, batch: Index, rows: Rows, edge: Dim, width: int
) -> None:
    """The first of the `sums` is the product's element [*batch, rows.start, edge]."""
    k, (height, columns) = group.k, product.shape[-2:]
    length = part_length(k, columns, edge, width)
    lanes = min(group.lanes(product.dtype), group.lanes(group.result.dtype))
    unroll = width // lanes if length == width else 1
    with k.loop(rows.height, "r") as offset:
        row = k.index("row", rows.start + offset, height - 1)
        for step in sweep(k, columns, lanes, edge, length, unroll):
            reader = Reader(group)
            places = _places(group, product, (*batch, row, step.column))
            reader.sources = {value: _at(reader, value, at) for value, at in places.items()}
            reader.sources[product] = _from(
                reader, sums.pointer, sums.offset(offset, step.column - edge)
            )
            at = places[group.result]
            element = reader.read(group.result, at, step.span)
            write(k, group.output, flatten(at, group.result.shape), element, step.span)


def _places(group: Group, product: Value, start: Index) -> dict[Value, Index]:
    """Where an element of the product ends up in each value that follows from it."""
    places = {product: start}
    for node in group.body.nodes:
        value = node.results[0]
        if source := next((operand for operand in node.operands if operand in places), None):
            at = places[source]
            if isinstance(node.op, ops.Transpose):
                at = tuple(at[axis] for axis in node.op.order)
            elif isinstance(node.op, ops.Reshape):
                at = ops.Reshape(source.shape).source_index(at, value.shape)
            places[value] = at
    return places


def _at(reader: Reader, value: Value, place: Index) -> Source:
    return lambda _, span: reader.compute(value, place, span)


def _from(reader: Reader, sums: Pointer, offset: Dim) -> Source:
    return lambda _, span: reader.load(sums, offset, span)
