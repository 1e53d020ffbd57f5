"""Branches, loops, recurrent layers and assertions."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from tensorkiln import ops
from tensorkiln.base.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
)
from tensorkiln.frontends.conventions import (
    reversed_along,
)
from tensorkiln.frontends.formula import Term, call
from tensorkiln.frontends.pytorch.numbers import Number, as_size, as_term, check
from tensorkiln.frontends.pytorch.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared import (
    activations,
)
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.graph import Value
from tensorkiln.symbolic import (
    Condition,
    Dim,
)

Region = Callable[..., list[Any]]
"""From a scope and its inputs, its results."""


def _tensors(items: Sequence[Any]) -> list[Value]:
    """A number that leaves a region does so as a tensor."""
    return [
        x if isinstance(x, Value) else as_term(x, FLOAT64 if isinstance(x, float) else INT64).value
        for x in items
    ]


def _truth(x: Number) -> Value:
    return as_term(x, BOOL).reshape().value


def _item(x: Value, at: Dim) -> Value:
    return Term(x).part(0, at).reshape(*x.shape[1:]).value


@converts("cond", sees="narrow")
def cond(
    condition: Number, then: Region, otherwise: Region, operands: Sequence[Any], *, scope: Scope
) -> Sequence[Value]:
    def through(region: Region, inner: Scope) -> list[Value]:
        return _tensors(region(inner, *operands))

    return scope.branch(_truth(condition), partial(through, then), partial(through, otherwise))


@converts("while_loop", sees="narrow")
def while_loop(
    goes_on: Region, body: Region, first: Sequence[Any], fixed: Sequence[Any], *, scope: Scope
) -> Sequence[Value]:
    def with_verdict(inner: Scope, state: list[Value]) -> list[Value]:
        return [_truth(*goes_on(inner, *state, *fixed)), *state]

    def trip(inner: Scope, _: Dim, state: Sequence[Value]) -> list[Value]:
        return with_verdict(inner, _tensors(body(inner, *state[1:], *fixed)))

    return scope.loop(None, with_verdict(scope, _tensors(first)), trip, exits_early=True)[1:]


@converts("scan", sees="narrow")
def scan(
    body: Region,
    first: Sequence[Value],
    scanned: Sequence[Value],
    fixed: Sequence[Any],
    *,
    scope: Scope,
) -> Sequence[Value]:
    def trip(inner: Scope, at: Dim, state: Sequence[Value]) -> list[Value]:
        return _tensors(body(inner, *state, *(_item(x, at) for x in scanned), *fixed))

    return scope.loop(scanned[0].shape[0], first, trip)


converts("map_impl", sees="narrow")(
    lambda body, mapped, fixed, *, scope: scan(body, [], mapped, fixed, scope=scope)
)


converts("invoke_subgraph", sees="narrow")(lambda body, _, *inputs, scope: body(scope, *inputs))


def _lstm(given: Term, own: Term, state: Sequence[Value]) -> list[Term]:
    let_in, kept, new, let_out = _gates(given + own, 4)
    memory = _sigmoid(kept) * state[1] + _sigmoid(let_in) * call("tanh", new)
    return [_sigmoid(let_out) * call("tanh", memory), memory]


def _gru(given: Term, own: Term, state: Sequence[Value]) -> list[Term]:
    (a, b, c), (x, y, z) = _gates(given, 3), _gates(own, 3)
    new = call("tanh", c + _sigmoid(a + x) * z)
    return [new + _sigmoid(b + y) * (Term(state[0]) - new)]


def _gates(x: Term, count: int) -> list[Term]:
    return [x.part(1, at * (width := x.shape[1] // count), width) for at in range(count)]


def _sigmoid(x: Term) -> Term:
    return Term(activations.sigmoid(x.value))


_CELLS: dict[str, Callable[[Term, Term, Sequence[Value]], list[Term]]] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda given, own, _: [call("tanh", given + own)],
    "rnn_relu": lambda given, own, _: [call("max", given + own, 0)],
}


@converts("tensorkiln.recur")
def recur(
    kind: str,
    given: Value,
    first: Sequence[Value],
    weights: Sequence[Value],
    backwards: bool,
    *,
    scope: Scope,
) -> list[Value]:
    steps = given.shape[0]
    recurrent, bias, *projection = scope.settle(*(ops.move_axis(x, 0, -1) for x in weights))

    def trip(_: Scope, number: Dim, state: Sequence[Value]) -> list[Value]:
        now, own = (
            _item(given, steps - 1 - number if backwards else number),
            Term(matmul(state[0], recurrent)) + bias,
        )
        hidden, *others = (x.value for x in _CELLS[kind](Term(now), own, state))
        hidden = reduce(matmul, projection, hidden)
        return [hidden, *others, hidden]

    *last, outputs = scope.loop(steps, first, trip)
    return [reversed_along(outputs, 0) if backwards else outputs, *last]


@converts("_assert_async _assert_scalar")
def require_true(holds: Number, message: str = "an assertion has failed", *, scope: Scope) -> None:
    """PyTorch words the assertions on sizes in names that the user has never seen."""
    if message.startswith("Runtime assertion failed"):
        message = "a size is not what the traced code needs"
    if isinstance(holds, Value):
        scope.require(_truth(holds), message)
    else:
        check(scope, Condition.equal(as_size(scope, holds), 1), message)


@converts("sym_constrain_range sym_constrain_range_for_size")
def require_range(size: Dim, low: int | None, high: int | None, *, scope: Scope) -> None:
    for a, b in ((low, size), (size, high)):
        if a is not None and b is not None:
            check(scope, Condition.at_most(a, b), "a size is outside its range")


@converts("_assert_tensor_metadata", sees="narrow")
@converts("_assert_tensor_metadata", sees="complex")
def traced_already(*_: object) -> None:
    """Every tensor has the type and the shape that it was traced with."""
