"""Identities of arithmetic and casts."""

import math

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, FLOAT32, DType, is_float, is_integer
from tensorkiln.base.narrow import BFLOAT16, FLOAT16, is_narrow
from tensorkiln.graph import Value, rule
from tensorkiln.ops import Cast, Map
from tensorkiln.portable.tails import along_channels

_NEUTRAL = {"mul": 1, "and": True, "or": False}


@rule(Map)
def drop_neutral_operand(value: Value) -> Value | None:
    """Adding 0.0 stays, since it turns -0.0 into 0.0."""
    match value:
        case Value(Map(function), [a, b]) if function in _NEUTRAL:
            neutral = _NEUTRAL[function]
            return a if ops.literal(b) == neutral else b if ops.literal(a) == neutral else None
        case Value(Map("div" | "pow"), [a, b]) if ops.literal(b) == 1:
            return a
        case Value(Map("add" | "sub" as function), [a, b]) if (zero := ops.literal(b)) == 0:
            keeps_sign = (math.copysign(1, zero) < 0) == (function == "add")
            return a if keeps_sign or not is_float(a.dtype) else None
        case Value(Map("select"), [condition, a, b]) if ops.literal(condition) is not None:
            return a if ops.literal(condition) else b
    return None


@rule(Map, exact=False)
def expand_small_power(value: Value) -> Value | None:
    """Rounds once for each multiplication, so the last bit of a cube may change."""
    match value:
        case Value(Map("pow"), [x, exponent]) if (power := ops.literal(exponent)) in (2, 3, 4):
            square = ops.compute("mul", x, x)
            return square if power == 2 else ops.compute("mul", square, x if power == 3 else square)
    return None


@rule(Map)
def multiply_by_exact_reciprocal(value: Value) -> Value | None:
    match value:
        case Value(Map("div"), [x, y]) if is_float(x.dtype) and (divisor := ops.literal(y)):
            fraction, exponent = math.frexp(divisor)
            if abs(fraction) == 0.5 and abs(exponent) < 100:
                return ops.compute("mul", x, 1 / divisor)
    return None


@rule(Map, exact=False)
def scale_scores_by_multiplying(value: Value) -> Value | None:
    """Only for an irrational root, as attention divides by. No quotient by one is exact anyway."""
    match value:
        case Value(Map("div"), [Value(ops.BatchMatmul()) as x, y]) if is_float(x.dtype):
            if (divisor := ops.literal(y)) and _is_irrational_root(divisor):
                return ops.compute("mul", x, 1 / divisor)
    return None


def _is_irrational_root(number: float) -> bool:
    square = number * number
    return (
        1 < number < 256 and number % 1 != 0 and math.isclose(square, round(square), rel_tol=1e-6)
    )


@rule(Map, exact=False)
def log_of_softmax(value: Value) -> Value | None:
    """Stays finite where the probability is too small for a float."""
    match value.op, *ops.behind_views(value.operands[0]):
        case Map("log"), Value(Map("mul"), [weights, Value(ops.Broadcast(), [scale])]), views:
            if total := _softmax_total(weights, scale):
                logs = ops.broadcast(ops.compute("log", total), weights.shape)
                return ops.through_views(ops.compute("sub", *weights.operands, logs), views)
    return None


def _softmax_total(weights: Value, scale: Value) -> Value | None:
    match weights.op, scale:
        case Map("exp"), Value(Map("div"), [one, Value(ops.Reduce("add"), [summed]) as total]):
            return total if summed is weights and ops.literal(one) == 1 else None
    return None


@rule(Map, exact=False)
def multiply_before_saturating(value: Value) -> Value | None:
    """Changes the argument by one rounding, which is less than the function's own error."""
    match value:
        case Value(Map("erf" | "tanh" as function), [Value(Map("div"), [x, y])]):
            if (divisor := ops.literal(y)) and 1e-30 < abs(divisor) < 1e30:
                return ops.compute(function, ops.compute("mul", x, 1 / divisor))
    return None


@rule(Map)
def merge_integer_shifts(value: Value) -> Value | None:
    """Integers wrap, so the order of additions does not matter."""
    match value:
        case Value(Map("add"), [Value(Map("add"), [x, a]), b]) if is_integer(value.dtype):
            first, second = along_channels(a), along_channels(b)
            if first and second and ops.is_known(first) and ops.is_known(second):
                return ops.compute(
                    "add",
                    x,
                    ops.broadcast(
                        ops.constant(ops.contents(first) + ops.contents(second)), x.shape
                    ),
                )
    return None


@rule(Map)
def cancel_inverses(value: Value) -> Value | None:
    match value:
        case Value(Map("neg" | "not" as outer), [Value(Map(inner), [x])]) if inner == outer:
            return x
    return None


@rule(Map)
def drop_repeated_function(value: Value) -> Value | None:
    match value:
        case Value(Map("abs" | "floor" | "ceil" | "round" | "sign" as outer), [x]):
            return x if x.op == Map(outer) else None
        case Value(Map("max" | "min" as outer), [Value(Map(inner), [_, first]) as x, second]):
            is_same = ops.literal(first) is not None and ops.literal(first) == ops.literal(second)
            return x if inner == outer and is_same else None
    return None


@rule(Cast)
def skip_lossless_cast(value: Value) -> Value | None:
    """A float goes to an integer in another way than an integer does, so the kind must stay."""
    match value:
        case Value(Cast(to), [Value(Cast(middle), [x])]) if _holds(middle, x.dtype):
            return ops.cast(x, to)
    return None


def _holds(wide: DType, narrow: DType) -> bool:
    if is_narrow(wide) or is_narrow(narrow):
        return wide == FLOAT32 and narrow in (FLOAT16, BFLOAT16)
    return narrow == BOOL or (np.can_cast(narrow, wide) and is_float(wide) == is_float(narrow))


RULES = (
    drop_neutral_operand,
    cancel_inverses,
    merge_integer_shifts,
    drop_repeated_function,
    expand_small_power,
    multiply_by_exact_reciprocal,
    scale_scores_by_multiplying,
    multiply_before_saturating,
    log_of_softmax,
    skip_lossless_cast,
)
