"""Computes each quotient, remainder and extreme once, as soon as its symbols have values.

A C compiler will not move a division by a run-time size out of a loop, in case it traps.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from tensorkiln.base.dtypes import INT64
from tensorkiln.codegen.loop.expressions import Var, index_value
from tensorkiln.codegen.loop.statements import PARTS, Block, If, Let, Loop, Statement
from tensorkiln.symbolic import (
    Atom,
    Function,
    Polynomial,
    Symbol,
    from_atom,
    from_terms,
    interval,
)


@dataclass
class _Level:
    defined: set[str]
    statements: list[Statement] = field(default_factory=list)
    named: dict[Function, Symbol] = field(default_factory=dict)


def with_hoisted_indices(block: Block) -> Block:
    return _Hoister().block(block, set())


class _Hoister:
    def __init__(self) -> None:
        self._levels: list[_Level] = []
        self._count = 0

    def block(self, block: Block, defined: set[str]) -> Block:
        self._levels.append(level := _Level(defined))
        for statement in block:
            level.statements.append(self._statement(statement))
            if isinstance(statement, Let):
                level.defined.add(statement.var.name)
        return tuple(self._levels.pop().statements)

    def _statement(self, statement: Statement) -> Statement:
        if isinstance(statement, Loop):
            extent = self._part(statement.extent)
            return replace(
                statement, extent=extent, body=self.block(statement.body, {statement.index})
            )
        if isinstance(statement, If):
            return If(self._part(statement.condition), self.block(statement.body, set()))
        changed: Statement = self._part(statement)
        return changed

    def _part(self, part: Any) -> Any:
        if isinstance(part, Polynomial):
            if not any(isinstance(atom, Function) for atom in part.atoms()):
                return part
            return from_terms(
                (tuple(sorted(map(self._atom, atoms), key=str)), scale)
                for atoms, scale in part.terms
            )
        if isinstance(part, tuple):
            return tuple(map(self._part, part))
        if not (names := PARTS.get(type(part))):
            return part
        return replace(part, **{name: self._part(getattr(part, name)) for name in names})

    def _atom(self, atom: Atom) -> Symbol:
        if isinstance(atom, Symbol):
            return atom
        whole = from_atom(atom)
        names = {each.name for each in whole.symbols}
        level = next((x for x in reversed(self._levels) if x.defined & names), self._levels[0])
        if atom not in level.named:
            value = from_atom(Function(atom.function, self._part(atom.arguments)))
            self._count += 1
            low, high = interval(whole)
            name = Symbol(
                f"e_{self._count}",
                int(low) if low >= 0 else None,
                int(high) if high < math.inf else None,
            )
            level.statements.append(
                Let(Var(INT64, 1, name.name, is_index=True), index_value(value))
            )
            level.named[atom] = name
        return level.named[atom]
