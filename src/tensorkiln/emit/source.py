"""A planned Program as a header and one C file."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tensorkiln.emit import pools, tensors
from tensorkiln.emit.external import external_functions
from tensorkiln.emit.indices import IndexFunctions
from tensorkiln.emit.interface import Interface
from tensorkiln.emit.names import cmake_target
from tensorkiln.emit.steps import StepWriter
from tensorkiln.emit.table import StepTable
from tensorkiln.emit.text import comment, indent, string, template
from tensorkiln.emit.weights import weights_header
from tensorkiln.errors import OptionError
from tensorkiln.program import Place

_STEPS_IN_A_FUNCTION = 100


@dataclass(frozen=True)
class Settings:
    """What the user asked of the code around the kernels."""

    embeds_weights: bool = False
    flushes_denormals: bool = False
    seed: int | None = None


class Sources(ABC):
    """`files` by name. For an executor that steps from Python, `table` is what it follows."""

    step_writer: ClassVar[type[StepWriter]] = StepWriter
    context_members: ClassVar[Sequence[str]] = ()
    ending: ClassVar[str] = ""

    def __init__(self, interface: Interface, is_stepped: bool, settings: Settings) -> None:
        self.interface, self.settings = interface, settings
        self._is_firmware, name = bool(interface.target.firmware), interface.name
        self.on_indices = IndexFunctions(are_forced=self._is_firmware)
        self.writer, self.files = self.step_writer(interface, self.on_indices), dict[str, str]()
        self._external = [each.code for each in interface.program.external_kernels().values()]
        kernels, externals = self.kernels(), external_functions(interface.program, self.on_indices)
        steps, step_calls = self._steps()
        parts = {"externals": externals, "steps": steps, **self._bodies()}
        self.weights_header = weights_header(interface.program, repr((kernels, parts)))
        table = StepTable(self.writer) if is_stepped else None
        self.table: dict[str, Any] | None = table.data if table else None
        parts["stepping"] = table.functions() + self.launch_by_number() if table else ""
        parts |= {"machine": self.machine(), "running": self._running(step_calls)}
        parts["kernels"] = "\n".join([*self.on_indices.definitions.values(), kernels])
        self.files[f"{name}.h"] = interface.header(self.context_members, self.declarations())
        self.files[f"{name}.c"] = interface.fill(
            "model.c.in", "emit", **parts, **self._surroundings()
        )
        self.files |= self._for_other_tools()

    @abstractmethod
    def kernels(self) -> str:
        """The C that holds the device's kernels. It may add to `files`."""

    @abstractmethod
    def machine(self) -> str:
        """What the steps call: a launcher `run_NAME` for each kernel, and all that those need."""

    @abstractmethod
    def running(self, **fields: object) -> str:
        """The functions `init`, `prepare`, `run` and `release`."""

    @abstractmethod
    def launch_by_number(self) -> str:
        """The function `launch`, through which the stepper calls a kernel."""

    def declarations(self) -> str:
        """Those of the functions that only this device has."""
        return ""

    @property
    def libraries(self) -> list[str]:
        """Besides libm."""
        named = [name for code in self._external for name in code.libraries]
        return list(dict.fromkeys([*named, "stdc++"] if self._cpp else named))

    @property
    def _cpp(self) -> str:
        return "\n".join(dict.fromkeys(code.cpp for code in self._external if code.cpp))

    def _running(self, step_calls: str) -> str:
        varies, blocks = self.interface.workspace_varies, len(self.writer.blocks)
        return self.running(
            step_calls=step_calls, workspace_varies=int(varies), block_count=blocks + 1
        )

    def _for_other_tools(self) -> dict[str, str]:
        interface, name, target = self.interface, self.interface.name, self.interface.target
        system = ["-lm", "-pthread"] if target.has_threads else ["-lm"]
        files = {f"{name}.cpp": self._cpp} if self._cpp else {}
        fields: dict[str, Any] = {
            "library": cmake_target(name),
            "languages": "C CXX" if files else "C",
            "sources": " ".join([f"{name}.c", *files]),
            "standard": 11 if target.vector_bytes else 99,
            "flags": " ".join([*target.flags, "-ffunction-sections"]),
            "libraries": " ".join(f'"{each}"' for each in [*self.libraries, *system]),
        }
        files["CMakeLists.txt"] = interface.fill("CMakeLists.txt.in", **fields)
        if not self._is_firmware:
            files[f"{name}-config.cmake"] = interface.fill("config.cmake.in", **fields)
        return files

    def _built_in_weights(self) -> str:
        interface, embeds = self.interface, self.settings.embeds_weights
        if self._is_firmware:
            total = interface.footprint.weight_bytes
            return pools.built_in_weights(interface.program, self.weights_header, total)
        return interface.fill("embedded_weights.c.in") if embeds else "#define TK_BUILT_IN NULL"

    def _steps(self) -> tuple[str, str]:
        """In several functions, since a C compiler's time grows faster than a function's length."""
        writer, program = self.writer, self.interface.program
        starts = range(0, max(len(program.steps), 1), _STEPS_IN_A_FUNCTION)
        parts = [writer.lines(program.steps[at : at + _STEPS_IN_A_FUNCTION]) for at in starts]
        parts[0][:0] = tensors.check_pointers(writer)
        parts[-1] += tensors.report_shapes(writer, True) + tensors.hand_over_outputs(writer)
        places = Place.WEIGHTS, Place.WORKSPACE
        pointers = [
            x for place in places for x in pools.pointers(program, place, self._is_firmware)
        ]
        functions = (
            self.interface.fill(
                "steps.c.in",
                weights=writer.weights,
                number=at,
                steps="\n".join(indent(pointers + lines)),
            )
            for at, lines in enumerate(parts)
        )
        calls = (
            f"if (!status) status = tk_steps_{at}(context, inputs, outputs, s, workspace, held);"
            for at in range(len(parts))
        )
        return "\n".join(functions), "\n".join(indent(calls))

    def _bodies(self) -> dict[str, str]:
        writer, program = self.writer, self.interface.program
        weights = pools.pointers(program, Place.WEIGHTS, self._is_firmware)
        bodies = {
            "entry": tensors.check_bounds(writer) + writer.lines(program.entry, "BAD_INPUT"),
            "read_shapes": tensors.read_shapes(writer),
            "prepare": weights + writer.lines(program.prepare),
            "reset": weights + StepWriter(self.interface, self.on_indices).lines(program.reset),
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
        interface, writer, target = self.interface, self.writer, self.interface.target
        uses_heap = writer.blocks or interface.workspace_varies
        if self._is_firmware and uses_heap:
            raise OptionError(
                f"target {target.name} has no heap, but some of the model's sizes have no bound. "
                "Fix or bound them with `dims`, and use the aot executor."
            )
        external = (name for code in self._external for name in code.headers)
        headers = ("float.h", "limits.h", "math.h", "string.h", *target.headers, *external)
        return {
            "includes": "\n".join(f"#include <{x}>" for x in dict.fromkeys(headers)),
            "heap": template("runtime", "heap.c" if uses_heap else "no_heap.c"),
            "clock": template(
                "runtime", "clock.c" if target.has_threads or target.gpu else "no_clock.c"
            ),
            "built_in": self._built_in_weights(),
            "ending": self.ending,
            **self._seeding(),
            "legend": comment(f"The sizes in `s` begin with: {list(interface.program.dims)}"),
            "size_count": len(writer.slots) + 1,
            "workspace_varies": int(interface.workspace_varies),
            "weights_header": string(self.weights_header.decode()),
            "weights_header_bytes": len(self.weights_header),
        }

    def _seeding(self) -> dict[str, str]:
        name, seed = self.interface.name, self.settings.seed
        is_random = not all(each.is_seeded for each in self.interface.program.draws)
        needs_entropy = is_random and seed is None and not self._is_firmware
        is_given = is_random and seed is not None
        return {
            "entropy": template("runtime", "entropy.c" if needs_entropy else "no_entropy.c"),
            "seeding": f"    {name}_seed(context, UINT64_C({seed}));" if is_given else "",
        }
