"""Joins neighbouring nodes of one back end into regions, as far as that makes no cycle."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

from tensorkiln import ops
from tensorkiln.errors import OptionError, located
from tensorkiln.graph import Constant, Graph, Input, Node, Value, apply
from tensorkiln.offload.backend import Backend
from tensorkiln.portable.layers import with_layers
from tensorkiln.symbolic import Symbol, symbols_in
from tensorkiln.targets import Target


@dataclass(eq=False)
class _Part:
    """A region, or one node that stays with us."""

    backend: Backend | None
    nodes: list[Node]


def partition(graph: Graph, backends: Sequence[Backend], target: Target) -> Graph:
    """Where several back ends claim a node, the first has it."""
    for backend in (each for each in backends if each.uses_gpu and not target.gpu):
        raise OptionError(f"the back end {backend.name} works on a GPU. Use the target cuda.")
    from_data = {size for node in graph.all_nodes() for size in node.op.binds}

    def claimant(node: Node) -> Backend | None:
        is_work = node.operands or isinstance(node.op, ops.Foreign)
        if not is_work or node.op.binds or node.op.regions or from_data & _sizes(node):
            return None
        return next((each for each in backends if each.claims(node)), None)

    graph = _partitioned(with_layers(graph, lambda node: bool(claimant(node))), claimant)
    on_the_host = [each.name for each in backends if target.gpu and not each.uses_gpu]
    for op in (node.op for node in graph.all_nodes()):
        if isinstance(op, ops.Extern) and op.backend in on_the_host and not callable(op.code):
            raise OptionError(f"the back end {op.backend} works on a CPU. Use another target.")
    return graph


def _sizes(node: Node) -> frozenset[Symbol]:
    dims = (dim for x in (*node.operands, *node.results) for dim in x.shape)
    return node.op.symbols() | symbols_in(*dims)


def _partitioned(graph: Graph, claimant: Callable[[Node], Backend | None]) -> Graph:
    parts = {node: _Part(claimant(node), [node]) for node in graph.nodes}
    while sum(_join(parts, node) for node in graph.nodes):
        pass
    order = {node: at for at, node in enumerate(graph.nodes)}
    needs = {part: list(_producers(parts, part)) for part in dict.fromkeys(parts.values())}
    new: dict[Value, Value] = {}
    for part in TopologicalSorter(needs).static_order():
        nodes = sorted(part.nodes, key=order.__getitem__)
        if part.backend:
            new |= _offloaded(graph, part.backend, nodes, new)
        else:
            op = nodes[0].op.with_regions(lambda region: _partitioned(region, claimant))
            rebuilt = nodes[0].rebuilt(op, [new[x] for x in nodes[0].operands])
            new.update(zip(nodes[0].results, rebuilt.results))
    return graph.with_values(new)


def _producers(parts: dict[Node, _Part], part: _Part) -> Iterator[_Part]:
    found = dict.fromkeys(parts[x.node] for node in part.nodes for x in node.operands)
    return (each for each in found if each is not part)


def _join(parts: dict[Node, _Part], node: Node) -> bool:
    joined = False
    for operand in node.operands if parts[node].backend else ():
        a, b = parts[operand.node], parts[node]
        if a is not b and a.backend is b.backend and not _has_detour(parts, a, b):
            small, large = sorted((a, b), key=lambda part: len(part.nodes))
            large.nodes += small.nodes
            parts.update(dict.fromkeys(small.nodes, large))
            joined = True
    return joined


def _has_detour(parts: dict[Node, _Part], source: _Part, user: _Part) -> bool:
    stack = [each for each in _producers(parts, user) if each is not source]
    seen = set(stack)
    while stack and source not in seen:
        further = [each for each in _producers(parts, stack.pop()) if each not in seen]
        seen.update(further)
        stack += further
    return source in seen


def _offloaded(
    graph: Graph, backend: Backend, nodes: list[Node], new: dict[Value, Value]
) -> dict[Value, Value]:
    members = set(nodes)
    outside = dict.fromkeys(x for node in nodes for x in node.operands if x.node not in members)
    operands = [x for x in outside if not isinstance(x.op, Constant)]
    inputs = tuple(apply(Input(f"x_{at}", x.type)) for at, x in enumerate(operands))
    inside = {x: x for x in outside} | dict(zip(operands, inputs))
    for node in nodes:
        inside.update(
            zip(node.results, node.rebuilt(node.op, [inside[x] for x in node.operands]).results)
        )
    results = [x for node in nodes for x in node.results if not members.issuperset(graph.users[x])]
    body = Graph(inputs, tuple(inside[x] for x in results), name="region")
    with located(f"the back end {backend.name}"):
        if not (isinstance(code := backend.compile(body), ops.CCode) or callable(code)):
            raise OptionError(f"compile must return a CCode or a function, not {code!r}.")
        if callable(code) and body.symbols:
            raise OptionError("a function needs fixed sizes. Fix them, or return a CCode.")
    extern = Node(
        ops.Extern(backend.name, body, code), [new[x] for x in operands], nodes[-1].origin
    )
    return dict(zip(results, extern.results))
