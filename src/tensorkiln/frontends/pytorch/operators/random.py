"""Random operators. Their numbers are not those of PyTorch."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from tensorkiln import ops
from tensorkiln.base.dtypes import (
    FLOAT64,
    INT64,
    DType,
)
from tensorkiln.frontends.conventions import refuse
from tensorkiln.frontends.formula import Term, call
from tensorkiln.frontends.pytorch.numbers import Number, as_term
from tensorkiln.frontends.pytorch.operators.selection import search_sorted
from tensorkiln.frontends.pytorch.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared import selection
from tensorkiln.frontends.shared.reductions import arg_reduce
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, Polynomial, Shape


def _draw(
    distribution: Callable[..., Value],
    shape: Shape,
    to: DType,
    scope: Scope,
    generator: object = None,
) -> Term:
    refuse(**{"a generator of your own": generator is not None})
    return Term(distribution(shape, to, next(scope.numbers), scope.draw(False)))


def _generator(node: fx.Node) -> object:
    return node.kwargs.get("generator")


@converts("rand rand_like")
def uniform(*_: object, to: DType, shape: Shape, scope: Scope, node: fx.Node) -> Term:
    """It is cut to the result's precision, since rounding could reach 1."""
    steps = 1 / torch.finfo(node.meta["val"].dtype).eps * 2
    return call("floor", _draw(ops.uniform, shape, to, scope, _generator(node)) * steps) / steps


@converts("randn randn_like")
def standard_normal(*_: object, to: DType, shape: Shape, scope: Scope, node: fx.Node) -> Term:
    return _draw(ops.normal, shape, to, scope, _generator(node))


@converts("uniform")
def between(
    _: Value,
    low: Number,
    high: Number,
    generator: object,
    *,
    to: DType,
    shape: Shape,
    scope: Scope,
) -> Term:
    start = as_term(low, to)
    return _draw(ops.uniform, shape, to, scope, generator) * (as_term(high, to) - start) + start


@converts("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor normal.float_float")
def normal(
    mean: Number,
    deviation: Number,
    *_: object,
    to: DType,
    shape: Shape,
    scope: Scope,
    node: fx.Node,
) -> Term:
    return _draw(ops.normal, shape, to, scope, _generator(node)) * as_term(deviation, to) + as_term(
        mean, to
    )


converts("normal_functional")(
    lambda _, mean, deviation, generator=None, *, to, shape, scope, node: normal(
        mean, deviation, to=to, shape=shape, scope=scope, node=node
    )
)


@converts("randint randint_like")
def whole_numbers(*given: Any, shape: Shape, scope: Scope, node: fx.Node) -> Term:
    low, high = [0, *(x for x in given if isinstance(x, int | Polynomial))][-2:]
    refuse(**{"a limit that is a tensor": "Tensor" in str(node.target)})
    return (_draw(ops.uniform, shape, FLOAT64, scope, _generator(node)) * (high - low)).to(
        INT64
    ) + low


@converts("bernoulli")
def bernoulli(x: Value, *given: Any, shape: Shape, scope: Scope, node: fx.Node) -> Term:
    chance = as_term(given[0] if len(given) > 1 and given[0] is not None else x, FLOAT64)
    return _draw(ops.uniform, shape, FLOAT64, scope, _generator(node)) < chance


@converts("randperm")
def permutation(count: Dim, generator: object = None, *, scope: Scope) -> Value:
    return selection.top(
        _draw(ops.uniform, (count,), FLOAT64, scope, generator).value, count, 0, False
    )[1]


@converts("multinomial")
def multinomial(x: Value, count: Dim, replaces: bool, generator: object, *, scope: Scope) -> Value:
    """Each class waits for a time that is exponential at its own rate, and the earliest win."""
    weights = Term(x).to(FLOAT64)
    scope.require(
        ((weights >= 0) & (weights.reduce("add", -1) > 0) & (weights < math.inf)).value,
        "the weights are no distribution",
    )
    if replaces and count != 1:
        shares = Term(ops.cumulate("add", weights.value, x.rank - 1))
        marks = _draw(ops.uniform, (*x.shape[:-1], count), FLOAT64, scope, generator) * shares.part(
            -1, x.shape[-1] - 1
        )
        return search_sorted(shares.value, marks.value, False, True, None, None).value
    speeds = (weights / -call("log", _draw(ops.uniform, x.shape, FLOAT64, scope, generator))).value
    return (
        arg_reduce("max", speeds, axis=-1)
        if count == 1
        else selection.top(speeds, count, -1, True)[1]
    )
