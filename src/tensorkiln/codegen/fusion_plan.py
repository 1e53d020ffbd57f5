"""Which values go to memory. Every other one is computed inside the kernel that reads it.

The walk goes from the outputs to the inputs. It follows each value with its routes: the ways in
which kernels would reach its elements if it were not stored. No layer is matched by its pattern.
Attention, for one, is a product whose left operand is row-wise work on another product.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, is_float
from tensorkiln.cpu.ops.packed import DepthwiseConv, DirectConv, DirectPool, PackedConv, PackedDense
from tensorkiln.graph import Constant, Graph, Input, Node, Op, Parameter, Value
from tensorkiln.portable.tails import Chains
from tensorkiln.symbolic import Dim, Shape, maximum, product, provably_le, typical

_LONGEST_ROUTE = 48
_MOST_ROUTES = 64
_CACHED_BYTES = 400_000
_MOST_REPEATED_WORK = 128
_SERIAL = (ops.Cumulate, ops.Scatter, ops.Compact, ops.Sort)
"""Their elements depend on each other, so each ends its kernel."""


def is_computed(op: Op) -> bool:
    """Whether it takes a kernel, as opposed to being given or being a step of the program."""
    is_given = isinstance(op, Input | Constant | Parameter | ops.Recall)
    return not (is_given or isinstance(op, ops.Extern) or op.binds or op.regions)


class Role(Enum):
    RESULT = auto()
    ROW_OPERAND = auto()
    """The left operand of a batched product, prepared one row at a time."""
    ELEMENT_OPERAND = auto()
    """An operand of which each element is asked for once."""
    STORED_OPERAND = auto()
    """An operand that is read over and over, as those of a dense product are."""
    STAGED_OPERAND = auto()
    """The data under sliding windows. It is read a band at a time, and bands overlap."""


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

    def through(self, node: Node, position: int) -> Route:
        """The route to an operand."""
        value, operand = node.results[0], node.operands[position]
        if isinstance(node.op, ops.Map | ops.Cast | ops.Reshape | ops.Insert):
            return replace(self, length=self.length + 1)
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
    def __init__(self, graph: Graph) -> None:
        self.stored: set[Node] = set()
        self._routes: defaultdict[Value, dict[Route, None]] = defaultdict(dict)
        self._epilogues, self._row_work = epilogues(graph), _ends_of_row_work(graph)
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
        if isinstance(root.op, ops.Insert):
            return operand in root.operands[:-1]
        alike = (root.type.size, root.dtype.itemsize) == (operand.type.size, operand.dtype.itemsize)
        routes = (route for route in self._routes[operand] if route.nest.root is root)
        return alike and all(each.within_row and each.nest.role is Role.RESULT for each in routes)

    def _can_inline(self, value: Value, routes: list[Route]) -> bool:
        op = value.op
        if isinstance(op, (*_SERIAL, ops.Insert)) or not (
            is_computed(op) or isinstance(op, Constant)
        ):
            return False
        nests = [route.nest for route in routes if route.nest.role is Role.STORED_OPERAND]
        if nests:
            return all(_is_read_in_place(value, nest) for nest in nests) and _is_modest(routes)
        if not value.operands:
            return not isinstance(op, Constant) or value.type.size == 1
        if isinstance(op, ops.View):
            return _is_modest(routes)
        if not _is_modest(routes) or any(route.nest is not routes[0].nest for route in routes):
            return False
        if isinstance(op, ops.BatchMatmul):
            return _takes_epilogue(routes) or _takes_scores(value, routes)
        if value in self._epilogues:
            return _takes_epilogue(routes) or _fills_stage(self._epilogues[value], routes)
        is_costly = value in self._row_work or isinstance(op, ops.Reduce | ops.ArgReduce)
        if is_costly and routes[0].nest.role is Role.STAGED_OPERAND:
            return False
        return _takes_elements(value, routes)

    def _continue(self, value: Value, routes: list[Route]) -> None:
        nest = routes[0].nest
        if roles := _operand_roles(value, nest):
            nest.has_product = True
            for position, (operand, role) in enumerate(zip(value.operands, roles)):
                self._routes[operand][Route(_operand_nest(value, position, role, nest))] = None
            return
        if ops.reduces_rows(value):
            nest.rows = value.type.size
        if len(routes) > 1 and not isinstance(value.op, ops.View):
            # A nest keeps a row of such a value, so it reaches the operands only once.
            routes = list({x.nest: x for x in sorted(routes, key=lambda x: x.length)}.values())
        for position, operand in enumerate(value.operands):
            self._routes[operand].update((x.through(value.node, position), None) for x in routes)


_OPERAND_ROLES = {
    PackedDense: (Role.STORED_OPERAND, Role.STORED_OPERAND),
    ops.BatchMatmul: (Role.ROW_OPERAND, Role.ELEMENT_OPERAND),
    ops.Sort: (Role.STORED_OPERAND,),
}


def _operand_roles(value: Value, nest: Nest) -> Sequence[Role]:
    """Empty unless the op has loops of its own."""
    if isinstance(value.op, DirectConv | DirectPool):
        return Role.STORED_OPERAND, Role.STORED_OPERAND
    if isinstance(value.op, ops.Windowed):
        data = Role.STAGED_OPERAND if nest.role is Role.RESULT else Role.STORED_OPERAND
        return data, *(Role.STORED_OPERAND for _ in value.operands[1:])
    has_loops = isinstance(value.op, _SERIAL) or ops.reduces_columns(value)
    return _OPERAND_ROLES.get(
        type(value.op), [Role.ELEMENT_OPERAND] * len(value.operands) * has_loops
    )


def _operand_nest(value: Value, position: int, role: Role, outer: Nest) -> Nest:
    if isinstance(value.op, PackedDense) and position == 0:
        return Nest(outer.root, role, value.shape[0])
    if role is not Role.ROW_OPERAND:
        return Nest(outer.root, role, user=value)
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


def _fills_stage(product: Value, routes: list[Route]) -> bool:
    """Whether a pointwise convolution should run inside the depthwise one that follows it.

    Its result then never goes to memory, but the lines where bands overlap are computed twice.
    """
    nest = routes[0].nest
    if len(routes) > 1 or routes[0].turns or nest.has_product:
        return False
    match nest.user, product.op:
        case Value(DepthwiseConv([top, _, *_]), [staged, _]), PackedConv(axes, groups=1):
            (x, weights), overlap = product.operands, top.reach - top.stride
            is_pointwise = axes == tuple(ops.Sliding(1, size) for size in x.shape[1:-1])
            is_cheap = provably_le(overlap * weights.shape[1], _MOST_REPEATED_WORK)
            is_large = typical(product.type.nbytes // maximum(product.shape[0], 1)) > _CACHED_BYTES
            fits = (
                is_pointwise
                and is_float(product.dtype)
                and product.shape == staged.shape
                and weights.type.is_static
            )
            return fits and is_cheap and is_large
    return False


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


def _is_read_in_place(value: Value, nest: Nest) -> bool:
    match value:
        case Value(ops.Slice(axis, step=1)):
            return axis == value.rank - 1 and product(value.shape[:-1]) == nest.rows
        case Value(ops.Cast()):
            return nest.user is not None and isinstance(nest.user.op, DirectPool)
    return isinstance(value.op, ops.Reshape)


def _has_epilogue(value: Value) -> bool:
    return isinstance(value.op, PackedDense | ops.Windowed) or ops.reduces_columns(value)


def epilogues(graph: Graph) -> dict[Value, Value]:
    """Products and the pointwise chains after them, cheapest in one kernel, with the product."""
    chains, values = Chains(graph), (node.results[0] for node in graph.nodes)
    found = {}
    for start in filter(_has_epilogue, values):
        narrowest = start.dtype.itemsize
        for value in chains.after(start):
            # What a widening makes is better made again than stored.
            if value.dtype.itemsize <= narrowest:
                found[value] = start
                narrowest = narrowest if value.dtype == BOOL else value.dtype.itemsize
    return found


def _ends_of_row_work(graph: Graph) -> set[Value]:
    """What a norm or a softmax does after its last reduction."""
    found: set[Value] = set()
    for node in graph.nodes:
        follows = any(x in found and len(graph.users[x]) == 1 for x in node.operands)
        is_pointwise = isinstance(node.op, ops.Map | ops.Cast | ops.Reshape | ops.Broadcast)
        if ops.reduces_rows(node.results[0]) or (follows and is_pointwise):
            found.update(node.results)
    return found
