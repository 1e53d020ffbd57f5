"""The C of a model that runs on a GPU. It holds the kernels as machine code."""

from collections.abc import Callable, Iterator
from functools import cached_property

from tensorkiln.cuda.emit.kernels import WARPGROUPS, cuda_source, launches_of
from tensorkiln.cuda.emit.steps import GpuStepWriter
from tensorkiln.cuda.kernel import GpuKernel, Launch, TensorMap
from tensorkiln.emit import Sources
from tensorkiln.emit.external import sizes_of
from tensorkiln.emit.text import indent, string, template, words
from tensorkiln.program import Place
from tensorkiln.program.external import ExternalKernel
from tensorkiln.symbolic import Dim
from tensorkiln.toolchain import nvrtc


class CudaSources(Sources):
    step_writer = GpuStepWriter
    writer: GpuStepWriter
    context_members = (
        "struct tk_gpu *gpu;",
        "char *gpu_weights, gpu_error[256];",
    )

    @property
    def libraries(self) -> list[str]:
        return [*super().libraries, "dl"]

    def kernels(self) -> str:
        target, name = self.interface.target, self.interface.name
        assert target.gpu
        source = cuda_source(self._own_kernels, target)
        self.files[f"{name}.cu"] = self._fill("model.cu.in", source=source)
        architecture = f"sm_{target.gpu.capability}{'a' if WARPGROUPS in source else ''}"
        code = words(nvrtc.cubin(source, architecture))
        return self._fill("kernels.c.in", code="\n".join(indent(code)))

    def machine(self) -> str:
        gpu, program = self.interface.target.gpu, self.interface.program
        assert gpu
        functions = (
            f"{{{string(name)}, {launch.shared_bytes}, {len(launch.maps)}}},"
            for _, name, launch in self._launches
        )
        return self._fill(
            "machine.c.in",
            capability=gpu.capability,
            function_count=len(self._launches),
            functions="\n".join(indent(functions)),
            problems="\n".join(indent(f"{string(each)}," for each in self.writer.problems)),
            gpu=template("runtime", "gpu.c"),
            launchers="\n".join(self._launcher(name) for name in program.kernels()),
        )

    def running(self, **fields: object) -> str:
        frees = (
            f"tk_free{'' if buffer.place is Place.OUTPUT else '_on_gpu'}(context, &held[{at}]);"
            for buffer, at in self.writer.blocks.items()
        )
        return self._fill("running.c.in", frees="\n".join(indent(frees)), **fields)

    def launch_by_number(self) -> str:
        cases = (
            self._staged_call(at, name) for at, name in enumerate(self.interface.program.kernels())
        )
        return self._fill("launch.c.in", launches="\n".join(indent(cases)))

    def declarations(self) -> str:
        return self._fill("functions.h.in")

    @cached_property
    def _own_kernels(self) -> dict[str, GpuKernel]:
        kernels = self.interface.program.kernels().items()
        return {name: kernel for name, kernel in kernels if isinstance(kernel, GpuKernel)}

    @cached_property
    def _launches(self) -> list[tuple[str, str, Launch]]:
        return list(launches_of(self._own_kernels))

    def _launcher(self, name: str) -> str:
        kernel = self._kernel(name)
        counts = f"{len(kernel.buffer_bytes)}, {len(kernel.sizes)}"
        lines = [f"const tk_call call = {{buffers, sizes, scratch, first_fault, {counts}}};"]
        if isinstance(kernel, ExternalKernel):
            lines.append(f"return tk_call_external(model, &call, {name});")
        else:
            lines += [*self._launching(name), "return model->gpu->status;"]
        return "\n".join([f"TK_LAUNCHER(run_{name}) {{", *indent(lines), "}\n"])

    def _launching(self, name: str) -> Iterator[str]:
        index = sizes_of(self._kernel(name), self.on_indices)
        for number, (kernel, _, launch) in enumerate(self._launches):
            if kernel == name:
                blocks, maps = index(launch.code.tasks), _described(launch, index)
                line = f"tk_launch(model, &call, {number}, {blocks}, {launch.threads}, {maps});"
                yield line if launch.wanted == 1 else f"if ({index(launch.wanted)}) {line}"

    def _staged_call(self, number: int, name: str) -> str:
        kernel = self._kernel(name)
        index, outputs = sizes_of(kernel, self.on_indices), kernel.output_count
        nbytes = ", ".join(map(index, (*kernel.buffer_bytes, kernel.scratch_bytes)))
        counts = f"{len(kernel.buffer_bytes)}, {outputs}"
        arguments = f"run_{name}, buffers, sizes, (const int64_t[]){{{nbytes}}}, {counts}"
        return f"case {number}: tk_call_with_copies(context, {arguments}); break;"

    def _kernel(self, name: str) -> GpuKernel | ExternalKernel:
        return self._own_kernels.get(name) or self._external_kernels[name]

    @cached_property
    def _external_kernels(self) -> dict[str, ExternalKernel]:
        return self.interface.program.external_kernels()

    def _fill(self, file: str, **fields: object) -> str:
        return self.interface.fill(file, "cuda.emit", **fields)


def _described(launch: Launch, index: Callable[[Dim], str]) -> str:
    """An array of `tk_matrix` for the launch's maps."""

    def fields(each: TensorMap) -> str:
        matrix, itemsize = each.matrix, each.matrix.pointer.dtype.itemsize
        buffer = launch.code.inputs.index(matrix.pointer)
        sizes = (matrix.depth, matrix.rows, matrix.pitch * itemsize, itemsize, each.rows)
        start = f"TK_AT(buffers[{buffer}]) + {index(matrix.start * itemsize)}"
        return f"{{{start}, {', '.join(map(index, sizes))}}}"

    listed = ", ".join(map(fields, launch.maps))
    return f"(const tk_matrix[]){{{listed}}}" if listed else "NULL"
