"""Which fused groups can make their result a line at a time, and which lines they then read."""

from dataclasses import dataclass

from tensorkiln import ops
from tensorkiln.codegen.fusion_plan import is_lookup
from tensorkiln.cpu.ops.direct import DIRECT, PatchConv, pools_everything
from tensorkiln.graph import Graph, Node, Value
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import product

_LINE_BY_LINE = 0.02
_WITHOUT_A_PARTNER = 0.5
"""What a layer loses in a chain, and what a pixel loses that is not one of a pair."""


@dataclass(frozen=True)
class Reach:
    """Line i of a layer reads the lines from `stride * i - before` to `stride * i + after`."""

    stride: int = 1
    before: int = 0
    after: int = 0


@dataclass(frozen=True)
class Layer:
    node: Node
    count: int
    """How many lines it goes through."""
    reaches: dict[Value, list[Reach]]
    """For the operands of which it needs only some lines at a time."""
    gives_lines: bool
    delay: float
    """Roughly the multiplications that it could do in the time that a chain costs it."""

    @staticmethod
    def of(node: Node) -> "Layer | None":
        if not (isinstance(node.op, ops.Fused) and not node.op.inserts):
            return None
        body, result = node.op.body, node.results[0]
        anchor = anchor_in(node)
        image = anchor or result
        if anchor and pools_everything(anchor):
            image = anchor.operands[0]
        elif not (_reaches(body, anchor) if anchor else all(map(_is_plain, body.nodes))):
            return None
        if image.rank != 4 or image.shape[0] != 1 or not (image.type.size and body.is_static):
            return None
        inner = zip(node.operands, body.inputs)
        reaches = {x: found for x, own in inner if x.rank == 4 and (found := _reaches(body, own))}
        gives_lines = result.shape == image.shape and not (anchor and pools_everything(anchor))
        width = concrete(image.shape)[2]
        lone = width % 2 / width if anchor and isinstance(anchor.op, PatchConv) else 0
        delay = work_of(node) * (_LINE_BY_LINE + _WITHOUT_A_PARTNER * lone)
        return Layer(node, concrete(image.shape)[1], reaches, gives_lines, delay)


def anchor_in(node: Node) -> Value | None:
    nodes = node.op.body.nodes if isinstance(node.op, ops.Fused) else []
    return next((x.results[0] for x in nodes if isinstance(x.op, DIRECT)), None)


def work_of(node: Node) -> int:
    anchor = anchor_in(node)
    if anchor is None or len(anchor.operands) == 1:
        return concrete([node.results[0].type.size])[0]
    return concrete([product(anchor.shape[:-1]) * anchor.operands[1].type.size])[0]


def scratch_of(node: Node) -> int:
    """At most, as the kernel for patches lays them out."""
    anchor = anchor_in(node)
    if anchor is None or not isinstance(anchor.op, PatchConv) or product(anchor.shape[:-1]) == 1:
        return 0
    _, steps, _, step = concrete(anchor.operands[1].shape)
    return steps * step * (5 if step == 4 else 2)


def _reaches(body: Graph, x: Value) -> list[Reach] | None:
    found, following = [], {x}
    for node in (node for node in body.nodes if following.intersection(node.operands)):
        (result,) = node.results
        if isinstance(node.op, DIRECT) and following.isdisjoint(node.operands[1:]):
            each = node.op.axes[0]
            before, reach = concrete((each.before, each.reach))
            whole = pools_everything(result)
            found.append(Reach() if whole else Reach(each.stride, before, reach - 1 - before))
        elif _is_pointwise(node, following) or (result in body.outputs and _only_reshapes(node)):
            following.add(result)
        else:
            return None
    anchors = (node.results[0] for node in body.nodes if isinstance(node.op, DIRECT))
    if following.isdisjoint(body.outputs):
        return found
    return None if any(map(pools_everything, anchors)) else [*found, Reach()]


def _only_reshapes(node: Node) -> bool:
    return isinstance(node.op, ops.Reshape)


def _is_pointwise(node: Node, images: set[Value]) -> bool:
    """Looking an image up in a table is, too."""
    if is_lookup(node):
        return node.operands[0] not in images
    return isinstance(node.op, ops.Map | ops.Cast | ops.Reinterpret)


def _is_plain(node: Node) -> bool:
    return not node.operands or isinstance(node.op, ops.Broadcast) or _is_pointwise(node, set())
