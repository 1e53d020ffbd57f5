"""The inline functions for vectors."""

from dataclasses import replace

from tensorkiln.base.dtypes import BOOL, FLOAT32, INT32, DType, short_name
from tensorkiln.codegen.loop.expressions import Expr, Load, Operation, Var, splat
from tensorkiln.codegen.writer import Helpers
from tensorkiln.cpu.emit.dots import dot_function, is_dot
from tensorkiln.cpu.emit.vectors import (
    shuffles,
    spelling_name,
    vector_body,
    vector_cast,
    vector_prelude,
    vector_type,
)
from tensorkiln.emit.text import as_statements, scalar_type, template
from tensorkiln.targets.features import compiler_options

_MATRIX_UNIT = "matrix unit"


class VectorHelpers(Helpers):
    def c_type(self, value: Expr) -> str:
        return (
            scalar_type(value.dtype)
            if value.lanes == 1
            else vector_type(value.dtype, value.lanes, self.target)
        )

    def around(self, kernels: str) -> str:
        """The kernels with all that they call. Only they may use the target's instruction sets."""
        lanes, (for_clang, for_gcc) = (
            self.target.lanes(FLOAT32),
            compiler_options(self.target.features),
        )
        prelude = [vector_prelude(lanes)] if lanes > 1 else []
        if self.target.firmware:
            helium = ["#if TK_HAS_HELIUM\n#include <arm_mve.h>\n#endif\n"] if prelude else []
            prelude = [template("cpu.emit", "firmware.h"), *helium, *prelude]
        code = "\n".join([*prelude, *self.definitions.values(), kernels])
        options = {"for_clang": for_clang, "for_gcc": for_gcc}
        return (
            template("cpu.emit", "instruction_sets.c.in", **options, code=code) if for_gcc else code
        )

    @property
    def uses_matrix_unit(self) -> bool:
        return _MATRIX_UNIT in self.definitions

    def effect(self, function: str) -> str:
        """Any that is not named here is the matrix unit's."""
        if function in ("memcpy", "memset"):
            return function
        if function in ("sort", "copy", "fill", "interleave"):
            self.definitions[function] = template("cpu.emit", f"{function}.h")
        elif is_dot(function):
            self.definitions[function] = dot_function(function)
        elif not self.uses_matrix_unit and (unit := self.target.matrix_unit):
            shape = {"ROWS": unit.rows, "COLUMNS": unit.columns, "STEPS": unit.steps}
            sizes = "".join(f"#define TK_{name} {size}\n" for name, size in shape.items())
            self.definitions[_MATRIX_UNIT] = sizes + template("cpu.emit", unit.macros)
        return f"tk_{function}"

    def partial_access(self, function: str, dtype: DType, lanes: int) -> str:
        vector, element = vector_type(dtype, lanes, self.target), scalar_type(dtype)
        result, parameters = {
            "load_first": (vector, f"const {element} *from, int count"),
            "store_first": ("void", f"{element} *to, {vector} a, int count"),
        }[function]
        body = vector_body(function, dtype, lanes, self.target) or ""
        body = self._with_optional_spelling(function, dtype, body, result != "void")
        return self.define(f"tk_{function}_{short_name(dtype)}", result, parameters, lambda: body)

    def word(self) -> str:
        body = "int32_t a; TK_MOVE(&a, from, 4); return a;"
        if self.target.has_dsp:
            load = '__asm__("ldr %0, %1" : "=r"(a) : "m"(*(const char(*)[4])from));'
            for_clang = as_statements(f"int32_t a; {load} return a;")
            body = f"\n#if TK_HAS_DSP && defined(__clang__){for_clang}\n#else\n    {body}\n#endif"
        return self.define("tk_word", "int32_t", "const void *from", lambda: body)

    def widening(self, load: Load) -> str:
        function = f"load_{load.pointer.dtype}"
        body = vector_body(function, load.dtype, load.lanes, self.target) or ""
        body = self._with_optional_spelling(function, load.dtype, body)
        return self.define(f"tk_{function}", self.c_type(load), "const void *from", lambda: body)

    def body(self, operation: Operation) -> str:
        function, last = operation.function, operation.operands[-1]
        if function == "any":
            return self.target.spellings.get(function) or self._fold("or", last)
        if function.startswith("fold_"):
            return self._fold(function.removeprefix("fold_"), last)
        if operation.lanes == 1 and function in ("to_float16", "from_float16"):
            return self._in_a_vector(operation)
        if operation.lanes == 1:
            return super().body(operation)
        if function == "cast":
            body = vector_cast(last.dtype, operation.dtype, last.lanes, self.target)
            return body or self._cut(operation)
        body = vector_body(function, last.dtype, operation.lanes, self.target)
        return self._with_optional_spelling(
            function, last.dtype, body or self._lane_by_lane(operation)
        )

    def _in_a_vector(self, operation: Operation) -> str:
        (x,), lanes = operation.operands, self.target.lanes(FLOAT32)
        vector = splat(x, lanes)
        helper = self.for_operation(replace(operation, lanes=lanes, operands=(vector,)))
        return f"{helper}(({self.c_type(vector)}){{a}})[0]"

    def _cut(self, operation: Operation) -> str:
        """From floats to integers. The instruction serves unless a lane is beyond int32."""
        (x,), lanes = operation.operands, operation.lanes
        size, flags = (
            self.for_operation(Operation(x.dtype, lanes, "abs", (x,))),
            Var(BOOL, lanes, ""),
        )
        has_any = self.for_operation(Operation(BOOL, 1, "any", (flags,)))
        whole = "TK_CONVERT(a, int32_t)"
        if operation.dtype != INT32:
            wrap = Operation(operation.dtype, lanes, "cast", (Var(INT32, lanes, ""),))
            whole = f"{self.for_operation(wrap)}({whole})"
        usual = f"if (!{has_any}(~({size}(a) < 0x1p31f))) return {whole};"
        return f"\n    {usual}\n    {self._lane_by_lane(operation)}"

    def _with_optional_spelling(
        self, function: str, dtype: DType, body: str, returns: bool = True
    ) -> str:
        builtin = self.target.optional_spellings.get(spelling_name(function, dtype))
        if dtype == BOOL or not builtin:
            return body
        special, portable = (as_statements(each, returns) for each in (builtin, body))
        return f"\n#if {self.target.condition}{special}\n#else{portable}\n#endif"

    def _fold(self, function: str, x: Expr) -> str:
        step = self.for_operation(Operation(x.dtype, x.lanes, function, (x, x)))
        steps = "".join(
            f"\n    a = {step}(a, {shuffled});" for shuffled in shuffles(x.lanes, self.target)
        )
        return f"{steps}\n    return a[0]{' != 0' * (x.dtype == BOOL)};"

    def _lane_by_lane(self, operation: Operation) -> str:
        scalars = tuple(Var(operand.dtype, 1, "") for operand in operation.operands)
        scalar = self.for_operation(Operation(operation.dtype, 1, operation.function, scalars))
        arguments = ", ".join(f"{letter}[i]" for letter in "abc"[: len(scalars)])
        loop = f"for (int i = 0; i < {operation.lanes}; i++) r[i] = {scalar}({arguments});"
        return f"{self.c_type(operation)} r = {{0}}; {loop} return r;"
