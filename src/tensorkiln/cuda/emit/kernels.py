"""Loop IR as CUDA C++."""

import math
import re
from collections.abc import Iterator, Mapping

from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.codegen.loop import statements as s
from tensorkiln.codegen.loop.expressions import Expr, Load, Operation, Pointer
from tensorkiln.codegen.writer import Helpers, LoopWriter
from tensorkiln.cuda.kernel import GpuKernel, Launch
from tensorkiln.cuda.kernels.builder import TRUE, start_of_run
from tensorkiln.emit.indices import IndexFunctions, IndexWriter
from tensorkiln.emit.text import element_type, indent, scalar_type, template
from tensorkiln.symbolic import Atom, Dim, Symbol, from_atom, interval, render, symbols_in
from tensorkiln.symbolic.polynomial import terms_of
from tensorkiln.targets import Target

WARPGROUPS = "tk_begin_warpgroup"
"""A source that has this name runs on Hopper alone."""
_IN_DEVICE_H = (
    *(f"{x}_{half}" for x in ("to", "pair_of") for half in ("float16", "bfloat16")),
    *("from_float16", "round_to_tf32", "rough_div", "rough_exp2", "same_in_warp", "shuffle_xor"),
)


def launches_of(kernels: Mapping[str, GpuKernel]) -> Iterator[tuple[str, str, Launch]]:
    """Each with the name of its kernel, and that of its function."""
    for name, kernel in kernels.items():
        for number, launch in enumerate(kernel.launches):
            yield name, f"{name}_{number}" if len(kernel.launches) > 1 else name, launch


def cuda_source(kernels: Mapping[str, GpuKernel], target: Target) -> str:
    on_indices, helpers = IndexFunctions(), _GpuHelpers(target)
    functions = "\n".join(
        _LaunchWriter(launch, helpers, on_indices).function(name)
        for _, name, launch in launches_of(kernels)
    )
    header = template("cuda.emit", "device.h") + (
        _warpgroup_header(functions) if WARPGROUPS in functions else ""
    )
    prelude = f"#ifndef TK_KERNEL\n{header}#endif\n"
    return "\n".join(
        [prelude, *on_indices.definitions.values(), *helpers.definitions.values(), functions]
    )


def _warpgroup_header(functions: str) -> str:
    used = dict.fromkeys(re.findall(r"tk_warpgroup_(\w+)<(\d+)>", functions))
    products = (_warpgroup_product(name, int(columns)) for name, columns in used)
    return template("cuda.emit", "warpgroups.h.in", products="\n".join(products))


def _warpgroup_product(name: str, columns: int) -> str:
    """Assembly has to name each register."""
    count, spelling = columns // 2, name.replace("float", "f")
    instruction = f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{spelling}.{spelling}"
    registers = ", ".join(f"%{at}" for at in range(count))
    lines = [
        f'asm volatile("{instruction} {{{registers}}}, %{count}, %{count + 1}, 1, 1, 1, 0, 0;"',
        "    : " + ", ".join(f'"+f"(sums[{at}])' for at in range(count)),
        '    : "l"(tk_describe(a)), "l"(tk_describe(b)));',
    ]
    parameters = "float *sums, const void *a, const void *b"
    head = f"template <> __forceinline__ void tk_warpgroup_{name}<{columns}>({parameters}) {{"
    return "\n".join([head, *indent(lines), "}\n"])


class _GpuHelpers(Helpers):
    def for_operation(self, operation: Operation) -> str:
        if operation.function in _IN_DEVICE_H:
            return f"tk_{operation.function}"
        if operation.function == "fma":
            return "fmaf" if operation.dtype == FLOAT32 else "fma"
        return super().for_operation(operation)


class _NarrowIndices(IndexWriter):
    """A GPU's registers are 32 bits wide. An index has 64 only where its bounds ask for them."""

    def __init__(self, on_indices: IndexFunctions) -> None:
        super().__init__(on_indices, lambda symbol: symbol.name)
        self.narrow_names = {"thread", "task"}

    def __call__(self, dim: Dim) -> str:
        is_narrow = _fits(dim)

        def converted(atom: Atom) -> str:
            text = self.atom(atom)
            if is_narrow == self._is_narrow(atom, text):
                return text
            return f"(int){text}" if is_narrow else f"(int64_t){text}"

        return render(dim, converted)

    def _is_narrow(self, atom: Atom, text: str) -> bool:
        if isinstance(atom, Symbol):
            return atom.name in self.narrow_names
        return not text.startswith("tk_") and all(map(_fits, atom.arguments))


