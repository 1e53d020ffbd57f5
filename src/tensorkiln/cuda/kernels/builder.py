"""Loop IR for a block of threads."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial, reduce

from tensorkiln.base.dtypes import BOOL, FLOAT32, INT32, INT64, DType
from tensorkiln.codegen.loop import Builder, Expr, Literal, Pointer, index_value
from tensorkiln.codegen.loop.expressions import Var, operate
from tensorkiln.cuda.kernel import WARP, Matrix, TensorMap
from tensorkiln.symbolic import (
    Dim,
    Index,
    Shape,
    ceil_div,
    minimum,
    provably_le,
    round_up,
    symbol,
    symbols_in,
    unflatten,
)

TRUE = Literal(BOOL, 1, 1)
_NO_FAULT = Literal(INT32, 1, 2**31 - 1)
_SHARED_ALIGNMENT = 1024
_LONGEST_UNROLLED = 32


class BlockBuilder(Builder):
    """A fault skips the rest of the scope that it is in.

    So whatever reads elements needs a scope without barriers and without work of the whole warp.
    """

    def __init__(self, threads: int) -> None:
        super().__init__()
        self.threads, self.thread = threads, symbol("thread", 0, threads - 1)
        self.warp, self.lane = self.thread // WARP, self.thread % WARP
        self.shared_arrays: list[tuple[Pointer, int]] = []
        self.shared_bytes = self._shared_in_use = 0
        self.maps: list[TensorMap] = []
        self._noted, self._faults = self.variable(_NO_FAULT, "noted"), set[int]()

    def checked_index(self, index: Expr, size: Dim, is_outside: Expr, fault: int) -> Expr:
        """A bad one is noted and becomes 0, since a branch would hold up the thread's loads."""
        if not provably_le(1, size):
            return super().checked_index(index, size, is_outside, fault)
        self.note_fault(is_outside, fault)
        return operate("select", is_outside, 0, index)

    def note_fault(self, condition: Expr, fault: int) -> None:
        self._faults.add(fault)
        found = operate("select", condition, fault, _NO_FAULT)
        self.assign(self._noted, operate("min", found, self._noted))

    def report_faults(self) -> None:
        for fault in sorted(self._faults):
            with self.when(operate("equal", self._noted, fault)):
                self.fail(fault)

    def tensor_map(self, matrix: Matrix, rows: int) -> Expr:
        self.maps.append(TensorMap(name := self.fresh("map"), matrix, rows))
        return Var(INT64, 1, name)

    def shared(self, name: str, dtype: DType, size: int) -> Pointer:
        pointer = Pointer(self.fresh(name), dtype)
        self.shared_arrays.append((pointer, self._shared_in_use))
        self._shared_in_use += round_up(size * dtype.itemsize, _SHARED_ALIGNMENT)
        self.shared_bytes = max(self.shared_bytes, self._shared_in_use)
        return pointer

    @contextmanager
    def borrowed(self, name: str, dtype: DType, size: int) -> Iterator[Pointer]:
        """Shared memory that is free again afterwards, once all threads are done with it."""
        before = self._shared_in_use
        yield self.shared(name, dtype, size)
        self.barrier()
        self._shared_in_use = before

    def barrier(self) -> None:
        self.effect("barrier")

    def rough_quotient(self, a: Expr, b: Expr) -> Expr:
        return operate("rough_div", a, b)

    def scope(self) -> AbstractContextManager[None]:
        return self.when(TRUE)

    def filled(self, name: str, fill: Expr, count: int) -> Pointer:
        pointer = self.local(name, fill.dtype, count)
        with self.loop(count, unrolled=True) as at:
            self.store(pointer, at, fill)
        return pointer

    def zeros(self, name: str, count: int) -> Pointer:
        return self.filled(name, Literal(FLOAT32, 1, 0), count)

    @contextmanager
    def below(self, value: Dim, limit: Dim, name: str = "at") -> Iterator[Dim]:
        """A scope for the threads whose value is below the limit. It gives the value that bound."""
        is_certain = provably_le(value + 1, limit)
        with self.when(is_below(value, limit)):
            yield value if is_certain else self.index(name, value, limit - 1)

    def parts(self, number: Dim, counts: Shape) -> Index:
        places = zip(unflatten(number, counts), counts)
        return tuple(self.index("part", at, count - 1) for at, count in places)

    def at_most(self, value: Dim, last: Dim) -> Dim:
        return value if provably_le(value, last) else self.index("at", minimum(value, last), last)

    @contextmanager
    def shared_out(self, count: Dim, member: Dim, team: int) -> Iterator[Dim]:
        """The numbers below `count`, dealt to the members of a team in turn."""
        trips = ceil_div(count, team)
        with (
            self.loop(
                trips, "j", unrolled=isinstance(trips, int) and trips <= _LONGEST_UNROLLED
            ) as trip,
            self.below(trip * team + member, count) as number,
        ):
            yield number

    @contextmanager
    def one_for_each_thread(self, count: Dim) -> Iterator[Dim]:
        block = self.task(ceil_div(count, self.threads), work=0)
        with self.below(block * self.threads + self.thread, count) as number:
            yield number


def is_below(a: Dim, b: Dim) -> Expr:
    return TRUE if provably_le(a + 1, b) else operate("less", index_value(a), index_value(b))


def is_within(position: Dim, size: Dim) -> Expr:
    return both(is_below(-1, position), is_below(position, size))


def both(*conditions: Expr) -> Expr:
    open_ones = [each for each in conditions if each != TRUE]
    return reduce(partial(operate, "and"), open_ones) if open_ones else TRUE


def start_of_run(offset: Dim, step: Dim, length: int) -> Dim | None:
    """Where the offsets begin, if they go through an aligned run as `step` counts to `length`."""
    first = offset - step
    return first if first % length == 0 and not symbols_in(first) & symbols_in(step) else None
