"""Drops variables that nothing reads, so that generators can name values without planning ahead."""

from dataclasses import replace

from tensorkiln.codegen.loop.expressions import Pointer, Var
from tensorkiln.codegen.loop.statements import PARTS, Block, If, Let, Loop, Statement
from tensorkiln.symbolic import Polynomial


def without_dead_variables(block: Block, read: set[str]) -> Block:
    """Adds to `read` the names of the variables and pointers that what remains refers to."""
    kept: list[Statement] = []
    for statement in reversed(block):
        if isinstance(statement, Let):
            if statement.var.name not in read:
                continue
            read.remove(statement.var.name)
            _collect(statement.value, read)
        elif isinstance(statement, Loop | If):
            statement = replace(statement, body=without_dead_variables(statement.body, read))
            _collect(statement.extent if isinstance(statement, Loop) else statement.condition, read)
        else:
            _collect(statement, read)
        kept.append(statement)
    return tuple(reversed(kept))


def _collect(part: object, read: set[str]) -> None:
    if isinstance(part, Var | Pointer):
        read.add(part.name)
    elif isinstance(part, Polynomial):
        read.update(symbol.name for symbol in part.symbols)
    elif isinstance(part, tuple):
        for each in part:
            _collect(each, read)
    else:
        for name in PARTS.get(type(part), ()):
            _collect(getattr(part, name), read)
