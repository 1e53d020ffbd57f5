"""Products of float32 in the form that tensor cores take.

The weights have one row for each column of the result, and zeros fill each row up to whole pieces.
If `half` is set, both operands hold the bits of that type.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from tensorkiln.base.dtypes import FLOAT32, Array, DType
from tensorkiln.base.scalars import SCALARS
from tensorkiln.graph import Op, TensorType
from tensorkiln.ops import Conv, Softmax, Windowed
from tensorkiln.ops.movement import concrete

PIECE_BYTES = 16
"""What a thread copies with one instruction."""
MOST_FEATURES = 128
"""Of a head of attention, whose sums have to fit in registers."""
T = TypeVar("T")


@dataclass(frozen=True)
class CoreDense(Op):
    """[M, K] x [N, K]."""

    half: DType | None
    unpacks: bool = False
    """Whether the weights are computed as they are read. They are not padded then."""

    @property
    def name(self) -> str:
        return "dense"

    def infer(self, left: TensorType, weights: TensorType) -> TensorType:
        return TensorType(FLOAT32, (left.shape[0], weights.shape[0]))

    def evaluate(self, left: Array, weights: Array) -> Array:
        return _real(left, self.half) @ _real(weights, self.half)[:, : left.shape[1]].T


@dataclass(frozen=True)
class CoreConv(Windowed):
    """The weights are [groups, outputs, taps * inputs]."""

    half: DType | None

    @property
    def name(self) -> str:
        return "conv"

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        return TensorType(FLOAT32, self.shape(x, weights.shape[0] * weights.shape[1]))

    def evaluate(self, x: Array, weights: Array) -> Array:
        (groups, outputs, _), taps = weights.shape, concrete(each.taps for each in self.axes)
        inputs = x.shape[-1] // groups
        filters = _real(weights, self.half)[..., : math.prod(taps) * inputs].transpose(2, 0, 1)
        return Conv(self.axes).evaluate(
            _real(x, self.half), filters.reshape(*taps, inputs, groups, outputs)
        )


@dataclass(frozen=True)
class Scoring:
    """Pointwise steps, each a function with the places of its operands.

    Place 0 is the product, a positive one an earlier step, and a negative one another tensor.
    """

    steps: tuple[tuple[str, tuple[int, ...]], ...]

    def of(self, product: T, others: list[T], compute: Callable[..., T]) -> T:
        known = [product]
        for function, places in self.steps:
            known.append(compute(function, *(known[x] if x >= 0 else others[~x] for x in places)))
        return known[-1]


@dataclass(frozen=True)
class CoreAttention(Op):
    """Queries, keys and values, each [..., positions, features], and what `scoring` reads."""

    scale: float
    scoring: Scoring
    is_guarded: bool
    half: DType | None = None

    @property
    def name(self) -> str:
        return "attention"

    def infer(self, *operands: TensorType) -> TensorType:
        queries, _, values, *_ = operands
        return TensorType(FLOAT32, (*queries.shape[:-1], values.shape[-1]))

    def evaluate(self, *operands: Array) -> Array:
        queries, keys, values = (_real(x, self.half) for x in operands[:3])
        scores = self.scoring.of(
            queries @ keys.swapaxes(-1, -2) * self.scale,
            list(operands[3:]),
            lambda function, *given: SCALARS[function].evaluate(*given),
        )
        return Softmax(-1, self.is_guarded).evaluate(scores) @ values


def _real(operand: Array, half: DType | None) -> Array:
    return operand if half is None else operand.view(half).astype(FLOAT32)
