"""Where every buffer lies, decided once, after lowering."""

from tensorkiln.memory.aliases import remove_reshapes
from tensorkiln.memory.allocations import is_allocated
from tensorkiln.memory.checker import check_plan
from tensorkiln.memory.planner import WEIGHTS_HEADER_BYTES, Footprint, footprint, plan_memory

__all__ = [
    "WEIGHTS_HEADER_BYTES",
    "Footprint",
    "check_plan",
    "footprint",
    "is_allocated",
    "plan_memory",
    "remove_reshapes",
]
