"""Finds attention on a cache, however the model spelt its scores and repeated its heads."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.graph import Value
from tensorkiln.portable.layers import either_way, softmax_in, unscaled
from tensorkiln.symbolic import Dim, Index, flatten, product, provably_equal, symbol

HIDING = -1e30
"""Added to a score, it leaves a weight of exactly zero."""


@dataclass(frozen=True, kw_only=True)
class Scores:
    """`tanh(product * scale) * cap`, or without a cap `product * scale`, and then the biases."""

    product: Value
    scale: float = 1.0
    cap: float | None = None
    biases: tuple[Value, ...] = ()

    def times(self, factor: float) -> Scores:
        biases = tuple(ops.compute("mul", each, factor) for each in self.biases)
        if self.cap is None:
            return replace(self, scale=self.scale * factor, biases=biases)
        return replace(self, cap=self.cap * factor, biases=biases)

    def plus(self, bias: Value) -> Scores:
        return replace(self, biases=(*self.biases, bias))


@dataclass(frozen=True)
class Cached:
    """The right operand of a batched product is `held`, repeated and times `factor`."""

    held: Value
    factor: float


def weights_in(left: Value) -> Value | None:
    """The softmax along the last axis that a product's left operand is, as a node of its own."""
    while isinstance(left.op, ops.Reshape) and left.shape[-1:] == left.operands[0].shape[-1:]:
        (left,) = left.operands
    match left:
        case Value(ops.Map("select"), [Value(ops.Map("not"), [test]), zero, x]):
            is_nan = test.op == ops.Map("equal") and test.operands == (x, x)
            found = weights_in(x) if is_nan and ops.literal(zero) == 0 else None
            guarded = ops.Softmax(x.rank - 1, is_guarded=True)
            return found and found.node.rebuilt(guarded, found.operands).results[0]
    found = softmax_in(left) if left.dtype == FLOAT32 else None
    return found if found and getattr(found.op, "axis", None) == left.rank - 1 else None


def scores_in(value: Value, steps: int = 12) -> Scores | None:
    """It looks back through so many steps at most."""
    if isinstance(value.op, ops.BatchMatmul):
        return Scores(product=value) if cached_in(value.operands[1], turned=True) else None
    if not steps:
        return None
    inner, factor = unscaled(value)
    if inner is not value:
        return (found := scores_in(inner, steps - 1)) and found.times(factor)
    match value:
        case Value(ops.Reshape(), [x]) if x.shape[-1:] == value.shape[-1:]:
            return scores_in(x, steps - 1)
        case Value(ops.Map("tanh"), [x]) if found := scores_in(x, steps - 1):
            return None if found.biases or found.cap else replace(found, cap=1.0)
        case Value(ops.Map("select"), [test, *sides]):
            for at, x in enumerate(sides):
                if (ops.literal(sides[1 - at]) or 0) <= HIDING and (
                    found := scores_in(x, steps - 1)
                ):
                    mask = (0.0 if each is x else each for each in sides)
                    return found.plus(ops.compute("select", test, *mask))
    found_sums = ((scores_in(x, steps - 1), bias) for x, bias in either_way(value, "add"))
    return next((found.plus(bias) for found, bias in found_sums if found), None)


def cached_in(right: Value, turned: bool) -> Cached | None:
    """Neighbouring matrices of the batch have to share a group, and all groups equally many."""
    *batch, depth, column = at = any_index(right)
    held, at, factor = source_behind(right, at)
    if not (isinstance(held.op, ops.Held) and held.op.turned == turned):
        return None
    matrices, groups = product(right.shape[:-2]), held.shape[0]
    if matrices % groups != 0 or matrices == 0:
        return None
    group = flatten(tuple(batch), right.shape[:-2]) // (matrices // groups)
    wanted, order = (group, depth, column), (0, 2, 1) if turned else (0, 1, 2)
    is_whole = tuple(held.shape[axis] for axis in order[1:]) == right.shape[-2:]
    is_same = all(provably_equal(at[axis], each) for axis, each in zip(order, wanted))
    return Cached(held, factor) if is_whole and is_same else None


def any_index(value: Value) -> Index:
    sizes = enumerate(value.shape)
    return tuple(0 if size == 1 else symbol(f"axis#{axis}", 0, size - 1) for axis, size in sizes)


def source_behind(value: Value, at: Index) -> tuple[Value, tuple[Dim, ...], float]:
    """What an element is behind views and constant factors, where it is there, and the factor."""
    factor = 1.0
    while not isinstance(value.op, ops.Held):
        if isinstance(value.op, ops.View):
            at, value = value.op.source_index(at, value.operands[0].shape), value.operands[0]
        elif (found := unscaled(value))[0] is not value:
            value, factor = found[0], factor * found[1]
        else:
            break
    return value, at, factor
