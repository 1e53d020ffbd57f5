"""If, Loop and Scan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from onnx import GraphProto, NodeProto

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import conform, one_number, reversed_along, wrap_axis
from tensorkiln.frontends.onnx.containers import Form, Item, Paths, tensor
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value
from tensorkiln.symbolic import LARGEST_SIZE, Dim, maximum, minimum

Trip = Callable[[Scope, Dim, Sequence[Item]], Sequence[Item]]


@dataclass(frozen=True)
class Subgraph:
    convert: Callable[..., list[Item]]
    proto: GraphProto

    def __call__(self, scope: Scope, *inputs: Item) -> list[Item]:
        return self.convert(scope, *inputs)

    def takes_a_vector(self, position: int) -> bool:
        declared = self.proto.input[position : position + 1]
        return any(len(info.type.tensor_type.shape.dim) == 1 for info in declared)

    def hands_on(self, source: int, result: int) -> bool:
        """Whether that output is nothing but that input."""
        graph = self.proto
        if source >= len(graph.input) or result >= len(graph.output):
            return False
        copies = {x.output[0]: x.input[0] for x in graph.node if _is_identity(x)}
        name = graph.output[result].name
        while name in copies:
            name = copies.pop(name)
        return bool(name == graph.input[source].name)


def _is_identity(node: NodeProto) -> bool:
    return (node.op_type, node.domain, len(node.input), len(node.output)) == ("Identity", "", 1, 1)


@converts("If", sees="containers")
def if_(
    condition: Item, *, then_branch: Subgraph, else_branch: Subgraph, scope: Scope
) -> Sequence[Item]:
    paths = Paths()

    def through(branch: Subgraph, inner: Scope) -> list[Value]:
        return paths.parts(branch(inner))

    branches = (partial(through, each) for each in (then_branch, else_branch))
    return paths.items(paths.until_stable(partial(scope.branch, tensor(condition), *branches)))


@converts("Loop", sees="containers")
def loop(
    limit: Item | None = None,
    condition: Item | None = None,
    *state: Item,
    body: Subgraph,
    scope: Scope,
) -> Sequence[Item]:
    """The body's condition counts even if there is none to start with.

    What the body hands on unchanged is not carried, so that a constant stays known inside.
    """
    trips = None if limit is None else _trip_count(tensor(limit), scope)
    going = ops.constant(True) if condition is None else _truth(condition)
    changing = [at for at in range(len(state)) if not body.hands_on(at + 2, at + 1)]

    def whole_state(carried: Sequence[Item]) -> list[Item]:
        new = dict(zip(changing, carried))
        return [new.get(at, x) for at, x in enumerate(state)]

    def trip(inner: Scope, number: Dim, carried: Sequence[Item]) -> list[Item]:
        leading = (
            ops.reshape(x, [1] if body.takes_a_vector(at) else [])
            for at, x in enumerate((ops.size(number), tensor(carried[0])))
        )
        results = body(inner, *leading, *whole_state(carried[1:]))
        require(len(results) > len(state), "the body has too few outputs")
        go_on, *rest = results
        return [_truth(go_on), *(rest[at] for at in changing), *rest[len(state) :]]

    first = [going, *(state[at] for at in changing)]
    _, *last = repeat(scope, trips, first, trip, exits_early=True)
    return [*whole_state(last), *last[len(changing) :]]


def _trip_count(limit: Value, scope: Scope) -> Dim | None:
    (trips,) = scope.offsets(one_number(limit, "the trip count"), "the trip count")
    return None if isinstance(trips, int) and trips >= LARGEST_SIZE else maximum(trips, 0)


def _truth(condition: Item) -> Value:
    x = tensor(condition, "the condition")
    require(x.dtype == BOOL, f"the condition is {x.type}")
    return one_number(x, "the condition")


def repeat(
    scope: Scope, trips: Dim | None, state: Sequence[Item], trip: Trip, exits_early: bool = False
) -> list[Item]:
    """`Scope.loop` for a state with sequences and optionals in it."""
    key = scope.origin, *map(Form.of, state)
    paths = Paths(scope.lessons.get(key))

    def on_parts(inner: Scope, number: Dim, carried: Sequence[Value]) -> list[Value]:
        results = trip(inner, number, paths.items(carried))
        stacked = (tensor(x, "a stacked output") for x in results[len(state) :])
        return [*paths.parts(results[: len(state)]), *stacked]

    parts = paths.until_stable(lambda: scope.loop(trips, paths.parts(state), on_parts, exits_early))
    scope.lessons[key] = paths.forms
    return paths.items(parts)


@converts("Scan", since=8, sees="narrow")
def scan_of_batches(
    lengths: Value | None = None,
    *operands: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scope: Scope,
) -> Sequence[Value]:
    """At opset 8, every operand has a batch axis in front. Results are padded with zeros."""
    require(0 < num_scan_inputs <= len(operands), f"num_scan_inputs is {num_scan_inputs}")
    require(operands[-1].rank > 1, f"{operands[-1].type} has no axis to scan")
    carried, (batch, longest) = len(operands) - num_scan_inputs, operands[-1].shape[:2]
    operands = scope.settle(
        *(conform(x, 0, batch, "its inputs differ in batch size") for x in operands)
    )

    def one_row(inner: Scope, row: Dim, _: Sequence[Value]) -> list[Value]:
        rows, length = [_item(x, row) for x in operands], longest
        if lengths is not None:
            given = _item(conform(lengths, 0, batch, "it needs a length for each row"), row)
            length = minimum(inner.sizes(given, "the length")[0], longest)
            rows[carried:] = [
                ops.slice_axis(
                    conform(x, 0, longest, "the scanned inputs differ in length"), 0, 0, length
                )
                for x in rows[carried:]
            ]
        results = scan(
            *rows,
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
            scope=inner,
        )
        stacks = (
            ops.pad(x, 0, 0, longest - length, ops.constant(0, x.dtype)) for x in results[carried:]
        )
        return [*results[:carried], *stacks]

    return scope.loop(batch, [], one_row)


def _item(x: Value, at: Dim) -> Value:
    return ops.reshape(ops.slice_axis(x, 0, at, 1), x.shape[1:])


@converts("Scan", since=9, sees="narrow")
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
        items = inner.settle(*(_item(x, number) for x in sequences))
        return [tensor(x, "an output") for x in body(inner, *carried, *items)]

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
