"""Elements that each take a loop of their own: reductions, searches and samples."""

import functools
from contextlib import ExitStack
from operator import mul
from typing import TYPE_CHECKING

from tensorkiln import ops
from tensorkiln.base.dtypes import INT64, UINT64
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.loop import Expr, Literal, index_value
from tensorkiln.codegen.loop.expressions import cast, fma, operate
from tensorkiln.codegen.places import moved
from tensorkiln.codegen.sweep import Span, chunks
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, Index, product, typical

if TYPE_CHECKING:
    from tensorkiln.codegen.reader import Reader

LONGEST_SUM = 4096
"""Longer sums are taken in two levels, which keeps their rounding error small."""
_SHORT = 7


def is_short(size: Dim) -> bool:
    """Whether code may be written out for each of so many elements."""
    return size in range(1, _SHORT + 1)


def reduce(reader: "Reader", op: ops.Reduce, x: Value, at: Index, span: Span | None) -> Expr:
    k, size = reader.k, x.shape[op.axis]
    start = Literal(x.dtype, span.lanes if span else 1, identity_of(op.combine, x.dtype))
    total = k.variable(start, "total")
    if span and is_short(size) and product(x.shape[op.axis + 1 :]) == 1:
        for each in range(typical(size)):
            element = reader.read(x, moved(at, op.axis, each), span)
            k.assign(total, operate(op.combine, element, total))
        return total
    with chunks(k, size, LONGEST_SUM // 8) as (first, length):
        part = k.variable(start, "part")
        with k.loop(length) as step:
            element = reader.read(
                x, moved(at, op.axis, k.index("at", first + step, size - 1)), span
            )
            k.assign(part, operate(op.combine, element, part))
        k.assign(total, operate(op.combine, part, total))
    return total


def search(reader: "Reader", op: ops.ArgReduce, x: Value, at: Index) -> Expr:
    k = reader.k
    best = k.variable(reader.read(x, moved(at, op.axis, 0)), "best")
    found = k.variable(index_value(0), "found")
    with k.loop(x.shape[op.axis]) as position:
        element = reader.read(x, moved(at, op.axis, position))
        with k.when(beats(op.extreme, element, best)):
            k.assign(best, element)
            k.assign(found, index_value(position))
    return found


def beats(extreme: str, x: Expr, best: Expr) -> Expr:
    """NaN beats every number."""
    no_better = operate("less_equal", *((x, best) if extreme == "max" else (best, x)))
    return operate("and", operate("not", no_better), operate("equal", best, best))


def sample(reader: "Reader", value: Value, combine: str, at: Index, span: Span | None) -> Expr:
    """The lanes are channels of one place."""
    k, (data, _, *taps), place = reader.k, value.operands, at[:-1]
    start = Literal(value.dtype, span.lanes if span else 1, identity_of(combine, value.dtype))
    total, weights = k.variable(start, "total"), []
    pixel = [reader.position(value, 1, place, data.shape[0])]
    with ExitStack() as nested:
        for positions, factors, size in zip(taps[::2], taps[1::2], data.shape[1:]):
            count = positions.shape[0]
            tap = nested.enter_context(k.loop(count, "tap", unrolled=count == 2))
            found = k.let(cast(reader.read(positions, (tap, *place)), INT64))
            unsigned = (cast(each, UINT64) for each in (found, index_value(size)))
            nested.enter_context(k.when(operate("less", *unsigned)))
            pixel.append(k.index("found", found, size - 1))
            weights.append(reader.read(factors, (tap, *place)))
        weight = k.let(functools.reduce(mul, weights))
        seen = reader.read(data, (*pixel, at[-1]), span)
        if combine == "add":
            k.assign(total, fma(seen, weight, total))
        else:
            term = operate("select", operate("equal", weight, 0), 0, seen * weight)
            k.assign(total, operate(combine, term, total))
    return total
