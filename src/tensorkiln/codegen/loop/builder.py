"""Builds a kernel, and simplifies it on the way: what bounds can decide leaves no code."""

from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from tensorkiln.base.dtypes import INT32, INT64, DType
from tensorkiln.base.narrow import wide
from tensorkiln.codegen.loop.expressions import (
    Expr,
    Literal,
    Load,
    Pointer,
    Var,
    index_value,
    operate,
)
from tensorkiln.codegen.loop.hoisting import with_hoisted_indices
from tensorkiln.codegen.loop.kernel import LoopKernel
from tensorkiln.codegen.loop.liveness import without_dead_variables
from tensorkiln.codegen.loop.statements import (
    Assign,
    Break,
    Effect,
    Fail,
    If,
    Let,
    Local,
    Loop,
    Prefetch,
    Statement,
    Store,
    aligned,
)
from tensorkiln.symbolic import Condition, Dim, Polynomial, Symbol, maximum, provably_le, symbol


class Builder:
    """`with k.loop(n)` makes a loop in the kernel; a Python `for` unrolls."""

    def __init__(self) -> None:
        self._block: list[Statement] = []
        self._remembered: ChainMap[Hashable, Expr] = ChainMap()
        self._names: Counter[str] = Counter()
        self._scratch: list[tuple[Pointer, Dim]] = []
        self._scratch_bytes: Dim = 0
        self._earlier_scratch: list[Dim] = []
        self._tasks: Dim = 1
        self._work: Dim = 0

    def finish(
        self,
        inputs: Sequence[Pointer],
        outputs: Sequence[Pointer],
        sizes: Sequence[Symbol] = (),
        leads: Mapping[int, int] | None = None,
    ) -> LoopKernel:
        body = without_dead_variables(tuple(self._block), set())
        return LoopKernel(
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            body=with_hoisted_indices(body) if sizes else body,
            sizes=tuple(sizes),
            scratch=tuple(self._scratch),
            scratch_bytes=maximum(self._scratch_bytes, *self._earlier_scratch),
            tasks=self._tasks,
            work=self._work,
            leads=leads or {},
        )

    def task(self, count: Dim, work: Dim) -> Dim:
        """Split the kernel into independent tasks, and give the number of the current one."""
        self._tasks, self._work = count, work
        return 0 if count == 1 else symbol("task", 0, count - 1)

    def fresh(self, name: str) -> str:
        """Inputs, sizes and hoisted indices have an underscore, so that this cannot hide one."""
        assert name.isalpha()
        self._names[name] += 1
        return f"{name}{self._names[name]}"

    def variable(self, value: Expr, name: str = "v") -> Var:
        var = Var(value.dtype, value.lanes, self.fresh(name))
        self._block.append(Let(var, value))
        return var

    def let(self, value: Expr) -> Expr:
        """Compute now, once."""
        return value if isinstance(value, Var | Literal) else self.variable(value)

    def rough_quotient(self, a: Expr, b: Expr) -> Expr:
        """For a moderate divisor, where the last two bits do not matter."""
        return a / b

    def assign(self, var: Var, value: Expr) -> None:
        self._block.append(Assign(var, value))

    def remember(self, key: Hashable, compute: Callable[[], Expr]) -> Expr:
        """Reuse what was computed under this key, if its variable is still in scope."""
        if key not in self._remembered:
            self._remembered[key] = self.let(compute())
        return self._remembered[key]

    def index(self, name: str, value: Dim | Expr, high: Dim | None = None, low: Dim = 0) -> Dim:
        """Name an index and state its bounds, which may be tighter than could be derived."""
        if isinstance(value, int):
            return value
        named = symbol(self.fresh(name), low, high)
        self.bind(named, value)
        return named

    def bind(self, named: Polynomial, value: Dim | Expr) -> None:
        given = value if isinstance(value, Expr) else index_value(value)
        self._block.append(Let(Var(INT64, 1, str(named), is_index=True), given))

    def local(self, name: str, dtype: DType, size: int) -> Pointer:
        pointer = Pointer(self.fresh(name), dtype)
        self._block.append(Local(pointer, size))
        return pointer

    def scratch(self, name: str, dtype: DType, size: Dim) -> Pointer:
        """Even an empty array takes some room, so that it has an address."""
        pointer = Pointer(self.fresh(name), dtype)
        self._scratch.append((pointer, self._scratch_bytes))
        self._scratch_bytes += aligned(1 if size == 0 else size * dtype.itemsize)
        return pointer

    @contextmanager
    def brief_scratch(self) -> Iterator[None]:
        """The room of the scratch that is taken inside serves again afterwards."""
        before = self._scratch_bytes
        yield
        self._earlier_scratch.append(self._scratch_bytes)
        self._scratch_bytes = before

    def load(self, pointer: Pointer, offset: Dim, lanes: int = 1, count: Dim | None = None) -> Expr:
        count = lanes if count is None else count
        return Load(wide(pointer.dtype), lanes, pointer, pointer.place(offset), count)

    def load_word(self, pointer: Pointer, offset: Dim, lanes: int = 1) -> Expr:
        return Load(INT32, lanes, pointer, pointer.place(offset), lanes)

    def store(self, pointer: Pointer, offset: Dim, value: Expr, count: Dim | None = None) -> None:
        count = value.lanes if count is None else count
        self._block.append(Store(pointer, pointer.place(offset), value, count))

    def prefetch(self, pointer: Pointer, offset: Dim) -> None:
        self._block.append(Prefetch(pointer, offset))

    def effect(self, function: str, *operands: Expr | Dim) -> None:
        """Calls one of the device's own functions."""
        given = (x if isinstance(x, Expr) else index_value(x) for x in operands)
        self._block.append(Effect(function, tuple(given)))

    def leave_loop(self) -> None:
        """The innermost one, whose extent must not be known to be 1."""
        self._block.append(Break())

    def fail(self, fault: int) -> None:
        self._block.append(Fail(fault))

    def note_fault(self, condition: Expr, fault: int) -> None:
        """For one after which the task may go on for a while."""
        with self.when(condition):
            self.fail(fault)

    def checked_index(self, index: Expr, size: Dim, is_outside: Expr, fault: int) -> Expr:
        with self.when(is_outside):
            self.fail(fault)
        return index

    @contextmanager
    def loop(self, extent: Dim, name: str = "i", unrolled: bool = False) -> Iterator[Dim]:
        if extent == 1:
            yield 0
            return
        index = self.fresh(name)
        with self._nested() as body:
            yield 0 if extent == 0 else symbol(index, 0, extent - 1)
        if body and not provably_le(extent, 0):
            self._block.append(Loop(index, extent, tuple(body), unrolled))

    @contextmanager
    def when(self, condition: Expr | Condition) -> Iterator[None]:
        verdict = condition.decide() if isinstance(condition, Condition) else None
        if verdict:
            yield
            return
        with self._nested() as body:
            yield
        if body and verdict is None:
            self._block.append(If(_as_expression(condition), tuple(body)))

    @contextmanager
    def once_for(self, task: Dim, run: Dim) -> Iterator[None]:
        """For filling scratch that each `run` neighbouring tasks can share."""
        numbers = (index_value(each // run) for each in (symbol("previous", -1), task))
        is_new = operate("not", operate("equal", *numbers))
        with self.when(Condition.equal(0, 0) if run == 1 else is_new):
            yield

    @contextmanager
    def _nested(self) -> Iterator[list[Statement]]:
        outer = self._block, self._remembered
        self._block, self._remembered = [], self._remembered.new_child()
        yield self._block
        self._block, self._remembered = outer


def _as_expression(condition: Expr | Condition) -> Expr:
    if isinstance(condition, Expr):
        return condition
    ((a, b),) = condition.equations
    return operate("equal", index_value(a), index_value(b))
