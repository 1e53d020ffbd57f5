"""A Program's steps as C statements: the `aot` executor."""

from collections.abc import Sequence

from tensorkiln.emit.indices import IndexFunctions, SizeWriter
from tensorkiln.emit.interface import Interface
from tensorkiln.emit.text import indent, string
from tensorkiln.errors import NO_MEMORY
from tensorkiln.memory import is_allocated
from tensorkiln.program import Buffer, Place
from tensorkiln.program import steps as s
from tensorkiln.program.guards import LARGEST_PRODUCT, TOO_LARGE
from tensorkiln.symbolic import LARGEST_SIZE, Symbol, from_atom, interval


def bounds(size: Symbol) -> tuple[int, int]:
    low, high = interval(from_atom(size))
    return int(low), int(min(high, LARGEST_SIZE))


def fail_if(condition: str, status: str, problem: str) -> list[str]:
    return [f"if ({condition})", f"    TK_FAIL({status}, {string(problem)});"]


class StepWriter:
    """For tensors in the host's memory. A device with memory of its own overrides what differs."""

    weights = "(char *)context->config.weights"

    def __init__(self, interface: Interface, on_indices: IndexFunctions) -> None:
        self.interface, self.program = interface, interface.program
        self.slots = {size: at for at, size in enumerate(self.program.dims)}
        self.blocks: dict[Buffer, int] = {}
        self.index = SizeWriter(on_indices, self.size)

    def slot(self, size: Symbol) -> int:
        return self.slots.setdefault(size, len(self.slots))

    def size(self, size: Symbol) -> str:
        return f"s[{self.slot(size)}]"

    def block(self, buffer: Buffer) -> str:
        return f"held[{self.blocks.setdefault(buffer, len(self.blocks))}]"

    def tensor(self, buffer: Buffer) -> str:
        return f"{buffer.place.value}s->{self.interface.fields[buffer]}"

    def outside_bounds(self, size: Symbol) -> str:
        low, high = bounds(size)
        return f"{self.size(size)} < {low} || {self.size(size)} > {high}"

    def lines(self, steps: s.Steps, status: str = "BAD_DATA") -> list[str]:
        return [line for step in steps for line in self.step(step, status)]

    def step(self, step: s.Step, status: str) -> list[str]:
        index = self.index
        match step:
            case s.Call():
                return self.call(step)
            case s.Copy(source, destination, offset, nbytes):
                target = f"(char *)({self.address(destination)}) + {index(offset)}"
                copy = f"    memcpy({target}, {self.address(source)}, (size_t)({index(nbytes)}));"
                return [f"if ({index(nbytes)} > 0)", copy] if nbytes != 0 else []
            case s.Transfer(sources, destinations):
                return [
                    line for pair in zip(sources, destinations) for line in self._transfer(*pair)
                ]
            case s.ReadSizes(targets, source, problem):
                return self.read_sizes(targets, source) + fail_if(
                    " || ".join(map(self.outside_bounds, targets)), status, problem
                )
            case s.Define([target], [value]):
                return [f"{self.size(target)} = {index(value)};"]
            case s.Define(targets, values):
                sets = (f"{self.size(each)} = next[{at}];" for at, each in enumerate(targets))
                return [
                    "{",
                    *indent(
                        [f"const int64_t next[] = {{{', '.join(map(index, values))}}};", *sets]
                    ),
                    "}",
                ]
            case s.Draw(target, is_seeded):
                first = "" if is_seeded else "TK_FIRST_DRAW(context) + "
                return [f"{self.size(target)} = {first}context->draws++;"]
            case s.Check(condition):
                wrong = " && ".join(f"{index(a)} != {index(b)}" for a, b in condition.equations)
                return fail_if(wrong, status, condition.reason)
            case s.Guard(factors):
                product = " * ".join(f"(double){index(factor)}" for factor in factors)
                return fail_if(f"fabs({product}) > {LARGEST_PRODUCT}.0", status, TOO_LARGE)
            case s.Allocate(buffer, nbytes, for_each_thread):
                one = f"(int64_t)({index(nbytes)})"
                amount = f"{one} * context->config.threads" if for_each_thread else one
                return fail_if(
                    f"!tk_reserve(context, &{self.block(buffer)}, {amount})",
                    "NO_MEMORY",
                    NO_MEMORY,
                )
            case s.Free(buffer):
                return [f"tk_free(context, &{self.block(buffer)});"]
            case s.Branch(flag, then, otherwise):
                a, b = (indent(self.lines(block)) for block in (then, otherwise))
                return [f"if ({self.flag(flag)}) {{", *a, "} else {", *b, "}"]
            case s.Repeat(counter, trips, flag, body):
                tests = [] if trips is None else [f"{self.size(counter)} < {index(trips)}"]
                going = " && ".join(tests + [self.flag(each) for each in step.reads])
                head = f"for ({self.size(counter)} = 0; {going}; {self.size(counter)}++) {{"
                asking = "TK_STOP_IF(tk_is_told_to_stop(context));"
                return [head, *indent([asking, *self.lines(body)]), "}"]
        raise TypeError(step)

    def read_sizes(self, targets: Sequence[Symbol], source: Buffer) -> list[str]:
        elements = f"((const int64_t *)(void *)({self.address(source)}))"
        return [f"{self.size(each)} = {elements}[{at}];" for at, each in enumerate(targets)]

    def call(self, call: s.Call) -> list[str]:
        is_planned = call.scratch and not is_allocated(self.program, call.scratch)
        spare = f"workspace + {self.index(self.program.shared_bytes)}" if is_planned else "NULL"
        lines = [f"TK_CALL({self.launch(call, spare)});"]
        for number, problem in enumerate(call.faults, 1):
            lines += fail_if(f"fault == {number}", "BAD_DATA", problem)
        return lines

    def launch(self, call: s.Call, last_argument: str) -> str:
        """The expression that calls the launcher, unless there is nothing to compute."""
        buffers = ", ".join(map(self.address, (*call.inputs, *call.outputs)))
        sizes = f"(int64_t[]){{{', '.join(map(self.index, call.sizes))}}}" if call.sizes else "NULL"
        scratch = self.address(call.scratch) if call.scratch else "NULL"
        arguments = f"(void *[]){{{buffers}}}, {sizes}, {scratch}, {last_argument}"
        text = f"run_{call.name}(context, {arguments})"
        nbytes = sum(each.nbytes for each in call.outputs)
        return text if isinstance(nbytes, int) else f"{self.index(nbytes)} <= 0 ? 0 : {text}"

    def _transfer(self, source: Buffer, destination: Buffer) -> list[str]:
        is_input = source.place is Place.INPUT
        given, slot = (source, destination) if is_input else (destination, source)
        data, inner = f"{self.tensor(given)}.data", self.address(slot)
        move = f"memmove({self.address(destination)}, {self.address(source)}, {given.nbytes});"
        lines = [f"if ({data} && (const char *){data} != {inner})", f"    {move}"]
        return lines if is_input else [*lines, f"if (!{data})", f"    {data} = (void *)({inner});"]

    def flag(self, flag: Buffer) -> str:
        return f"*(const uint8_t *)({self.address(flag)})"

    def address(self, buffer: Buffer) -> str:
        if is_allocated(self.program, buffer):
            return f"{self.block(buffer)}.data"
        if buffer.place is Place.INPUT:
            return f"(void *){self.tensor(buffer)}.data"
        if buffer.place is Place.OUTPUT:
            return f"{self.tensor(buffer)}.data"
        pool, offset = self.program.locate(buffer)
        return f"{buffer.place.value}{'' if pool is None else f'_{pool}'} + {self.index(offset)}"
