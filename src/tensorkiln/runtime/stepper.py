"""Runs a model one step at a time from Python: the `graph` and `vm` executors.

The table comes from `emit.table`. All arithmetic, on tensors and on sizes, is the library's.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.errors import InputError
from tensorkiln.runtime import stopping
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.runtime.library import STATUS_STOPPED, Context
from tensorkiln.runtime.manifest import TensorInfo
from tensorkiln.runtime.raw import allocate

Steps = Sequence[Sequence[Any]]
Observer = Callable[[int, Callable[[], None], list[int], list[int]], None]
"""Takes a call's number, a function that does the call, its buffers' addresses, and its sizes."""


class Stepper:
    """One run. A step is a list whose first entry names the method that takes the others."""

    def __init__(
        self,
        bundle: Bundle,
        context: Context,
        inputs: Sequence[Array],
        described: bytes,
        observer: Observer | None,
    ) -> None:
        table = bundle.manifest.table or {}
        self._table, self._context, self._library = table, context, context.library
        self._callbacks, self._observer = bundle.callbacks, observer
        self._inputs, self._sizes = inputs, (ctypes.c_int64 * (table["size_count"] + 1))()
        context.check(self._library.begin(context.address, described, self._sizes))
        self._shared_bytes = self._size(table["shared_bytes"])
        needed = self._shared_bytes + self._size(table["scratch_bytes"]) * (context.threads - 1)
        if needed > context.workspace.size:
            context.workspace = allocate(needed)
        self._held: dict[int, Array] = {}
        self._addresses: list[int] = []

    def run(self, infos: Sequence[TensorInfo], outputs: Sequence[Array | None]) -> list[Array]:
        """`outputs` has an array for each whose shape was known beforehand."""
        self._addresses = [
            self._address(place, at, outputs) for place, at in self._table["buffers"]
        ]
        self._do_block(self._table["steps"])
        return [
            self._allocated_output(info, *entry) if given is None else given
            for info, given, entry in zip(infos, outputs, self._table["outputs"])
        ]

    def _address(self, place: str, at: int, outputs: Sequence[Array | None]) -> int:
        if place == "state":
            return int(self._library.state(self._context.address)) + self._size(at)
        if place in ("weights", "workspace"):
            pool = self._library.weights if place == "weights" else self._context.workspace
            return pool.ctypes.data + self._size(at)
        array = {"input": self._inputs, "output": outputs, "allocated": [None]}[place][at]
        return 0 if array is None else array.ctypes.data

    def _allocated_output(self, info: TensorInfo, buffer: int, sizes: list[int]) -> Array:
        shape = [self._size(each) for each in sizes]
        memory = self._held.get(buffer, np.empty(0, np.uint8))
        return memory[: math.prod(shape) * info.dtype.itemsize].view(info.dtype).reshape(shape)

    def _size(self, expression: int) -> int:
        return int(self._library.evaluate(expression, self._sizes))

    def _is_set(self, flag: int) -> bool:
        return bool(ctypes.c_uint8.from_address(self._addresses[flag]).value)

    def _do_block(self, steps: Steps) -> None:
        for kind, *arguments in steps:
            getattr(self, f"_do_{kind}")(*arguments)

    def _do_call(
        self,
        number: int,
        kernel: int,
        buffers: list[int],
        sizes: list[int],
        scratch: int | None,
        nbytes: int,
        faults: list[str],
    ) -> None:
        if self._size(nbytes) <= 0:
            return
        addresses, values = [self._addresses[x] for x in buffers], list(map(self._size, sizes))
        arguments = (
            (ctypes.c_void_p * len(addresses))(*addresses),
            (ctypes.c_int64 * len(values))(*values),
            *self._scratch_addresses(scratch),
        )

        def call() -> None:
            if number in self._callbacks:
                self._callbacks[number](addresses)
            elif fault := self._library.launch(self._context.address, kernel, *arguments):
                self._fail(fault, faults)

        stopping.check(self._context.watch.should_stop)
        if self._observer:
            self._observer(number, call, addresses, values)
        else:
            call()

    def _fail(self, fault: int, faults: list[str]) -> None:
        """-1 says that the run was stopped, and a lower number is -1 less a status."""
        if fault > 0:
            raise InputError(faults[fault - 1])
        self._context.check(STATUS_STOPPED if fault == -1 else -1 - fault)

    def _scratch_addresses(self, buffer: int | None) -> tuple[int | None, int | None]:
        """The caller's scratch, and the workers' scratch if the plan places it separately."""
        if buffer is None:
            return None, None
        is_planned = self._table["buffers"][buffer][0] == "workspace"
        spare = self._context.workspace.ctypes.data + self._shared_bytes if is_planned else None
        return self._addresses[buffer], spare

    def _do_copy(self, source: int, destination: int, offset: int, nbytes: int) -> None:
        if (count := self._size(nbytes)) > 0:
            ctypes.memmove(
                self._addresses[destination] + self._size(offset), self._addresses[source], count
            )

    def _do_read_sizes(self, targets: list[list[int]], source: int, problem: str) -> None:
        values = (ctypes.c_int64 * len(targets)).from_address(self._addresses[source])
        for (slot, low, high), value in zip(targets, values):
            if not low <= value <= high:
                raise InputError(problem)
            self._sizes[slot] = value

    def _do_define(self, slots: list[int], values: list[int]) -> None:
        for slot, value in zip(slots, list(map(self._size, values))):
            self._sizes[slot] = value

    def _do_draw(self, slot: int, is_seeded: bool = True) -> None:
        first = 0 if is_seeded else self._library.first_draw(self._context.address)
        self._sizes[slot] = first + self._library.draw(self._context.address)

    def _do_check(self, equations: list[list[int]], problem: str) -> None:
        if not any(self._size(a) == self._size(b) for a, b in equations):
            raise InputError(problem)

    def _do_guard(self, factors: list[int], limit: int, problem: str) -> None:
        if abs(math.prod(map(self._size, factors))) > limit:
            raise InputError(problem)

    def _do_allocate(self, buffer: int, nbytes: int, for_each_thread: bool) -> None:
        needed = self._size(nbytes) * (self._context.threads if for_each_thread else 1)
        old = self._held.get(buffer, np.empty(0, np.uint8))
        if needed > old.size:
            self._held[buffer] = new = allocate(max(needed, 2 * old.size))
            new[: old.size], self._addresses[buffer] = old, new.ctypes.data

    def _do_free(self, buffer: int) -> None:
        self._held.pop(buffer, None)
        self._addresses[buffer] = 0

    def _do_branch(self, flag: int, then: Steps, otherwise: Steps) -> None:
        self._do_block(then if self._is_set(flag) else otherwise)

    def _do_repeat(self, counter: int, trips: int | None, flags: list[int], body: Steps) -> None:
        limit, self._sizes[counter] = math.inf if trips is None else self._size(trips), 0
        while self._sizes[counter] < limit and all(map(self._is_set, flags)):
            stopping.check(self._context.watch.should_stop)
            self._do_block(body)
            self._sizes[counter] += 1
