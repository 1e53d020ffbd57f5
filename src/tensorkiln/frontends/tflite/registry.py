"""Converters by operator name. Attributes are the builtin options, spelt in snake case.

There for the asking are `out` and `declared_shape`, of the first result; `rounding`; `scope`;
`result_count`; `intermediates`; and `model`, which runs subgraphs and holds variables.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

from tensorkiln.frontends.converter import Converter

Function = TypeVar("Function", bound=Callable[..., Any])


class Takes(Enum):
    TENSORS = auto()
    """It deals with quantisation itself."""
    ANY_VALUES = auto()
    """It only moves or compares elements, or LiteRT pays their scale no heed."""
    PLAIN_VALUES = auto()
    """Quantised operands are refused."""


@dataclass(frozen=True)
class Entry:
    converter: Converter
    takes: Takes


CONVERTERS: dict[str, Entry] = {}


def converts(*operators: str) -> Callable[[Function], Function]:
    return _register(operators, Takes.TENSORS)


def moves(*operators: str) -> Callable[[Function], Function]:
    return _register(operators, Takes.ANY_VALUES)


def computes(*operators: str) -> Callable[[Function], Function]:
    return _register(operators, Takes.PLAIN_VALUES)


def _register(operators: tuple[str, ...], takes: Takes) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(operators, Entry(Converter(function), takes)))
        return function

    return register
