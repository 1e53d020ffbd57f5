"""Every pass and rule by name. Each is a function from a graph to a graph.

Those that depend on the target are the ones for this machine.
"""

from typing import Any

from tensorkiln import cpu, memory
from tensorkiln.cpu.chains import chain_layers
from tensorkiln.graph import Pass, Rule, rule
from tensorkiln.portable import PORTABLE
from tensorkiln.portable.dynamic_to_static import dynamic_to_static
from tensorkiln.program import Program
from tensorkiln.targets import find_target

__all__ = ["ALL", "OPTIONAL", "RULES", "Rule", "dynamic_to_static", "remove_reshapes", "rule"]

remove_reshapes: Pass[Program] = Pass(
    "remove_reshapes",
    lambda program, _: memory.remove_reshapes(program),
    "make a reshape's two buffers one",
)
"""The only one that takes a program in place of a graph."""

_IN_ORDER: tuple[Pass[Any], ...] = (
    *PORTABLE,
    *cpu.Fast(find_target("native")).passes,
    chain_layers,
    remove_reshapes,
)
_RULES = {rule.name: rule for each in _IN_ORDER for rule in each.rules}

ALL = {each.name: each for each in _IN_ORDER}
OPTIONAL = {each.name: each for each in _IN_ORDER if each.optional}
RULES = tuple(_RULES.values())


def __getattr__(name: str) -> Pass[Any] | Rule:
    if found := ALL.get(name) or _RULES.get(name):
        return found
    raise AttributeError(f"there is no pass or rule {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *ALL, *_RULES]
