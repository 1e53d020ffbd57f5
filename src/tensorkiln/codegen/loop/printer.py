"""Statements as text that reads like Python."""

from collections.abc import Iterator

from tensorkiln.base.dtypes import short_name
from tensorkiln.codegen.loop import statements as s
from tensorkiln.codegen.loop.expressions import (
    Address,
    Assembled,
    Expr,
    IndexValue,
    Literal,
    Load,
    Operation,
    Pointer,
    Shuffle,
    Var,
)
from tensorkiln.symbolic import Dim


def block_lines(block: s.Block) -> Iterator[str]:
    return (f"    {line}" for statement in block for line in _statement(statement))


def _statement(statement: s.Statement) -> list[str]:
    match statement:
        case s.Let(var, value):
            lanes = f"x{var.lanes}" if var.lanes > 1 else ""
            return [f"{var.name}: {short_name(var.dtype)}{lanes} = {_expression(value)}"]
        case s.Assign(var, value):
            return [f"{var.name} = {_expression(value)}"]
        case s.Local(pointer, size):
            return [f"{pointer.name}: {short_name(pointer.dtype)}[{size}]"]
        case s.Store(pointer, offset, value, count):
            return [f"{_elements(pointer, offset, count)} = {_expression(value)}"]
        case s.Prefetch(pointer, offset):
            return [f"prefetch({_elements(pointer, offset, 1)})"]
        case s.Loop(index, extent, body):
            return [f"for {index} in range({extent}):", *block_lines(body)]
        case s.If(condition, body):
            return [f"if {_expression(condition)}:", *block_lines(body)]
        case s.Break():
            return ["break"]
        case s.Fail(fault):
            return [f"fail({fault})"]
        case s.Effect(function, operands):
            return [f"{function}({', '.join(map(_expression, operands))})"]


def _expression(expression: Expr) -> str:
    match expression:
        case Var(name=name):
            return name
        case Literal(number=number):
            return str(number)
        case IndexValue(index=index):
            return str(index)
        case Load(pointer=pointer, offset=offset, count=count):
            return _elements(pointer, offset, count)
        case Assembled(pointer=pointer):
            return f"{pointer.name}[:]"
        case Shuffle(first=first, second=second, picks=picks):
            return f"({_expression(first)}, {_expression(second)}){list(picks)}"
        case Address(pointer=pointer, offset=offset):
            return f"&{_elements(pointer, offset, 1)}"
        case Operation(function=function, operands=operands):
            return f"{function}({', '.join(map(_expression, operands))})"
    raise TypeError(expression)


def _elements(pointer: Pointer, offset: Dim, count: Dim) -> str:
    return f"{pointer.name}[{offset}]" if count == 1 else f"{pointer.name}[{offset} :+ {count}]"
