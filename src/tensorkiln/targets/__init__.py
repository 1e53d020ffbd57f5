"""Instruction sets as data."""

from tensorkiln import host
from tensorkiln.errors import OptionError
from tensorkiln.targets import arm, x86
from tensorkiln.targets.target import Target

__all__ = ["TARGETS", "Target", "find_target", "runs_here"]

_TARGETS = (*x86.TARGETS, *arm.TARGETS, Target("generic", has_threads=False), *arm.MICROCONTROLLERS)

TARGETS = {target.name: target for target in _TARGETS}
"""For each architecture, the best comes first."""


def find_target(name: str) -> Target:
    if name == "native":
        return next(target for target in _TARGETS if runs_here(target))
    if not isinstance(name, str) or name not in TARGETS:
        raise OptionError(
            f"there is no target {name!r}. Choose from: native, {', '.join(TARGETS)}."
        )
    return TARGETS[name]


def runs_here(target: Target) -> bool:
    same_family = target.architecture in (None, host.architecture())
    return same_family and host.features().issuperset(target.features)
