"""A converter's signature is its schema.

Positional parameters are the inputs and keyword-only ones the attributes. An input or attribute
that the signature does not name is an error, never ignored. So is a value that a `Literal` lacks.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args, get_origin

from tensorkiln.errors import ModelError, UnsupportedError


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    since: int = 1

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    def names(self, keyword: str) -> bool:
        return any(x.name == keyword and x.kind == x.KEYWORD_ONLY for x in self._parameters)

    @property
    def passes_on(self) -> bool:
        return any(each.kind == each.VAR_KEYWORD for each in self._parameters)

    def annotation(self, keyword: str) -> Any:
        found = next(each for each in self._parameters if each.name == keyword)
        return None if found.annotation is found.empty else found.annotation

    def takes(self, keyword: str, value: object) -> bool:
        annotation = self.annotation(keyword) if self.names(keyword) else None
        return get_origin(annotation) is not Literal or value in get_args(annotation)

    def may_be_absent(self, parameter: inspect.Parameter) -> bool:
        return "None" in str(parameter.annotation)

    def __call__(
        self, inputs: Sequence[object], attributes: Mapping[str, Any], **offered: Any
    ) -> Sequence[Any]:
        keywords = {each.name: each for each in self._parameters if each.kind == each.KEYWORD_ONLY}
        self._check_inputs(inputs)
        if not self.passes_on and (unknown := attributes.keys() - keywords.keys()):
            raise UnsupportedError(f"attribute {min(unknown)!r} is not supported.")
        for name, value in attributes.items():
            if not self.takes(name, value):
                raise UnsupportedError(f"{name}={value!r} is not supported.")
        attributes = {**attributes, **{name: offered[name] for name in offered.keys() & keywords}}
        for name, parameter in keywords.items():
            if parameter.default is parameter.empty and name not in attributes:
                raise ModelError(f"attribute {name!r} is missing.")
        results = self.function(*inputs, **attributes)
        return results if isinstance(results, Sequence) else [results]

    def _check_inputs(self, inputs: Sequence[object]) -> None:
        positional = [each for each in self._parameters if each.kind < each.KEYWORD_ONLY]
        if positional and positional[-1].kind == inspect.Parameter.VAR_POSITIONAL:
            positional[-1:] = positional[-1:] * (len(inputs) - len(positional) + 1)
        if len(inputs) > len(positional):
            raise UnsupportedError(f"it has {len(inputs)} inputs; {len(positional)} are supported.")
        for at, parameter in enumerate(positional):
            may_be_empty = at < len(inputs) and self.may_be_absent(parameter)
            is_absent = at >= len(inputs) or inputs[at] is None
            if is_absent and parameter.default is parameter.empty and not may_be_empty:
                raise ModelError(f"input {at} ({parameter.name}) is missing.")
