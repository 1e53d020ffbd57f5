"""Converters by operator and opset. A converter's signature is its schema.

Positional parameters are the inputs and keyword-only ones the attributes. An input or attribute
that the signature does not name is an error, never ignored. Two more keywords are there for the
asking: `scope`, the `Scope` being built, and `result_count`, the number of the node's outputs.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from tensorkiln.errors import ModelError, UnsupportedError
from tensorkiln.graph import Value

Function = TypeVar("Function", bound=Callable[..., Value | Sequence[Value]])


@dataclass(frozen=True)
class Converter:
    since: int
    function: Callable[..., Value | Sequence[Value]]

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    def __call__(
        self, inputs: Sequence[Value | None], attributes: Mapping[str, Any], **offered: Any
    ) -> Sequence[Value]:
        keywords = {each.name: each for each in self._parameters if each.kind == each.KEYWORD_ONLY}
        self._check_inputs(inputs)
        passes_on = any(each.kind == each.VAR_KEYWORD for each in self._parameters)
        if not passes_on and (unknown := attributes.keys() - keywords.keys()):
            raise UnsupportedError(f"attribute {min(unknown)!r} is not supported.")
        attributes = {**attributes, **{name: offered[name] for name in offered.keys() & keywords}}
        for name, parameter in keywords.items():
            if parameter.default is parameter.empty and name not in attributes:
                raise ModelError(f"attribute {name!r} is missing.")
        results = self.function(*inputs, **attributes)
        return [results] if isinstance(results, Value) else results

    def _check_inputs(self, inputs: Sequence[Value | None]) -> None:
        positional = [each for each in self._parameters if each.kind < each.KEYWORD_ONLY]
        if positional and positional[-1].kind == inspect.Parameter.VAR_POSITIONAL:
            positional[-1:] = positional[-1:] * (len(inputs) - len(positional) + 1)
        if len(inputs) > len(positional):
            raise UnsupportedError(f"it has {len(inputs)} inputs; {len(positional)} are supported.")
        for at, parameter in enumerate(positional):
            if parameter.default is parameter.empty and (at >= len(inputs) or inputs[at] is None):
                raise ModelError(f"input {at} ({parameter.name}) is missing.")


CONVERTERS: dict[str, list[Converter]] = {}


def converts(operator: str, since: int = 1) -> Callable[[Function], Function]:
    """Register the meaning that an operator has from opset `since` until the next one given."""

    def register(function: Function) -> Function:
        CONVERTERS.setdefault(operator, []).append(Converter(since, function))
        CONVERTERS[operator].sort(key=lambda converter: -converter.since)
        return function

    return register


def find_converter(operator: str, opset: int) -> Converter | None:
    return next((each for each in CONVERTERS.get(operator, ()) if each.since <= opset), None)
