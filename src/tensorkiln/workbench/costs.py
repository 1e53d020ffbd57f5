"""The arithmetic and the memory traffic of a fused group whose sizes are known."""

from tensorkiln import ops
from tensorkiln.cpu.ops.blocks import PackedBlocks
from tensorkiln.cpu.ops.direct import DirectConv, PairedDepthwise
from tensorkiln.cpu.ops.packed import (
    DepthwiseConv,
    PackedConv,
    PackedDense,
    UnpackedDense,
)
from tensorkiln.cpu.ops.winograd import WinogradConv
from tensorkiln.cuda.ops import CoreAttention, CoreConv, CoreDense
from tensorkiln.graph import Graph, Value
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Dim, product


def operations(body: Graph) -> int:
    """Products count as the model has them, so Winograd's method can pass the machine's peak."""
    return concrete([sum(_operations(node.results[0]) for node in body.nodes)])[0]


def traffic(body: Graph) -> int:
    """Each operand is read once, or as far as it is looked up, and each result is written once."""
    results = (x.operands[-1] if isinstance(x.op, ops.Insert) else x for x in body.outputs)
    total = sum(_bytes_read(body, x) for x in body.inputs) + sum(x.type.nbytes for x in results)
    return concrete([total])[0]


def _operations(value: Value) -> Dim:
    if isinstance(value.op, ops.Reduce | ops.Cumulate):
        return value.operands[0].type.size
    if isinstance(value.op, ops.Map):
        return value.type.size
    if isinstance(value.op, CoreAttention):
        _, keys, values, *_ = value.operands
        return 2 * value.shape[-2] * (keys.type.size + values.type.size)
    return 2 * value.type.size * _depth(value)


def _depth(value: Value) -> Dim:
    match value:
        case Value(
            ops.Dense() | PackedDense() | UnpackedDense() | CoreDense() | ops.BatchMatmul(),
            [left, _],
        ):
            return left.shape[-1]
        case Value(PackedBlocks(block=block), [_, _, scales, *_]):
            return scales.shape[1] * block
        case Value(DirectConv(), [_, weight]):
            return product(weight.shape[2:])
        case Value(ops.Conv(), [_, weight]):
            return product(weight.shape[:-2])
        case Value(CoreConv(axes), [x, weight]):
            return product(each.taps for each in axes) * (x.shape[-1] // weight.shape[0])
        case Value(ops.Windowed(axes) as op, [x, _, *_]):
            groups = op.groups if isinstance(op, PackedConv) else 1
            inputs = 1 if isinstance(op, DepthwiseConv | PairedDepthwise) else x.shape[-1] // groups
            return product(each.taps for each in axes) * inputs
    return 0


def _bytes_read(body: Graph, value: Value) -> Dim:
    total: Dim = 0
    for user in body.users[value]:
        if user and isinstance(user.op, WinogradConv) and value is user.operands[2]:
            continue
        if not (
            user
            and user.operands[0] is value
            and isinstance(user.op, ops.Gather | ops.Slice | ops.Insert)
        ):
            return value.type.nbytes
        total += (
            0
            if isinstance(user.op, ops.Insert) and user.operands[1:]
            else user.results[0].type.nbytes
        )
    return total
