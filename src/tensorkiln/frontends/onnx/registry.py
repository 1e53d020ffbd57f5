"""Converters by operator and opset. Outside the default domain, the name is `domain.Operator`.

Two keywords are there for the asking: `scope`, the `Scope` being built, and `result_count`, the
number of the node's outputs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

from tensorkiln.frontends.converter import Converter

Function = TypeVar("Function", bound=Callable[..., Any])
Sees: TypeAlias = Literal["wide", "narrow", "strings", "containers", "anything"]


@dataclass(frozen=True)
class OnnxConverter(Converter):
    sees: Sees = "wide"
    """Most get tensors of the types that kernels compute with, and the importer converts.

    Others get narrow types as they are. Some also get strings and maps, or sequences and
    optionals, or both.
    """


CONVERTERS: dict[str, list[OnnxConverter]] = {}


def converts(operator: str, since: int = 1, sees: Sees = "wide") -> Callable[[Function], Function]:
    """Register the meaning that an operator has from opset `since` until the next one given."""

    def register(function: Function) -> Function:
        CONVERTERS.setdefault(operator, []).insert(0, OnnxConverter(function, since, sees))
        CONVERTERS[operator].sort(key=lambda converter: -converter.since)
        return function

    return register


def find_converter(operator: str, opset: int) -> OnnxConverter | None:
    return next((each for each in CONVERTERS.get(operator, ()) if each.since <= opset), None)
