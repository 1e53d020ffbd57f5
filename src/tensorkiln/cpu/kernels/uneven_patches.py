"""The patches that Winograd's method must not be trusted with, and their plain convolution.

The method mixes all inputs of a patch, so each output's error follows the patch's largest output.
That is harmless while the outputs are of one order of magnitude. Where one is far smaller, as
beside a huge "no data" value or at the edge of a mask, or where any is not finite, it is not.
"""

import math
from collections.abc import Callable
from functools import partial, reduce

from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal, index_value
from tensorkiln.codegen.loop.expressions import fold, operate
from tensorkiln.codegen.sweep import VectorStep, sweep
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.tile import Panel, multiply_tile
from tensorkiln.cpu.ops.winograd import WinogradConv
from tensorkiln.graph import Value
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Dim, Index, flatten, round_up, unflatten

_WIDEST_RATIO = 32.0
"""Between the largest and the smallest pixel of a patch, each summed over a panel's channels."""


def is_uneven(
    context: KernelContext, result: Value, corner: Index, outputs: Matrix, vectors: Dim
) -> Expr:
    """Pixels beyond the result's edge can be the largest, but not the smallest: none reads them."""
    assert isinstance(result.op, WinogradConv)
    k, lanes, patch = context.k, context.lanes(FLOAT32), result.op.patch
    least, most, total = (k.variable(Literal(FLOAT32, 1, x)) for x in (math.inf, 0, 0))
    with k.loop(math.prod(patch), "o") as pixel:
        sizes = k.variable(Literal(FLOAT32, lanes, 0))
        with k.loop(vectors, "c") as vector:
            some = k.load(outputs.pointer, outputs.offset(pixel, vector * lanes), lanes)
            k.assign(sizes, sizes + operate("abs", some))
        size = k.let(fold("add", sizes))
        places = zip(corner[1:], unflatten(pixel, patch), result.shape[1:])
        within = (operate("less", index_value(a + b), index_value(end)) for a, b, end in places)
        with k.when(reduce(partial(operate, "and"), within)):
            k.assign(least, operate("lesser_of", size, least))
        k.assign(most, operate("greater_of", size, most))
        k.assign(total, total + size)
    is_close = operate("less_equal", most, least * _WIDEST_RATIO)
    return operate("not", operate("and", is_close, operate("less", total, math.inf)))


def convolve_patch(
    context: KernelContext,
    result: Value,
    read: Callable[[Index, VectorStep], Expr],
    panel: Dim,
    outputs: Matrix,
) -> None:
    """For one panel of the filters. `read` gives a vector of channels at a place in the patch."""
    assert isinstance(result.op, WinogradConv)
    k, op, lanes, filters = context.k, result.op, context.lanes(FLOAT32), result.operands[2]
    taps, span = (concrete(each.taps for each in axes) for axes in (op.axes, op.patches))
    _, depth, width = concrete(filters.shape)
    inputs = depth // math.prod(taps)
    pitch = round_up(inputs, lanes)
    data = Matrix(k.scratch("patch", FLOAT32, math.prod(span) * pitch), 0, pitch)
    with k.loop(math.prod(span), "p") as place:
        for step in sweep(k, inputs, lanes):
            k.store(
                data.pointer, data.offset(place, step.first), read(unflatten(place, span), step)
            )
    with k.loop(math.prod(op.patch[:-1]), "line") as line:

        def element(row: Dim, depth: Dim) -> Expr:
            pixel, tap = (*unflatten(line, op.patch[:-1]), row), unflatten(depth // inputs, taps)
            place = tuple(at * each.stride + step for at, each, step in zip(pixel, op.axes, tap))
            return k.load(data.pointer, data.offset(flatten(place, span), depth % inputs))

        weights = Matrix(context.inputs[filters], 0, width).from_(panel * depth, 0)
        right, height = Panel.stored(context, [weights], depth, run=inputs), op.patch[-1]
        multiply_tile(context, element, right, height, outputs.from_(line * height, 0))
