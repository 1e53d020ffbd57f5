"""Which values go to memory. Every other one is computed inside the kernel that reads it.

The walk goes from the outputs to the inputs. It follows each value with its routes: the ways in
which kernels would reach its elements if it were not stored. No layer is matched by its pattern.
Attention, for one, is a product whose left operand is row-wise work on another product.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, is_integer
from tensorkiln.codegen.anchor import Anchor, AnchorOf, Role
from tensorkiln.graph import Constant, Graph, Input, Node, Op, Parameter, Value
from tensorkiln.portable.tails import Chains
from tensorkiln.symbolic import Dim, Shape, product

_LONGEST_ROUTE = 48
_MOST_ROUTES = 64


def is_computed(op: Op) -> bool:
    """Whether it takes a kernel, as opposed to being given or being a step of the program."""
    is_given = isinstance(op, Input | Constant | Parameter | ops.Recall | ops.Cache)
    return not (is_given or isinstance(op, ops.Extern) or op.binds or op.regions)


def is_lookup(node: Node) -> bool:
    return isinstance(node.op, ops.Gather) and node.operands[0].rank == 1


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
    user: Value | None = None
    """For an operand, what takes it."""


@dataclass(frozen=True)
class Route:
    nest: Nest
    turns: tuple[tuple[Node, int], ...] = ()
    """The steps that change which element is meant."""
    one_to_one: bool = True
    within_row: bool = True
    repeats: bool = False
    length: int = field(default=0, compare=False)

    def longer(self) -> Route:
        return replace(self, length=self.length + 1)

    def through(self, node: Node, position: int) -> Route:
        """The route to an operand."""
        value, operand = node.results[0], node.operands[position]
        if isinstance(node.op, ops.Map | ops.Cast | ops.Reshape | ops.Reinterpret | ops.Insert):
            return self.longer()
        is_data = isinstance(node.op, ops.Gather) and position == 0
        is_whole_row = ops.reduces_rows(value)
        spreads = (
            isinstance(node.op, ops.Broadcast | ops.Gather | ops.Stretch)
            and operand.type.size != value.type.size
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
    def __init__(self, graph: Graph, anchor_of: AnchorOf, fuses_tables: bool = False) -> None:
        """`fuses_tables` takes a lookup for pointwise work, though it has no vector form."""
        self._anchor_of, self._fuses_tables = anchor_of, fuses_tables
        self.stored: set[Node] = set()
        self._routes: defaultdict[Value, dict[Route, None]] = defaultdict(dict)
        self._epilogues, self._row_work = epilogues(graph, anchor_of), _ends_of_row_work(graph)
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
        if isinstance(root.op, ops.Insert | ops.Append):
            return operand in root.operands[:-1]
        alike = (root.type.size, root.dtype.itemsize) == (operand.type.size, operand.dtype.itemsize)
        routes = [route for route in self._routes[operand] if route.nest.root is root]
        if isinstance(root.op, ops.Scatter):
            return len(routes) == 1 and ops.unreshaped(root.operands[0]) is operand
        return alike and all(each.within_row and each.nest.role is Role.RESULT for each in routes)

    def _can_inline(self, value: Value, routes: list[Route]) -> bool:
        op, anchor = value.op, self._anchor_of(value)
        ends_its_kernel = isinstance(op, ops.Insert) or (anchor and not anchor.takes_epilogue)
        if ends_its_kernel or not (is_computed(op) or isinstance(op, Constant)):
            return False
        nests = [route.nest for route in routes if route.nest.role.is_stored]
        if nests:
            return all(_is_read_in_place(value, nest) for nest in nests) and _is_modest(routes)
        if not value.operands:
            return not isinstance(op, Constant) or value.type.size == 1
        if _only_widens(value) or (
            isinstance(op, ops.Broadcast) and ops.literal(value) is not None
        ):
            return True
        if isinstance(op, ops.View):
            return _is_modest(routes)
        if not _is_modest(routes) or any(route.nest is not routes[0].nest for route in routes):
            return False
        if anchor and Role.BY_ROW in anchor.operands:
            return _takes_epilogue(routes) or _takes_scores(value, routes)
        if value in self._epilogues:
            if self._would_scatter(self._epilogues[value], routes[0]):
                return False
            return _takes_epilogue(routes) or self._fills_band(self._epilogues[value], routes)
        is_costly = value in self._row_work or isinstance(op, ops.Reduce | ops.ArgReduce)
        if is_costly and routes[0].nest.role is Role.BY_BAND:
            return False
        return _takes_elements(value, routes)

    def _would_scatter(self, product: Value, route: Route) -> bool:
        anchor, turns = self._anchor_of(product), (node.op for node, _ in route.turns)
        moves_last = any(
            isinstance(x, ops.Transpose) and x.order[-1] != len(x.order) - 1 for x in turns
        )
        return bool(moves_last and anchor and anchor.scatters and anchor.scatters(product))

    def _fills_band(self, product: Value, routes: list[Route]) -> bool:
        """Whether the product should run inside the kernel that reads it."""
        nest = routes[0].nest
        if len(routes) > 1 or routes[0].turns or nest.has_product or not nest.user:
            return False
        anchor = self._anchor_of(nest.user)
        return bool(anchor and anchor.hosts and anchor.hosts(nest.user, product))

    def _continue(self, value: Value, routes: list[Route]) -> None:
        nest = routes[0].nest
        if anchor := self._anchor_of(value):
            nest.has_product = True
            for position, operand in enumerate(value.operands):
                self._routes[operand][Route(_operand_nest(value, anchor.role(position), nest))] = (
                    None
                )
            return
        if ops.reduces_rows(value):
            nest.rows = value.type.size
        if len(routes) > 1 and not (isinstance(value.op, ops.View) or _only_widens(value)):
            # A nest keeps a row of such a value, so it reaches the operands only once.
            routes = list({x.nest: x for x in sorted(routes, key=lambda x: x.length)}.values())
        for position, operand in enumerate(value.operands):
            is_key = self._fuses_tables and position > 0 and is_lookup(value.node)
            onward = (x.longer() if is_key else x.through(value.node, position) for x in routes)
            self._routes[operand].update(dict.fromkeys(onward))


def _operand_nest(value: Value, role: Role, outer: Nest) -> Nest:
    leading, is_outermost = value.shape[:-1], outer.role is Role.RESULT
    match role:
        case Role.STORED_ROWS:
            return Nest(outer.root, role, rows=product(leading))
        case Role.BY_ROW:
            hosts_scores = is_outermost and isinstance(value.op, ops.BatchMatmul)
            product_rows = leading if hosts_scores else None
            return Nest(outer.root, role, rows=product(leading), product_rows=product_rows)
        case Role.BY_BAND if not is_outermost:
            return Nest(outer.root, Role.STORED, user=value)
    return Nest(outer.root, role, user=value)


def _only_widens(value: Value) -> bool:
    """Of a quantised tensor, which is stored at its own width however many read it."""
    match value:
        case Value(ops.Map("sub" | "add"), [x, zero]) if ops.literal(zero) is not None:
            return isinstance(x.op, ops.Cast) and _only_widens(x)
        case Value(ops.Cast(to), [x]) if is_integer(to) and is_integer(x.dtype):
            return x.dtype.itemsize < min(to.itemsize, 4)
    return False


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
    fits = value.shape[:-1] == nest.product_rows
    return fits and not nest.has_product and all(route.within_row for route in routes)


def _takes_elements(value: Value, routes: list[Route]) -> bool:
    nest = routes[0].nest
    within_row = all(route.within_row for route in routes)
    if ops.reduces_rows(value):
        has_rows = nest.role is Role.BY_ROW or (nest.role is Role.RESULT and not nest.has_product)
        return has_rows and within_row and nest.rows in (None, value.type.size)
    is_cheap = isinstance(value.op, ops.Map | ops.Cast)
    if any(route.repeats for route in routes) and not (within_row and is_cheap):
        return False
    return len(routes) == 1 or (within_row and nest.rows is not None)


def _is_read_in_place(value: Value, nest: Nest) -> bool:
    match value:
        case Value(ops.View()) if nest.role is Role.STORED_BEHIND_VIEWS:
            return True
        case Value(ops.Slice(axis, step=1)):
            return axis == value.rank - 1 and product(value.shape[:-1]) == nest.rows
        case Value(ops.Cast(to), [x]):
            return nest.role is Role.STORED_AS_ANY_TYPE and x.dtype.itemsize <= to.itemsize
    return isinstance(value.op, ops.Reshape)


def _leads_a_chain(anchor: Anchor[Any] | None) -> bool:
    """A product that goes by row is left out, since row work after it may join another."""
    return anchor is not None and anchor.takes_epilogue and Role.BY_ROW not in anchor.operands


def epilogues(graph: Graph, anchor_of: AnchorOf) -> dict[Value, Value]:
    """Products and the pointwise chains after them, cheapest in one kernel, with the product."""
    chains, values = Chains(graph), (node.results[0] for node in graph.nodes)
    found = {}
    for start in (value for value in values if _leads_a_chain(anchor_of(value))):
        narrowest = start.dtype.itemsize
        for value in chains.after(start):
            # What a widening makes is better made again than stored.
            if value.dtype.itemsize <= narrowest:
                found[value] = start
                narrowest = narrowest if value.dtype == BOOL else value.dtype.itemsize
    return found


def _ends_of_row_work(graph: Graph) -> set[Value]:
    """What a norm or a softmax does after its last reduction, and attention after its product."""
    found: set[Value] = set()
    for node in graph.nodes:
        follows = any(x in found and len(graph.users[x]) == 1 for x in node.operands)
        is_pointwise = isinstance(
            node.op, ops.Map | ops.Cast | ops.Reshape | ops.Broadcast | ops.Reinterpret
        )
        is_turned = isinstance(node.op, ops.Transpose) and isinstance(
            node.operands[0].op, ops.BatchMatmul
        )
        is_last = ops.reduces_rows(node.results[0]) or isinstance(node.op, ops.BatchMatmul)
        if is_last or (follows and (is_pointwise or is_turned)):
            found.update(node.results)
    return found
