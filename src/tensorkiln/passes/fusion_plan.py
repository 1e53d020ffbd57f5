"""Which values go to memory. Every other one is computed inside the kernel that reads it.

The walk goes from the outputs to the inputs. It follows each value with its routes: the ways in
which kernels would reach its elements if it were not stored. No layer is matched by its pattern.
Attention, for one, is a product whose left operand is row-wise work on another product.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from tensorkiln import ops
from tensorkiln.graph import Constant, Graph, Input, Node, Op, Parameter, Value
from tensorkiln.symbolic import Dim, Shape, product

_LONGEST_ROUTE = 48
_MOST_ROUTES = 64
_SERIAL = (ops.Cumulate, ops.Scatter, ops.Compact, ops.Sort)
"""Their elements depend on each other, so each ends its kernel."""


def is_computed(op: Op) -> bool:
    """Whether it takes a kernel, as opposed to being given or being a step of the program."""
    return not (isinstance(op, Input | Constant | Parameter) or op.binds or op.regions)


class Role(Enum):
    RESULT = auto()
    ROW_OPERAND = auto()
    """The left operand of a batched product, prepared one row at a time."""
    ELEMENT_OPERAND = auto()
    """An operand of which each element is asked for once."""
    STORED_OPERAND = auto()
    """An operand that is read over and over, as those of a dense product are."""


@dataclass(eq=False)
class Nest:
    """One loop nest of the kernel that computes `root`."""

    root: Value
    role: Role
    rows: Dim | None = None
    """How many rows it works on, once it is known to go row by row."""
    product_rows: Shape | None = None
    """For a row operand, the leading axes that a product inside it must have."""
    has_product: bool = False


@dataclass(frozen=True)
class Route:
    nest: Nest
    turns: tuple[tuple[Node, int], ...] = ()
    """The steps that change which element is meant."""
    one_to_one: bool = True
    within_row: bool = True
    repeats: bool = False
    length: int = field(default=0, compare=False)

    def through(self, node: Node, position: int) -> Route:
        """The route to an operand."""
        value, operand = node.results[0], node.operands[position]
        if isinstance(node.op, ops.Map | ops.Cast | ops.Reshape):
            return replace(self, length=self.length + 1)
        is_data = isinstance(node.op, ops.Gather | ops.Window) and position == 0
        is_whole_row = ops.reduces_rows(value)
        spreads = (
            isinstance(node.op, ops.Broadcast | ops.Gather) and operand.type.size != value.type.size
        )
        return Route(
            self.nest,
            (*self.turns, (node, position)),
            self.one_to_one and isinstance(node.op, ops.Transpose),
            self.within_row and (is_whole_row or _repeats_along_rows(value)),
            (self.repeats and not is_whole_row) or is_data or spreads,
            self.length + 1,
        )


def _repeats_along_rows(value: Value) -> bool:
    if not isinstance(value.op, ops.Broadcast):
        return False
    source = (1,) * (value.rank - value.operands[0].rank) + value.operands[0].shape
    kept = max((axis + 1 for axis, size in enumerate(source) if size != 1), default=0)
    return source[:kept] == value.shape[:kept]


class FusionPlan:
    def __init__(self, graph: Graph) -> None:
        self.stored: set[Node] = set()
        self._routes: defaultdict[Value, dict[Route, None]] = defaultdict(dict)
        self._dense_tails = _dense_tails(graph)
        self._windows = _views_of_windows(graph)
        needed = set(graph.roots)
        for node in reversed(graph.nodes):
            value, routes = node.results[0], list(self._routes[node.results[0]])
            if not is_computed(node.op):
                needed.update(node.operands)
            if value in needed or not self._can_inline(value, routes):
                self.stored.add(node)
                routes = [Route(Nest(value, Role.RESULT))]
            if is_computed(node.op):
                self._continue(value, routes)

    def may_overwrite(self, root: Value, operand: Value) -> bool:
        alike = (root.type.size, root.dtype.itemsize) == (operand.type.size, operand.dtype.itemsize)
        routes = (route for route in self._routes[operand] if route.nest.root is root)
        return alike and all(each.within_row and each.nest.role is Role.RESULT for each in routes)

    def _can_inline(self, value: Value, routes: list[Route]) -> bool:
        op = value.op
        if isinstance(op, _SERIAL) or not (is_computed(op) or isinstance(op, Constant)):
            return False
        if any(route.nest.role is Role.STORED_OPERAND for route in routes):
            return (isinstance(op, ops.Reshape) or value in self._windows) and _is_modest(routes)
        if not value.operands:
            return not isinstance(op, Constant) or value.type.size == 1
        if isinstance(op, ops.View):
            return _is_modest(routes)
        if not _is_modest(routes) or any(route.nest is not routes[0].nest for route in routes):
            return False
        if isinstance(op, ops.PackedDense | ops.BatchMatmul):
            return _takes_epilogue(routes) or _takes_scores(value, routes)
        if value in self._dense_tails:
            return _takes_epilogue(routes)
        return _takes_elements(value, routes)

    def _continue(self, value: Value, routes: list[Route]) -> None:
        nest = routes[0].nest
        is_serial = isinstance(value.op, _SERIAL)
        if roles := _OPERAND_ROLES.get(
            type(value.op), [Role.ELEMENT_OPERAND] * len(value.operands) * is_serial
        ):
            nest.has_product = True
            for operand, role in zip(value.operands, roles):
                self._routes[operand][Route(_operand_nest(value, role, nest))] = None
            return
        if ops.reduces_rows(value):
            nest.rows = value.type.size
        if len(routes) > 1 and not isinstance(value.op, ops.View):
            # The kernel keeps a row of such a value, so its operands are reached only once.
            routes = [max(routes, key=lambda route: route.length)]
        for position, operand in enumerate(value.operands):
            self._routes[operand].update((x.through(value.node, position), None) for x in routes)


_OPERAND_ROLES = {
    ops.PackedDense: (Role.STORED_OPERAND, Role.STORED_OPERAND),
    ops.BatchMatmul: (Role.ROW_OPERAND, Role.ELEMENT_OPERAND),
    ops.Sort: (Role.STORED_OPERAND,),
}


def _operand_nest(value: Value, role: Role, outer: Nest) -> Nest:
    if role is not Role.ROW_OPERAND:
        return Nest(outer.root, role)
    leading = value.shape[:-1]
    return Nest(outer.root, role, product(leading), leading if outer.role is Role.RESULT else None)


def _is_modest(routes: list[Route]) -> bool:
    """Bounds the size of a kernel's code, and the depth to which generating it recurses."""
    per_nest = Counter(route.nest for route in routes)
    return max(per_nest.values()) <= _MOST_ROUTES and all(x.length < _LONGEST_ROUTE for x in routes)


