"""A fused group to loop IR for a GPU. Importing a module here registers its kernels."""

from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules

from tensorkiln.cuda.kernels.context import ANCHORS, GpuContext
from tensorkiln.cuda.kernels.rows import rows_kernel
from tensorkiln.graph import Graph
from tensorkiln.program import Generated, Schedule
from tensorkiln.symbolic import Symbol
from tensorkiln.targets import Target

__all__ = ["ANCHORS", "generate"]

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")


def generate(
    body: Graph, sizes: Sequence[Symbol], target: Target, precision: str, schedule: Schedule
) -> Generated:
    context = GpuContext(body, sizes, target, precision, schedule)
    ANCHORS.generate(context, otherwise=rows_kernel)
    return context.generated()
