"""A fused group to loop IR for a CPU. Importing a module here registers its kernels."""

from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules

from tensorkiln.codegen.context import KernelContext
from tensorkiln.cpu.kernels.anchors import anchor_of
from tensorkiln.cpu.kernels.rows import rows_kernel
from tensorkiln.graph import Graph
from tensorkiln.program.kernel import Generated, Schedule
from tensorkiln.symbolic import Symbol
from tensorkiln.targets import Target

__all__ = ["anchor_of", "generate"]

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")


def generate(body: Graph, sizes: Sequence[Symbol], target: Target, schedule: Schedule) -> Generated:
    """The last anchor decides the kernel's structure. Without one, the kernel goes by rows."""
    context = KernelContext(body, target, schedule)
    for node in reversed(context.body.nodes):
        if anchor := anchor_of(node.results[0]):
            anchor.generate(context, node.results[0])
            break
    else:
        rows_kernel(context)
    return context.finish(sizes)