def _takes_epilogue(routes: list[Route]) -> bool:
    nest = routes[0].nest
    is_free = nest.role is Role.RESULT and nest.rows is None and not nest.has_product
    return is_free and len(routes) == 1 and routes[0].one_to_one


def _takes_scores(value: Value, routes: list[Route]) -> bool:
    nest = routes[0].nest
    fits = isinstance(value.op, ops.BatchMatmul) and value.shape[:-1] == nest.product_rows
    return fits and not nest.has_product and all(route.within_row for route in routes)


def _takes_elements(value: Value, routes: list[Route]) -> bool:
    nest = routes[0].nest
    within_row = all(route.within_row for route in routes)
    if ops.reduces_rows(value):
        has_rows = nest.role is Role.ROW_OPERAND or (
            nest.role is Role.RESULT and not nest.has_product
        )
        return has_rows and within_row and nest.rows in (None, value.type.size)
    is_cheap = isinstance(value.op, ops.Map | ops.Cast)
    if any(route.repeats for route in routes) and not (within_row and is_cheap):
        return False
    return len(routes) == 1 or (within_row and nest.rows is not None)


def _views_of_windows(graph: Graph) -> set[Value]:
    """Storing one of these would copy each element once for every tap."""
    found: set[Value] = set()
    for node in graph.nodes:
        rearranges = isinstance(node.op, ops.Reshape | ops.Transpose) and node.operands[0] in found
        if rearranges or isinstance(node.op, ops.Window):
            found.update(node.results)
    return found


def _dense_tails(graph: Graph) -> set[Value]:
    """Pointwise chains that follow a dense product. They are cheapest as its epilogue."""
    users = Counter(operand for node in graph.nodes for operand in set(node.operands))
    tails: set[Value] = set()
    for node in graph.nodes:
        follows = any(operand in tails and users[operand] == 1 for operand in node.operands)
        is_pointwise = isinstance(node.op, ops.Map | ops.Cast | ops.Reshape)
        if isinstance(node.op, ops.PackedDense) or (follows and is_pointwise):
            tails.update(node.results)
    return tails
