"""A fused group to loop IR."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.codegen.context import Fault, KernelContext, Schedule
from tensorkiln.codegen.loop import Kernel
from tensorkiln.cpu.kernels.batch_matmul import batch_matmul_kernel
from tensorkiln.cpu.kernels.columns import columns_kernel
from tensorkiln.cpu.kernels.dense import dense_kernel
from tensorkiln.cpu.kernels.depthwise import depthwise_kernel
from tensorkiln.cpu.kernels.direct import direct_kernel
from tensorkiln.cpu.kernels.rows import rows_kernel
from tensorkiln.cpu.kernels.serial import compact_kernel, scan_kernel, scatter_kernel, sort_kernel
from tensorkiln.cpu.kernels.winograd import winograd_kernel
from tensorkiln.cpu.ops.packed import (
    DepthwiseConv,
    DirectConv,
    DirectPool,
    DotConv,
    PackedConv,
    PackedDense,
)
from tensorkiln.cpu.ops.winograd import WinogradConv
from tensorkiln.graph import Constant, Graph, Input, Op
from tensorkiln.symbolic import Symbol
from tensorkiln.targets import Target

__all__ = ["Fault", "Schedule", "generate"]

_GENERATORS = {
    PackedDense: dense_kernel,
    PackedConv: dense_kernel,
    WinogradConv: winograd_kernel,
    DepthwiseConv: depthwise_kernel,
    DotConv: dense_kernel,
    DirectConv: direct_kernel,
    DirectPool: direct_kernel,
    ops.Pool: depthwise_kernel,
    ops.BatchMatmul: batch_matmul_kernel,
    ops.Cumulate: scan_kernel,
    ops.Scatter: scatter_kernel,
    ops.Compact: compact_kernel,
    ops.Sort: sort_kernel,
}


class Generated(NamedTuple):
    kernel: Kernel
    faults: list[Fault]
    choices: dict[str, tuple[int, ...]]


def generate(body: Graph, sizes: Sequence[Symbol], target: Target, schedule: Schedule) -> Generated:
    """The last node that has loops of its own decides the kernel's structure."""
    body = body.with_ops(_on_storage)
    context = KernelContext(body, target, schedule)
    values = [node.results[0] for node in body.nodes]
    anchors = [x for x in values if type(x.op) in _GENERATORS or ops.reduces_columns(x)]
    if anchors:
        _GENERATORS.get(type(anchors[-1].op), columns_kernel)(context, anchors[-1])
    else:
        rows_kernel(context)
    kernel = context.k.finish(list(context.inputs.values()), [context.output], sizes, context.leads)
    return Generated(kernel, context.faults, context.choices)


def _on_storage(op: Op) -> Op:
    """Narrow types are only moved, so a kernel can take them for integers."""
    match op:
        case Input(label, type_) if narrow.is_narrow(type_.dtype):
            return Input(label, replace(type_, dtype=narrow.storage(type_.dtype)))
        case Constant(type_) if narrow.is_narrow(type_.dtype):
            return Constant.of(op.load().view(narrow.storage(type_.dtype)))
        case ops.Reinterpret(to):
            return ops.Reinterpret(narrow.storage(to))
    return op
