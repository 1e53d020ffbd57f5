"""ONNX Runtime's options. Those about its own optimiser, memory and logs have no effect here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from tensorkiln.errors import UnsupportedError
from tensorkiln.ort.failures import translated

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtMemType",
    "OrtMemoryInfo",
    "RunOptions",
    "SessionOptions",
]
IN_MEMORY = "add_external_initializers_from_files_in_memory"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


class OrtArenaCfg:
    def __init__(self, *_: Any) -> None:
        """Our memory is planned, so there is no arena to set up."""


class OrtMemoryInfo(OrtArenaCfg):
    pass


@dataclass(eq=False)
class _Logged:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    entries: dict[str, str] = field(default_factory=dict)

    def _add(self, key: str, value: str) -> None:
        self.entries[key] = value

    def _get(self, key: str) -> str:
        if key not in self.entries:
            raise RuntimeError(f"there is no entry {key!r}.")
        return self.entries[key]


@dataclass(eq=False)
class RunOptions(_Logged):
    terminate: bool = False
    """Setting it, from any thread, stops the runs that were given these options."""
    only_execute_path_to_fetches: bool = False

    add_run_config_entry, get_run_config_entry = _Logged._add, _Logged._get

    def add_active_adapter(self, _: Any) -> None:
        problem = "adapters are not supported. Feed their weights as initializers."
        raise translated(UnsupportedError(problem))


@dataclass(eq=False)
class SessionOptions(_Logged):
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    dims: dict[str, int] = field(default_factory=dict)
    denotations: dict[str, int] = field(default_factory=dict)
    initializers: dict[str, Any] = field(default_factory=dict)
    providers: list[tuple[str, dict[str, str]]] = field(default_factory=list)
    only_there: list[tuple[str, tuple[Any, ...]]] = field(default_factory=list)
    """Calls that only the real package can follow. A model that needs one is refused here."""

    add_session_config_entry, get_session_config_entry = _Logged._add, _Logged._get

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.dims[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self.denotations[denotation] = size

    def add_initializer(self, name: str, value: Any) -> None:
        self.initializers[name] = np.asarray(value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        self.initializers.update(zip(names, map(np.asarray, values), strict=True))

    def add_external_initializers_from_files_in_memory(self, *arguments: Any) -> None:
        self.only_there.append((IN_MEMORY, arguments))

    def register_custom_ops_library(self, path: str) -> None:
        self.only_there.append(("register_custom_ops_library", (path,)))

    def add_provider(self, name: str, options: dict[str, str]) -> None:
        self.providers.append((name, options))

    def has_providers(self) -> bool:
        return bool(self.providers)
