"""Take out of a loop what its trips need not repeat."""

from dataclasses import replace

from tensorkiln import ops
from tensorkiln.base.dtypes import is_integer
from tensorkiln.base.scalars import SCALARS
from tensorkiln.graph import (
    Graph,
    Input,
    Node,
    Op,
    Value,
    apply,
    rule,
    rule_pass,
)
from tensorkiln.graph.rewrite import Replacement
from tensorkiln.symbolic import as_symbol, provably_le


@rule(ops.Loop)
def capture_unchanged(value: Value) -> Replacement:
    """A known value moves into the body, where it can be folded and packed."""
    loop, operands = _loop(value), value.operands
    body, carried = loop.body, range(loop.exits_early, loop.carried)
    fixed = [at for at in carried if body.outputs[at] is body.inputs[at]]
    fixed = [at for at in fixed if operands[at].type == body.inputs[at].type]
    if not fixed or loop.appended or len(fixed) == len(loop.types):
        return None
    known = {body.inputs[at]: operands[at] for at in fixed if ops.is_known(operands[at])}
    new = body.copy(lambda op: op, known)
    kept = [at for at in range(len(loop.types)) if at not in fixed]
    order = [at for at in range(len(operands)) if at not in fixed]
    order += [at for at in fixed if body.inputs[at] not in known]
    smaller = replace(
        body.with_values(new),
        inputs=tuple(body.inputs[at] for at in order),
        outputs=tuple(new[body.outputs[at]] for at in kept),
    )
    types = tuple(loop.types[at] for at in kept)
    op = replace(loop, body=smaller, carried=loop.carried - len(fixed), types=types)
    results = dict(zip(kept, Node(op, [operands[at] for at in order]).results))
    return tuple(results.get(at) or operands[at] for at in range(len(loop.types)))


@rule(ops.Loop)
def append_in_place(value: Value) -> Replacement:
    """A list that grows at its end is not copied in every trip."""
    loop = _loop(value)
    outputs, appended = list(loop.body.outputs), list(loop.appended)
    for at, so_far in enumerate(loop.body.inputs[: loop.carried]):
        match outputs[at]:
            case Value(ops.Concat(0), [first, *more]) if first is so_far and at not in appended:
                grows = as_symbol(so_far.shape[0]) in loop.sizes
                if more and grows and loop.body.users[outputs[at]] == [None]:
                    outputs[at] = ops.concat(more, 0)
                    appended.append(at)
    if len(appended) == len(loop.appended):
        return None
    op = replace(loop, body=replace(loop.body, outputs=tuple(outputs)), appended=tuple(appended))
    return Node(op, value.operands).results


@rule(ops.Loop)
def hoist_invariants(value: Value) -> Replacement:
    loop = _loop(value)
    body, captured = loop.body, slice(loop.carried, None)
    if loop.trips is not None and provably_le(loop.trips, 1):
        return None
    outside = _invariants(loop, dict(zip(body.inputs[captured], value.operands[captured])))
    moved = {
        x: apply(Input(f"{loop.counter}.{len(body.inputs) + at}", x.type))
        for at, x in enumerate(_worth_storing(body, outside))
    }
    if not moved:
        return None
    inner = body.with_values(body.copy(lambda op: op, moved))
    inner = replace(inner, inputs=(*inner.inputs, *moved.values()))
    return Node(
        replace(loop, body=inner), [*value.operands, *map(outside.__getitem__, moved)]
    ).results


def _loop(value: Value) -> ops.Loop:
    assert isinstance(value.op, ops.Loop)
    return value.op


def _invariants(loop: ops.Loop, captured: dict[Value, Value]) -> dict[Value, Value]:
    """The values of the body that are the same in all trips, each built anew outside it.

    They are computed before the body checks its sizes, and even if it never runs.
    """
    outside, body = dict(captured), loop.body
    barred = {*loop.binds, *(x for value in body.bindings for x in value.op.binds)}
    barred.update(*(condition.symbols for condition in body.conditions))
    is_certain = loop.trips is not None and provably_le(1, loop.trips) and not loop.exits_early
    for node in body.nodes:
        is_ready = all(x in outside for x in node.operands) and barred.isdisjoint(node.op.symbols())
        if is_ready and _is_plain(node.op) and (is_certain or not _may_fail(node)):
            copy = node.rebuilt(node.op, [outside[x] for x in node.operands])
            outside.update(zip(node.results, copy.results))
    return outside


def _is_plain(op: Op) -> bool:
    is_apart = isinstance(op, Input | ops.Extern | ops.Recall | ops.Cache | ops.Append)
    return not (is_apart or op.binds or op.regions)


def _may_fail(node: Node) -> bool:
    match node.op:
        case ops.Map(function) if SCALARS[function].divides:
            return is_integer(node.operands[0].dtype) and not ops.literal(node.operands[1])
        case ops.Gather(is_inside=is_inside):
            return not is_inside
    return isinstance(node.op, ops.Scatter | ops.Sample | ops.CheckedHalf | ops.Compact)


def _worth_storing(body: Graph, outside: dict[Value, Value]) -> list[Value]:
    """What the rest of the body reads of them. Views that move nothing stay inside."""
    read = (x for node in body.nodes if node.results[0] not in outside for x in node.operands)
    found = (_stored_form(x) for x in (*read, *body.outputs) if x in outside)
    return [x for x in dict.fromkeys(found) if x.operands]


def _stored_form(value: Value) -> Value:
    while isinstance(value.op, ops.Reshape | ops.Broadcast | ops.Slice | ops.Reinterpret):
        (value,) = value.operands
    return value


tidy_loops = rule_pass(
    "tidy_loops", "carry only what a trip changes", [capture_unchanged, append_in_place]
)
hoist = rule_pass(
    "hoist", "compute before a loop what is the same in all trips", [hoist_invariants]
)
