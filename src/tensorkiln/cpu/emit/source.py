"""The C of a model that runs on a CPU."""

from functools import cached_property

from tensorkiln.base.dtypes import FLOAT64, is_float
from tensorkiln.codegen.loop import LoopKernel
from tensorkiln.cpu.emit.kernels import KernelWriter
from tensorkiln.emit import Sources
from tensorkiln.emit.text import indent, template
from tensorkiln.targets.features import cpu_test


class CpuSources(Sources):
    ending = "#endif"
    """All that follows the kernels is the last of the parts that can be compiled apart."""

    def kernels(self) -> str:
        kernels, types = self._kernel_writer.functions(self._own_kernels), self._kernel_writer.types
        return self._fill(
            "kernels.c.in",
            kernels=kernels,
            has_floats=int(any(map(is_float, types))),
            has_doubles=int(FLOAT64 in types),
            level='"O2", "no-tree-loop-distribute-patterns", ' if self._is_firmware else "",
        )

    def machine(self) -> str:
        own = (self._kernel_writer.launcher(*each) for each in self._own_kernels.items())
        external = map(_external_launcher, self.interface.program.external_kernels())
        unit = self.interface.target.matrix_unit
        keeping = unit and self._kernel_writer.helpers.uses_matrix_unit and unit.keeping
        return self._fill(
            "machine.c.in",
            matrix_state=template("cpu.emit", keeping or "no_matrix_state.c"),
            flushes=int(self.settings.flushes_denormals),
            float_mode=template("runtime", "float_mode.c"),
            threads=template(
                "runtime", "threads.c" if self.interface.target.has_threads else "serial.c"
            ),
            launchers="\n".join([*own, *external]),
        )

    def running(self, **fields: object) -> str:
        test = "\n".join(indent(cpu_test(self.interface.target.features).splitlines()))
        return self._fill("running.c.in", cpu_test=test, **fields)

    def launch_by_number(self) -> str:
        launches = (
            f"case {at}: fault = run_{name}(context, buffers, sizes, scratch, spare); break;"
            for at, name in enumerate(self.interface.program.kernels())
        )
        return self._fill("launch.c.in", launches="\n".join(indent(launches)))

    @cached_property
    def _kernel_writer(self) -> KernelWriter:
        return KernelWriter(self.interface.target, self.on_indices)

    @cached_property
    def _own_kernels(self) -> dict[str, LoopKernel]:
        kernels = self.interface.program.kernels().items()
        return {name: kernel for name, kernel in kernels if isinstance(kernel, LoopKernel)}

    def _fill(self, file: str, **fields: object) -> str:
        return self.interface.fill(file, "cpu.emit", **fields)


def _external_launcher(name: str) -> str:
    body = ["(void)spare;", f"return {name}(model, buffers, sizes, scratch, NULL);"]
    return "\n".join([f"TK_LAUNCHER(run_{name}) {{", *indent(body), "}\n"])
