"""Branches, loops and resource variables."""

from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL
from tensorkiln.errors import require
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.tflite.quantisation import Tensor
from tensorkiln.frontends.tflite.registry import converts, moves
from tensorkiln.frontends.tflite.variables import Handle, Model
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim


@moves("IF")
def if_(
    condition: Value,
    *operands: Value,
    then_subgraph_index: int,
    else_subgraph_index: int,
    model: Model,
    scope: Scope,
) -> Sequence[Value]:
    require(condition.dtype == BOOL, f"the condition is {condition.type}")
    return scope.branch(
        condition,
        lambda inner: model.call(then_subgraph_index, inner, *operands),
        lambda inner: model.call(else_subgraph_index, inner, *operands),
    )


@moves("WHILE")
def while_(
    *state: Value, cond_subgraph_index: int, body_subgraph_index: int, model: Model, scope: Scope
) -> Sequence[Value]:
    """What the body only hands on is not carried, so that a constant stays one."""
    fixed = model.unchanged_by(body_subgraph_index)

    def whole(carried: Sequence[Value]) -> list[Value]:
        changing = iter(carried[1:])
        return [x if at in fixed else next(changing) for at, x in enumerate(state)]

    def to_carry(inner: Scope, values: Sequence[Value]) -> list[Value]:
        """Whether to go on, and then those that change."""
        require(len(values) == len(state), "the body has other results than operands")
        verdicts = model.call(cond_subgraph_index, inner, *values)
        is_one = [(x.dtype, x.type.size) for x in verdicts] == [(BOOL, 1)]
        require(is_one, "the condition is not one truth value")
        changing = (x for at, x in enumerate(values) if at not in fixed)
        return [ops.reshape(verdicts[0], ()), *changing]

    def trip(inner: Scope, number: Dim, carried: Sequence[Value]) -> list[Value]:
        return to_carry(inner, model.call(body_subgraph_index, inner, *whole(carried)))

    return whole(scope.loop(None, to_carry(scope, state), trip, exits_early=True))


@converts("CALL_ONCE")
def call_once(*, init_subgraph_index: int, model: Model, scope: Scope) -> list[Value]:
    with model.variables.initialising():
        model.call(init_subgraph_index, scope)
    return []


@converts("VAR_HANDLE")
def variable_handle(*, container: bytes | None = None, shared_name: bytes | None = None) -> Handle:
    return Handle((container or b"", shared_name or b""))


@converts("READ_VARIABLE")
def read_variable(handle: Handle, *, model: Model, scope: Scope) -> Value:
    return model.variables.read(handle, scope)


@converts("ASSIGN_VARIABLE")
def assign_variable(handle: Handle, x: Tensor, *, model: Model, scope: Scope) -> list[Value]:
    model.variables.assign(handle, x.value, scope)
    return []
