"""The inline functions that kernels call, written out only when one is used."""

from collections.abc import Callable

from tensorkiln.dtypes import FLOAT32, DType, short_name
from tensorkiln.emit.scalars import scalar_body
from tensorkiln.emit.text import scalar_type
from tensorkiln.emit.vectors import shuffles, vector_body, vector_prelude, vector_type
from tensorkiln.loop.expressions import Expr, Operation, Var
from tensorkiln.targets import Target

_ON_INDICES = {
    "div": "b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0))",
    "mod": "b == 0 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0)",
    "quotient": "b == 0 ? 0 : a / b",
    "remainder": "b == 0 ? 0 : a % b",
    "min": "a < b ? a : b",
    "max": "a > b ? a : b",
    "broadcast": "a == 1 ? b : a",
}


def c_type(dtype: DType, lanes: int) -> str:
    return scalar_type(dtype) if lanes == 1 else vector_type(dtype, lanes)


class Helpers:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._definitions: dict[str, str] = {}

    def text(self) -> str:
        lanes = self._target.lanes(FLOAT32)
        prelude = [vector_prelude(lanes)] if lanes > 1 else []
        return "\n".join([*prelude, *self._definitions.values()])

    def on_indices(self, function: str) -> str:
        parameters = "int64_t a, int64_t b"
        return self._define(f"tk_{function}", "int64_t", parameters, lambda: _ON_INDICES[function])

    def partial_access(self, function: str, lanes: int) -> str:
        vector = vector_type(FLOAT32, lanes)
        result, parameters = {
            "load_first": (vector, "const float *from, int count"),
            "store_first": ("void", f"float *to, {vector} a, int count"),
        }[function]
        body = vector_body(function, FLOAT32, lanes, self._target)
        return self._define(f"tk_{function}", result, parameters, lambda: body or "")

    def for_operation(self, operation: Operation) -> str:
        last = operation.operands[-1]
        name = f"tk_{operation.function}_{_suffix(last)}"
        if operation.function == "cast":
            name += f"_to_{_suffix(operation)}"
        parameters = ", ".join(
            f"{c_type(x.dtype, x.lanes)} {letter}" for x, letter in zip(operation.operands, "abc")
        )
        result = c_type(operation.dtype, operation.lanes)
        return self._define(name, result, parameters, lambda: self._body(operation))

    def _body(self, operation: Operation) -> str:
        function, operands, last = operation.function, operation.operands, operation.operands[-1]
        if function.startswith("fold_"):
            return self._fold(function.removeprefix("fold_"), last)
        if operation.lanes == 1:
            dtypes = [operand.dtype for operand in operands]
            return scalar_body(function, dtypes, operation.dtype, self._target.has_fma)
        body = vector_body(function, last.dtype, operation.lanes, self._target)
        body = body or self._lane_by_lane(operation)
        if last.dtype == FLOAT32 and (builtin := self._target.gcc_spellings.get(function)):
            return f"\n#ifdef __clang__{_statements(body)}\n#else{_statements(builtin)}\n#endif"
        return body

    def _fold(self, function: str, x: Expr) -> str:
        step = "a + {}" if function == "add" else "a * {}"
        if function not in ("add", "mul"):
            step = self.for_operation(Operation(x.dtype, x.lanes, function, (x, x))) + "(a, {})"
        steps = "".join(f"\n    a = {step.format(shuffled)};" for shuffled in shuffles(x.lanes))
        return f"{steps}\n    return a[0];"

    def _lane_by_lane(self, operation: Operation) -> str:
        scalars = tuple(Var(operand.dtype, 1, "") for operand in operation.operands)
        scalar = self.for_operation(Operation(operation.dtype, 1, operation.function, scalars))
        arguments = ", ".join(f"{letter}[i]" for letter in "abc"[: len(scalars)])
        return (
            f"for (int i = 0; i < {operation.lanes}; i++) a[i] = {scalar}({arguments}); return a;"
        )

    def _define(self, name: str, result: str, parameters: str, body: Callable[[], str]) -> str:
        if name not in self._definitions:
            statements = _statements(body(), returns=result != "void")
            self._definitions[name] = (
                f"static inline {result} {name}({parameters}) {{{statements}\n}}\n"
            )
        return name


def _suffix(value: Expr) -> str:
    return short_name(value.dtype) if value.lanes == 1 else vector_type(value.dtype, value.lanes)


def _statements(body: str, returns: bool = True) -> str:
    if body.startswith("\n"):
        return body
    return f"\n    {body}" if body.endswith(";") else f"\n    {'return ' * returns}{body};"
