"""Takes a finished tile through whatever was fused after the product, to the output."""

from collections.abc import Iterator
from dataclasses import dataclass

from tensorkiln import ops
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Builder, Expr
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import Span, VectorStep, part_length, sweep
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.tile import Rows
from tensorkiln.graph import Input, Value, unvisited
from tensorkiln.symbolic import Dim, Index, flatten, unflatten
from tensorkiln.symbolic import product as size_of


@dataclass(frozen=True)
class Columns:
    """A run along the last axis: `width` of them, or fewer at its end."""

    start: Dim
    length: Dim
    width: int
    is_unrolled: bool = True

    @staticmethod
    def of_panel(k: Builder, size: Dim, number: Dim, width: int) -> "Columns":
        return Columns(number * width, part_length(k, size, number * width, width), width)


def finish_tile(
    context: KernelContext, product: Value, sums: Matrix, batch: Index, rows: Rows, columns: Columns
) -> None:
    """The rows count through the product's axes between the `batch` and the last."""
    k, shape = context.k, product.shape[len(batch) : -1]
    for step, reader in _steps(context, product, context.result, columns):
        with k.loop(rows.height, "r") as offset:
            row = batch + unflatten(k.index("row", rows.start + offset, size_of(shape) - 1), shape)
            at, element = _finished(
                reader, product, context.result, sums.from_(offset, -columns.start), row, step
            )
            context.write(flatten(at, context.result.shape), element, step.span)


def finish_row(
    context: KernelContext, product: Value, sums: Matrix, row: Index, columns: Columns
) -> None:
    finish_rows(context, product, sums, [row], columns)


def finish_rows(
    context: KernelContext, product: Value, sums: Matrix, rows: list[Index], columns: Columns
) -> None:
    for step, reader in _steps(context, product, context.result, columns):
        for number, row in enumerate(rows):
            own = sums.from_(number, -columns.start)
            at, element = _finished(reader, product, context.result, own, row, step)
            context.write(flatten(at, context.result.shape), element, step.span)


def through_epilogue(
    context: KernelContext,
    product: Value,
    result: Value,
    sums: Matrix,
    row: Index,
    columns: Columns,
) -> Iterator[tuple[VectorStep, Index, Expr]]:
    """Pieces of `result`, given that the first of the `sums` is `product[*row, columns.start]`."""
    for step, reader in _steps(context, product, result, columns):
        yield step, *_finished(reader, product, result, sums.from_(0, -columns.start), row, step)


def _steps(
    context: KernelContext, product: Value, result: Value, columns: Columns
) -> Iterator[tuple[VectorStep, Reader]]:
    """Each reader holds the numbers for its columns, such as biases, which serve all rows."""
    lanes = context.lanes(result.dtype)
    lanes = lanes if lanes == context.lanes(product.dtype) else 1
    is_unrolled = columns.is_unrolled and columns.length == columns.width
    unroll = max(columns.width // lanes, 1) if is_unrolled else 1
    spread = (
        x.operands[0]
        for x in unvisited([result], {product.node})
        if isinstance(x.op, ops.Broadcast)
    )
    vectors = [x for x in spread if isinstance(x.op, Input) and x.shape == product.shape[-1:]]
    for step in sweep(context.k, product.shape[-1], lanes, columns.start, columns.length, unroll):
        reader = Reader(context)
        for vector in (each for each in vectors if context.lanes(each.dtype) == lanes):
            reader.read(vector, (step.column,), step.span)
        yield step, reader


def _finished(
    reader: Reader, product: Value, result: Value, sums: Matrix, row: Index, step: VectorStep
) -> tuple[Index, Expr]:
    def total(span: Span | None) -> Expr:
        return reader.load(sums.pointer, sums.offset(0, step.column), span)

    return reader.read_after(product, result, (*row, step.column), total, step.span)
