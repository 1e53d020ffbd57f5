"""Converters by operator and opset.

Two keywords are there for the asking: `scope`, the `Scope` being built, and `result_count`, the
number of the node's outputs.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tensorkiln.frontends.converter import Converter
from tensorkiln.graph import Value

Function = TypeVar("Function", bound=Callable[..., Value | Sequence[Value]])


CONVERTERS: dict[str, list[Converter]] = {}


def converts(operator: str, since: int = 1) -> Callable[[Function], Function]:
    """Register the meaning that an operator has from opset `since` until the next one given."""

    def register(function: Function) -> Function:
        CONVERTERS.setdefault(operator, []).append(Converter(function, since))
        CONVERTERS[operator].sort(key=lambda converter: -converter.since)
        return function

    return register


def find_converter(operator: str, opset: int) -> Converter | None:
    return next((each for each in CONVERTERS.get(operator, ()) if each.since <= opset), None)
