"""Loop IR as C functions."""

from collections.abc import Mapping
from dataclasses import replace

from tensorkiln.base.dtypes import BOOL, FLOAT32, FLOAT64, UINT8, DType
from tensorkiln.codegen.loop import LoopKernel
from tensorkiln.codegen.loop import statements as s
from tensorkiln.codegen.loop.expressions import (
    Assembled,
    Expr,
    Literal,
    Load,
    Operation,
    Pointer,
    Shuffle,
    cast,
)
from tensorkiln.codegen.writer import LoopWriter
from tensorkiln.cpu.emit.helpers import VectorHelpers
from tensorkiln.cpu.emit.vectors import picking
from tensorkiln.emit.indices import IndexFunctions, IndexWriter
from tensorkiln.emit.text import element_type, indent, scalar_type
from tensorkiln.symbolic import Dim, interval, provably_le
from tensorkiln.targets import Target

_WORK_WORTH_THREADS = 50_000


class KernelWriter(LoopWriter):
    helpers: VectorHelpers

    def __init__(self, target: Target, on_indices: IndexFunctions) -> None:
        helpers = VectorHelpers(target.for_integers)
        super().__init__(helpers, IndexWriter(on_indices, lambda symbol: symbol.name))
        self.types: set[DType] = set()
        """Those that the kernels have computed with."""

    def functions(self, kernels: Mapping[str, LoopKernel]) -> str:
        """With all that they call. Each can be left out, to compile a long source in parts."""
        functions = (
            f"#if TK_HAS_KERNEL({number})\n{self._function(*each)}#endif\n"
            for number, each in enumerate(kernels.items())
        )
        return self.helpers.around("\n".join(functions))

    def _function(self, name: str, kernel: LoopKernel) -> str:
        """Does one task."""
        lines, self._has_sizes = [], bool(kernel.sizes)
        for at, pointer in enumerate((*kernel.inputs, *kernel.outputs)):
            element = element_type(pointer.dtype, is_const=at < len(kernel.inputs))
            lines.append(f"{element} *{pointer.name} = buffers[{at}];")
        lines += _sizes(kernel)
        for pointer, offset in kernel.scratch:
            element = scalar_type(pointer.dtype)
            lines.append(f"{element} *{pointer.name} = (void *)(scratch + {self.index(offset)});")
        lines += [
            _may_be_unused(kernel, "task", "previous", "scratch", *(x.name for x in kernel.inputs)),
            *self.block(kernel.body),
            "return 0;",
        ]
        head = f"TK_KERNEL({name}) {{"
        return "\n".join([head, *indent(lines), "}\n"])

    def launcher(self, name: str, kernel: LoopKernel) -> str:
        """Does all tasks, on threads if that pays. Every kernel's has the same signature."""
        is_small = kernel.tasks == 1 or provably_le(kernel.work, _WORK_WORTH_THREADS)
        is_large = "0" if is_small else f"{self.index(kernel.work)} > {_WORK_WORTH_THREADS}"
        tasks, stride = self.index(kernel.tasks), self.index(kernel.scratch_bytes)
        lines = [
            *_sizes(kernel),
            f"const tk_call call = {{{name}, buffers, sizes, {tasks}, scratch, spare, {stride}}};",
            _may_be_unused(kernel),
            f"return tk_launch(model, &call, {is_large});",
        ]
        return "\n".join(
            [f"TK_KERNEL({name});", f"TK_LAUNCHER(run_{name}) {{", *indent(lines), "}\n"]
        )

    def declare_index(self, name: str, value: Dim) -> str:
        """A microcontroller's registers are 32 bits wide."""
        fits = max(map(abs, interval(value))) < 2**31 and not self._has_sizes
        return f"int32_t {name}" if self.helpers.target.firmware and fits else f"int64_t {name}"

    def unrolling(self, extent: Dim) -> list[str]:
        return [f"#pragma GCC unroll {extent}"] if self.helpers.target.vector_bytes else []

    def statement(self, statement: s.Statement) -> list[str]:
        match statement:
            case s.Store(pointer, offset, value, count) if value.lanes > 1 and value.dtype == BOOL:
                return self.statement(s.Store(_bytes(pointer), offset, cast(value, UINT8), count))
            case s.Store(pointer, offset, value, count) if value.lanes > 1:
                stored = self.expression(value)
                if count == value.lanes and pointer.dtype.itemsize >= 4:
                    return [f"{self._vector(pointer, offset)} = {stored};"]
                helper = self.helpers.partial_access("store_first", pointer.dtype, value.lanes)
                return [
                    f"{helper}(&{self.element(pointer, offset)}, {stored}, {self.index(count)});"
                ]
            case s.Store(pointer, offset, value, count) if count != 1:
                word = f"&(int32_t){{{self.expression(value)}}}"
                return [f"TK_MOVE(&{self.element(pointer, offset)}, {word}, 4);"]
            case s.Prefetch(pointer, offset):
                return [f"TK_PREFETCH({pointer.name}, {self.index(offset)});"]
            case s.Effect(function, operands):
                return [
                    f"{self.helpers.effect(function)}({', '.join(map(self.expression, operands))});"
                ]
            case s.Break():
                return ["break;"]
            case s.Fail(fault):
                return [f"return {fault + 1};"]
        return super().statement(statement)

    def expression(self, value: Expr) -> str:
        in_doubles = isinstance(value, Operation) and value.function == "mul_double"
        self.types.add(FLOAT64 if in_doubles else value.dtype)
        match value:
            case Literal(dtype, lanes, given) if lanes > 1:
                return self.expression(
                    Operation(dtype, lanes, "splat", (Literal(dtype, 1, given),))
                )
            case Assembled(_, lanes, pointer):
                elements = ", ".join(self.element(pointer, lane) for lane in range(lanes))
                return f"({self.helpers.c_type(value)}){{{elements}}}"
            case Shuffle(_, _, first, second, picks):
                a, b = (f"({self.expression(each)})" for each in (first, second))
                return picking(a, b, picks, self.helpers.target)
            case Load(dtype, lanes, pointer) if lanes > 1 and dtype == BOOL:
                return self.expression(
                    cast(replace(value, dtype=UINT8, pointer=_bytes(pointer)), BOOL)
                )
            case Load(dtype, lanes, pointer, offset) if dtype != pointer.dtype:
                helper = self.helpers.word() if lanes == 1 else self.helpers.widening(value)
                return f"{helper}(&{self.element(pointer, offset)})"
            case Load(dtype, lanes, pointer, offset, count) if lanes > 1:
                if count == lanes and dtype.itemsize >= 4:
                    return self._vector(pointer, offset)
                helper = self.helpers.partial_access("load_first", dtype, lanes)
                return f"{helper}(&{self.element(pointer, offset)}, {self.index(count)})"
        return super().expression(value)

    def _vector(self, pointer: Pointer, offset: Dim) -> str:
        macro = {FLOAT32: "TK_VECTOR", FLOAT64: "TK_DOUBLES"}.get(pointer.dtype, "TK_INTEGERS")
        return f"{macro}(&{self.element(pointer, offset)})"


def _bytes(pointer: Pointer) -> Pointer:
    return replace(pointer, dtype=UINT8)


def _sizes(kernel: LoopKernel) -> list[str]:
    return [f"const int64_t {size} = sizes[{at}];" for at, size in enumerate(kernel.sizes)]


def _may_be_unused(kernel: LoopKernel, *others: str) -> str:
    return ", ".join(f"(void){name}" for name in (*others, "sizes", *kernel.sizes)) + ";"
