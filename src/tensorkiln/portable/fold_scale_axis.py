"""Move a constant factor for each channel into the weights of the product before or after it.

On its way it crosses shifts, which it scales too, and Relu and max pools if it is positive.
Nothing moves through a value that has another user, or into weights whose sums are exact.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import INT32, is_float
from tensorkiln.graph import (
    GraphPass,
    Rule,
    Sharing,
    Value,
    apply,
    rule_pass,
)
from tensorkiln.ops import Conv, ConvTranspose, Dense, Map
from tensorkiln.ops.movement import concrete
from tensorkiln.portable.filters import sums_exactly
from tensorkiln.portable.tails import along_channels, keeps_channels

Split: TypeAlias = tuple[Value, Value]
"""A tensor, and a scalar or a vector along its last axis."""

_PRODUCTS = (Dense, Conv, ConvTranspose)
_FARTHEST = 8
_LARGEST_SCALE = 2.0**30
"""Beyond this, or its reciprocal, weights might overflow or become subnormal."""
_LARGEST_SHIFT = 2.0**12
"""Adding a huge number and taking it away again is a way to round."""


def fold_scale_axis(must_keep: Callable[[Value], bool]) -> GraphPass:
    """`must_keep` tells the products whose weights the device wants to stay as they are."""
    folder = partial(_Folder, must_keep)
    rules = (
        Rule("fold_scale_backward", (Map,), _Folder.backward, exact=False, watcher=folder),
        Rule("fold_scale_forward", _PRODUCTS, _Folder.forward, exact=False, watcher=folder),
        Rule("merge_biases", (Map,), _Folder.merge_biases, exact=False, watcher=folder),
    )
    return rule_pass("fold_scale_axis", "move scales into weights", rules, exact=False)


class _Folder(Sharing):
    def __init__(self, must_keep: Callable[[Value], bool]) -> None:
        super().__init__()
        self._must_keep = must_keep

    def backward(self, value: Value) -> Value | None:
        scaling = _scaling(value)
        return scaling and self._times(*scaling, _FARTHEST)

    def _times(self, x: Value, scale: Value, reach: int) -> Value | None:
        """`x * scale`, if that can be had without multiplying at run time."""
        if x in self.shared or not reach:
            return None
        if isinstance(x.op, _PRODUCTS):
            data, weight = x.operands
            sizes = weight.shape[-1:] if isinstance(x.op, Dense) else weight.shape[-2:]
            spread = ops.reshape(scale, sizes if scale.rank else ())
            return apply(x.op, data, _times(weight, spread)) if self._takes_scales(x) else None
        if scaling := _scaled_integer_product(x):
            return _times(scaling[0], _combined("mul", scaling[1], scale))
        if shifting := _shifting(x):
            inner = self._times(shifting[0], scale, reach - 1)
            return inner and _plus(inner, _combined("mul", shifting[1], scale))
        inner = self._times(x.operands[0], scale, reach - 1) if _commutes(x, scale) else None
        return inner and apply(x.op, inner, *x.operands[1:])

    def forward(self, value: Value) -> Value | None:
        data, weight = value.operands
        if not ((found := self._factored(data, _FARTHEST)) and self._takes_scales(value)):
            return None
        data, scale = found
        if scale.rank and isinstance(value.op, Dense):
            scale = ops.reshape(scale, (*scale.shape, 1))
        elif scale.rank:
            inputs, groups, _ = weight.shape[-3:]
            scale = ops.transpose(ops.reshape(scale, (groups, inputs, 1)), [1, 0, 2])
        return apply(value.op, data, _times(weight, scale))

    def _factored(self, x: Value, reach: int) -> Split | None:
        """`x` as something simpler, times a scale."""
        if x in self.shared or not reach:
            return None
        if scaling := _scaling(x):
            return scaling
        shifting = _shifting(x)
        if not (shifting or _commutes(x, ops.constant(1))):
            return None
        if not (found := self._factored(shifting[0] if shifting else x.operands[0], reach - 1)):
            return None
        inner, scale = found
        if shifting and ops.contents(scale).all():
            return _plus(inner, _combined("div", shifting[1], scale)), scale
        if not shifting and _commutes(x, scale):
            return apply(x.op, inner, *x.operands[1:]), scale
        return None

    def merge_biases(self, value: Value) -> Value | None:
        outer = _shifting(value)
        if not outer or outer[0] in self.shared or not (inner := _shifting(outer[0])):
            return None
        product = inner[0].operands[0] if isinstance(inner[0].op, ops.Reshape) else inner[0]
        is_modest = all(np.abs(ops.contents(x[1])).max() < _LARGEST_SHIFT for x in (inner, outer))
        is_product = isinstance(product.op, _PRODUCTS) or _scaled_integer_product(product)
        if not (is_product and is_modest):
            return None
        return _plus(inner[0], _combined("add", inner[1], outer[1]))

    def _takes_scales(self, product: Value) -> bool:
        weight = product.operands[1]
        if not ops.is_known(weight) or self._must_keep(product):
            return False
        columns = concrete(product.shape[-1:])[0]
        return not (columns and sums_exactly(ops.contents(weight).reshape(-1, columns)))


def _scaled_integer_product(value: Value) -> Split | None:
    """Its weights cannot take a scale, but the factor that makes its sums real can."""
    found = _with_constant(value, "mul", "mul")
    if not (found and isinstance(found[0].op, ops.Cast)):
        return None
    sums, _ = ops.behind_views(found[0].operands[0])
    return (
        found
        if sums.dtype == INT32 and isinstance(sums.op, (*_PRODUCTS, ops.IntegerConv))
        else None
    )


def _scaling(value: Value) -> Split | None:
    found = _with_constant(value, "mul", "div")
    if not found:
        return None
    x, scale = found
    scale = ops.deferred(ops.compute("div", 1, scale)) if value.op == Map("div") else scale
    sizes = np.abs(ops.contents(scale))
    is_safe = (sizes == 0) | ((sizes > 1 / _LARGEST_SCALE) & (sizes < _LARGEST_SCALE))
    return (x, scale) if is_safe.all() else None


def _shifting(value: Value) -> Split | None:
    found = _with_constant(value, "add", "sub")
    if not found or not (np.abs(ops.contents(found[1])) < _LARGEST_SCALE).all():
        return None
    x, shift = found
    return x, ops.deferred(ops.compute("neg", shift)) if value.op == Map("sub") else shift


def _with_constant(value: Value, function: str, inverse: str) -> Split | None:
    match value:
        case Value(Map(name), [a, b]) if name in (function, inverse) and is_float(value.dtype):
            for x, other in [(a, b), (b, a)] if name == function else [(a, b)]:
                numbers = along_channels(other)
                if numbers and ops.is_known(numbers) and numbers.type.size != 0:
                    return x, numbers
    return None


def _commutes(value: Value, scale: Value) -> bool:
    """Whether scaling the first operand scales the result."""
    match value:
        case Value(Map("max"), [_, bound]):
            return ops.literal(bound) == 0 and bool((ops.contents(scale) > 0).all())
        case Value(ops.Pool(_, combine)):
            return combine == "add" or bool((ops.contents(scale) > 0).all())
        case Value(ops.Reshape()):
            return scale.rank == 0 or keeps_channels(value)
    return isinstance(value.op, ops.Transpose) and scale.rank == 0


def _times(weight: Value, scale: Value) -> Value:
    return ops.deferred(ops.compute("mul", weight, ops.broadcast(scale, weight.shape)))


def _plus(x: Value, shift: Value) -> Value:
    return ops.compute("add", x, ops.broadcast(shift, x.shape))


def _combined(function: str, a: Value, b: Value) -> Value:
    shape = a.shape or b.shape
    return ops.deferred(ops.compute(function, ops.broadcast(a, shape), ops.broadcast(b, shape)))
