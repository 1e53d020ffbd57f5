"""Carry symbolic sizes through small integer tensors, so that shape arithmetic leaves no nodes."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, INT32, INT64, Array
from tensorkiln.graph import Value, rule
from tensorkiln.graph.interpreter import evaluate
from tensorkiln.symbolic import Condition, Dim, maximum, minimum, provably_le

_MOST_ELEMENTS = 64


def _less_equal(a: Dim, b: Dim) -> bool | None:
    return True if provably_le(a, b) else False if provably_le(b + 1, a) else None


def _if_natural(function: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim | None]:
    """Where nothing is negative, all ways of rounding a quotient agree."""
    return lambda a, b: function(a, b) if provably_le(0, a) and provably_le(1, b) else None


def _truncated_quotient(a: Dim, b: Dim) -> Dim | None:
    if b == 0 or not provably_le(0, b):
        return None
    return maximum(a, 0) // b - maximum(-a, 0) // b


_FUNCTIONS: dict[str, Callable[..., Dim | None]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": lambda a: maximum(a, -a),
    "min": minimum,
    "max": maximum,
    "div": _truncated_quotient,
    "rem": _if_natural(operator.mod),
    "mod": lambda a, b: a % b if provably_le(1, b) else None,
    "equal": lambda a, b: Condition.equal(a, b).decide(),
    "less": lambda a, b: _less_equal(a + 1, b),
    "less_equal": _less_equal,
    "select": lambda condition, a, b: a if condition else b,
}


@rule(ops.Dims)
def fold_numeric_dims(value: Value) -> Value | None:
    return None if value.op.symbols() else ops.constant(value.op.evaluate())


@rule(ops.View, ops.Concat, ops.Pad, ops.Gather, ops.Map, ops.Cast, ops.Reduce)
def fold_dims(value: Value) -> Value | None:
    if not all(map(_is_small_and_known, value.operands)):
        return None
    if value.op.symbols() or not provably_le(value.type.size, _MOST_ELEMENTS):
        return None
    arrays = [ops.contents(operand) for operand in value.operands]
    if not any(array.dtype == object for array in arrays):
        return None
    result = _evaluate(value, arrays)
    if result is None or any(element is None for element in result.flat):
        return None
    if value.dtype == BOOL:
        return ops.constant(result, BOOL)
    return ops.dims(result.astype(object).flat, value.type)


@rule(ops.Reduce)
def count_repeats(value: Value) -> Value | None:
    """The sum of a mask that is all ones is a size."""
    match value:
        case Value(ops.Reduce("add", axis), [x]) if x.dtype == INT64 and not x.type.is_static:
            if (number := ops.literal(x)) in (0, 1):
                return ops.full(value.shape, x.shape[axis] * int(number), INT64)
    return None


def _is_small_and_known(value: Value) -> bool:
    return ops.is_known(value) and provably_le(value.type.size, _MOST_ELEMENTS)


def _evaluate(value: Value, arrays: list[Array]) -> Array | None:
    match value.op:
        case ops.Map(function) if function in _FUNCTIONS:
            return np.asarray(np.frompyfunc(_FUNCTIONS[function], len(arrays), 1)(*arrays), object)
        case ops.Cast(to) if to in (INT32, INT64):
            return arrays[0]
        case ops.Reduce(combine, axis) if arrays[0].size:
            pairwise = np.frompyfunc(_FUNCTIONS[combine], 2, 1)
            parts = np.split(arrays[0], arrays[0].shape[axis], axis)
            return np.asarray(reduce(pairwise, parts), object)
        case ops.Gather() if any(index.dtype == object for index in arrays[1:]):
            return None
        case ops.Pad():
            return evaluate(value.node, [array.astype(object) for array in arrays])[0]
        case ops.View() | ops.Concat() | ops.Gather():
            return evaluate(value.node, arrays)[0]
    return None
