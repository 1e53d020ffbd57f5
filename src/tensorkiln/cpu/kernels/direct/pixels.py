"""The way through an image that all direct kernels take, and how far behind they write."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from tensorkiln import ops
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Builder
from tensorkiln.cpu.ops.direct import DIRECT
from tensorkiln.graph import Value
from tensorkiln.ops import Sliding
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Condition, Dim, Index, ceil_div, flatten, maximum, minimum
from tensorkiln.targets import Target

_SIMPLE = (*DIRECT, ops.Map, ops.Cast, ops.Broadcast, ops.Reshape, ops.Insert)


def as_seen_by(values: Sequence[Value], target: Target) -> Target:
    """A microcontroller's vectors serve direct kernels and pointwise work, on narrow integers."""
    is_narrow = all(x.dtype.kind in "iub" and x.dtype.itemsize <= 4 for x in values)
    is_simple = all(isinstance(x.op, _SIMPLE) for x in values if x.operands)
    return target.for_integers if is_narrow and is_simple else target


@contextmanager
def each_pixel(context: KernelContext, image: Value) -> Iterator[Index]:
    with ExitStack() as loops:
        sizes = image.shape[len(context.line) : -1]
        yield (*context.line, *(loops.enter_context(context.k.loop(size, "p")) for size in sizes))


class Window:
    """Loops over the taps of one pixel's window that do not read padding."""

    def __init__(self, k: Builder, axes: Sequence[Sliding], x: Value, pixel: Index) -> None:
        self._k, self._image, self._taps = k, pixel[0], tuple(each.taps for each in axes)
        self._axes = list(zip(axes, pixel[1:], x.shape[1:]))
        self._ranges = [self._taps_inside(*each) for each in self._axes]

    def _taps_inside(self, each: Sliding, at: Dim, size: Dim) -> tuple[Dim, Dim]:
        """The first, and how many."""
        start = each.position(at, 0)
        first = self._k.index("first", ceil_div(maximum(-start, 0), each.dilation), each.taps)
        end = minimum(ceil_div(size - start, each.dilation), each.taps)
        return first, self._k.index("taps", maximum(end - first, 0), each.taps)

    @contextmanager
    def each_tap(self) -> Iterator[tuple[Index, Dim]]:
        """The pixel that it reads, and its number."""
        k, place, taps = self._k, [self._image], []
        with ExitStack() as loops:
            for (each, at, size), (first, count) in zip(self._axes, self._ranges):
                taps.append(first + loops.enter_context(k.loop(count, "t")))
                place.append(k.index("at", each.position(at, taps[-1]), size - 1))
            yield tuple(place), flatten(tuple(taps), self._taps)


@contextmanager
def when_inside(k: Builder, position: Dim, size: Dim, reach: Dim = 1) -> Iterator[Dim]:
    """If so many places from `position` on are no padding. Gives it with those bounds."""
    with k.when(Condition.at_most(0, position)), k.when(Condition.at_most(position + reach, size)):
        yield k.index("at", position, maximum(size - reach, 0))


def when_outside(k: Builder, position: Dim, size: Dim, reach: Dim = 1) -> Iterator[None]:
    """Otherwise. Yields once for each end at which that can happen."""
    with k.when(Condition.at_most(position, -1)):
        yield
    with (
        k.when(Condition.at_most(size + 1, position + reach)),
        k.when(Condition.at_most(0, position)),
    ):
        yield


def stored(context: KernelContext, value: Value) -> Value:
    """Only reshapes and casts come between, and they leave each element at its position."""
    while value not in context.inputs:
        (value,) = value.operands
    return value


def note_lead(context: KernelContext, product: Value, together: int = 1) -> None:
    """For a kernel that works on so many pixels at a time."""
    source = stored(context, product.operands[0])
    if not context.line and _is_written_in_order(context, source):
        early = (together - 1) * concrete(product.shape[-1:])[0] * context.result.dtype.itemsize
        position = context.body.inputs.index(source)
        context.leads[position] = _lead(product, source, context.result) + early


def _is_written_in_order(context: KernelContext, source: Value) -> bool:
    body, value = context.body, source
    while (
        (users := body.users[value]) and len(users) == 1 and not isinstance(value.op, ops.Windowed)
    ):
        assert users[0]
        value = users[0].results[0]
    moves = any(isinstance(node.op, ops.Transpose | ops.Insert) for node in body.nodes)
    return (
        isinstance(value.op, ops.Windowed) and not (moves or body.symbols) and source.type.size != 0
    )


def _lead(product: Value, source: Value, result: Value) -> int:
    """The most by which the end of a pixel's output lies past the first input still to be read."""
    assert isinstance(product.op, ops.Windowed)
    images, *sizes, channels = concrete(product.operands[0].shape)
    first = np.arange(images)
    for each, size in zip(product.op.axes, sizes):
        count, before = concrete((each.count, each.before))
        first = np.add.outer(
            first * size, np.clip(np.arange(count) * each.stride - before, 0, size)
        )
    needed = np.minimum.accumulate(first.ravel()[::-1])[::-1] * channels * source.dtype.itemsize
    written = np.arange(1, first.size + 1) * concrete(product.shape[-1:])[0] * result.dtype.itemsize
    return int((written - needed).max())
