"""A planned Program as one C file: the `aot` executor."""

from tensorkiln.emit.helpers import Helpers
from tensorkiln.emit.interface import Interface
from tensorkiln.emit.kernels import KernelWriter
from tensorkiln.emit.text import indent, string, template
from tensorkiln.emit.weights import weights_header
from tensorkiln.loop import Buffer, Call, Place
from tensorkiln.symbolic import provably_le

_WORK_WORTH_THREADS = 50_000


def c_files(interface: Interface) -> dict[str, str]:
    return {f"{interface.name}.h": interface.header(), f"{interface.name}.c": _source(interface)}


def _source(interface: Interface) -> str:
    program, target = interface.program, interface.target
    helpers = Helpers(target)
    writer = KernelWriter(helpers)
    kernels = [writer.function(name, kernel) for name, kernel in program.kernels().items()]
    steps, header = _Steps(interface).lines(), weights_header(program)
    return interface.fill(
        "model.c.in",
        includes="\n".join(
            f"#include <{name}>" for name in ("math.h", "string.h", *target.headers)
        ),
        threads=template("runtime", "threads.c" if target.has_threads else "serial.c"),
        helpers=helpers.text(),
        kernels="\n".join(kernels),
        weights_header=string(header.decode()),
        weights_header_bytes=len(header),
        steps="\n".join(indent(steps)),
    )


class _Steps:
    """The body of the function that runs the model."""

    def __init__(self, interface: Interface) -> None:
        self.interface, self.program = interface, interface.program

    def lines(self) -> list[str]:
        lines = [line for buffer in self.program.inputs for line in self._check_input(buffer)]
        for buffer in self.program.outputs:
            lines += self._check_pointer(buffer)
            lines += [
                f"{self._tensor(buffer)}.shape[{at}] = {n};" for at, n in enumerate(buffer.shape)
            ]
        return lines + [line for call in self.program.calls for line in self._call(call)]

    def _check_input(self, buffer: Buffer) -> list[str]:
        given = [f"{self._tensor(buffer)}.shape[{axis}]" for axis in range(len(buffer.shape))]
        wrong = " || ".join(f"({x} && {x} != {size})" for x, size in zip(given, buffer.shape))
        problem = f"input {buffer.name!r} must have shape {list(buffer.shape)}"
        return self._check_pointer(buffer) + (self._fail(wrong, "INPUT", problem) if wrong else [])

    def _check_pointer(self, buffer: Buffer) -> list[str]:
        problem = f"the data of {buffer.place.value} {buffer.name!r} is a null pointer"
        return (
            self._fail(f"!{self._tensor(buffer)}.data", "INPUT", problem) if buffer.nbytes else []
        )

    def _fail(self, condition: str, kind: str, problem: str) -> list[str]:
        status = f"{self.interface.name.upper()}_STATUS_BAD_{kind}"
        return [f"if ({condition})", f"    return tk_fail(context, {status}, {string(problem)});"]

    def _call(self, call: Call) -> list[str]:
        kernel = call.kernel
        buffers = ", ".join(map(self._address, (*call.inputs, *call.outputs)))
        scratch = self._address(call.scratch) if call.scratch else "NULL"
        is_small = kernel.tasks == 1 or provably_le(kernel.work, _WORK_WORTH_THREADS)
        launch = "tk_serially(" if is_small else "tk_in_parallel(context, "
        text = f"{launch}{call.name}, (void *[]){{{buffers}}}, {kernel.tasks}, {scratch});"
        lines = [f"{{ {'fault = ' * bool(call.faults)}{text} }}"]
        for number, problem in enumerate(call.faults, 1):
            lines += self._fail(f"fault == {number}", "DATA", problem)
        return lines

    def _tensor(self, buffer: Buffer) -> str:
        return f"{buffer.place.value}s->{self.interface.fields[buffer]}"

    def _address(self, buffer: Buffer) -> str:
        if buffer.place in (Place.INPUT, Place.OUTPUT):
            return "(void *)" * (buffer.place is Place.INPUT) + f"{self._tensor(buffer)}.data"
        return f"{buffer.place.value} + {self.program.offsets[buffer]}"
