"""Where every buffer lies, decided once, after lowering."""

from tensorkiln.memory.aliases import remove_reshapes
from tensorkiln.memory.allocations import is_allocated
from tensorkiln.memory.checker import PlanFault, check_plan
from tensorkiln.memory.interface import with_io_in_workspace
from tensorkiln.memory.planner import WEIGHTS_HEADER_BYTES, Footprint, footprint, plan_memory
from tensorkiln.memory.policy import OwnPlanner, Policy
from tensorkiln.memory.pools import PoolOverflow
from tensorkiln.memory.scheduling import reorder
from tensorkiln.program import MemoryPool

__all__ = [
    "WEIGHTS_HEADER_BYTES",
    "Footprint",
    "MemoryPool",
    "OwnPlanner",
    "PlanFault",
    "Policy",
    "PoolOverflow",
    "check_plan",
    "footprint",
    "is_allocated",
    "plan_memory",
    "remove_reshapes",
    "reorder",
    "with_io_in_workspace",
]
