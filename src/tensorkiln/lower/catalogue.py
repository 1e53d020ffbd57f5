"""Generates each distinct kernel once, and names it for what it does."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from tensorkiln import ops
from tensorkiln.device import Device
from tensorkiln.graph import Constant, Graph, Op
from tensorkiln.lower.keys import key_of
from tensorkiln.lower.sharing import Sizes, with_open_places, with_plain_sizes, without_long_sizes
from tensorkiln.program import Choices, Fault, Generated, Kernel, Schedule
from tensorkiln.symbolic import Dim, Symbol, substitute

_OPS_IN_A_NAME = 4
_MOST_VARIANTS = 3


@dataclass(frozen=True, kw_only=True)
class Entry:
    name: str
    kernel: Kernel
    faults: Sequence[Fault]
    key: str
    body: Graph
    """The group, with the kernel's names for its sizes."""
    choices: Choices


class Catalogue:
    def __init__(self, device: Device, schedules: Mapping[str, Schedule]) -> None:
        self._device, self._schedules = device, schedules
        self._by_group: dict[Hashable, tuple[Entry, Sizes]] = {}
        self._generated: dict[Hashable, Generated] = {}
        self._variants: Counter[Hashable] = Counter()
        self._names: dict[Kernel, str] = {}

    def entry(self, body: Graph) -> tuple[Entry, tuple[Dim, ...]]:
        """The kernel, and the values for its sizes."""
        short, long = without_long_sizes(body)
        plain, sizes = with_plain_sizes(short)
        if (identity := _identity(plain)) not in self._by_group:
            key = key_of(with_plain_sizes(body)[0] if long else plain)
            self._by_group[identity] = self._new_entry(plain, list(sizes), key)
        entry, places = self._by_group[identity]
        return entry, (*(substitute(x, long) for x in sizes.values()), *places.values())

    def _new_entry(self, body: Graph, sizes: list[Symbol], key: str) -> tuple[Entry, Sizes]:
        """The first few variants of a group keep their numbers, and all further ones share."""
        general, places = with_open_places(body)
        self._variants[family := _identity(general)] += 1
        body, places = (general, places) if self._variants[family] > _MOST_VARIANTS else (body, {})
        schedule = self._schedules.get(key, {})
        if (identity := (_identity(body), *schedule.items())) not in self._generated:
            self._generated[identity] = self._device.kernel(body, [*sizes, *places], schedule)
        kernel, faults, choices = self._generated[identity]
        name = self._names.setdefault(kernel, f"{_describe(body)}_{len(self._names)}")
        return Entry(
            name=name, kernel=kernel, faults=faults, key=key, body=body, choices=choices
        ), places


def _identity(body: Graph) -> Hashable:
    """Each op with the positions of its operands. A constant counts by its type and its bytes."""
    places = {node: at for at, node in enumerate(body.nodes)}

    def what(op: Op) -> Hashable:
        return (op.type, op.load().tobytes()) if isinstance(op, Constant) else op

    return tuple((what(x.op), *(places[y.node] for y in x.operands)) for x in body.nodes)


def _describe(body: Graph) -> str:
    """The most telling operations, in the order in which they run."""
    applied = [node.op for node in body.nodes if node.operands]
    if sum(isinstance(op, ops.BatchMatmul) for op in applied) > 1:
        return "attention"
    names = list(dict.fromkeys(op.name for op in applied if not isinstance(op, ops.View)))
    telling = sorted(names, key=lambda name: name in ("add", "sub", "mul", "div", "cast"))
    return "_".join(name for name in names if name in telling[:_OPS_IN_A_NAME]) or "copy"
