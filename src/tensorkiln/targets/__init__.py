"""Instruction sets as data."""

from collections.abc import Sequence
from dataclasses import replace

from tensorkiln.base import host
from tensorkiln.errors import OptionError
from tensorkiln.targets import arm, cuda, microcontrollers, wasm, x86
from tensorkiln.targets.products import MatrixUnit, MultiplyAdd
from tensorkiln.targets.target import Target

__all__ = [
    "TARGETS",
    "MatrixUnit",
    "MultiplyAdd",
    "Target",
    "find_target",
    "find_targets",
    "runs_here",
]

_TARGETS = (
    *x86.TARGETS,
    *arm.TARGETS,
    *wasm.TARGETS,
    Target("generic", has_threads=False),
    *microcontrollers.TARGETS,
)

TARGETS = {target.name: target for target in _TARGETS}
"""Those without a GPU. For each architecture, the best comes first."""
_NAMED = TARGETS | cuda.TARGETS
_SYSTEMS = ("linux", "macos", "windows")


def find_target(name: str) -> Target:
    if name == "native":
        return next(target for target in _TARGETS if runs_here(target))
    if name == "cuda":
        return cuda.this_machines()
    if not isinstance(name, str) or name not in _NAMED:
        raise OptionError(
            f"there is no target {name!r}. Choose from: native, cuda, {', '.join(_NAMED)}."
        )
    return _NAMED[name]


def find_targets(names: str | Sequence[str] | Target, system: str | None = None) -> list[Target]:
    """One, or several levels of one architecture with the most portable first."""
    targets = [names] if isinstance(names, Target) else _levels(names)
    if system is None:
        return targets
    if system not in _SYSTEMS:
        raise OptionError(f"there is no system {system!r}. Use {', '.join(_SYSTEMS)}.")
    if targets[0].system or targets[0].firmware or targets[0].gpu:
        raise OptionError(f"target {targets[0].name} has no choice of system. Leave that out.")
    return [replace(target, system=system) for target in targets]


def _levels(names: str | Sequence[str]) -> list[Target]:
    listed = names.split(",") if isinstance(names, str) else names
    if not (isinstance(listed, Sequence) and listed):
        raise OptionError(f"target must be a name or a list of names, not {names!r}.")
    chosen = {find_target(name).name for name in listed}
    targets = [target for target in reversed(_NAMED.values()) if target.name in chosen]
    if len(targets) > 1 and {x.architecture for x in targets} not in ({"x86_64"}, {"aarch64"}):
        raise OptionError("several targets must be levels of x86-64 or of aarch64.")
    return targets


def runs_here(target: Target) -> bool:
    if target.gpu:
        return cuda.runs_here(target)
    same_family = target.architecture in (None, host.architecture())
    return same_family and host.features().issuperset(target.features)
