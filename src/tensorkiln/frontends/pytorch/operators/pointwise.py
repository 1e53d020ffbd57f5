"""Arithmetic, comparisons, logic and activations."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import fx

from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.base.dtypes import BOOL, FLOAT64, UINT8, DType, is_float
from tensorkiln.base.scalars import TRIGONOMETRIC
from tensorkiln.frontends.formula import Term, call, where
from tensorkiln.frontends.pytorch.numbers import Number, as_term
from tensorkiln.frontends.pytorch.registry import converts
from tensorkiln.frontends.pytorch.tensors import dtype_of
from tensorkiln.frontends.shared import (
    activations,
)
from tensorkiln.frontends.shared.precision import converted
from tensorkiln.graph import Value

_SAME_NAME = (
    *TRIGONOMETRIC,
    "atan2",
    "sqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "erf",
    "abs",
    "neg",
    "pow",
)
_OTHER_NAME = {
    "mul": "mul",
    "fmod": "rem",
    "remainder": "mod",
    "maximum": "max",
    "minimum": "min",
    "bitwise_and": "bit_and",
    "bitwise_or": "bit_or",
    "bitwise_xor": "bit_xor",
    "bitwise_left_shift __lshift__": "shift_left",
    "bitwise_right_shift __rshift__": "shift_right",
}


def _of_floats(function: Callable[[Term], Term]) -> Callable[[Term], Term]:
    """Whole numbers stay as they are."""
    return lambda x: function(x) if is_float(x.value.dtype) else x


def _in_doubles(function: Callable[..., Term]) -> Callable[..., Term]:
    return lambda *given: function(*(x.to(FLOAT64) for x in given))


def scaled(x: Term, factor: Term) -> Term:
    return x if ops.literal(factor.value) == 1 else x * factor


def _truncated(x: Term) -> Term:
    return where(x < 0, call("ceil", x), call("floor", x))


def _scaled_erfc(x: Term) -> Term:
    """Where the square's exponential would overflow, the asymptotic series takes over."""
    near, small = (
        call("exp", x * x) * call("normal_cdf", x * -math.sqrt(2)) * 2,
        call("div", 0.5, x * x),
    )
    return where(
        x < 25, near, (1 - small * (1 - small * 3 * (1 - small * 5))) / (x * math.sqrt(math.pi))
    )


def _has_sign(x: Term) -> Term:
    return (call("to_bits", x) if is_float(x.value.dtype) else x) < 0


_FORMULAS: dict[str, Callable[..., Term | Value]] = {
    **{name: partial(call, name) for name in _SAME_NAME},
    **{names: partial(call, ours) for names, ours in _OTHER_NAME.items()},
    **{name: _of_floats(partial(call, name)) for name in ("floor", "ceil")},
    "round.default": _of_floats(partial(call, "round")),
    "trunc": _of_floats(_truncated),
    "add": lambda a, b, alpha: a + scaled(b, alpha),
    "sub": lambda a, b, alpha: a - scaled(b, alpha),
    "reciprocal": lambda x: call("div", 1, x),
    "rsqrt": lambda x: call("div", 1, call("sqrt", x)),
    "exp2": lambda x: call("pow", 2, x),
    "log2": _in_doubles(lambda x: call("log", x) / math.log(2)),
    "log10": _in_doubles(lambda x: call("log", x) / math.log(10)),
    "hypot": _in_doubles(lambda a, b: call("sqrt", a * a + b * b)),
    "erfc": _in_doubles(lambda x: call("normal_cdf", x * -math.sqrt(2)) * 2),
    "special_erfcx": _in_doubles(_scaled_erfc),
    "fmax": lambda a, b: where((a > b) | ~b.equals(b), a, b),
    "fmin": lambda a, b: where((a < b) | ~b.equals(b), a, b),
    "sign": lambda x: (x > 0).to(x.value.dtype) - (x < 0).to(x.value.dtype),
    "copysign": lambda a, b: where(_has_sign(b), -call("abs", a), call("abs", a)),
    "angle": lambda x: where(x.equals(x), (x < 0).to(x.value.dtype) * math.pi, x),
    "relu": lambda x: call("max", x, 0),
    "hardtanh": Term.clamp,
    "sigmoid": lambda x: activations.sigmoid(x.value),
    "hardswish": lambda x: activations.hard_swish(x.value),
    "leaky_relu": lambda x, slope: where(x < 0, x * slope, x),
    "gelu": lambda x, kind: activations.gelu(x.value, approximate=kind),
    "elu": lambda x, alpha, scale, inner: scaled(
        where(x > 0, x, scaled(call("exp", scaled(x, inner)) - 1, alpha)), scale
    ),
}
_FORMULAS |= {
    f"prims.{name}": _FORMULAS[name] for name in (*_SAME_NAME, "mul", "remainder", "floor", "ceil")
}
_FORMULAS |= {f"prims.{name}": partial(call, name) for name in ("add", "sub", "div", "round")}
for names, formula in _FORMULAS.items():
    converts(names, sees="promoted")(formula)


