"""A fused group to loop IR for a CPU. Importing a module here registers its kernels."""

from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules

from tensorkiln.codegen.context import KernelContext
from tensorkiln.cpu.kernels.anchors import ANCHORS, anchor_of
from tensorkiln.cpu.kernels.direct.pixels import as_seen_by
from tensorkiln.cpu.kernels.rows import rows_kernel
from tensorkiln.graph import Graph
from tensorkiln.program.kernel import Generated, Schedule
from tensorkiln.symbolic import Symbol
from tensorkiln.targets import Target

__all__ = ["anchor_of", "generate"]

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")


def generate(body: Graph, sizes: Sequence[Symbol], target: Target, schedule: Schedule) -> Generated:
    values = [node.results[0] for node in body.nodes]
    context = KernelContext(body, as_seen_by(values, target), schedule)
    ANCHORS.generate(context, otherwise=rows_kernel)
    return context.finish(sizes)
