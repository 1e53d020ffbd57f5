"""Makes groups alike that differ only in a few numbers, by turning those into sizes."""

import math
from dataclasses import replace
from typing import cast

from tensorkiln import ops
from tensorkiln.graph import Graph, Input, Node, Op, Value
from tensorkiln.symbolic import Dim, Function, Polynomial, Symbol, from_atom, interval, symbols_in

Sizes = dict[Symbol, Dim]
"""A kernel's sizes, each with its value in the program."""

_ALIGNMENT = 16
_MOST_ARGUMENTS = 2


def with_plain_sizes(body: Graph) -> tuple[Graph, Sizes]:
    """The names of the model's sizes do not matter."""
    dims = (dim for node in body.nodes for dim in node.results[0].shape)
    found = [each for dim in dims for each in sorted(symbols_in(dim), key=str)]
    found += sorted(body.symbols, key=str)
    names = {x: replace(x, name=f"n_{at}") for at, x in enumerate(dict.fromkeys(found))}
    plain = body.substitute({old: from_atom(new) for old, new in names.items()})
    return plain, {new: from_atom(old) for old, new in names.items()}


def without_long_sizes(body: Graph) -> tuple[Graph, Sizes]:
    """Nor does it matter from how many inputs a size was broadcast."""
    dims = (x for node in body.nodes for x in node.results[0].shape if isinstance(x, Polynomial))
    atoms = dict.fromkeys(x for dim in dims for x in dim.atoms() if isinstance(x, Function))
    long = (x for x in atoms if x.function == "broadcast" and len(x.arguments) > _MOST_ARGUMENTS)
    names = {x: Symbol(f"long#{at}", int(interval(from_atom(x))[0])) for at, x in enumerate(long)}
    values: Sizes = {x: from_atom(x) for atom in names for x in atom.symbols}
    values |= cast("Sizes", {atom: from_atom(name) for atom, name in names.items()})
    return body.substitute(values), {name: from_atom(atom) for atom, name in names.items()}


def with_open_places(body: Graph) -> tuple[Graph, Sizes]:
    """Where it reads and writes in stored tensors, and how many rows its tables have."""
    sizes: Sizes = {}

    def opened(number: int, low: int, high: Dim | None, length: Dim = 1) -> Dim:
        """A start stays as aligned as the length that follows it."""
        unit = math.gcd(number, length, _ALIGNMENT) if isinstance(length, int) else 1
        bound = high // unit if isinstance(high, int) else None
        sizes[name := Symbol(f"m_{len(sizes)}", low, bound)] = number // unit
        return from_atom(name) * unit

    def changed(node: Node) -> Op:
        match value := node.results[0]:
            case Value(ops.Slice(axis, int(start), _, 1) as op, [Value(Input()) as x]):
                return replace(op, start=opened(start, 0, x.shape[axis] - op.count, op.count))
            case Value(ops.Insert(axis, int(start), size) as insert, [*_, part]):
                return replace(insert, start=opened(start, 0, size, part.shape[axis]))
            case Value(Input(label, type_)) if _is_table(value, body):
                return Input(
                    label, type_.with_axis(0, opened(cast("int", type_.shape[0]), 1, None))
                )
        return node.op

    new: dict[Value, Value] = {}
    for node in body.nodes:
        new[node.results[0]] = node.rebuilt(changed(node), [new[x] for x in node.operands]).results[
            0
        ]
    return body.with_values(new), sizes


def _is_table(x: Value, body: Graph) -> bool:
    def looks_up(user: Node | None) -> bool:
        return bool(user and user.op == ops.Gather(0) and x not in user.operands[1:])

    return (
        x.rank > 0
        and isinstance(x.shape[0], int)
        and x.shape[0] > 1
        and all(map(looks_up, body.users[x]))
    )
