"""Python's numbers in a traced program.

Whole numbers and truth values are sizes. A float that depends on sizes or data is a tensor.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
import sympy
import torch
from torch.utils._sympy.interp import sympy_interp

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT64, INT64, DType
from tensorkiln.base.scalars import TRIGONOMETRIC, convert
from tensorkiln.errors import UnsupportedError
from tensorkiln.frontends.formula import Term, call, where
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value
from tensorkiln.symbolic import (
    LARGEST_SIZE,
    Condition,
    Dim,
    Polynomial,
    interval,
    maximum,
    minimum,
    one_if_above,
    one_if_equal,
    product,
)

Number: TypeAlias = Dim | float | Value

_SYNONYMS = {
    **dict.fromkeys(["sym_int", "trunc_to_int"], "trunc"),
    **dict.fromkeys(["sym_float", "to_dtype"], "float"),
    **{f"{name}_to_int": name for name in ("floor", "ceil", "round")},
    "python_mod": "mod",
    "int_truediv": "truediv",
    "pow_by_natural": "pow",
    "sym_not": "not_",
    "sym_min": "minimum",
    "sym_max": "maximum",
    "sym_ite": "where",
    "pos": "identity",
}
_OF_SIZES: dict[str, Callable[..., Dim]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    **dict.fromkeys(["identity", "floor", "ceil", "trunc", "round"], lambda a: a),
    "lshift": lambda a, places: a * 2**places,
    "rshift": lambda a, places: a // 2**places,
    "abs": lambda a: maximum(a, -a),
    "minimum": minimum,
    "maximum": maximum,
    "eq": one_if_equal,
    "ne": lambda a, b: 1 - one_if_equal(a, b),
    "gt": one_if_above,
    "lt": lambda a, b: one_if_above(b, a),
    "ge": lambda a, b: one_if_above(a + 1, b),
    "le": lambda a, b: one_if_above(b + 1, a),
    "not_": lambda a: one_if_equal(a, 0),
    "where": lambda flag, a, b: flag * a + (1 - flag) * b,
}
_OF_TRUTHS: dict[str, Callable[..., Dim]] = {"and_": minimum, "or_": maximum}
_TO_FLOATS: dict[str, Callable[..., Term]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "truediv", "mod")},
    **{name: partial(call, name) for name in ("abs", "pow", "sqrt", "exp", "log", *TRIGONOMETRIC)},
    **dict.fromkeys(["identity", "float"], lambda a: a),
    "minimum": partial(call, "min"),
    "maximum": partial(call, "max"),
    "floordiv": lambda a, b: call("floor", a / b),
    "where": lambda flag, a, b: where(flag > 0, a, b),
}
_TO_SIZES: dict[str, Callable[..., Term]] = {
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    **{name: partial(call, name) for name in ("floor", "ceil", "round")},
    "trunc": lambda a: a,
    "eq": Term.equals,
    "ne": lambda a, b: ~a.equals(b),
}


def is_operation(name: str) -> bool:
    name = _plain(name)
    return name == "sym_sum" or any(
        name in x for x in (_OF_SIZES, _OF_TRUTHS, _TO_FLOATS, _TO_SIZES)
    )


def _plain(name: str) -> str:
    return _SYNONYMS.get(name, name.removeprefix("_sym_"))


def compute(scope: Scope, name: str, *operands: Any) -> Number:
    name = _plain(name)
    if name == "sym_sum":
        terms: list[Number] = operands[0]
        return reduce(partial(compute, scope, "add"), terms)
    numbers = [x for x in operands if not isinstance(x, torch.dtype)]
    are_sizes = all(isinstance(x, int | Polynomial) for x in numbers)
    if are_sizes and (size := _of_sizes(scope, name, *numbers)) is not None:
        return size
    if not (formula := _TO_SIZES.get(name) or _TO_FLOATS.get(name)):
        raise UnsupportedError(f"{name} of these numbers is not supported. Compute it on tensors.")
    result = formula(*(as_term(x, FLOAT64) for x in numbers)).value
    is_whole = name in _TO_SIZES or (are_sizes and name in ("floordiv", "mod"))
    return as_size(scope, result) if is_whole else scope.settle(result)[0]


def _of_sizes(scope: Scope, name: str, *sizes: Dim) -> Dim | None:
    if name in ("floordiv", "mod") and interval(sizes[1])[1] > 0:
        check(scope, Condition.at_most(1, sizes[1]), "a size is divided by zero or less")
        found: Dim = getattr(operator, name)(sizes[0], maximum(sizes[1], 1))
        return found
    if name in ("lshift", "rshift") and not isinstance(sizes[1], int):
        return None
    if name == "pow" and isinstance(sizes[1], int) and sizes[1] >= 0:
        return product([sizes[0]] * sizes[1])
    if name in _OF_TRUTHS and all(0 <= end <= 1 for size in sizes for end in interval(size)):
        return _OF_TRUTHS[name](*sizes)
    return _OF_SIZES[name](*sizes) if name in _OF_SIZES else None


def evaluate(scope: Scope, expression: sympy.Basic, known: dict[sympy.Symbol, Any]) -> Number:
    """A formula of PyTorch's."""
    found: Number = sympy_interp(_Algebra(scope), known, expression)
    return found


class _Algebra:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def constant(self, number: Any, dtype: torch.dtype) -> Number:
        if dtype.is_floating_point:
            return float(number)
        return int(bool(number) if dtype == torch.bool else number)

    def __getattr__(self, name: str) -> Callable[..., Number]:
        return partial(compute, self._scope, name)


def as_term(x: Number, dtype: DType) -> Term:
    """A number that the type cannot hold wraps around."""
    if isinstance(x, Value | Polynomial):
        return Term(x if isinstance(x, Value) else ops.size(x)).to(dtype)
    with np.errstate(all="ignore"):
        return Term(ops.constant(convert(np.asarray(x), dtype)))


def as_size(scope: Scope, x: Number, low: int = -LARGEST_SIZE) -> Dim:
    if isinstance(x, int | Polynomial):
        return x
    return scope.sizes(as_term(x, INT64).reshape(1).value, "a number", low)[0]


def least(example: torch.SymInt | torch.SymBool) -> int:
    """What PyTorch knows a number to be at least. A 2 may stand for 0 and 1 too."""
    if isinstance(example, torch.SymBool):
        return 0
    return 0 if example.node.shape_env.bound_sympy(example.node.expr).lower >= 0 else -LARGEST_SIZE


def check(scope: Scope, condition: Condition, problem: str) -> None:
    scope.settle(ops.assume(ops.constant(True), condition, problem))
