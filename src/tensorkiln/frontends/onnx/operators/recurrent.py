"""LSTM, GRU and RNN as loops. The inputs of all steps go through their weights at once, first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensorkiln import ops
from tensorkiln.base.dtypes import INT64
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import elementwise, reversed_along, with_shape
from tensorkiln.frontends.onnx.operators import activations as unary
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.activations import clip_by_attributes
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Dim

Activation = Callable[[Value], Value]
Product = Callable[[int, Value, Value], Value]
"""From a direction's number, the data, and weights that are [inputs, gates * hidden]."""


@dataclass(frozen=True)
class _Direction:
    """What a cell needs for one direction."""

    number: int
    hidden: Dim
    weights: Value
    """[gates * hidden, hidden]."""
    bias: Value
    activations: Sequence[Activation]
    product: Product
    clip: float | None

    def activate(self, which: int, gate: Value) -> Value:
        if self.clip is not None:
            gate = clip_by_attributes(gate, min=-self.clip, max=self.clip)
        return self.activations[which](gate)

    def gates(self, x: Value, first: int, count: int = 1, axis: int = 1) -> Value:
        return ops.slice_axis(x, axis, first * self.hidden, count * self.hidden)

    def recur(self, state: Value, first: int, count: int) -> Value:
        """The state's contribution to some neighbouring gates."""
        weights = ops.transpose(self.gates(self.weights, first, count, axis=0), (1, 0))
        return elementwise(
            "add",
            self.product(self.number, state, weights),
            self.gates(self.bias, first, count, axis=0),
        )


Cell = Callable[[_Direction, Value, Sequence[Value]], list[Value]]
"""From the input's part of the gates and the states, the new states, the hidden one first."""


@converts("RNN")
def rnn(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    scope: Scope,
    **attributes: Any,
) -> list[Value]:
    def cell(way: _Direction, given: Value, state: Sequence[Value]) -> list[Value]:
        return [way.activate(0, compute("add", given, way.recur(state[0], 0, 1)))]

    return _layer(cell, 1, ["Tanh"], x, w, r, bias, lengths, [hidden], scope=scope, **attributes)


@converts("GRU")
def gru(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    linear_before_reset: int = 0,
    scope: Scope,
    **attributes: Any,
) -> list[Value]:
    def cell(way: _Direction, given: Value, state: Sequence[Value]) -> list[Value]:
        (h,), gate, candidate = state, partial(way.activate, 0), partial(way.activate, 1)
        own = way.recur(h, 0, 3 if linear_before_reset else 2)
        update, reset = (
            gate(compute("add", way.gates(given, at), way.gates(own, at))) for at in (0, 1)
        )
        if linear_before_reset:
            kept = compute("mul", reset, way.gates(own, 2))
        else:
            kept = way.recur(compute("mul", reset, h), 2, 1)
        new = candidate(compute("add", way.gates(given, 2), kept))
        return [
            compute(
                "add", compute("mul", compute("sub", 1, update), new), compute("mul", update, h)
            )
        ]

    return _layer(
        cell, 3, ["Sigmoid", "Tanh"], x, w, r, bias, lengths, [hidden], scope=scope, **attributes
    )


@converts("LSTM")
def lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    scope: Scope,
    **attributes: Any,
) -> list[Value]:
    def cell(way: _Direction, given: Value, state: Sequence[Value]) -> list[Value]:
        """`clip` bounds the gates, and not the memory."""
        (h, c), squash, candidate = state, partial(way.activate, 0), partial(way.activate, 1)
        total = compute("add", given, way.recur(h, 0, 4))

        def gate(at: int, seen: Value) -> Value:
            if peepholes is None:
                return squash(way.gates(total, at))
            peep = elementwise(
                "mul", seen, way.gates(of_direction(peepholes, way.number), at, axis=0)
            )
            return squash(compute("add", way.gates(total, at), peep))

        let_in = gate(0, c)
        kept = compute("mul", compute("sub", 1, let_in) if input_forget else gate(2, c), c)
        c = compute("add", kept, compute("mul", let_in, candidate(way.gates(total, 3))))
        return [compute("mul", gate(1, c), way.activations[2](c)), c]

    if peepholes is not None:
        peepholes = _with_shape(peepholes, (*r.shape[:1], 3 * r.shape[-1]))
    return _layer(
        cell,
        4,
        ["Sigmoid", "Tanh", "Tanh"],
        x,
        w,
        r,
        bias,
        lengths,
        [hidden, memory],
        scope=scope,
        **attributes,
    )


