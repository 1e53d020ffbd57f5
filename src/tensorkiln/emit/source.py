"""A planned Program as a header and one C file."""

from dataclasses import dataclass
from typing import Any

from tensorkiln.emit import pools, tensors
from tensorkiln.emit.indices import IndexFunctions
from tensorkiln.emit.interface import Interface
from tensorkiln.emit.names import cmake_target
from tensorkiln.emit.steps import StepWriter
from tensorkiln.emit.table import StepTable
from tensorkiln.emit.text import comment, indent, string, template
from tensorkiln.emit.weights import weights_header
from tensorkiln.errors import OptionError
from tensorkiln.program import Device, Place

_STEPS_IN_A_FUNCTION = 100


@dataclass(frozen=True)
class Settings:
    """What the user asked of the code around the kernels."""

    embeds_weights: bool = False
    flushes_denormals: bool = False
    seed: int | None = None


class Sources:
    """`files` by name. For an executor that steps from Python, `table` is what it follows."""

    def __init__(
        self, interface: Interface, device: Device, is_stepped: bool, settings: Settings
    ) -> None:
        self._interface, self._settings, on_indices = interface, settings, IndexFunctions()
        self._is_firmware = bool(interface.target.firmware_flags)
        self._writer, name = StepWriter(interface, on_indices), interface.name
        kernels = device.source(interface.program.kernels(), on_indices)
        parts: dict[str, object] = {"kernels": kernels.functions, "launchers": kernels.launchers}
        parts |= self._steps() | self._bodies()
        self.weights_header = weights_header(interface.program, repr(parts))
        table = StepTable(self._writer) if is_stepped else None
        self.table: dict[str, Any] | None = table.data if table else None
        parts["stepping"] = table.functions() if table else ""
        parts["kernels"] = "\n".join([*on_indices.definitions.values(), kernels.with_helpers])
        parts["built_in"] = self._built_in_weights()
        self.files = {
            f"{name}.h": interface.header(),
            f"{name}.c": interface.fill("model.c.in", **parts, **self._surroundings()),
            "CMakeLists.txt": interface.fill("CMakeLists.txt.in", **self._for_cmake()),
        }
        if not self._is_firmware:
            self.files[f"{name}-config.cmake"] = interface.fill(
                "config.cmake.in", **self._for_cmake()
            )

    def _for_cmake(self) -> dict[str, object]:
        target = self._interface.target
        system = ["-lm", "-pthread"] if target.has_threads else ["-lm"]
        libraries = [*self._interface.program.libraries, *system]
        return {
            "library": cmake_target(self._interface.name),
            "standard": 11 if target.vector_bytes else 99,
            "flags": " ".join([*target.flags, "-ffunction-sections"]),
            "libraries": " ".join(f'"{each}"' for each in libraries),
        }

    def _built_in_weights(self) -> str:
        interface, embeds = self._interface, self._settings.embeds_weights
        if self._is_firmware:
            total = interface.footprint.weight_bytes
            return pools.built_in_weights(interface.program, self.weights_header, total)
        return interface.fill("embedded_weights.c.in") if embeds else "#define TK_BUILT_IN NULL"

    def _steps(self) -> dict[str, object]:
        """In several functions, since a C compiler's time grows faster than a function's length."""
        writer, program = self._writer, self._interface.program
        starts = range(0, max(len(program.steps), 1), _STEPS_IN_A_FUNCTION)
        parts = [writer.lines(program.steps[at : at + _STEPS_IN_A_FUNCTION]) for at in starts]
        parts[0][:0] = tensors.check_pointers(writer)
        parts[-1] += tensors.report_shapes(writer, True) + tensors.hand_over_outputs(writer)
        places = Place.WEIGHTS, Place.WORKSPACE
        pointers = [
            x for place in places for x in pools.pointers(program, place, self._is_firmware)
        ]
        functions = (
            self._interface.fill("steps.c.in", number=at, steps="\n".join(indent(pointers + lines)))
            for at, lines in enumerate(parts)
        )
        calls = (
            f"if (!status) status = tk_steps_{at}(context, inputs, outputs, s, workspace, held);"
            for at in range(len(parts))
        )
        return {"steps": "\n".join(functions), "step_calls": "\n".join(indent(calls))}

    def _bodies(self) -> dict[str, object]:
        writer, program = self._writer, self._interface.program
        weights = pools.pointers(program, Place.WEIGHTS, self._is_firmware)
        bodies = {
            "entry": tensors.check_bounds(writer) + writer.lines(program.entry, "BAD_INPUT"),
            "read_shapes": tensors.read_shapes(writer),
            "prepare": weights + writer.lines(program.prepare),
            "reset": weights + writer.lines(program.reset),
            "predicted_shapes": tensors.report_shapes(writer, False),
            "free_outputs": tensors.free_outputs(writer),
        }
        sizes = {"shared_bytes": program.shared_bytes, "scratch_bytes": program.scratch_bytes}
        return {
            **{name: "\n".join(indent(lines)) for name, lines in bodies.items()},
            **{name: writer.index(size) for name, size in sizes.items()},
        }

    def _surroundings(self) -> dict[str, object]:
        """These come last, since they depend on what the rest turned out to use."""
        interface, writer, target = self._interface, self._writer, self._interface.target
        uses_heap = writer.blocks or interface.workspace_varies
        if self._is_firmware and uses_heap:
            raise OptionError(
                f"target {target.name} has no heap, but some of the model's sizes have no bound. "
                "Fix or bound them with `dims`, and use the aot executor."
            )
        return {
            "includes": "\n".join(
                f"#include <{x}>"
                for x in ("math.h", "string.h", *target.headers, *interface.program.headers)
            ),
            "threads": template("runtime", "threads.c" if target.has_threads else "serial.c"),
            "heap": template("runtime", "heap.c" if uses_heap else "no_heap.c"),
            "clock": template("runtime", "clock.c" if target.has_threads else "no_clock.c"),
            "float_mode": template("runtime", "float_mode.c"),
            "flushes": int(self._settings.flushes_denormals),
            **self._seeding(),
            "cpu_test": "\n".join(indent(target.cpu_test.splitlines())),
            "legend": comment(f"The sizes in `s` begin with: {list(interface.program.dims)}"),
            "size_count": len(writer.slots) + 1,
            "block_count": len(writer.blocks) + 1,
            "workspace_varies": int(interface.workspace_varies),
            "weights_header": string(self.weights_header.decode()),
            "weights_header_bytes": len(self.weights_header),
        }

    def _seeding(self) -> dict[str, str]:
        name, seed = self._interface.name, self._settings.seed
        is_random = not all(each.is_seeded for each in self._interface.program.draws)
        needs_entropy = is_random and seed is None and not self._is_firmware
        is_given = is_random and seed is not None
        return {
            "entropy": template("runtime", "entropy.c" if needs_entropy else "no_entropy.c"),
            "seeding": f"    {name}_seed(context, UINT64_C({seed}));" if is_given else "",
        }