@converts("clamp", sees="promoted")
def clamped(x: Term, low: Term | None, high: Term | None) -> Term:
    x = call("max", x, low) if low else x
    return call("min", x, high) if high else x


@converts("div", sees="promoted")
def divide(a: Term, b: Term, rounding: str | None = None) -> Term:
    if rounding == "floor":
        return floor_divide(a, b)
    return _of_floats(_truncated)(a / b) if rounding else a / b


@converts("floor_divide", sees="promoted")
def floor_divide(a: Term, b: Term) -> Term:
    """As in Python: the floor of the exact quotient, which that of the rounded one may not be."""
    rest, dtype = call("rem", a, b), a.value.dtype
    went_up = (~rest.equals(0) & call("xor", rest < 0, b < 0)).to(dtype)
    if not is_float(dtype):
        return a / b - went_up
    return where(b.equals(0), a / b, call("round", (a - rest) / b - went_up))


@converts("bitwise_not")
def invert(x: Value) -> Term:
    return ~Term(x) if x.dtype == BOOL else call("bit_xor", x, as_term(-1, x.dtype))


@converts("where.self where.Scalar where.ScalarSelf where.ScalarOther prims.where")
def choose(condition: Value, a: Number, b: Number, *, to: DType) -> Term:
    return where(Term(condition).to(BOOL), as_term(a, to), as_term(b, to))


def _compared(
    relation: Callable[[Term, Term], Term], a: Value, b: Number, *, node: fx.Node
) -> Term:
    """Both sides are rounded to the type that they have in common."""
    examples = (x.meta["val"] if isinstance(x, fx.Node) else x for x in node.args)
    common = dtype_of(torch.result_type(*(_example_number(x) for x in examples)))
    common = UINT8 if common == BOOL else common
    sides = (
        converted(x, common) if isinstance(x, Value) else as_term(x, common).value for x in (a, b)
    )
    return relation(*(Term(x).to(narrow.wide(common)) for x in sides))


def _example_number(x: Any) -> Any:
    """Asking for the type of a symbolic number would fix its value."""
    return {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(x), x)


for name in ("lt", "le", "gt", "ge"):
    converts(f"{name} prims.{name}", sees="narrow")(partial(_compared, getattr(operator, name)))
converts("eq prims.eq", sees="narrow")(partial(_compared, Term.equals))
converts("ne prims.ne", sees="narrow")(partial(_compared, lambda a, b: ~a.equals(b)))


def _logical(function: str, *operands: Value) -> Term:
    return call(function, *(Term(x).to(BOOL) for x in operands))


for name in ("and", "or", "xor", "not"):
    converts(f"logical_{name}")(partial(_logical, name))
converts("isnan")(lambda x: ~Term(x).equals(x))
converts("isinf")(lambda x: call("abs", Term(x).to(FLOAT64)).equals(math.inf))
converts("signbit")(lambda x: _has_sign(Term(x).to(UINT8 if x.dtype == BOOL else x.dtype)))
