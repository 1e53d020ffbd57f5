"""Generates each distinct kernel once, and names it for what it does."""

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

from tensorkiln import ops
from tensorkiln.codegen.loop import Kernel, format_kernel
from tensorkiln.cpu import kernels
from tensorkiln.cpu.ops.winograd import WinogradConv
from tensorkiln.graph import Constant, Graph, Input, Node, format_graph
from tensorkiln.symbolic import Dim, Symbol, from_atom, symbols_in
from tensorkiln.targets import Target

_OPS_IN_A_NAME = 4


@dataclass(frozen=True)
class Entry:
    name: str
    kernel: Kernel
    faults: list[kernels.Fault]
    key: str
    body: Graph
    """With the kernel's names for its sizes."""
    choices: Mapping[str, tuple[int, ...]]


class Catalogue:
    def __init__(self, target: Target, schedules: Mapping[str, kernels.Schedule]) -> None:
        self._target, self._schedules = target, schedules
        self._by_group: dict[Hashable, Entry] = {}
        self._names_by_code: dict[str, str] = {}

    def entry(self, body: Graph) -> tuple[Entry, tuple[Dim, ...]]:
        """The kernel, and the values for its sizes. Groups that differ only in names share one."""
        sizes = _symbols_in_order(body)
        plain = [replace(each, name=f"n_{at}") for at, each in enumerate(sizes)]
        body = body.substitute({each: from_atom(new) for each, new in zip(sizes, plain)})
        bounds = repr([(each.low, each.high) for each in sizes])
        numbers = (x.op.load().tobytes() for x in body.nodes if isinstance(x.op, Constant))
        identity = format_graph(body, contents=False), bounds, *numbers
        if identity not in self._by_group:
            key = key_of(body)
            schedule = self._schedules.get(key, {})
            kernel, faults, choices = kernels.generate(body, plain, self._target, schedule)
            fresh = f"{_describe(body)}_{len(self._names_by_code)}"
            name = self._names_by_code.setdefault(format_kernel("", kernel) + bounds, fresh)
            self._by_group[identity] = Entry(name, kernel, faults, key, body, choices)
        return self._by_group[identity], tuple(map(from_atom, sizes))


def key_of(body: Graph) -> str:
    """A hash of the structure, without names or the values of constants."""
    text = format_graph(_without_plain_filters(body), contents=False)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _without_plain_filters(body: Graph) -> Graph:
    """The keys in tuning databases know Winograd's convolution by its first two operands."""
    if not (conv := next((x for x in body.nodes if isinstance(x.op, WinogradConv)), None)):
        return body
    (result,), (*operands, filters) = conv.results, conv.operands
    shorter = Node(conv.op, operands, types=[result.type]).results[0]
    inputs = tuple(x for x in body.inputs if x is not filters)
    cut = Graph(inputs, (body.copy(lambda op: op, {result: shorter})[body.outputs[0]],))
    labels = {x.op: Input(f"x_{at}", x.type) for at, x in enumerate(inputs)}
    return cut.with_ops(lambda op: labels.get(op, op))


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
