"""Windows that slide over channels-last data, [batch, *space, channels], and pooling."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from tensorkiln.base import scalars
from tensorkiln.base.dtypes import Array
from tensorkiln.graph import Op, TensorType, Value, apply
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Dim, Shape, Symbol, substitute, symbols_in


@dataclass(frozen=True)
class Sliding:
    """Tap j of window i reads position i * stride + j * dilation - before, or else padding."""

    taps: Dim
    count: Dim
    stride: int = 1
    dilation: int = 1
    before: Dim = 0

    def position(self, window: Dim, tap: Dim) -> Dim:
        return window * self.stride + tap * self.dilation - self.before

    @property
    def reach(self) -> Dim:
        return (self.taps - 1) * self.dilation + 1

    @property
    def extent(self) -> Dim:
        """How many positions all windows span, padding included."""
        return (self.count - 1) * self.stride + self.reach

    @property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_in(self.taps, self.count, self.before)

    def substitute(self, values: Mapping[Symbol, Dim]) -> Sliding:
        taps, count, before = (substitute(x, values) for x in (self.taps, self.count, self.before))
        return replace(self, taps=taps, count=count, before=before)

    def __repr__(self) -> str:
        steps = f"stride {self.stride} dilation {self.dilation}"
        return f"<{self.count} of {self.taps} taps, {steps} before {self.before}>"


@dataclass(frozen=True)
class Windowed(Op):
    axes: tuple[Sliding, ...]

    def shape(self, x: TensorType, channels: Dim) -> Shape:
        assert x.rank == len(self.axes) + 2
        return (x.shape[0], *(each.count for each in self.axes), channels)


@dataclass(frozen=True)
class Pool(Windowed):
    """`combine` is `add` or `max`. Padding takes no part."""

    combine: str

    def infer(self, x: TensorType) -> TensorType:
        scalars.check_reduction(self.combine, x.dtype)
        return x.with_shape(self.shape(x, x.shape[-1]))

    def evaluate(self, x: Array) -> Array:
        seen = (x for _, x in taps_of(x, self.axes, scalars.identity_of(self.combine, x.dtype)))
        return reduce(scalars.SCALARS[self.combine].evaluate, seen)


def taps_of(
    x: Array, axes: Sequence[Sliding], fill: float = 0
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each tap, with what it reads in every window."""
    pads = [concrete((each.before, each.extent)) for each in axes]
    padded = np.pad(x, [(0, 0), *((a, max(b, 0)) for a, b in pads), (0, 0)], constant_values=fill)
    for tap in np.ndindex(concrete(each.taps for each in axes)):
        starts = (slice(at * each.dilation, None, each.stride) for at, each in zip(tap, axes))
        ends = map(slice, concrete(each.count for each in axes))
        yield tap, padded[:, *starts][:, *ends]


def pool(combine: str, x: Value, axes: Sequence[Sliding]) -> Value:
    return apply(Pool(tuple(axes), combine), x)
