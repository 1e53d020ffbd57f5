"""Loop IR on scalars as C. Each device adds what it has beyond that."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from tensorkiln.base.dtypes import is_float, short_name
from tensorkiln.codegen.loop import statements as s
from tensorkiln.codegen.loop.expressions import (
    Address,
    Expr,
    IndexValue,
    Literal,
    Load,
    Operation,
    Pointer,
    Var,
)
from tensorkiln.codegen.scalars import scalar_body
from tensorkiln.emit.text import indent, inline_function, number, scalar_type
from tensorkiln.symbolic import Dim
from tensorkiln.targets import Target

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_COMPARISONS = {"equal": "==", "less": "<", "less_equal": "<="}


class Helpers:
    """The inline functions that kernels call, written out only when one is used."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.definitions: dict[str, str] = {}

    def c_type(self, value: Expr) -> str:
        return scalar_type(value.dtype)

    def for_operation(self, operation: Operation) -> str:
        last = operation.operands[-1]
        typed = operation if last.lanes == 1 < operation.lanes else last
        name = f"tk_{operation.function}_{_suffix(typed)}"
        if operation.function in ("cast", "narrow"):
            name += f"_to_{_suffix(operation)}"
        parameters = ", ".join(
            f"{self.c_type(x)} {letter}" for x, letter in zip(operation.operands, "abc")
        )
        return self.define(name, self.c_type(operation), parameters, lambda: self.body(operation))

    def body(self, operation: Operation) -> str:
        dtypes = [operand.dtype for operand in operation.operands]
        return scalar_body(operation.function, dtypes, operation.dtype, self.target.has_fma)

    def define(self, name: str, result: str, parameters: str, body: Callable[[], str]) -> str:
        if name not in self.definitions:
            is_forced = bool(self.target.firmware)
            self.definitions[name] = inline_function(name, result, parameters, body(), is_forced)
        return name


class LoopWriter(ABC):
    def __init__(self, helpers: Helpers, index: Callable[[Dim], str]) -> None:
        self.helpers, self.index = helpers, index

    @abstractmethod
    def declare_index(self, name: str, value: Dim) -> str:
        """The declaration of a variable for an index, up to its `=`."""

    @abstractmethod
    def unrolling(self, extent: Dim) -> list[str]:
        """The lines that make the compiler unroll the next loop."""

    def block(self, block: s.Block) -> list[str]:
        return [line for statement in block for line in self.statement(statement)]

    def statement(self, statement: s.Statement) -> list[str]:
        match statement:
            case s.Let(var, IndexValue(index=index)) if var.is_index:
                return [f"{self.declare_index(var.name, index)} = {self.index(index)};"]
            case s.Let(var, value):
                return [f"{self.helpers.c_type(var)} {var.name} = {self.expression(value)};"]
            case s.Assign(var, value):
                return [f"{var.name} = {self.expression(value)};"]
            case s.Local(pointer, size):
                return [f"{scalar_type(pointer.dtype)} {pointer.name}[{size}];"]
            case s.Store(pointer, offset, value):
                return [f"{self.element(pointer, offset)} = {self.expression(value)};"]
            case s.Loop(index, extent, body, unrolled):
                start = f"{self.declare_index(index, extent)} = 0"
                head = f"for ({start}; {index} < {self.index(extent)}; {index}++) {{"
                pragmas = self.unrolling(extent) if unrolled else []
                return [*pragmas, head, *indent(self.block(body)), "}"]
            case s.If(condition, body):
                return [f"if ({self.expression(condition)}) {{", *indent(self.block(body)), "}"]
        raise TypeError(statement)

    def element(self, pointer: Pointer, offset: Dim) -> str:
        return f"{pointer.name}[{self.index(offset)}]"

    def expression(self, value: Expr) -> str:
        match value:
            case Var(name=name):
                return name
            case IndexValue(index=index):
                return self.index(index)
            case Literal(dtype, 1, given):
                return number(given, dtype)
            case Load(pointer=pointer, offset=offset):
                return self.element(pointer, offset)
            case Address(pointer=pointer, offset=offset):
                return f"&{self.element(pointer, offset)}"
            case Operation(operands=operands) if operator := _infix(value):
                return f" {operator} ".join(map(self._operand, operands))
            case Operation(operands=operands):
                arguments = ", ".join(map(self.expression, operands))
                return f"{self.helpers.for_operation(value)}({arguments})"
        raise TypeError(value)

    def _operand(self, value: Expr) -> str:
        text = self.expression(value)
        return f"({text})" if isinstance(value, Operation) and _infix(value) else text


def _infix(operation: Operation) -> str | None:
    """Integer arithmetic goes through helpers, which make it wrap."""
    are_indices = all(isinstance(x, IndexValue | Address) for x in operation.operands)
    if operation.function in _COMPARISONS and are_indices:
        return _COMPARISONS[operation.function]
    return _ARITHMETIC.get(operation.function) if is_float(operation.dtype) else None


def _suffix(value: Expr) -> str:
    name = short_name(value.dtype)
    return f"{name}x{value.lanes}" if value.lanes > 1 else name
