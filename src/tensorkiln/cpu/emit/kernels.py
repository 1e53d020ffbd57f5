"""Loop IR as C functions."""

from collections.abc import Callable, Mapping

from tensorkiln.base.dtypes import FLOAT32, is_float
from tensorkiln.codegen.loop import LoopKernel
from tensorkiln.codegen.loop import statements as s
from tensorkiln.codegen.loop.expressions import (
    Expr,
    IndexValue,
    Literal,
    Load,
    Operation,
    Pointer,
    Var,
)
from tensorkiln.cpu.emit.helpers import Helpers, c_type
from tensorkiln.emit.indices import IndexWriter
from tensorkiln.emit.text import element_type, indent, number, scalar_type
from tensorkiln.program import KernelSource
from tensorkiln.symbolic import Dim, interval, provably_le
from tensorkiln.targets import Target

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_COMPARISONS = {"equal": "==", "less": "<", "less_equal": "<="}
_WORK_WORTH_THREADS = 50_000


def kernel_source(
    kernels: Mapping[str, LoopKernel], target: Target, on_indices: Callable[[str], str]
) -> KernelSource:
    """Each kernel can be switched off, so that a long source can be compiled in parts."""
    helpers = Helpers(target)
    writer = _KernelWriter(helpers, on_indices)
    launchers = (writer.launcher(*each) for each in kernels.items())
    functions = "\n".join(
        f"#if TK_HAS_KERNEL({number})\n{writer.function(*each)}#endif\n"
        for number, each in enumerate(kernels.items())
    )
    return KernelSource(functions, helpers.around(functions), "\n".join(launchers))


class _KernelWriter:
    def __init__(self, helpers: Helpers, on_indices: Callable[[str], str]) -> None:
        self._helpers = helpers
        self.index = IndexWriter(on_indices, lambda symbol: symbol.name)

    def function(self, name: str, kernel: LoopKernel) -> str:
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
            *self._block(kernel.body),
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

    def _block(self, block: s.Block) -> list[str]:
        return [line for statement in block for line in self._statement(statement)]

    def _statement(self, statement: s.Statement) -> list[str]:
        match statement:
            case s.Let(var, IndexValue(index=index)) if var.is_index:
                return [f"{self._index_type(index)} {var.name} = {self.index(index)};"]
            case s.Let(var, value):
                return [f"{c_type(var.dtype, var.lanes)} {var.name} = {self._expression(value)};"]
            case s.Assign(var, value):
                return [f"{var.name} = {self._expression(value)};"]
            case s.Local(pointer, size):
                return [f"{scalar_type(pointer.dtype)} {pointer.name}[{size}];"]
            case s.Store():
                return [self._store(statement)]
            case s.Prefetch(pointer, offset):
                return [f"TK_PREFETCH({pointer.name}, {self.index(offset)});"]
            case s.Loop(index, extent, body, unrolled):
                start = f"{self._index_type(extent)} {index} = 0"
                head = f"for ({start}; {index} < {self.index(extent)}; {index}++) {{"
                has_pragmas = self._helpers.target.vector_bytes > 0
                pragma = [f"#pragma GCC unroll {extent}"] if unrolled and has_pragmas else []
                return [*pragma, head, *indent(self._block(body)), "}"]
            case s.If(condition, body):
                return [f"if ({self._expression(condition)}) {{", *indent(self._block(body)), "}"]
            case s.Fail(fault):
                return [f"return {fault + 1};"]
            case s.Verbatim(text):
                return text.splitlines()

    def _index_type(self, largest: Dim) -> str:
        """A microcontroller's registers are 32 bits wide."""
        fits = max(map(abs, interval(largest))) < 2**31 and not self._has_sizes
        return "int32_t" if self._helpers.target.firmware_flags and fits else "int64_t"

    def _store(self, store: s.Store) -> str:
        value, lanes = self._expression(store.value), store.value.lanes
        if store.count == lanes and (lanes == 1 or store.pointer.dtype.itemsize == 4):
            return f"{self._element(store.pointer, store.offset, lanes)} = {value};"
        helper = self._helpers.partial_access("store_first", store.pointer.dtype, lanes)
        first = self._element(store.pointer, store.offset)
        return f"{helper}(&{first}, {value}, {self.index(store.count)});"

    def _element(self, pointer: Pointer, offset: Dim, lanes: int = 1) -> str:
        element = f"{pointer.name}[{self.index(offset)}]"
        macro = "TK_VECTOR" if pointer.dtype == FLOAT32 else "TK_INTEGERS"
        return element if lanes == 1 else f"{macro}(&{element})"

    def _expression(self, value: Expr) -> str:
        match value:
            case Var(name=name):
                return name
            case IndexValue(index=index):
                return self.index(index)
            case Literal(dtype, 1, given):
                return number(given, dtype)
            case Literal(dtype, lanes, given):
                return self._operation(
                    Operation(dtype, lanes, "splat", (Literal(dtype, 1, given),))
                )
            case Load(dtype, lanes, pointer, offset, count):
                if dtype != pointer.dtype:
                    helper = (
                        self._helpers.word() if lanes == 1 else self._helpers.halves(pointer.dtype)
                    )
                    return f"{helper}(&{self._element(pointer, offset)})"
                if count == lanes and (lanes == 1 or dtype.itemsize == 4):
                    return self._element(pointer, offset, lanes)
                helper = self._helpers.partial_access("load_first", dtype, lanes)
                return f"{helper}(&{self._element(pointer, offset)}, {self.index(count)})"
            case Operation():
                return self._operation(value)
        raise TypeError(value)

    def _operation(self, operation: Operation) -> str:
        if operator := _infix(operation):
            return f" {operator} ".join(
                f"({self._expression(x)})"
                if isinstance(x, Operation) and _infix(x)
                else self._expression(x)
                for x in operation.operands
            )
        arguments = ", ".join(map(self._expression, operation.operands))
        return f"{self._helpers.for_operation(operation)}({arguments})"


def _sizes(kernel: LoopKernel) -> list[str]:
    return [f"const int64_t {size} = sizes[{at}];" for at, size in enumerate(kernel.sizes)]


def _may_be_unused(kernel: LoopKernel, *others: str) -> str:
    return ", ".join(f"(void){name}" for name in (*others, "sizes", *kernel.sizes)) + ";"


def _infix(operation: Operation) -> str | None:
    """Integer arithmetic goes through helpers, which make it wrap."""
    if operation.function in _COMPARISONS and all(
        isinstance(x, IndexValue) for x in operation.operands
    ):
        return _COMPARISONS[operation.function]
    return _ARITHMETIC.get(operation.function) if is_float(operation.dtype) else None
