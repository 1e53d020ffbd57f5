"""Reductions, running totals, softmax and the norms."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    DType,
    is_float,
)
from tensorkiln.errors import UnsupportedError
from tensorkiln.frontends.formula import Term, call, number, taken, where
from tensorkiln.frontends.pytorch.arguments import along
from tensorkiln.frontends.pytorch.operators.selection import as_numbers
from tensorkiln.frontends.pytorch.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.reductions import arg_reduce
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, Shape, product

Axes = Sequence[int] | int | None


def _axes(x: Value, axes: Axes) -> list[int]:
    """An empty list means all."""
    chosen = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return [at % x.rank for at in chosen if x.rank]


def _reduce(combine: str, x: Value, axes: Axes = None, _: bool = False, *, to: DType) -> Value:
    if to == BOOL:
        combine = {"add": "max", "mul": "min"}.get(combine, combine)
    return ops.reduce(combine, ops.cast(x, to), _axes(x, axes))


def _extreme(combine: str, x: Value, axes: Axes = None, _: bool = False) -> Value:
    for axis in _axes(x, axes):
        x = ops.assume(x, Condition.at_most(1, x.shape[axis]), f"an empty axis has no {combine}")
    return ops.reduce(combine, x, _axes(x, axes))


def _position(extreme: str, x: Value, axis: int | None, _: bool) -> Value:
    x, axis = along(as_numbers(x), axis)
    return arg_reduce(extreme, x, axis=axis)


def _with_position(extreme: str, x: Value, axis: int, keeps: bool) -> list[Value]:
    return [_extreme(extreme, x, axis), _position(extreme, x, axis, keeps)]


converts("sum prims.sum")(partial(_reduce, "add"))
converts("prod prims.prod")(partial(_reduce, "mul"))
for end in ("max", "min"):
    converts(f"a{end} {end}.default")(partial(_extreme, end))
    converts(f"arg{end}")(partial(_position, end))
    converts(f"{end}.dim")(partial(_with_position, end))


@converts("any")
def any_of(x: Value, axes: Axes = None, _: bool = False) -> Value:
    """Here an empty list means none."""
    return ops.reduce("max", ops.cast(x, BOOL), [] if axes == [] else _axes(x, axes))


@converts("mean")
def mean(x: Value, axes: Axes = None, _: bool = False, *, to: DType) -> Value:
    return ops.mean(ops.cast(x, to), _axes(x, axes))


@converts("var_mean.correction")
def variance_and_mean(x: Value, axes: Axes, correction: float | None, _: bool) -> list[Term]:
    chosen = _axes(x, axes)
    centre, count = (
        Term(ops.mean(x, chosen)),
        number(product(x.shape[at] for at in chosen), x.dtype),
    )
    centred, free = (
        Term(x) - centre,
        call("max", count - (1 if correction is None else correction), 0),
    )
    return [(centred * centred).reduce("add", *chosen) / free, centre]


converts("var.correction")(lambda *given: variance_and_mean(*given)[0])


def _running(combine: str, x: Value, axis: int, *, to: DType) -> Value:
    """PyTorch keeps the total in 64 bits."""
    x, axis = along(ops.cast(x, to), axis)
    return ops.cumulate(combine, ops.cast(x, FLOAT64 if is_float(to) else INT64), axis)


def _running_extreme(extreme: str, x: Value, axis: int) -> list[Value]:
    """The position is the latest at which the extreme stood."""
    x, axis = along(x, axis)
    found = ops.cumulate(extreme, x, axis)
    places = where(Term(x).equals(found) | ~Term(x).equals(x), ops.iota(x.shape, axis), 0)
    return [found, ops.cumulate("max", places.value, axis)]


converts("cumsum")(partial(_running, "add"))
converts("cumprod")(partial(_running, "mul"))
converts("cummax")(partial(_running_extreme, "max"))
converts("cummin")(partial(_running_extreme, "min"))
converts("_softmax")(lambda x, axis, _: ops.softmax(*along(x, axis)))
converts("_log_softmax")(lambda x, axis, _: ops.log_softmax(*along(x, axis)))


@converts("logcumsumexp")
def running_log_sum(x: Value, axis: int, *, scope: Scope) -> Value:
    x, axis = along(x, axis)
    (rows,) = scope.settle(ops.move_axis(x, axis, 0))

    def trip(_: Scope, at: Dim, state: Sequence[Value]) -> list[Value]:
        new = Term(rows).part(0, at).reshape(*rows.shape[1:])
        high, low = call("max", new, state[0]), call("min", new, state[0])
        is_infinite = call("abs", high).equals(math.inf)
        return [where(is_infinite, high, high + call("log1p", call("exp", low - high))).value] * 2

    start = ops.full(rows.shape[1:], -math.inf, x.dtype)
    return ops.move_axis(scope.loop(rows.shape[0], [start], trip)[1], 0, axis)


@converts("native_layer_norm")
def layer_norm(
    x: Value, shape: Shape, gain: Value | None, bias: Value | None, epsilon: float
) -> list[Any]:
    normal, *statistics = ops.layer_norm(x, range(x.rank - len(shape), x.rank), epsilon)
    result = Term(normal) * gain if gain else Term(normal)
    return [result + bias if bias else result, *statistics]


@converts("_native_batch_norm_legit_no_training")
def batch_norm(
    x: Value,
    gain: Value | None,
    bias: Value | None,
    centre: Value,
    variance: Value,
    _: float,
    epsilon: float,
) -> list[Any]:
    """One scale and one shift, which fold into the weights beside them."""
    scale = call("div", gain or 1, call("sqrt", Term(variance) + epsilon))
    shift = Term(bias) - scale * centre if bias else -(scale * centre)
    scale, shift = (each.reshape(x.shape[1], *[1] * (x.rank - 2)) for each in (scale, shift))
    return [Term(x) * scale + shift, *[ops.full((0,), 0, x.dtype)] * 2]


def _distances(a: Term, b: Term, p: float) -> Term:
    """Along the last axis."""
    gaps = call("abs", a - b)
    if p in (0, math.inf):
        return (
            (~gaps.equals(0)).to(gaps.value.dtype).reduce("add", -1)
            if p == 0
            else call("max", gaps.reduce("max", -1), 0)
        )
    return call("pow", call("pow", gaps, p).reduce("add", -1), 1 / p)


@converts("_cdist_forward")
def cdist(a: Value, b: Value, p: float, _: int | None) -> Term:
    rows, columns = (
        Term(a).reshape(*a.shape[:-1], 1, a.shape[-1]),
        Term(b).reshape(*b.shape[:-2], 1, *b.shape[-2:]),
    )
    return _distances(rows, columns, p)


@converts("_pdist_forward")
def pdist(x: Value, p: float) -> Term:
    if not isinstance(count := x.shape[0], int):
        raise UnsupportedError("the number of rows must be fixed. Use torch.cdist.")
    a, b = (taken(x, [Term(ops.constant(at))]) for at in np.triu_indices(count, 1))
    return _distances(a, b, p)
