"""The C of external back ends."""

from collections.abc import Iterator

from tensorkiln.emit.indices import IndexFunctions, IndexWriter
from tensorkiln.emit.text import element_type, indent
from tensorkiln.program import Kernel, Program
from tensorkiln.program.external import ExternalKernel


def external_functions(program: Program, on_indices: IndexFunctions) -> str:
    """A function for each region, and one that destroys the handles."""
    kernels = program.external_kernels().items()
    functions = (_function(program, name, kernel, on_indices) for name, kernel in kernels)
    ending = ["static void tk_end_handles(tk_model *model) {", *indent(_destroying(program)), "}\n"]
    definitions = dict.fromkeys(x.code.definitions for _, x in kernels if x.code.definitions)
    return "\n".join([*definitions, *functions, *ending])


def sizes_of(kernel: Kernel, on_indices: IndexFunctions) -> IndexWriter:
    """For a function that has the kernel's sizes as an array."""
    return IndexWriter(on_indices, lambda size: f"sizes[{kernel.sizes.index(size)}]")


def _function(
    program: Program, name: str, kernel: ExternalKernel, on_indices: IndexFunctions
) -> str:
    code, index = kernel.code, sizes_of(kernel, on_indices)
    lines = [
        f"{element_type(dtype, is_const=not pointer.startswith('y'))} *{pointer} = buffers[{at}];"
        for at, (pointer, (dtype, _)) in enumerate(kernel.buffers.items())
    ]
    lines += [f"const int64_t n_{at} = {index(size)};" for at, size in enumerate(code.sizes)]
    names = ["model", "sizes", "scratch", "stream", *kernel.buffers]
    lines.append(", ".join(f"(void){each}" for each in names) + ";")
    if code.handle:
        kept = f"model->handles[{program.handles.index(code.handle)}]"
        creating = [*code.handle.create.splitlines(), f"{kept} = handle;"]
        lines += [f"void *handle = {kept};", "if (!handle) {", *indent(creating), "}"]
    lines += ["{", *indent(code.body.splitlines()), "}", "return 0;"]
    return "\n".join([f"TK_EXTERNAL({name}) {{", *indent(lines), "}\n"])


def _destroying(program: Program) -> Iterator[str]:
    yield "(void)model;"
    for at, each in enumerate(program.handles):
        kept = f"model->handles[{at}]"
        lines = [f"void *const handle = {kept};", *each.destroy.splitlines(), f"{kept} = NULL;"]
        yield from [f"if ({kept}) {{", *indent(lines), "}"]
