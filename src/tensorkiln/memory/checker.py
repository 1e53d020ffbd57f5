"""Replays a plan, sharing nothing with the planner, to see that every read finds its data."""

from tensorkiln.loop import Buffer, Call, Place, Program


class PlanFault(AssertionError):
    """A fault of the compiler, never of the model."""


def check_plan(program: Program) -> None:
    intact: dict[Buffer, range] = {}
    for call in program.calls:
        for buffer in _in_workspace(call.inputs):
            if buffer not in intact:
                raise PlanFault(f"{call.name} reads {buffer.name}, which is not there any more")
        written: dict[Buffer, range] = {}
        for buffer in _in_workspace(call.written):
            extent = _extent(program, buffer)
            if any(_overlap(extent, other) for other in written.values()):
                raise PlanFault(f"{call.name} writes {buffer.name} over another of its results")
            for at, operand in enumerate(call.inputs):
                if _overlap(extent, intact.get(operand, range(0))):
                    _check_in_place(call, at, buffer, extent == intact[operand])
            written[buffer] = extent
        for extent in written.values():
            intact = {buffer: held for buffer, held in intact.items() if not _overlap(extent, held)}
        intact |= written


def _check_in_place(call: Call, position: int, result: Buffer, coincide: bool) -> None:
    if not (coincide and position in call.overwritable and result is call.outputs[0]):
        raise PlanFault(f"{call.name} writes {result.name} over its input {position}")


def _in_workspace(buffers: tuple[Buffer, ...]) -> list[Buffer]:
    return [buffer for buffer in buffers if buffer.place is Place.WORKSPACE and buffer.nbytes != 0]


def _extent(program: Program, buffer: Buffer) -> range:
    offset, size = program.offsets[buffer], buffer.nbytes
    assert isinstance(size, int)
    if offset < 0 or offset % buffer.dtype.itemsize:
        raise PlanFault(f"{buffer.name} cannot lie at offset {offset}")
    return range(offset, offset + size)


def _overlap(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)