def _layer(
    cell: Cell,
    gates: int,
    defaults: list[str],
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    initial: list[Value | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    products: Sequence[Product] = [lambda _, data, weights: matmul(data, weights)] * 2,
    scope: Scope,
    **others: Any,
) -> list[Value]:
    if others:
        raise UnsupportedError(f"attribute {min(others)!r} is not supported.")
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}.get(
        direction, []
    )
    require(
        ways and x.rank == r.rank == 3, f"it cannot run {direction} over {x.type} with {r.type}"
    )
    x, hidden = ops.move_axis(x, 1, 0) if layout else x, hidden_size or r.shape[2]
    w = _with_shape(w, (len(ways), gates * hidden, None))
    r = _with_shape(r, (len(ways), gates * hidden, hidden))
    both, state_shape = (len(ways), 2 * gates * hidden), (len(ways), x.shape[1], hidden)
    bias = ops.full(both, 0, x.dtype) if bias is None else _with_shape(bias, both)
    given = [ops.move_axis(each, 1, 0) if each is not None and layout else each for each in initial]
    states = [
        ops.full(state_shape, 0, x.dtype) if s is None else _with_shape(s, state_shape)
        for s in given
    ]
    functions = _activations(activations or defaults * len(ways), activation_alpha, activation_beta)
    require(len(functions) >= len(defaults) * len(ways), "it has too few activations")
    runs = []
    for number, backwards in enumerate(ways):
        both_biases = ops.reshape(of_direction(bias, number), (2, gates * hidden))
        inputs = products[0](number, x, ops.transpose(of_direction(w, number), (1, 0)))
        inputs = elementwise("add", inputs, of_direction(both_biases, 0))
        inputs, weights, own_bias = scope.settle(
            inputs, of_direction(r, number), of_direction(both_biases, 1)
        )
        way = _Direction(
            number,
            hidden,
            weights,
            own_bias,
            functions[number * len(defaults) :][: len(defaults)],
            products[1],
            clip,
        )
        first = [of_direction(state, number) for state in states]
        runs.append(_run(partial(cell, way), inputs, first, lengths, backwards, scope))
    *finals, outputs = (_stack(list(parts), parts[0].rank - 2) for parts in zip(*runs))
    results = [outputs, *finals]
    return [ops.move_axis(each, -2, 0) for each in results] if layout else results


def _run(
    cell: Callable[[Value, Sequence[Value]], list[Value]],
    inputs: Value,
    first: list[Value],
    lengths: Value | None,
    backwards: bool,
    scope: Scope,
) -> list[Value]:
    """The last states and all hidden ones. Past its length, a row keeps its state and gives 0."""
    steps, batch, _ = inputs.shape
    if lengths is not None:
        (lengths,) = scope.settle(
            ops.reshape(ops.cast(_with_shape(lengths, (batch,)), INT64), (batch, 1))
        )

    def trip(_: Scope, number: Dim, state: Sequence[Value]) -> list[Value]:
        time = steps - 1 - number if backwards else number
        new = cell(ops.reshape(ops.slice_axis(inputs, 0, time, 1), inputs.shape[1:]), state)
        if lengths is None:
            return [*new, new[0]]
        active = ops.broadcast(compute("less", time, lengths), new[0].shape)
        kept = [compute("select", active, a, b) for a, b in zip(new, state)]
        return [*kept, compute("select", active, new[0], 0)]

    *last, outputs = scope.loop(steps, first, trip)
    return [*last, reversed_along(outputs, 0) if backwards else outputs]


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Each takes the next alpha and beta, if it has such a parameter."""
    left = {"alpha": list(alphas), "beta": list(betas)}

    def make(name: str) -> Activation:
        function, parameters = unary.named(name)
        given = {each: left[each].pop(0) for each in parameters if left.get(each)}
        return partial(function, **given)

    return list(map(make, names))


def _with_shape(x: Value, shape: Sequence[Dim | None]) -> Value:
    return with_shape(x, shape, "an input")


def of_direction(x: Value, number: int) -> Value:
    return ops.reshape(ops.slice_axis(x, 0, number, 1), x.shape[1:])


def _stack(parts: list[Value], axis: int) -> Value:
    return ops.concat([ops.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)
