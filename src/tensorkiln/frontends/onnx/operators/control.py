"""If, Loop and Scan."""

from collections.abc import Callable, Sequence

from tensorkiln import ops
from tensorkiln.dtypes import BOOL
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import conform, reversed_along, wrap_axis
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value
from tensorkiln.symbolic import LARGEST_SIZE, Dim, maximum

Subgraph = Callable[..., list[Value]]
"""Converts the graph into a scope, which is the first argument; the others are its inputs."""


@converts("If")
def if_(
    condition: Value, *, then_branch: Subgraph, else_branch: Subgraph, scope: Scope
) -> Sequence[Value]:
    return scope.branch(condition, then_branch, else_branch)


@converts("Loop")
def loop(
    limit: Value | None = None,
    condition: Value | None = None,
    *state: Value,
    body: Subgraph,
    scope: Scope,
) -> Sequence[Value]:
    """Without an initial condition, the one that the body computes is ignored."""
    require(
        all(x is None or x.type.size == 1 for x in (limit, condition)), "it takes single numbers"
    )
    trips = None if limit is None else maximum(scope.offsets(limit, "the trip count")[0], 0)
    if isinstance(trips, int) and trips >= LARGEST_SIZE:
        trips = None
    going = ops.constant(True) if condition is None else condition

    def trip(inner: Scope, number: Dim, carried: Sequence[Value]) -> list[Value]:
        go_on, *results = body(inner, ops.size(number), *carried)
        require((go_on.dtype, go_on.type.size) == (BOOL, 1), f"the condition is {go_on.type}")
        return [ops.reshape(go_on, going.shape), *results]

    require(going.dtype == BOOL, f"the condition is {going.type}")
    return scope.loop(trips, [going, *state], trip, exits_early=condition is not None)[1:]


@converts("Scan", since=9)
def scan(
    *operands: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    scope: Scope,
) -> Sequence[Value]:
    require(0 < num_scan_inputs <= len(operands), f"num_scan_inputs is {num_scan_inputs}")
    state, scanned = operands[:-num_scan_inputs], list(operands[-num_scan_inputs:])
    for at, axis, backwards in _layouts(len(scanned), scan_input_axes, scan_input_directions):
        x = ops.move_axis(scanned[at], wrap_axis(axis, scanned[at].rank), 0)
        x = conform(x, 0, scanned[0].shape[0], "the scanned inputs differ in length") if at else x
        scanned[at] = reversed_along(x, 0) if backwards else x
    sequences = scope.settle(*scanned)

    def trip(inner: Scope, number: Dim, carried: Sequence[Value]) -> list[Value]:
        items = (ops.reshape(ops.slice_axis(x, 0, number, 1), x.shape[1:]) for x in sequences)
        return body(inner, *carried, *inner.settle(*items))

    results = scope.loop(sequences[0].shape[0], state, trip)
    stacks = list(results[len(state) :])
    for at, axis, backwards in _layouts(len(stacks), scan_output_axes, scan_output_directions):
        x = reversed_along(stacks[at], 0) if backwards else stacks[at]
        stacks[at] = ops.move_axis(x, 0, wrap_axis(axis, x.rank))
    return [*results[: len(state)], *stacks]


def _layouts(
    count: int, axes: Sequence[int], directions: Sequence[int]
) -> list[tuple[int, int, int]]:
    require({len(axes), len(directions)} <= {0, count}, f"it needs {count} axes and directions")
    return list(zip(range(count), axes or [0] * count, directions or [0] * count))