def _fits(dim: Dim) -> bool:
    """Whether no step of computing it needs more than an `int`."""

    def largest(atom: Atom) -> float:
        return max(1, *map(abs, interval(from_atom(atom))))

    return (
        sum(abs(scale) * math.prod(map(largest, atoms)) for atoms, scale in terms_of(dim)) < 2**31
    )


def _has_unrolled_loop(block: s.Block) -> bool:
    return any(
        (isinstance(x, s.Loop) and x.unrolled) or _has_unrolled_loop(x.body)
        for x in block
        if isinstance(x, s.Loop | s.If)
    )


class _LaunchWriter(LoopWriter):
    index: _NarrowIndices

    def __init__(self, launch: Launch, helpers: Helpers, on_indices: IndexFunctions) -> None:
        super().__init__(helpers, _NarrowIndices(on_indices))
        self._launch = launch
        self._short_loops: dict[str, int] = {}

    def function(self, name: str) -> str:
        """A parameter takes 8 bytes, or is a map. No buffer is `const`: see `tk_begin_using`."""
        launch, code = self._launch, self._launch.code
        parameters = [
            *(
                f"{element_type(x.dtype, is_const=False)} *__restrict__ {x.name}"
                for x in (*code.inputs, *code.outputs)
            ),
            *(f"int64_t {size}" for size in code.sizes),
            "char *scratch, uint32_t *fault, int64_t first_fault",
            *(f"TK_MAP({each.name})" for each in launch.maps),
        ]
        lines = ["const int thread = TK_THREAD, task = TK_BLOCK;", *self._waiting()]
        for memory, arrays in (("scratch", code.scratch), ("tk_shared", launch.shared)):
            for pointer, offset in arrays:
                element, place = scalar_type(pointer.dtype), f"{memory} + {self.index(offset)}"
                lines.append(f"{element} *const {pointer.name} = ({element} *)({place});")
        head = f"TK_KERNEL({name}, {launch.threads})({', '.join(parameters)}) {{"
        return "\n".join([head, *indent(lines + self.block(code.body)), "}\n"])

    def _waiting(self) -> Iterator[str]:
        code = self._launch.code
        for pointer, nbytes in self._launch.prefetched:
            yield f"tk_prefetch({pointer.name}, {self.index(nbytes)});"
        yield from (f"tk_prefetch_map({each.name});" for each in self._launch.maps)
        yield "const int awaited = tk_await_earlier_kernels();"
        yield " ".join(f"tk_begin_using({x.name});" for x in (*code.inputs, *code.outputs))

    def declare_index(self, name: str, value: Dim) -> str:
        if _fits(value):
            self.index.narrow_names.add(name)
        return f"int {name}" if name in self.index.narrow_names else f"int64_t {name}"

    def unrolling(self, extent: Dim) -> list[str]:
        return ["#pragma unroll"]

    def block(self, block: s.Block) -> list[str]:
        """A thread that finds a fault skips what follows, but must still meet the others later."""
        lines: list[str] = []
        for at, statement in enumerate(block):
            match statement:
                case s.If(condition, [s.Fail(fault)]):
                    number = f"first_fault + {fault + 1}"
                    report = f"if ({self.expression(condition)}) tk_report(fault, {number});"
                    return [*lines, report, "else {", *indent(self.block(block[at + 1 :])), "}"]
            lines += self.statement(statement)
        return lines

    def statement(self, statement: s.Statement) -> list[str]:
        match statement:
            case s.Effect(function, operands):
                return [f"tk_{function}({', '.join(map(self.expression, operands))});"]
            case s.Loop(index, int(extent), unrolled=True) if extent in (2, 4, 8):
                self._short_loops[index] = extent
            case s.Loop(body=body, unrolled=False) if _has_unrolled_loop(body):
                return ["#pragma unroll 1", *super().statement(statement)]
            case s.If(condition, body) if condition == TRUE:
                return ["{", *indent(self.block(body)), "}"]
        return super().statement(statement)

    def expression(self, value: Expr) -> str:
        match value:
            case Load(pointer=pointer, offset=offset) if pointer in self._launch.code.inputs:
                return self._loaded(pointer, offset)
        return super().expression(value)

    def _loaded(self, pointer: Pointer, offset: Dim) -> str:
        """Where an unrolled loop goes through a run, its trips share one load."""
        for step in map(from_atom, sorted(symbols_in(offset), key=str)):
            length = self._short_loops.get(str(step))
            if length and (first := start_of_run(offset, step, length)) is not None:
                return f"tk_in_run<{length}>(&{self.element(pointer, first)}, {step}, awaited)"
        return self.element(pointer, offset)
