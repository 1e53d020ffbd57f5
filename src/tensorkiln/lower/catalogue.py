"""Generates each distinct kernel once, and names it for what it does."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from tensorkiln import ops
from tensorkiln.device import Device
from tensorkiln.graph import Constant, Graph, Op
from tensorkiln.lower.keys import key_of
from tensorkiln.program import Choices, Fault, Kernel, Schedule
from tensorkiln.symbolic import Dim, Symbol, from_atom, symbols_in

_OPS_IN_A_NAME = 4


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
        self._by_group: dict[Hashable, Entry] = {}
        self._names: dict[Kernel, str] = {}

    def entry(self, body: Graph) -> tuple[Entry, tuple[Dim, ...]]:
        """The kernel, and the values for its sizes. Groups that differ only in names share one."""
        sizes = _symbols_in_order(body)
        plain = tuple(replace(each, name=f"n_{at}") for at, each in enumerate(sizes))
        body = body.substitute({each: from_atom(new) for each, new in zip(sizes, plain)})
        if (identity := _identity(body)) not in self._by_group:
            self._by_group[identity] = self._generated(body, plain)
        return self._by_group[identity], tuple(map(from_atom, sizes))

    def _generated(self, body: Graph, sizes: Sequence[Symbol]) -> Entry:
        key = key_of(body)
        kernel, faults, choices = self._device.kernel(body, sizes, self._schedules.get(key, {}))
        name = self._names.setdefault(kernel, f"{_describe(body)}_{len(self._names)}")
        return Entry(name=name, kernel=kernel, faults=faults, key=key, body=body, choices=choices)


def _identity(body: Graph) -> Hashable:
    """Each op with the positions of its operands. A constant counts by its type and its bytes."""
    places = {node: at for at, node in enumerate(body.nodes)}

    def what(op: Op) -> Hashable:
        return (op.type, op.load().tobytes()) if isinstance(op, Constant) else op

    return tuple((what(x.op), *(places[y.node] for y in x.operands)) for x in body.nodes)


def _symbols_in_order(body: Graph) -> list[Symbol]:
    dims = (dim for node in body.nodes for dim in node.results[0].shape)
    found = [each for dim in dims for each in sorted(symbols_in(dim), key=str)]
    return list(dict.fromkeys([*found, *sorted(body.symbols, key=str)]))


def _describe(body: Graph) -> str:
    """The most telling operations, in the order in which they run."""
    applied = [node.op for node in body.nodes if node.operands]
    if sum(isinstance(op, ops.BatchMatmul) for op in applied) > 1:
        return "attention"
    names = list(dict.fromkeys(op.name for op in applied if not isinstance(op, ops.View)))
    telling = sorted(names, key=lambda name: name in ("add", "sub", "mul", "div", "cast"))
    return "_".join(name for name in names if name in telling[:_OPS_IN_A_NAME]) or "copy"
