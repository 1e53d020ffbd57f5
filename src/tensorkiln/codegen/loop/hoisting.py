"""Computes each quotient, remainder and extreme once, as soon as its symbols have values.

A C compiler will not move a division by a run-time size out of a loop, in case it traps.
"""

import math
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

from tensorkiln.base.dtypes import INT64
from tensorkiln.codegen.loop.expressions import Var, index_value
from tensorkiln.codegen.loop.statements import Block, If, Let, Loop, Statement
from tensorkiln.symbolic import (
    Atom,
    Dim,
    Function,
    Polynomial,
    Symbol,
    from_atom,
    interval,
    product,
)


@dataclass
class _Level:
    defined: set[str]
    statements: list[Statement] = field(default_factory=list)
    named: dict[Function, Dim] = field(default_factory=dict)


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
            return sum(product(map(self._atom, monomial)) * scale for monomial, scale in part.terms)
        if isinstance(part, tuple):
            return tuple(map(self._part, part))
        if is_dataclass(part) and not isinstance(part, type | Var):
            return replace(
                part, **{x.name: self._part(getattr(part, x.name)) for x in fields(part)}
            )
        return part

    def _atom(self, atom: Atom) -> Dim:
        whole = from_atom(atom)
        if isinstance(atom, Symbol):
            return whole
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
            level.named[atom] = from_atom(name)
        return level.named[atom]
