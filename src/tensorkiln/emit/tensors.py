"""The C that meets the caller's tensors: reading and checking shapes, and reporting them."""

from tensorkiln.emit.steps import StepWriter, bounds, fail_if
from tensorkiln.memory import is_allocated
from tensorkiln.program import Buffer
from tensorkiln.symbolic import LARGEST_SIZE, Symbol, as_symbol


def read_shapes(writer: StepWriter) -> list[str]:
    """The first axis that has a symbol gives it its value, and the others must agree."""
    lines: list[str] = []
    first_seen: dict[Symbol, str] = {}
    for buffer in writer.program.inputs:
        expected = f"input {buffer.name!r} must have shape {list(buffer.shape)}"
        for axis, dim in enumerate(buffer.shape):
            given, size = f"{writer.tensor(buffer)}.shape[{axis}]", as_symbol(dim)
            if size is None:
                lines += fail_if(f"{given} && {given} != {dim}", "BAD_INPUT", expected)
            elif size in first_seen:
                problem = f"{expected}, with the same {size} as {first_seen[size]}"
                lines += fail_if(f"{given} != {writer.size(size)}", "BAD_INPUT", problem)
            else:
                first_seen[size] = f"axis {axis} of {buffer.name!r}"
                lines.append(f"{writer.size(size)} = {given};")
    return lines


def check_bounds(writer: StepWriter) -> list[str]:
    lines = []
    for size in writer.program.dims:
        low, high = bounds(size)
        allowed = (
            f"at least {low}, and not huge" if high == LARGEST_SIZE else f"from {low} to {high}"
        )
        lines += fail_if(writer.outside_bounds(size), "BAD_INPUT", f"{size} must be {allowed}")
    return lines


def check_pointers(writer: StepWriter) -> list[str]:
    """Kernels take for granted that an output overlaps nothing else."""
    program, lines = writer.program, []
    if writer.interface.slots:
        return []
    given = [x for x in (*program.inputs, *program.outputs) if not is_allocated(program, x)]
    for buffer in (buffer for buffer in given if buffer.nbytes != 0):
        has_data = (
            "" if isinstance(buffer.nbytes, int) else f" && {writer.index(buffer.nbytes)} > 0"
        )
        problem = f"the data of {buffer.place.value} {buffer.name!r} is a null pointer"
        lines += fail_if(f"!{writer.tensor(buffer)}.data{has_data}", "BAD_INPUT", problem)
    if len(given) > max(len(program.inputs), 1):
        spans = ", ".join(f"{{{writer.tensor(x)}.data, {writer.index(x.nbytes)}}}" for x in given)
        overlap = f"tk_overlap((const tk_span[]){{{spans}}}, {len(program.inputs)}, {len(given)})"
        lines += fail_if(overlap, "BAD_INPUT", "an output overlaps an input or another output")
    return lines


def report_shapes(writer: StepWriter, after_run: bool) -> list[str]:
    return [
        f"{writer.tensor(buffer)}.shape[{axis}] = "
        f"{writer.index(dim) if after_run or writer.program.is_known_on_entry(dim) else -1};"
        for buffer in writer.program.outputs
        for axis, dim in enumerate(buffer.shape)
    ]


def hand_over_outputs(writer: StepWriter) -> list[str]:
    return [
        f"{writer.tensor(x)}.data = (void *){writer.block(x)}.data, {writer.block(x)}.data = NULL;"
        for x in _allocated_outputs(writer)
    ]


def free_outputs(writer: StepWriter) -> list[str]:
    return [
        f"tk_free(context, &(tk_block){{(char *){data}, 0}}), {data} = NULL;"
        for data in (f"{writer.tensor(buffer)}.data" for buffer in _allocated_outputs(writer))
    ]


def _allocated_outputs(writer: StepWriter) -> list[Buffer]:
    return [buffer for buffer in writer.program.outputs if is_allocated(writer.program, buffer)]
