"""ONNX Runtime's functions of the whole process."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from tensorkiln.base import gpu

__all__ = [
    "__version__",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "has_collective_ops",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

__version__ = "1.32.0"
"""The release whose interface this follows."""
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
SETTINGS: dict[str, tuple[Any, ...]] = {}
"""By function, its last arguments. The real package gets them if it has to run a model."""


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    has_gpu = gpu.has_driver() and find_spec("cuda") and find_spec("cuda.pathfinder")
    return get_all_providers() if has_gpu else [CPU]


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"tensorkiln, with the interface of ONNX Runtime {__version__}"


def print_debug_info() -> None:
    print(get_build_info(), get_available_providers())


def has_collective_ops() -> bool:
    return False


def enable_telemetry_events() -> None:
    """tensorkiln has none."""
    SETTINGS.pop("disable_telemetry_events", None)


def _noted(name: str) -> Callable[..., None]:
    def note(*arguments: Any, **keywords: Any) -> None:
        SETTINGS[name] = *arguments, *keywords.values()

    return note


def _needless(*_: Any, **__: Any) -> None:
    """It concerns the real package's own memory, threads or libraries."""


set_seed = _noted("set_seed")
disable_telemetry_events = _noted("disable_telemetry_events")
set_default_logger_severity = _noted("set_default_logger_severity")
set_default_logger_verbosity = _noted("set_default_logger_verbosity")
create_and_register_allocator = create_and_register_allocator_v2 = _needless
preload_dlls = set_global_thread_pool_sizes = _needless
